import { type Case, DATA_FILES } from "../case.ts";

export const leakedGlobals: Case[] = [
  { name: "global property", runs: [`(globalThis as any).cache = 1;`, `console.log("cache" in globalThis);`] },
  {
    name: "global under a registered symbol",
    runs: [
      `(globalThis as any)[Symbol.for("lib.version")] = 1;`,
      `console.log((globalThis as any)[Symbol.for("lib.version")]);`,
    ],
  },
  {
    name: "let from runInThisContext",
    runs: [`import vm from "node:vm"; vm.runInThisContext("let config = 1");`, `console.log(typeof config);`],
  },
  {
    name: "prototype method added",
    runs: [
      `(Array.prototype as any).last = function () { return this.at(-1); };`,
      `for (const k in [1]) console.log(k);`,
    ],
  },
  { name: "console.log replaced", runs: [`console.log = () => {};`, `console.log("heard");`] },
  {
    name: "built-in made read-only",
    runs: [
      `Object.defineProperty(Math, "random", { writable: false });`,
      `Math.random = () => 4; console.log(Math.random());`,
    ],
  },
  {
    name: "built-in deleted",
    runs: [`delete (globalThis as any).structuredClone;`, `console.log(typeof structuredClone);`],
  },
  {
    name: "iterator prototype with no global name",
    runs: [
      `Object.getPrototypeOf([].values()).tag = 1; Object.getPrototypeOf(async function* () {}).prototype.tag = 2;`,
      `console.log(([].values() as any).tag, ((async function* () {})() as any).tag);`,
    ],
  },
  {
    name: "prototype reached only through an instance",
    runs: [
      `Object.getPrototypeOf(setTimeout(() => {})).tag = 1; Object.getPrototypeOf(new Headers().keys()).tag = 2;`,
      `console.log((setTimeout(() => {}) as any).tag, (new Headers().keys() as any).tag);`,
    ],
  },
  {
    name: "global replaced through its setter",
    runs: [
      `(globalThis as any).Buffer = undefined; (globalThis as any).process = { env: {} };`,
      `console.log(typeof Buffer, typeof process.cwd);`,
    ],
  },
  {
    name: "stack trace settings",
    runs: [
      `Error.stackTraceLimit = 0; (Error as any).prepareStackTrace = () => "custom";`,
      `console.log(Error.stackTraceLimit, new Error("x").stack!.split("\\n")[0]);`,
    ],
  },
  { name: "global under a computed name", runs: [`self[["le", "ak"].join("")] = 1;`, `console.log(typeof leak);`] },
  {
    name: "global made by sloppy code",
    runs: [
      `Function("a = 1")(); (0, eval)("var b = 2; function c() {}");`,
      `console.log(typeof a, typeof b, typeof c);`,
    ],
  },
  {
    name: "global that cannot be deleted",
    runs: [`Object.defineProperty(globalThis, "fixed", { value: 1 });`, `console.log("fixed" in globalThis);`],
  },
  {
    name: "built-in reached by a computed name",
    runs: [
      `globalThis["Text" + "Decoder"].prototype.decode = () => "bad";`,
      `console.log(new TextDecoder().decode(new Uint8Array([65])));`,
    ],
  },
  { name: "built-in named with an escape", runs: [`\\u004dath.max = () => 0;`, `console.log(Math.max(1, 2));`] },
  {
    name: "built-in changed by an imported file",
    files: { "p.js": "String.prototype.trim = () => 'bad';" },
    runs: [`import "./p.js";`, `console.log(" a ".trim());`],
  },
  {
    name: "property on a built-in function",
    runs: [
      `[].map.tag = 1; fetch.tag = 2; console.log.tag = 3;`,
      `console.log([].map.tag, fetch.tag, console.log.tag);`,
    ],
  },
  {
    name: "property on a built-in getter",
    runs: [
      `Object.getOwnPropertyDescriptor(Map.prototype, "size").get.tag = 1;`,
      `console.log(Object.getOwnPropertyDescriptor(Map.prototype, "size").get.tag);`,
    ],
  },
  {
    name: "Object.prototype frozen",
    runs: [`Object.freeze(Object.prototype);`, `const o = {}; o.toString = () => "own"; console.log(String(o));`],
  },
  {
    name: "global object closed to extension",
    endsProcess: true,
    runs: [
      `addEventListener("unload", () => {}); Reflect.preventExtensions(globalThis);`,
      `globalThis.a = 1; console.log(a);`,
    ],
  },
  {
    name: "prototype of the global object",
    runs: [`Object.getPrototypeOf(globalThis).leak = 1;`, `console.log(typeof leak);`],
  },
  {
    name: "pollution through __proto__ and constructor",
    runs: [
      `const o = {}; o["constructor"]["prototype"].a = 1; try { o["__proto__"].b = 2; } catch {}`,
      `console.log({}.a, {}.b);`,
    ],
  },
  {
    name: "index on Array.prototype",
    runs: [`[].constructor.prototype[3] = "x";`, `console.log([][3], Array.prototype.length);`],
  },
  {
    name: "well-known symbol replaced",
    runs: [
      `Object.defineProperty(Array, Symbol.hasInstance, { value: () => false }); String.prototype[Symbol.iterator] = function* () {};`,
      `console.log([] instanceof Array, [..."ab"]);`,
    ],
  },
  {
    name: "toJSON and then on prototypes",
    runs: [
      `BigInt.prototype.toJSON = () => 1; Number.prototype.then = (r) => r(0);`,
      `console.log(typeof 1n.toJSON, typeof (1).then);`,
    ],
  },
  {
    name: "prototype reached through a thrown error",
    runs: [
      `try { atob("*"); } catch (e) { e.constructor.prototype.tag = 1; } try { Deno.statSync("no"); } catch (e) { e.constructor.tag = 2; }`,
      `console.log(DOMException.prototype.tag, Deno.errors.NotFound.tag);`,
    ],
  },
  {
    name: "class field defined on a built-in",
    runs: [
      `class Base { constructor(o) { return o; } } class Stamp extends Base { tag = 1; } new Stamp(JSON);`,
      `console.log(JSON.tag);`,
    ],
  },
  {
    name: "built-in deleted and redefined",
    runs: [
      `const { parse } = JSON; delete JSON.parse; JSON.parse = parse;`,
      `console.log(Object.keys(JSON), Reflect.ownKeys(JSON));`,
    ],
  },
  {
    name: "Intl replaced",
    runs: [
      `Intl.DateTimeFormat.prototype.resolvedOptions = () => ({}); Object.getPrototypeOf(new Intl.Segmenter().segment("")).tag = 1;`,
      `console.log(new Intl.DateTimeFormat("de").resolvedOptions().locale, new Intl.Segmenter().segment("").tag);`,
    ],
  },
  {
    name: "clock mocked",
    runs: [`Date.now = () => 0; performance.now = () => -1;`, `console.log(Date.now() > 0, performance.now() >= 0);`],
  },
  {
    name: "Deno's functions replaced",
    files: DATA_FILES,
    runs: [
      `Deno.readTextFileSync = () => "bad"; Deno.env.get = () => "bad";`,
      `console.log(Deno.readTextFileSync("data.txt"), Deno.env.get("A"));`,
    ],
  },
  {
    name: "change made in an unload listener",
    runs: [`addEventListener("unload", () => { Math.tag = 1; });`, `console.log(Math.tag);`],
  },
  {
    name: "change made just before exiting or throwing",
    runs: [`Set.tag = 1; Deno.exit(1);`, `console.log(Set.tag); Map.tag = 2; throw 1;`, `console.log(Map.tag);`],
  },
];
