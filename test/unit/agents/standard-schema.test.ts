import { join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { z } from "zod";
import { defineTool } from "../../../src/index.ts";
import { createToolSpec, runHandler } from "../../../src/sdk/tools.ts";

const createTool = (argsSchema) => defineTool({ name: "t", description: "d", argsSchema, handler: (args) => args });

test("a callable schema that has no JSON Schema converter is still enforced", async () => {
  const validate = (value: unknown) =>
    value === 1 ? { value: "one" } : { issues: [{ message: "must be 1", path: [{ key: "a" }, 0] }] };
  const tool = createTool(Object.assign(() => {}, { "~standard": { version: 1, vendor: "test", validate } }));
  expect(createToolSpec(tool)).toMatchObject({ argsSchema: {}, standardSchemas: ["argsSchema"] });
  const context = { signal: new AbortController().signal, workspace: "/", labels: {} };
  expect(await runHandler(tool, 1, context)).toBe('"one"');
  await expect(runHandler(tool, 2, context)).rejects.toMatchObject({ problems: ["args/a/0: must be 1"] });
});

test("a field that JSON Schema cannot express leaves the other fields described", () => {
  const { argsSchema } = createToolSpec(createTool(z.object({ name: z.string(), custom: z.custom(() => true) })));
  expect(argsSchema.properties).toEqual({ name: { type: "string" }, custom: {} });
});

test.each([
  ["a zod shape", { name: z.string() }],
  ["a nested zod schema", { type: "object", properties: { name: z.string() } }],
  ["a RegExp", { type: "string", pattern: /a/ }],
  ["another library's schema", new (class Schema {})()],
])("%s is not mistaken for a JSON Schema", (_, argsSchema) => {
  expect(() => createTool(argsSchema)).toThrow(/tool\.argsSchema takes .* class instance/);
});

test("the schemas type the handler", { timeout: 60_000 }, async () => {
  const flags = ["--ignoreConfig", "--noEmit", "--strict", "--skipLibCheck", "--module", "nodenext", "--types", "node"];
  const path = join(import.meta.dirname, "typed-tools.ts");
  const { stdout, exitCode } = await execa("tsc", [...flags, path], { preferLocal: true, reject: false });
  expect([stdout, exitCode]).toEqual(["", 0]);
});
