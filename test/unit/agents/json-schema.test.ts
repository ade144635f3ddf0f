import { expect, test } from "vitest";
import { compileJsonSchema } from "../../../src/agents/json-schema.ts";
import { compilePattern } from "../../../src/agents/schema-pattern.ts";
import { Random } from "../../support/random.ts";

const DRAFT_4 = "http://json-schema.org/draft-04/schema#";
const DRAFT_7 = "http://json-schema.org/draft-07/schema#";
const createTree = ($ref: string) => ({ type: "object", properties: { n: { type: "number" }, next: { $ref } } });
const TREES = [[{ next: { next: { n: 1 } } }], [{ next: { next: { n: "1" } } }]] as const;

test.each<[schema: object, valid: readonly unknown[], invalid: readonly unknown[]]>([
  [{ multipleOf: 0.01 }, [19.99, 0.07, -4.35, 0, 1e21, 1234567890.12, "text"], [19.991, 1e-9, 0.1 + 0.2]],
  [{ multipleOf: 1e-8 }, [0.00000003, 12391239123], [1.5e-8]],
  [{ multipleOf: 3 }, [9, 3e30], [10, 1e30]],
  [createTree("#"), ...TREES],
  [{ $id: "https://example.com/tree", ...createTree("https://example.com/tree") }, ...TREES],
  [{ $id: "https://example.com/tree", type: "string" }, ["the same $id"], [{}]],
  [{ $schema: DRAFT_7, ...createTree("#") }, ...TREES],
  [{ $schema: DRAFT_4, id: "tree", ...createTree("#") }, ...TREES],
  [{ pattern: "^[\\w-.]+$" }, ["a-b.c"], ["a,b", "a b"]],
  [{ pattern: "^[\\p{L}\\_\\d-\\s]+\\-\\#$" }, ["é_1 --#"], ["{-#"]],
  [{ pattern: "^.$" }, ["🚲"], ["ab"]],
  [{ pattern: "^{\\w+}]$" }, ["{a}]"], ["a"]],
  [{ pattern: "(?i)\\A(?P<code>[a-z]{2})\\Z" }, ["DE"], ["ADEZ", "de\n"]],
  [{ patternProperties: { "^[\\w-.]+$": { type: "number" } } }, [{ "a-b": 1 }], [{ "a-b": "1" }]],
  [{ format: "uri" }, ["https://example.com/a?b#c", "urn:isbn:1", 5], ["junk", "http://a b"]],
  [{ format: "url" }, ["http://localhost:3000"], ["junk"]],
  [{ format: "iri" }, ["https://bücher.example/é"], ["bücher"]],
  [{ format: "email" }, ["a@example.com"], ["a"]],
  [{ format: "idn-email" }, ["é@bücher.example"], ["é"]],
  [{ format: "idn-hostname" }, ["bücher.example"], ["a b", ""]],
  [{ format: "date-time" }, ["2024-02-29T12:00:00Z"], ["2023-02-29T12:00:00Z", "today"]],
  [{ format: "uuid" }, [crypto.randomUUID()], ["1"]],
  [{ format: "regex" }, ["[\\w-.]"], ["("]],
  [{ format: "unregistered", type: "string", "x-vendor": 1 }, ["any"], [1]],
  [{ $schema: DRAFT_4, minimum: 0, exclusiveMinimum: true }, [1], [0]],
  [{ $schema: DRAFT_4, maximum: 1, exclusiveMaximum: false }, [1], [2]],
  [{ minimum: 0, exclusiveMinimum: true }, [1], [0]],
  [{ $schema: "http://json-schema.org/draft-06/schema#", exclusiveMinimum: 0 }, [1], [0]],
  [{ items: [{ type: "string" }], additionalItems: false }, [["a"]], [[1], ["a", "b"]]],
  [{ prefixItems: [{ type: "string" }], items: false }, [["a"]], [[1], ["a", "b"]]],
  [{ type: "string", nullable: true }, ["a", null], [1]],
  [{ $async: true, type: "string" }, ["a"], [1]],
])("%j accepts and rejects what its author meant", (schema, valid, invalid) => {
  const validate = compileJsonSchema({ ...schema });
  expect(valid.flatMap((value) => validate(value, "args"))).toEqual([]);
  expect(invalid.filter((value) => validate(value, "args").length === 0)).toEqual([]);
});

test.each([{ type: "text" }, { pattern: "(" }, { pattern: "\\h" }, { $ref: "#/$defs/missing" }, { multipleOf: 0 }])(
  "%j is rejected as a schema",
  (schema) => expect(() => compileJsonSchema(schema)).toThrow(),
);

test("every amount in cents is a multiple of 0.01, and none with a third decimal is", () => {
  const validate = compileJsonSchema({ multipleOf: 0.01 });
  const random = new Random(1);
  for (let iteration = 0; iteration < 2000; iteration++) {
    const amount = `${random.below(10 ** random.below(10))}.${random.below(10)}${random.below(10)}`;
    expect([validate(Number(amount), "n").length, validate(Number(`${amount}1`), "n").length], amount).toEqual([0, 1]);
  }
});

test("compilePattern agrees with JavaScript on every ASCII pattern that it accepts without the u flag", () => {
  const parts = [
    "a",
    "b",
    "-",
    ".",
    "[",
    "[^",
    "]",
    "\\w",
    "\\d",
    "\\-",
    "\\_",
    "\\]",
    "\\\\",
    "{",
    "}",
    "{2}",
    "+",
    "^",
  ];
  const random = new Random(1);
  const generate = (choices: string[], maxLength: number) =>
    Array.from({ length: 1 + random.below(maxLength) }, () => random.pick(choices)).join("");
  let comparedCount = 0;
  for (let iteration = 0; iteration < 5000; iteration++) {
    const pattern = generate(parts, 7);
    let expected: RegExp;
    try {
      expected = new RegExp(pattern);
    } catch {
      continue;
    }
    const actual = compilePattern(pattern);
    const texts = Array.from({ length: 20 }, () => generate([..."ab1-._]{}\\^"], 4));
    expect(
      texts.filter((text) => actual.test(text) !== expected.test(text)),
      pattern,
    ).toEqual([]);
    comparedCount++;
  }
  expect(comparedCount).toBeGreaterThan(1000);
});
