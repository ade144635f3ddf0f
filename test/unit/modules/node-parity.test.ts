import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { defineRuntimeModule } from "../../../src/index.ts";
import { createTestWorkspace } from "../../support/client.ts";
import { createTempDirectory, type Files } from "../../support/directories.ts";

/** An empty Wasm module, and one that exports `add(a, b)`. */
const EMPTY_WASM = Uint8Array.fromHex("0061736d01000000");
const ADD_WASM = Uint8Array.fromHex(
  "0061736d0100000001070160027f7f017f030201000707010361646400000a09010700200020016a0b",
);
const TSC_OUTPUT = 'Object.defineProperty(exports, "__esModule", { value: true }); exports.default = 1; exports.a = 2;';

/** The first file is the entry of the package "m". The expression is printed, with `m` as the package's namespace. */
const CASES: [title: string, files: Files, expression: string, expected: unknown][] = [
  [
    "an undeclared variable",
    { "i.cjs": "exports.v = function () { for (i = 0; i < 2; i++); return i; };" },
    "m.v()",
    2,
  ],
  ["with, and octal literals", { "i.cjs": "exports.v = () => { with ({ a: 010 }) return a; };" }, "m.v()", 8],
  ["sloppy this", { "i.cjs": "function v() { return typeof this; } module.exports = { v };" }, "(0, m.v)()", "object"],
  [
    "aliased arguments",
    { "i.cjs": "module.exports = function (a) { a = 2; return arguments[0]; };" },
    "m.default(1)",
    2,
  ],
  ["a block-level function", { "i.cjs": "{ function f() { return 1; } } module.exports = f;" }, "m.default()", 1],
  [
    "a write to a frozen object",
    { "i.cjs": "const o = Object.freeze({ a: 1 }); o.a = 2; module.exports = o;" },
    "m.default",
    { a: 1 },
  ],
  ["await as a name", { "i.cjs": '"use strict"; var await = 1; exports.v = await; return; exports.v = 2;' }, "m.v", 1],
  ["direct eval", { "i.cjs": 'eval("var a = typeof require"); module.exports = a;' }, "m.default", "function"],
  [
    "a strict UMD factory in a sloppy file",
    {
      "i.cjs":
        '(function (f) { leak = 1; module.exports = f(); })(function () { "use strict"; return [typeof this, leak, typeof exports]; });',
    },
    "m.default",
    ["undefined", 1, "object"],
  ],
  [
    "__proto__",
    {
      "i.cjs":
        "const a = {}, b = Object.create(null); a.__proto__ = b.__proto__ = [7]; module.exports = [a[0], Object.keys(b), new a.__proto__.constructor(2).length];",
    },
    "m.default",
    [7, ["__proto__"], 2],
  ],
  [
    "a BOM, a hashbang and CRLF",
    {
      "i.mjs": '\uFEFFimport a from "./a.cjs"\r\nexport default a // end',
      "a.cjs": '#!/bin/node\r\nmodule.exports = require("./d")',
      "d.json": "\uFEFF[1,\r\n2]",
    },
    "m.default",
    [1, 2],
  ],
  [
    "the module object",
    {
      "i.cjs":
        "exports.v = [this === exports, module.loaded, module.filename === __filename, require.main === module];",
    },
    "m.v",
    [true, false, true, false],
  ],
  [
    "a require cycle, and require.cache",
    {
      "i.cjs":
        'exports.a = 1; const b = require("./b.cjs"); delete require.cache[require.resolve("./b.cjs")]; exports.v = [b, b === require("./b.cjs")];',
      "b.cjs": 'exports.b = require("./i.cjs").a;',
    },
    "m.v",
    [{ b: 1 }, false],
  ],
  [
    "an optional package",
    { "i.cjs": 'exports.v = () => require("not-installed");' },
    "await Promise.try(m.v).catch((e) => e.code)",
    "MODULE_NOT_FOUND",
  ],
  [
    "an optional import()",
    { "i.mjs": 'export const v = () => import("not-installed");' },
    "await m.v().catch((e) => e.code)",
    "ERR_MODULE_NOT_FOUND",
  ],
  [
    "createRequire",
    {
      "i.mjs":
        'import { createRequire as c } from "node:module"; const r = c(import.meta.url); export const v = r("./d.json");',
      "d.json": "1",
    },
    "m.v",
    1,
  ],
  [
    "a computed require",
    {
      "i.cjs": 'const r = require; exports.v = (name) => r("./locale/" + name);',
      "locale/de.js": 'module.exports = "de";',
    },
    'm.v("de")',
    "de",
  ],
  [
    "a computed import()",
    { "i.mjs": "export const v = (name) => import(`./l/${name}.mjs`);", "l/de.mjs": "export default 1;" },
    '(await m.v("de")).default',
    1,
  ],
  [
    "a tsc-built entry",
    { "i.cjs": TSC_OUTPUT },
    "[m.default, m.a, Object.keys(m)]",
    [{ default: 1, a: 2 }, 2, ["__esModule", "a", "default", "module.exports"]],
  ],
  [
    "a tsc-built dependency",
    { "i.js": 'import d from "./d.cjs"; export * from "./d.cjs"; export default d;', "d.cjs": TSC_OUTPUT },
    "[m.default.default, m.a]",
    [1, 2],
  ],
  [
    "main, and not module",
    {
      "i.cjs": 'module.exports = require("d")();',
      "node_modules/d/package.json": '{ "main": "c.js", "module": "e.js" }',
      "node_modules/d/c.js": 'module.exports = () => "main";',
      "node_modules/d/e.js": 'export default () => "module";',
    },
    "m.default",
    "main",
  ],
  [
    "require of an ES module",
    { "i.cjs": 'module.exports = { ...require("./e.mjs") };', "e.mjs": "export default 1;" },
    "m.default",
    { __esModule: true, default: 1 },
  ],
  [
    "a function's source text",
    { "i.mjs": "export function f() { const add = (a, b) => a + b; return add(1, 2); }" },
    '(0, eval)("(" + m.f + ")")()',
    3,
  ],
  [
    "names that two files share",
    {
      "i.mjs":
        'import b, { E as F } from "./b.mjs"; class E {} export default function () {} export const v = [E.name, F.name, b.name];',
      "b.mjs": "export class E {} export default (class {})",
    },
    "[...m.v, m.default.name]",
    ["E", "E", "default", "default"],
  ],
  [
    "live bindings",
    {
      "i.mjs": 'export * from "./n.mjs"; import * as all from "./n.mjs"; export const get = () => all.n;',
      "n.mjs":
        "export let n = 0, k; export function f() { n++\n;[n, k] = [n + 1, 1]; for (k of [5]); ((n) => n++)(9) }",
    },
    "[m.n, m.f(), m.n, m.k, m.get()]",
    [0, null, 2, 5, 2],
  ],
  [
    "an import cycle",
    {
      "i.mjs":
        'import { b } from "./b.mjs"; export function get() { return first; } import { first } from "./b.mjs"; export const v = b;',
      "b.mjs": 'import { get } from "./i.mjs"; export const first = 1; export const b = get() + 1;',
    },
    "m.v",
    2,
  ],
  [
    "top-level await, in order",
    {
      "i.mjs": 'import "./a.mjs"; import "./b.cjs"; export const v = [...order, 4];',
      "a.mjs": "globalThis.order = [1]; await 0; order.push(3);",
      "b.cjs": "order.push(2);",
    },
    "m.v",
    [1, 2, 3, 4],
  ],
  [
    "a file that the Workspace also has",
    { "i.cjs": 'exports.v = require("fs").readFileSync(__dirname + "/rates.json", "utf8");', "rates.json": "own" },
    "m.v",
    "own",
  ],
  [
    "a file in the Workspace",
    { "i.cjs": 'exports.v = require("fs").readFileSync("rates.json", "utf8");', "rates.json": "own" },
    "m.v",
    "workspace",
  ],
  [
    "a directory of assets",
    {
      "i.mjs":
        'import { readdir, readFile } from "node:fs/promises"; const d = new URL("./t/", import.meta.url); export const v = await Promise.all((await readdir(d)).map((n) => readFile(new URL(n, d), "utf8")));',
      "t/a b.txt": "a",
      "t/é.txt": "b",
    },
    "m.v",
    ["a", "b"],
  ],
  [
    "descriptors, streams and callbacks",
    {
      "i.cjs": `const fs = require("fs"), path = require("path").join(__dirname, "d.bin"), fd = fs.openSync(path), b = Buffer.alloc(2);
        fs.readSync(fd, b, 0, 2, 1);
        exports.v = async () => ["" + b, fs.fstatSync(fd).size, fs.existsSync(path + "x"), "" + (await fs.createReadStream(path, { start: 2 }).toArray()), await require("util").promisify(fs.readFile)(path, "utf8")];`,
      "d.bin": "abcd",
    },
    "await m.v()",
    ["bc", 4, false, "cd", "abcd"],
  ],
  [
    "a directory that another file exports",
    {
      "i.cjs": 'exports.v = (name) => require("fs").readFileSync(require("./d.cjs") + name).length;',
      "d.cjs": "module.exports = __dirname;",
      "w/e.wasm": EMPTY_WASM,
    },
    'm.v("/w/e.wasm")',
    8,
  ],
  [
    "JSON numbers",
    { "i.cjs": 'module.exports = require("./d.json");', "d.json": "[-0, 1e400]" },
    "m.default.map((n) => `${1 / n}`)",
    ["-Infinity", "0"],
  ],
  ["require from eval", { "i.cjs": 'module.exports = eval("require")("./d.json");', "d.json": "1" }, "m.default", 1],
  [
    "top-level await with a mutable import",
    {
      "i.mjs": 'import "./a.mjs"; import "./b.cjs"; export { n } from "./n.mjs";',
      "a.mjs": 'import { n, add } from "./n.mjs"; add(); await 0; add(n);',
      "b.cjs": 'require("./n.mjs").add(10);',
      "n.mjs": "export let n = 0; export const add = (k = 1) => (n += k);",
    },
    "m.n",
    22,
  ],
  ["a Wasm import", { "i.mjs": 'export { add } from "./a.wasm";', "a.wasm": ADD_WASM }, "m.add(1, 2)", 3],
];

/** Runs `script` under Node and in a Workspace, with `names` mounted from the packages in `project`. */
async function runInBoth(project: string, names: string[], script: string): Promise<string[]> {
  const { workspace } = await createTestWorkspace({ "rates.json": "workspace" });
  const entries = await execa(
    "node",
    ["-p", `JSON.stringify(${JSON.stringify(names)}.map((name) => require.resolve(name)))`],
    { cwd: project },
  );
  const runtimeModules = JSON.parse(entries.stdout).map((entry, index) =>
    defineRuntimeModule({ name: names[index], entry }),
  );
  const { stdout, stderr } = await workspace.run(script, { runtimeModules });
  const node = await execa("node", ["--input-type=module", "-e", script], { cwd: project });
  return [node.stdout, (stdout + stderr).trimEnd()];
}

test.each(CASES)("as under Node: %s", async (_, files, expression, expected) => {
  const manifest = JSON.stringify({ main: Object.keys(files)[0] });
  const installed = Object.entries({ ...files, "package.json": manifest }).map(([path, content]) => [
    `node_modules/m/${path}`,
    content,
  ]);
  const project = createTempDirectory({ ...Object.fromEntries(installed), "rates.json": "workspace" });
  const outputs = await runInBoth(
    project,
    ["m"],
    `import * as m from "m"; console.log(JSON.stringify(${expression}));`,
  );
  expect(outputs).toEqual(Array(2).fill(JSON.stringify(expected)));
});

test("modules share one instance of a package, linked or installed, and not of its other versions", async () => {
  const counter = "export let count = 0; export const add = () => ++count;";
  const project = createTempDirectory({
    "packages/core/package.json": '{ "name": "core", "type": "module" }',
    "packages/core/state.js": counter,
    "packages/core/index.js": 'export * from "./state.js";',
    "packages/core/extra/add.js": 'export { add } from "../state.js";',
    "node_modules/plugin/index.js": 'exports.add = require("core").add;',
    "node_modules/legacy/index.js": 'exports.add = require("core").add;',
    "node_modules/legacy/node_modules/core/package.json": '{ "name": "core", "type": "module" }',
    "node_modules/legacy/node_modules/core/index.js": counter,
  });
  symlinkSync(join(project, "packages/core"), join(project, "node_modules/core"));
  const script = `import { count } from "core"; import * as a from "core/extra/add.js"; import b from "plugin"; import c from "legacy";
    console.log([a.add(), b.add(), c.add(), count].join());`;
  expect(await runInBoth(project, ["core", "core/extra/add.js", "plugin", "legacy"], script)).toEqual([
    "1,2,1,2",
    "1,2,1,2",
  ]);
});
