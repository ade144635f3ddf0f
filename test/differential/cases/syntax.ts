import { type Case, COUNTER_FILES, joinLines } from "../case.ts";

export const syntax: Case[] = [
  {
    name: "enums and const enums",
    runs: [`enum Color { Red, Green = 5, Blue } const enum Dir { Up = "UP" } console.log(Color, Color[6], Dir.Up);`],
  },
  {
    name: "parameter properties and field order",
    runs: [
      `abstract class A { z = 1; u?: string; declare d: number; constructor(private x: number, readonly y = 2) {} } class B extends A {} console.log(new B(7));`,
    ],
  },
  {
    name: "standard decorators and accessor fields",
    runs: [
      joinLines(
        `const logged = (fn: any, c: any) => function (this: any, ...a: any[]) { console.log("call", c.name); return fn.apply(this, a); };`,
        `class A { accessor n = 2; @logged twice() { return this.n * 2; } } console.log(new A().twice());`,
      ),
    ],
  },
  {
    name: "satisfies, casts and overloads",
    runs: [
      `function f(x: string): string; function f(x: any) { return x; } const o = { a: 1 } as const satisfies object; console.log(o!, <number>2, f<never>("s"));`,
    ],
  },
  {
    name: "unused import is elided",
    files: COUNTER_FILES,
    runs: [`import { next } from "./counter.ts"; console.log("main");`],
  },
  {
    name: "import with only inline type specifiers",
    files: { "t.ts": "export type T = 1; console.log('loaded');" },
    runs: [`import { type T } from "./t.ts"; const x: T = 1; console.log(x);`],
  },
  { name: "shebang", runs: [joinLines(`#!/usr/bin/env -S deno run`, `console.log("ok");`)] },
  { name: "type error still runs", runs: [`const n: number = "text"; console.log(n, this);`] },
  {
    name: "namespaces that merge with a function and an enum",
    runs: [
      `function f() { return f.n; } namespace f { export const n = 3; } enum E { A } namespace E { export const of = () => E.A; } console.log(f(), E.of());`,
    ],
  },
  {
    name: "nested namespace and import alias",
    runs: [
      `namespace A.B { export let n = 1; export const up = () => ++n; } import C = A.B; C.up(); console.log(A, C.n);`,
    ],
  },
  {
    name: "computed and merged enum members",
    runs: [`enum F { A = 1 << 0, B = 1 << 1, C = A | B, D = "abc".length } enum F { E = -1 } console.log(F);`],
  },
  {
    name: "using disposes in reverse order",
    runs: [
      `const r = (n: number) => ({ [Symbol.dispose]() { console.log("end", n); } }); { using a = r(1), b = r(2); console.log("body"); }`,
    ],
  },
  {
    name: "top-level await using",
    runs: [`await using r = { async [Symbol.asyncDispose]() { await 0; console.log("end"); } }; console.log("body");`],
  },
  {
    name: "class decorator with an initializer",
    runs: [
      `const tag = (c: any, x: any) => { x.addInitializer(() => console.log("init", x.name, x.kind)); }; @tag class A { @tag static m() {} } console.log(A.name);`,
    ],
  },
  {
    name: "private members and static blocks",
    runs: [
      `class A { static #n = 1; static { A.#n++; } #x = 1; static has(o: object) { return [#x in o, A.#n]; } } console.log(A.has(new A()), A.has({}));`,
    ],
  },
  {
    name: "generic arrows and instantiation expressions",
    runs: [
      `const id = <const T,>(x: T): T => x; const s = id<string>; console.log(s("a"), s === id, id<number>(2) > 1);`,
    ],
  },
  {
    name: "ambient declarations leave nothing",
    runs: [
      `declare const stale: number; declare global { var g: 1 } declare module "x" {} declare enum D { A } console.log(typeof stale, typeof D);`,
    ],
  },
  {
    name: "modules are strict",
    runs: [
      `try { (0, function (this: any) { this.x = 1; })(); } catch (e) { console.log(e.name); } try { undeclared = 1; } catch (e) { console.log(e.name); }`,
    ],
  },
  {
    name: "top-level declarations are not globals",
    runs: [
      `var a = 1; function b() {} console.log("a" in globalThis, "b" in globalThis, typeof require, typeof module, typeof __dirname, typeof arguments);`,
    ],
  },
  {
    name: "globals shadowed at the top level",
    runs: [
      `const process = 1, name = 2, Deno = 3, self = 4; class URL {} console.log(process, name, Deno, self, new URL());`,
    ],
  },
  {
    name: "syntax error runs nothing",
    runs: [
      `console.log("before"); const = 1;`,
      `console.log("before"); let a; let a;`,
      `console.log("before"); return;`,
    ],
  },
  { name: "empty and type-only scripts", runs: [`// nothing`, `type A = 1; interface B {}`, `export {};`] },
  {
    name: "CRLF, a BOM and wide characters",
    runs: ["\uFEFFconst 名前: string = `a\r\nb😀`;\r\nconsole.log(JSON.stringify(名前));\r\n"],
  },
  {
    name: "import syntax inside strings and comments",
    runs: [
      `/* import "./no.ts" */ console.log('import("./no.ts")', /import.meta/.source, { import: 1 }.import, "@x <b>");`,
    ],
  },
  {
    name: "direct eval sees the module's scope",
    runs: [`const local: number = 4; console.log(eval("local * 2"), (0, eval)("typeof local"));`],
  },
  {
    name: "an exported then is not awaited",
    runs: [`export function then() { console.log("then"); } export default 1; console.log("main");`],
  },
];
