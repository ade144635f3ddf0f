import { readFileSync } from "node:fs";
import { join } from "node:path";
import { Project } from "ts-morph";
import { expect, test } from "vitest";
import { generateDeclarations } from "../../../src/modules/declarations/declare.ts";
import { createTempDirectory } from "../../support/directories.ts";

const project = new Project({
  compilerOptions: {
    strict: true,
    target: 99,
    module: 99,
    moduleResolution: 100,
    lib: ["lib.esnext.d.ts"],
    types: ["node"],
  },
});

/** Returns the errors in the declarations as text, followed by the line numbers of the errors in `script`. */
function listErrors(text, script) {
  const files = [
    ["index.d.ts", text],
    ["use.ts", script],
  ].map(([name, code]) => project.createSourceFile(join(import.meta.dirname, name), code, { overwrite: true }));
  const program = project.getProgram();
  const [declarationErrors, scriptErrors] = files.map((file) => [
    ...program.getSyntacticDiagnostics(file),
    ...program.getSemanticDiagnostics(file),
  ]);
  const lines = text.split("\n");
  return [
    ...declarationErrors.map((diagnostic) => `TS${diagnostic.getCode()} ${lines[diagnostic.getLineNumber() - 1]}`),
    ...scriptErrors.map((diagnostic) => diagnostic.getLineNumber()),
  ];
}

const MAKE = "export const make = () => ({ size: 1 });";

test.each([
  [
    "an inferred type",
    {
      "main.ts": 'import { make as m } from "./dep.ts";\nexport const make = () => m();',
      "dep.ts": "export interface P { size: number }\nexport const make = (): P => ({ size: 1 });",
    },
  ],
  [
    "a built-in's type",
    {
      "main.ts":
        'import { statSync } from "node:fs";\nexport { join } from "node:path";\nexport const make = () => statSync(".");',
    },
  ],
  ["the resolved file", { "main.ts": "export {};", "main.js": MAKE }, { file: "main.js" }],
  [
    "JSDoc",
    {
      "main.js": "/** @typedef {{ size: number }} P */\n/** @returns {P} */\nexport const make = () => JSON.parse('');",
    },
  ],
  ["a package without types", { "node_modules/x/index.js": "exports.make = () => ({ size: 1 });" }, { specifier: "x" }],
  [
    "an ambient module",
    {
      "node_modules/x/index.d.ts":
        'declare module "y" { export interface P { size: number } }\ndeclare module "x" { import { P } from "y"; export function make(): P; }',
    },
    { specifier: "x" },
  ],
  ["an alias", { "main.ts": 'export * from "@/dep";', "dep.ts": MAKE }, { specifier: "@/main" }],
])(
  "the declarations of %s are self-contained, and identical in two checkouts",
  async (_, files, { specifier = "./main", file } = {}) => {
    const generateIn = (from) =>
      generateDeclarations({
        name: "m",
        specifier,
        from,
        file: file && join(from, file),
        aliases: [{ find: "@", replacement: from }],
      });
    const { text } = await generateIn(createTempDirectory(files));
    expect((await generateIn(createTempDirectory(files))).text).toBe(text);
    expect(listErrors(text, 'import { make } from "./index";\nmake().size.toFixed();\nmake().y;')).toEqual([3]);
  },
  60_000,
);

test("comments are kept, and type-only files are inputs", async () => {
  const from = createTempDirectory({
    "main.ts": 'export type * from "./dep.ts";',
    "dep.ts": "/** A point. */\nexport interface P {}",
  });
  const { text, inputs } = await generateDeclarations({ name: "m", specifier: "./main.ts", from });
  expect(text).toContain("A point.");
  expect(inputs).toContain(join(from, "dep.ts"));
}, 60_000);

test.each([
  ["as the entry", "papaparse"],
  ["behind a re-export", "./named.ts"],
  ["behind a default import", "./default.ts"],
])("a package's JavaScript that cannot be declared is untyped, %s", async (_, specifier) => {
  const from = createTempDirectory({
    "node_modules/papaparse/index.js": readFileSync("node_modules/papaparse/papaparse.js"),
    "named.ts": 'export { default, parse } from "papaparse";',
    "default.ts": 'import Papa from "papaparse";\nexport const parse = Papa.parse;\nexport default Papa;',
  });
  const { text } = await generateDeclarations({ name: "m", specifier, from });
  expect(listErrors(text, 'import Papa, { parse } from "./index";\nPapa.unparse(parse("a", {}).data);')).toEqual([]);
});

test("an import without types is an error", async () => {
  const from = createTempDirectory({
    "main.ts": 'import type { P } from "gone";\nexport const x = (0 as unknown as P).x;',
  });
  await expect(generateDeclarations({ name: "m", specifier: "./main.ts", from })).rejects.toThrow(
    'main.ts:1: cannot find the types of "gone"',
  );
}, 60_000);

test.each([
  ["zod", "{ z }", "z.string().parse(1).length", "z.string().parse(1).nope"],
  ["lodash-es", "{ chunk }", "chunk([1], 1)[0][0].toFixed()", 'chunk([1], "1")'],
  ["debug", "debug", 'debug("a")("b")', "debug(1)"],
  ["yaml", "{ parse }", 'parse("a")', "parse(1)"],
  ["exceljs", "Excel", "new Excel.Workbook().addWorksheet()", "new Excel.Workbook().addWorksheet(1)"],
])(
  "%s keeps its types",
  async (name, importClause, validCode, invalidCode) => {
    const { text } = await generateDeclarations({ name, specifier: name, from: import.meta.dirname });
    expect(
      listErrors(text, `import ${importClause} from "./index";\n${validCode};\n${invalidCode};`).slice(0, 8),
    ).toEqual([3]);
  },
  60_000,
);
