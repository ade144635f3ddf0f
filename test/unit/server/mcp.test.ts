import { expect, test } from "vitest";
import { createInputSchema, needsValueWrapper } from "../../../src/server/mcp/input-schema.ts";
import { createTextResult } from "../../../src/server/mcp/results.ts";
import { truncateTexts } from "../../../src/server/mcp/truncation.ts";
import { Random } from "../../support/random.ts";

const measureJsonBytes = (texts: readonly string[]): number =>
  texts.reduce((sum, text) => sum + Buffer.byteLength(JSON.stringify(text)), 0);

test("truncated texts fit, keep both ends, and are unchanged if they fitted", () => {
  const random = new Random(19);
  const pieces = ["a", "é", "\0", "\n", '"', "😀", "日"];
  const createText = () =>
    `<${[0, 1, 2].map(() => random.pick(pieces).repeat(random.pick([0, 1, 50, 400, 3000]))).join("")}>`;
  for (let index = 0; index < 500; index++) {
    const texts = Array.from({ length: random.pick([1, 2, 5]) }, createText);
    const maxBytes = random.pick([2000, 5001, 20_000]);
    const results = truncateTexts(texts, maxBytes);
    expect(measureJsonBytes(results)).toBeLessThanOrEqual(maxBytes);
    if (measureJsonBytes(texts) <= maxBytes) expect(results).toEqual(texts);
    for (const [textIndex, result] of results.entries()) {
      if (result === texts[textIndex]) continue;
      expect(result.isWellFormed()).toBe(true);
      const [, head, omittedCount, tail] = /^(<.*)\n\[(\d+) characters.*?\]\n(.*>)$/s.exec(result);
      expect(head.length + Number(omittedCount) + tail.length).toBe(texts[textIndex].length);
    }
  }
});

test.for(["42\n", " -1.5e3", "[1,2]\n", '"text"', "null", "true\n"])(
  "the JSON text %j gets structuredContent",
  (text) => {
    expect(createTextResult([text, "stderr"]).structuredContent).toEqual({ output: `${text}\nstderr` });
  },
);

test.for(['{"a":1}', "42 rows", "done"])("the text %j needs no structuredContent", (text) => {
  expect(createTextResult([text])).toEqual({ content: [{ type: "text", text }], isError: false });
});

const OBJECT = { type: "object" };
const STRING = { type: "string" };

test.for([
  [{}, false],
  [{ description: "None." }, false],
  [{ properties: {} }, false],
  [{ ...OBJECT, anyOf: [{ required: ["a"] }] }, false],
  [{ oneOf: [OBJECT, { required: ["a"] }] }, false],
  [{ allOf: [{}, OBJECT] }, false],
  [{ $ref: "#/$defs/a", $defs: { a: OBJECT } }, false],
  [STRING, true],
  [{ type: ["object", "null"] }, true],
  [{ anyOf: [OBJECT, STRING] }, true],
  [{ anyOf: [OBJECT, true] }, true],
  [{ enum: ["a"] }, true],
  [{ const: 1 }, true],
  [{ items: STRING }, true],
  [{ $ref: "#/$defs/a", $defs: { a: STRING } }, true],
  [{ anyOf: [{ $ref: "#" }, { $ref: "#" }] }, true],
] as const)("needsValueWrapper(%j) is %s", ([schema, expected]) => {
  expect(needsValueWrapper(schema)).toBe(expected);
});

test("a listed schema asks for no HTTP header", () => {
  const schema = { ...OBJECT, properties: { "x-mcp-header": { ...STRING, "x-mcp-header": "Region" } } };
  expect(createInputSchema(schema)).toEqual({ ...OBJECT, properties: { "x-mcp-header": STRING } });
});
