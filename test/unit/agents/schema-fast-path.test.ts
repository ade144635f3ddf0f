import { expect, test } from "vitest";
import { compileJsonSchema } from "../../../src/agents/json-schema.ts";
import { isProvablyValid } from "../../../src/agents/schema-fast-path.ts";
import { forSeeds, type Random } from "../../support/random.ts";

const NAMES = ["a", "b", "constructor", "__proto__"];
const PRIMITIVES = [null, true, 0, 1, 2.5, -3, "", "a", "😀", "a😀b"];
const TYPE_NAMES = ["null", "boolean", "integer", "number", "string", "array", "object"];

const generateList = <T>(random: Random, generate: () => T): T[] =>
  Array.from({ length: 1 + random.below(3) }, generate);
const generateObject = (random: Random, generate: () => unknown) =>
  Object.fromEntries(generateList(random, () => [random.pick(NAMES), generate()]));

function generateValue(random: Random, depth: number): unknown {
  const kind = random.below(depth === 0 ? 1 : 3);
  const generate = () => generateValue(random, depth - 1);
  if (kind === 0) return random.pick(PRIMITIVES);
  return kind === 1 ? generateList(random, generate) : generateObject(random, generate);
}

function generateSchema(random: Random, depth: number): object {
  const generate = () => (depth === 0 ? random.below(2) === 0 : generateSchema(random, depth - 1));
  const generateBound = () => random.below(4);
  const generators = Object.entries({
    type: () => [...new Set(generateList(random, () => random.pick(TYPE_NAMES)))],
    const: () => generateValue(random, 1),
    enum: () => generateList(random, () => generateValue(random, 1)),
    anyOf: () => generateList(random, generate),
    required: () => [random.pick(NAMES)],
    properties: () => generateObject(random, generate),
    additionalProperties: generate,
    items: generate,
    not: generate,
    pattern: () => "^a",
    minimum: generateBound,
    maximum: generateBound,
    minLength: generateBound,
    maxLength: generateBound,
    minItems: generateBound,
    maxItems: generateBound,
  });
  const keywords = generateList(random, () => random.pick(generators));
  return Object.fromEntries(keywords.map(([keyword, generateOperand]) => [keyword, generateOperand()]));
}

test("the fast path accepts only values that Ajv accepts", () => {
  let acceptedCount = 0;
  forSeeds(300, (random) => {
    const schema = generateSchema(random, 2);
    const validate = compileJsonSchema(schema);
    for (let count = 0; count < 40; count++) {
      const json = JSON.stringify(generateValue(random, 2));
      if (!isProvablyValid(schema, json)) continue;
      acceptedCount++;
      expect(validate(JSON.parse(json), "args"), `${json} in ${JSON.stringify(schema)}`).toEqual([]);
    }
  });
  expect(acceptedCount).toBeGreaterThan(2000);
});

test("it decides a typical call, and leaves large values and schemas undecided", () => {
  const schema = { type: "object", properties: { n: { type: "number", description: "A count." } }, required: ["n"] };
  expect(isProvablyValid(schema, '{"n":1}')).toBe(true);
  expect(isProvablyValid(schema, JSON.stringify({ n: 1, text: "a".repeat(20_000) }))).toBe(false);
  expect(isProvablyValid({ items: {} }, JSON.stringify(Array(2000).fill(0)))).toBe(false);
  expect(isProvablyValid({ anyOf: [...Array(2000).fill(false), true] }, "1")).toBe(false);
});
