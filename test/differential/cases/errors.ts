import { type Case, joinLines } from "../case.ts";

export const errors: Case[] = [
  {
    name: "line and column in a stack trace",
    runs: [
      joinLines(
        `interface Big {`,
        `  a: number }`,
        `enum E { A }`,
        `console.log(new Error("x").stack!.split("\\n")[1].trim());`,
      ),
    ],
  },
  {
    name: "the line that evaluated code came from",
    files: {
      "eval.js": `console.log(eval("new Error().stack"));`,
      "function.js": `console.log(new Function("return new Error().stack")());`,
      "constructor.js": `console.log((() => {}).constructor("return new Error().stack")());`,
    },
    runs: [`import "./eval.js";`, `import "./function.js";`, `import "./constructor.js";`],
  },
  {
    name: "lines in a script with a sourceURL",
    runs: [joinLines(`console.log(new Error().stack.split(":").slice(-2));`, `//# sourceURL=named.js`)],
  },
  {
    name: "printing a caught error",
    runs: [
      `function load(): void { throw new TypeError("bad", { cause: 1 }); } try { load(); } catch (e) { console.log(e); }`,
    ],
  },
  {
    name: "stack overflow is catchable",
    runs: [`const f = (): number => f() + 1; try { f(); } catch (e) { console.log((e as Error).name); }`],
  },
  {
    name: "stack through an imported file",
    files: { "lib.ts": "type A = 1;\n\nexport function fail(a: A): never {\n  throw new Error('x');\n}" },
    runs: [`import { fail } from "./lib.ts"; try { fail(1); } catch (e) { console.log(e.stack); }`],
  },
  {
    name: "async stack",
    runs: [
      joinLines(
        `async function inner(): Promise<void> { await 0; throw new Error("x"); }`,
        `async function outer() { await inner(); }`,
        `try { await outer(); } catch (e) { console.log(e.stack); }`,
      ),
    ],
  },
  {
    name: "stack of a constructor and a method",
    runs: [
      joinLines(
        `class A { constructor(public n: number) { this.m(); }`,
        `  m() { console.log(new Error("x").stack); } }`,
        `new A(1);`,
      ),
    ],
  },
  {
    name: "captureStackTrace on a plain object",
    runs: [
      `function make(): any { const o = {}; Error.captureStackTrace(o, make); return o; } console.log(make().stack);`,
    ],
  },
  {
    name: "error subclass and AggregateError",
    runs: [
      `class Bad extends Error { name = "Bad"; code = 4; } console.log(new AggregateError([new Bad("a")], "all"));`,
    ],
  },
  {
    name: "messages of engine errors",
    runs: [
      `const o: any = {}; for (const f of [() => o.a.b, () => o.f(), () => JSON.parse("{"), () => BigInt(0.5)]) try { f(); } catch (e) { console.log(String(e)); }`,
    ],
  },
  {
    name: "errors of file operations",
    runs: [
      `import fs from "node:fs"; try { fs.readFileSync("no"); } catch (e) { console.log(e.code, e.syscall, e.message); } try { Deno.readTextFileSync("no"); } catch (e) { console.log(e.name, e.message); }`,
    ],
  },
  {
    name: "a subprocess is refused",
    runs: [
      `try { new Deno.Command(Deno.execPath(), { args: ["--version"] }).outputSync(); } catch (e) { console.log(e.name); }`,
    ],
  },
  {
    name: "throwing what is not an error",
    runs: [`throw null;`, `throw undefined;`, `throw Object.create(null);`, `throw { get message() { throw 1; } };`],
  },
  {
    name: "reportError ends the run",
    runs: [`setTimeout(() => console.log("never"), 50); reportError(new Error("x"));`],
  },
  {
    name: "throw in a microtask, a tick and a listener",
    runs: [
      `queueMicrotask(() => { throw 1; }); console.log("a");`,
      `process.nextTick(() => { throw 1; }); console.log("b");`,
      `addEventListener("x", () => { throw 1; }); dispatchEvent(new Event("x"));`,
    ],
  },
  {
    name: "rejection handled in time, and too late",
    runs: [
      `const p = Promise.reject(1); await 0; p.catch(() => console.log("caught"));`,
      `const p = Promise.reject(1); setTimeout(() => p.catch(() => console.log("late")), 50);`,
    ],
  },
  {
    name: "handlers for a top-level throw",
    runs: [
      `addEventListener("error", (e) => { e.preventDefault(); console.log("error"); }); addEventListener("unhandledrejection", (e) => { e.preventDefault(); console.log("rejection"); }); throw 1;`,
      `process.on("uncaughtException", (e) => console.log(e.message)); throw new Error("top");`,
    ],
  },
];
