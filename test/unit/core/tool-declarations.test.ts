import { Project, ts } from "ts-morph";
import { expect, test } from "vitest";
import { z } from "zod";
import { printToolDeclarations } from "../../../src/core/tool-declarations.ts";
import { forSeeds, type Random } from "../../support/random.ts";

interface Case {
  schema: object;
  valid: unknown[];
  invalid: unknown[];
}

const createSpec = (argsSchema, index = 0) => ({ name: `t-${index}`, description: "Ends */ early.\nnew", argsSchema });

/** Type-checks a call with each value of each case, and returns the calls whose verdict is not the expected one. */
function findWrongVerdicts(cases: Case[]): string[] {
  const calls = cases.flatMap(({ valid, invalid }, index) =>
    [...valid, ...invalid].map((value, position) => ({
      line: `tools["t-${index}"](${JSON.stringify(value)});`,
      isValid: position < valid.length,
    })),
  );
  const compilerOptions = { strict: true, lib: ["lib.es5.d.ts"], module: ts.ModuleKind.Preserve };
  const project = new Project({ useInMemoryFileSystem: true, compilerOptions });
  const types = printToolDeclarations(cases.map(({ schema }, index) => createSpec(schema, index)));
  const declarations = project.createSourceFile("tools.ts", types);
  const lines = ['import { tools } from "./tools";', ...calls.map(({ line }) => line)];
  const main = project.createSourceFile("main.ts", lines.join("\n"));
  expect(declarations.getPreEmitDiagnostics().map((diagnostic) => diagnostic.getMessageText())).toEqual([]);
  const errorLines = new Set(main.getPreEmitDiagnostics().map((diagnostic) => diagnostic.getLineNumber()));
  return calls.filter(({ isValid }, index) => isValid === errorLines.has(index + 2)).map(({ line }) => line);
}

/** Returns a schema, a value that matches it, and one that does not. */
function generateCase(random: Random, depth: number): [schema: object, valid: unknown, invalid: unknown] {
  const text = random.text(random.below(4));
  const kind = random.below(depth === 0 ? 3 : 9);
  if (kind === 0) return [{ type: "integer", description: `*/${text}` }, 1, text];
  if (kind === 1) return [{ type: ["string", "null"] }, random.pick([text, null]), 1];
  if (kind === 2) return [{ enum: [text, -1.5, false] }, random.pick([text, -1.5, false]), `${text}!`];
  const [schema, valid, invalid] = generateCase(random, depth - 1);
  if (kind === 3) return [{ type: "array", items: schema }, [valid], [invalid]];
  if (kind === 4) return [{ prefixItems: [schema, schema], minItems: 1, items: false }, [valid], [valid, invalid]];
  if (kind === 5) return [{ properties: { [text]: schema }, required: [text] }, { [text]: valid }, { [text]: invalid }];
  if (kind === 6) return [{ type: "object", additionalProperties: schema }, { key: valid }, { key: invalid }];
  if (kind === 7) return [{ anyOf: [{ const: "other" }, schema] }, valid, invalid];
  return [{ $id: `urn:schema:${depth}`, $defs: { "a/b": schema }, $ref: "#/$defs/a~1b" }, valid, invalid];
}

test("the types of generated schemas accept a valid value and reject an invalid one", () => {
  const cases: Case[] = [];
  forSeeds(200, (random) => {
    const [schema, valid, invalid] = generateCase(random, 3);
    cases.push({ schema, valid: [valid], invalid: [invalid] });
  });
  expect(findWrongVerdicts(cases)).toEqual([]);
});

test("recursion, intersections, older drafts and omitted arguments", () => {
  const tree = z.object({
    name: z.string(),
    get children() {
      return z.array(tree).optional();
    },
  });
  const [a, b] = ["a", "b"].map((name) => ({ properties: { [name]: { type: "number" } }, required: [name] }));
  const cases: Case[] = [
    {
      schema: z.toJSONSchema(tree),
      valid: [{ name: "a", children: [{ name: "b" }] }],
      invalid: [{ name: "a", children: [{ name: 1 }] }, { name: "a", childs: [] }, undefined],
    },
    { schema: { allOf: [a, b] }, valid: [{ a: 1, b: 2 }], invalid: [{ a: 1 }, undefined] },
    { schema: { ...a, additionalProperties: { type: "string" } }, valid: [{ a: 1, c: "" }], invalid: [{ c: "" }] },
    { schema: { items: [{ type: "string" }], additionalItems: false }, valid: [[], [""]], invalid: [["", ""]] },
    { schema: { type: "string", nullable: true }, valid: ["", null], invalid: [1, undefined] },
    { schema: { type: "object", properties: { new: false } }, valid: [undefined, {}], invalid: [{ new: 1 }] },
    { schema: { $ref: "#anchor" }, valid: [1, {}], invalid: [] },
  ];
  expect(findWrongVerdicts(cases)).toEqual([]);
});

test("malformed and deeply nested schemas give valid declarations", () => {
  const keywords = "type properties required items prefixItems anyOf allOf enum const $ref description".split(" ");
  const generateValue = (random: Random, depth: number): unknown => {
    const kind = random.below(depth === 0 ? 1 : 3);
    if (kind === 0) return random.pick([null, true, false, 1, "object", "array", "#/%", "#/missing", "*/"]);
    const items = Array.from({ length: random.below(4) }, () => generateValue(random, depth - 1));
    return kind === 1 ? items : Object.fromEntries(items.map((item) => [random.pick(keywords), item]));
  };
  const schemas: object[] = [JSON.parse(`${'{"items":'.repeat(2000)}{}${"}".repeat(2000)}`)];
  forSeeds(300, (random) => void schemas.push({ [random.pick(keywords)]: generateValue(random, 4) }));
  expect(findWrongVerdicts(schemas.map((schema) => ({ schema, valid: [], invalid: [] })))).toEqual([]);
});
