import { type Case, COUNTER_FILES, DATA_FILES } from "../case.ts";

/** Exports `add(i32, i32): i32`. */
const ADD_WASM = Buffer.from(
  "0061736d0100000001070160027f7f017f030201000707010361646400000a09010700200020016a0b",
  "hex",
);

export const imports: Case[] = [
  {
    name: "json import with and without the attribute",
    stderrPattern: /"type": "json".*\n {4}at file:.*:1:15\n$/,
    files: { "c.json": '{"a":[1]}' },
    runs: [
      `import c from "./c.json" with { type: "json" }; console.log(c);`,
      `import c from "./c.json"; console.log(c);`,
    ],
  },
  {
    name: "tsx import with a pragma",
    files: {
      "v.tsx":
        "/** @jsx h */\nconst h = (tag: string, props: any, ...kids: any[]) => ({ tag, props, kids }); export default <p id='a'>hi</p>;",
    },
    runs: [`import v from "./v.tsx"; console.log(v);`],
  },
  {
    name: "cjs import",
    files: { "old.cjs": "exports.base = require('node:path').basename(__filename);" },
    runs: [`import old, { base } from "./old.cjs"; console.log(old, base);`],
  },
  {
    name: "import cycle",
    files: {
      "a.ts": "import { b } from './b.ts'; export function a() { return 'a'; } console.log('a', b);",
      "b.ts": "import { a } from './a.ts'; export const b = a() + 'b'; console.log('b');",
    },
    runs: [`import "./a.ts"; console.log("main");`],
  },
  {
    name: "missing file or export",
    files: COUNTER_FILES,
    runs: [
      `import "./nope.ts"; console.log("main");`,
      `import { nope } from "./counter.ts"; console.log(nope);`,
      `await import("./nope.ts").catch((e) => console.log(e.name, e.code));`,
    ],
  },
  {
    name: "import.meta",
    files: { "lib/m.ts": "export default [import.meta.main, import.meta.dirname, import.meta.filename];" },
    runs: [
      `import m from "./lib/m.ts"; console.log(m, import.meta.main, import.meta.url, import.meta.dirname, import.meta.resolve("./x.ts"));`,
    ],
  },
  {
    name: "node built-ins",
    runs: [
      `import { join } from "node:path"; import fs from "node:fs/promises"; import { createHash } from "node:crypto"; await fs.writeFile(join(".", "o"), "x"); console.log(createHash("md5").update(await fs.readFile("o")).digest("hex"));`,
    ],
  },
  {
    name: "data: modules in both languages",
    runs: [
      `import a from "data:text/javascript,export default 1"; import b from "data:application/typescript,export default 2 as number"; console.log(a, b);`,
    ],
  },
  {
    name: "base64 data: module and data: JSON",
    runs: [
      `const m = await import("data:text/javascript;base64," + btoa("export const u = import.meta.url.length")); const j = await import("data:application/json,[1]", { with: { type: "json" } }); console.log(m.u, j.default);`,
    ],
  },
  {
    name: "blob: module",
    runs: [
      `console.log((await import(URL.createObjectURL(new Blob(["export default 5"], { type: "text/javascript" })))).default);`,
    ],
  },
  {
    name: "text and bytes imports",
    stderrPattern: /type of "bytes" is unsupported/,
    files: DATA_FILES,
    runs: [
      `import t from "./data.txt" with { type: "text" }; console.log(t);`,
      `import b from "./data.txt" with { type: "bytes" }; console.log(b);`,
    ],
  },
  {
    name: "wasm import",
    files: { "add.wasm": ADD_WASM },
    runs: [
      `import { add } from "./add.wasm"; console.log(add(2, 3));`,
      `const { instance } = await WebAssembly.instantiate(Deno.readFileSync("add.wasm")); console.log(instance.exports.add(4, 5));`,
    ],
  },
  {
    name: "createRequire of code and JSON",
    files: { "n.cjs": "let n = 0; module.exports = () => ++n;", "c.json": "[1]" },
    runs: Array(2).fill(
      `import { createRequire } from "node:module"; const r = createRequire(import.meta.url); console.log(r("./n.cjs")(), r("./c.json").push(2));`,
    ),
  },
  {
    name: "mjs, mts and cts",
    files: {
      "a.mjs": "export default 1;",
      "b.mts": "export default 2 as number;",
      "c.cts": "const n: number = 3; module.exports = n;",
    },
    runs: [
      `import a from "./a.mjs"; import b from "./b.mts"; console.log(a, b);`,
      `import c from "./c.cts"; console.log(c);`,
    ],
  },
  {
    name: "types in a .js file are an error",
    stderrPattern: /SyntaxError: Missing initializer in const declaration.*a\.js:1:14\)?\n$/s,
    files: { "a.js": "export const n: number = 1;" },
    runs: [`import { n } from "./a.js"; console.log(n);`],
  },
  {
    name: "unused import in a .js file is kept",
    files: { ...COUNTER_FILES, "a.js": "import { next } from './counter.ts';" },
    runs: [`import "./a.js";`],
  },
  {
    name: "one instance for static and dynamic imports",
    files: COUNTER_FILES,
    runs: [
      `import * as a from "./counter.ts"; const [b, c] = await Promise.all([import("./counter.ts"), import("./x/../counter.ts")]); console.log(a === b, b === c, a);`,
    ],
  },
  {
    name: "query and fragment make new instances",
    files: COUNTER_FILES,
    runs: [`for (const s of ["", "?a", "#b", "?a"]) console.log((await import("./counter.ts" + s)).next());`],
  },
  {
    name: "import of a file just written",
    runs: [
      `Deno.writeTextFileSync("g.ts", "export default 7 as number"); console.log((await import("./g" + ".ts")).default);`,
    ],
  },
  {
    name: "top-level await in siblings",
    files: { "a.ts": "console.log('a1'); await 0; console.log('a2');", "b.ts": "console.log('b');" },
    runs: [`import "./a.ts"; import "./b.ts"; console.log("main");`],
  },
  {
    name: "top-level await in a cycle",
    files: {
      "a.ts": "import './b.ts'; await 0; console.log('a');",
      "b.ts": "import './a.ts'; await new Promise((r) => setTimeout(r)); console.log('b');",
    },
    runs: [`import "./a.ts"; console.log("main");`],
  },
  {
    name: "dynamic import cycle that deadlocks",
    files: { "a.ts": "console.log('a'); await import('./b.ts');", "b.ts": "import './a.ts'; console.log('b');" },
    runs: [`import "./a.ts"; console.log("main");`],
  },
  {
    name: "a module that throws fails the same way twice",
    files: { "bad.ts": "console.log('once'); throw new Error('bad');" },
    runs: [`const get = () => import("./bad.ts").catch((e) => e); console.log((await get()) === (await get()));`],
  },
  {
    name: "re-exports and live bindings",
    files: {
      "a.ts": "export let n = 1; export const up = () => n++; export type T = 1;",
      "b.ts": "export * from './a.ts'; export * as all from './a.ts';",
    },
    runs: [`import { n, up, all } from "./b.ts"; up(); console.log(n, Object.keys(all));`],
  },
  {
    name: "no inference of extensions or index files",
    files: { "a.ts": "", "d/index.ts": "" },
    runs: [`import "./a"; console.log(1);`, `import "./d"; console.log(2);`, `import "./a.js"; console.log(3);`],
  },
  {
    name: "bare, npm: and unknown node: specifiers",
    stderrPattern: /add a "node:" prefix|Runtime Module/,
    runs: [
      `import { sep } from "path"; console.log(sep);`,
      `import "npm:left-pad"; console.log(1);`,
      `await import("node:nope").catch((e) => console.log(e.code));`,
    ],
  },
  {
    name: "file names that need escaping",
    files: { "a b#é.ts": "export default import.meta.url.split('/').pop();" },
    runs: [`import u from "./a b%23é.ts"; console.log(u);`],
  },
  {
    name: "import that is not awaited",
    files: COUNTER_FILES,
    runs: [`import("./counter.ts").then((m) => console.log(m.next())); console.log("main");`],
  },
  {
    name: "shape of a built-in's namespace",
    runs: [
      `import * as ns from "node:util"; import util from "node:util"; console.log(Object.keys(ns), ns.default === util, ns[Symbol.toStringTag], ns === await import("node:util"));`,
    ],
  },
];
