import type { Case } from "../case.ts";

/**
 * Replaces the methods and accessors of the common built-ins with ones that print their names when they are called.
 * It leaves `then`, which `node:vm` calls for each dynamic import.
 */
const OBSERVE_BUILTINS = `const { apply, ownKeys, getOwnPropertyDescriptor, defineProperty } = Reflect;
const write = Deno.stdout.writeSync.bind(Deno.stdout), encode = TextEncoder.prototype.encode.bind(new TextEncoder());
const vm = process.getBuiltinModule("node:vm");
const targets = [Object, Array, JSON, Reflect, Math, URL, WebAssembly.Module, Promise, Object.getPrototypeOf([].values()),
  ...[Object, Array, String, RegExp, Function, Promise, Map, Set, WeakMap, URL, TextDecoder,
    vm.Module, vm.SourceTextModule, vm.SyntheticModule].map((c) => c.prototype)];
let isObserving = false;
const report = (key) => { if (isObserving) { isObserving = false; write(encode(String(key) + "\\n")); isObserving = true; } };
for (const target of targets) for (const key of ownKeys(target)) {
  const descriptor = getOwnPropertyDescriptor(target, key), part = descriptor.get ? "get" : "value", original = descriptor[part];
  if (typeof original !== "function" || !descriptor.configurable || ["constructor", "then", Symbol.species].includes(key)) continue;
  defineProperty(target, key, { [part]: function (...args) { report(key); return apply(original, this, args); } });
}
const startObserving = () => { isObserving = true; };`;

const FILES = {
  "observe.js": OBSERVE_BUILTINS,
  "a.ts": `import j from "./a.json" with { type: "json" }; export * from "./b.js"; export const v: string = import.meta.url + j;`,
  "b.js": `export const w = import.meta.resolve("./a.json");`,
  "a.json": "1",
  "invalid.ts": "let a; let a;",
};

const OBSERVED_ACTIONS = {
  "importing files": `await import("./a.ts");`,
  "importing a data: URL": `await import("data:text/javascript,%20");`,
  "an import that fails": `try { await import("./invalid.ts"); } catch {}`,
  "formatting a stack": `new Error("x").stack;`,
  "an unhandled rejection": `throw new Error("x", { cause: new AggregateError([]) });`,
  "an uncaught exception": `queueMicrotask(() => { throw new Error("x"); });`,
  "a stalled await": `await new Promise(() => {});`,
};

/** The guest calls no built-in that a script can replace. */
export const modifiedBuiltins: Case[] = [
  { name: "array iterator deleted", runs: [`delete Array.prototype[Symbol.iterator];`] },
  {
    name: "array iterator wrapped",
    runs: [
      `const f = Array.prototype[Symbol.iterator]; Array.prototype[Symbol.iterator] = function () { console.log("iterated"); return f.call(this); };`,
    ],
  },
  {
    name: "Uint8Array length getter",
    runs: [`Object.defineProperty(Uint8Array.prototype, "length", { get() { throw new Error("mine"); } });`],
  },
  ...Object.entries(OBSERVED_ACTIONS).map(([name, action]) => ({
    name: `no built-in is called for ${name}`,
    files: FILES,
    runs: [`import { startObserving } from "./observe.js"; startObserving();\n${action}`],
  })),
];
