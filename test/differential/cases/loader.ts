import type { Case } from "../case.ts";

const createWasm = (...sections: number[]): Uint8Array => new Uint8Array([0, 97, 115, 109, 1, 0, 0, 0, ...sections]);
const REQUIRE = `import { createRequire } from "node:module"; const require = createRequire(import.meta.url);`;

/** Module resolution, CommonJS interoperability, and import attributes and phases. */
export const loader: Case[] = [
  {
    name: "a node: module re-exported by another file",
    files: { "deps.ts": `export * from "node:fs";` },
    runs: [`import { promises } from "./deps.ts"; console.log(typeof promises);`],
  },
  {
    name: "a specifier with a zero-width space",
    files: { "a\u200bb.js": "export default 1;", a: "export default 2;" },
    runs: [`import value from "./a\u200bb.js"; console.log(value);`],
  },
  {
    name: "a language is named by a whole media type, or by an extension",
    files: { "m.javascript": "console.log(1);" },
    runs: [
      `import "./m.javascript";`,
      ...["application/node", "text/jscript", "text/js", "image/javascript"].map(
        (type) => `import "data:${type},console.log(1)";`,
      ),
      ...["video/vnd.dlna.mpeg-tts", "text/ts", "text/x-typescript"].map(
        (type) => `import "data:${type},console.log(1 as number)";`,
      ),
    ],
  },
  {
    name: "require of a .js file, with a package.json above the Workspace",
    files: { "../package.json": `{}`, "a.js": `exports.v = 1;`, "b.js": `export const v = 2;` },
    runs: [`${REQUIRE} console.log(require("./a.js"));`],
  },
  {
    name: "package.json selects the module system only for require",
    files: {
      "c/package.json": `{ "type": "commonjs" }`,
      "c/lib/a.js": `with ({ v: 1 }) exports.v = v;`,
      "c/b.js": `export const w = 2;`,
      "m/package.json": `{ "type": "module" }`,
      "m/a.js": `console.log(typeof exports);`,
    },
    runs: [
      `import { v } from "./c/lib/a.js"; import { w } from "./c/b.js"; console.log(v, w);`,
      `${REQUIRE} require("./m/a.js");`,
    ],
    // The second run succeeds.
    stderrPattern: /^$|SyntaxError: .*with'? statement.*a\.js:1:1\)?\n$/s,
  },
  {
    name: "require of a package in the Workspace",
    files: { "node_modules/p/package.json": `{ "exports": "./p.js" }`, "node_modules/p/p.js": `exports.v = 1;` },
    runs: [`${REQUIRE} console.log(require("p"));`],
  },
  {
    name: "named import through module.exports = require()",
    files: {
      "impl.cjs": `exports.v = 1;`,
      "next.cjs": `module.exports = require("./impl.cjs");`,
      "index.cjs": `module.exports = require("./next.cjs");`,
    },
    runs: [`import { v } from "./index.cjs"; console.log(v);`],
  },
  {
    name: "source phase imports",
    files: { "e.wasm": createWasm(), "a.js": "" },
    runs: [
      `import source m from "./e.wasm"; console.log(m);`,
      `import source m from "./e.wasm"; console.log(m === await import.source("./e.wasm"));`,
      `console.log(await import.source("./e.wasm"));`,
      `import source m from "./a.js"; console.log(m);`,
    ],
  },
  {
    name: "deferred imports",
    files: { "a.js": `console.log("evaluated"); export const v = 1;` },
    runs: [
      `import defer * as a from "./a.js"; console.log("main"); console.log(a.v);`,
      `const a = await import.defer("./a.js"); console.log("main", "import.defer()"); console.log(a.v);`,
    ],
  },
  {
    name: "a jsxImportSource pragma selects the automatic runtime",
    files: { "v.tsx": "/** @jsxImportSource ./none */\nexport default <p />;" },
    runs: [`await import("./v.tsx").catch((e) => console.log(e.message.split("\\n")[0]));`],
  },
  {
    name: "assignment to an object that inherits a lazy global",
    runs: [
      `const o = Object.create(globalThis); o.Worker = o.Request = 1; console.log(typeof Worker, typeof Request, o.Worker);`,
    ],
  },
  {
    name: "repeated slashes name one module",
    files: { "lib/a.js": `console.log("loaded");` },
    runs: [`import "./lib/a.js"; import "./lib//a.js";`],
  },
  {
    name: "Wasm imports another's mutable global",
    files: {
      "dep.wasm": createWasm(6, 6, 1, 127, 1, 65, 1, 11, 7, 5, 1, 1, 103, 3, 0),
      "user.wasm": createWasm(2, 17, 1, 10, ...Buffer.from("./dep.wasm"), 1, 103, 3, 127, 1),
    },
    runs: [`import "./user.wasm"; import { g } from "./dep.wasm"; console.log(g);`],
  },
  {
    name: "import assertion is refused",
    files: { "a.json": `1` },
    runs: [
      `import a from "./a.json" assert { type: "json" }; console.log(a);`,
      `import a from "./a.json" with { type: "json" }; function assert(x: unknown): asserts x {} assert(a); console.log(a);`,
    ],
    stderrPattern: /Import assertions are not supported/,
  },
  {
    name: "unknown import attribute is refused",
    files: { "a.js": `` },
    runs: [
      `import "./a.js" with { color: "red" }; console.log("ran");`,
      `await import("./a.js", { with: { color: "red" } }).catch((e) => console.log(String(e)));`,
    ],
  },
  {
    name: "an installed package by name",
    runs: [`import "zod";`],
    stderrPattern:
      /^error: Import "zod" not a dependency\n {2}hint: .*Runtime Module.*`runtimeModules`.*\n {4}at file:.*:1:8\n$/,
  },
  {
    name: "name of a class that has a decorated member and names itself",
    runs: [`const d = (v: any) => v; class A { @d m() { return new A(); } } console.log(A.name, new A());`],
  },
  {
    name: "text that resembles a decorator does not change the code",
    runs: ["function f() { return `\n@tag`; } const n = 1e3; console.log(String(f), String(() => 1e3));"],
  },
  {
    name: "exports that are not enumerable properties",
    runs: [
      `import { pseudoRandomBytes } from "node:crypto"; console.log(pseudoRandomBytes(2).length);`,
      `import { IncomingMessage } from "node:_http_incoming"; console.log(typeof IncomingMessage);`,
      `import { Readable } from "node:_stream_readable"; console.log(typeof Readable);`,
    ],
  },
  {
    name: "worker_threads shares the global MessagePort",
    runs: [
      `import * as w from "node:worker_threads"; console.log(w.MessagePort === MessagePort, w.MessageChannel === MessageChannel);`,
    ],
  },
  {
    name: "waitAsync that was notified",
    runs: [
      `const a = new Int32Array(new SharedArrayBuffer(4)); const p = Atomics.waitAsync(a, 0, 0).value; Atomics.notify(a, 0); console.log(await p);`,
    ],
  },
  { name: "a separator at the start of a BigInt's digits", runs: [`0b_1n;`] },
  {
    name: "output that resembles a panic",
    runs: [`console.error("Deno has panicked"); setTimeout(() => {}, 1000); Deno.exit(1);`],
  },
];
