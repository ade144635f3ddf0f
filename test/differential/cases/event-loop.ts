import type { Case } from "../case.ts";

export const eventLoop: Case[] = [
  {
    name: "top-level await that never settles",
    runs: [`console.log("waiting"); await new Promise(() => {}); console.log("never");`],
  },
  {
    name: "order of ticks, microtasks and timers",
    runs: [
      `setTimeout(() => console.log("timer"), 300); setImmediate(() => console.log("immediate")); process.nextTick(() => console.log("tick")); Promise.resolve().then(() => console.log("micro")); console.log("sync");`,
    ],
  },
  {
    name: "unref'd timer fires only while something else waits",
    runs: [
      `Deno.unrefTimer(setTimeout(() => console.log("soon"), 1)); Deno.unrefTimer(setTimeout(() => console.log("never"), 5000)); setTimeout(() => console.log("end"), 40);`,
    ],
  },
  {
    name: "rejection handlers",
    runs: [
      `addEventListener("unhandledrejection", (e) => { e.preventDefault(); console.log("web", e.reason); }); Promise.reject(1);`,
      `process.on("unhandledRejection", (r) => console.log("node", r)); Promise.reject(2);`,
    ],
  },
  {
    name: "error handlers for a throwing timer",
    runs: [
      `addEventListener("error", (e) => { e.preventDefault(); console.log(e.error); }); setTimeout(() => { throw 1; });`,
      `process.on("uncaughtException", (e) => console.log(e.message)); setTimeout(() => { throw new Error("t"); });`,
    ],
  },
  {
    name: "top-level throw with pending work",
    runs: [
      `queueMicrotask(() => console.log("micro")); setTimeout(() => console.log("timer"), 50); addEventListener("unload", () => console.log("unload")); throw new Error("x");`,
    ],
  },
  {
    name: "load and unload listeners",
    runs: [
      `addEventListener("load", () => console.log("load")); addEventListener("unload", () => console.log("unload")); console.log("main");`,
    ],
  },
  {
    name: "process exit and beforeExit listeners",
    runs: [
      `process.on("beforeExit", () => console.log("beforeExit")); process.on("exit", (c) => { console.log("exit", c); process.exitCode = 4; });`,
    ],
  },
  {
    name: "timers of equal delay keep their order",
    runs: [
      `for (const n of [1, 2, 3]) setTimeout((a) => { console.log(a); queueMicrotask(() => console.log("micro", a)); }, 1, n);`,
    ],
  },
  {
    name: "interval cleared from inside",
    runs: [`let n = 0; const t = setInterval(() => { console.log(++n); if (n === 3) clearInterval(t); }, 1);`],
  },
  {
    name: "cleared timer does not keep the run alive",
    runs: [`clearTimeout(setTimeout(() => console.log("never"), 600_000)); console.log("done");`],
  },
  {
    name: "tasks that V8 itself posts",
    runs: [
      `const cell = new Int32Array(new SharedArrayBuffer(4)); const alive = setInterval(() => {}, 5); console.log(await (Atomics as any).waitAsync(cell, 0, 0, 5).value); const woken = (Atomics as any).waitAsync(cell, 0, 0).value; Atomics.notify(cell, 0); console.log(await woken); clearInterval(alive);`,
      `let done = false; const registry = new FinalizationRegistry(() => { done = true; }); (() => registry.register({}, 1))(); while (!done) { new ArrayBuffer(2 ** 25); await new Promise((next) => setTimeout(next)); } console.log(typeof registry);`,
      `const compiled = WebAssembly.compile(new Uint8Array([0, 97, 115, 109, 1, 0, 0, 0])).then(() => console.log("wasm")); for (let i = 0; i < 20; i++) await 0; console.log("micro"); await compiled;`,
    ],
  },
  {
    name: "ticks and microtasks inside a timer",
    runs: [
      `process.nextTick(() => {}); setTimeout(() => { Promise.resolve().then(() => console.log("micro")); process.nextTick(() => console.log("tick")); setImmediate(() => console.log("immediate")); });`,
    ],
  },
  {
    name: "file work that is not awaited",
    runs: [`Deno.writeTextFile("a", "x").then(() => Deno.readTextFile("a")).then(console.log); console.log("main");`],
  },
  {
    name: "beforeunload extends the run",
    runs: [
      `let n = 0; addEventListener("beforeunload", (e) => { console.log("before", n); if (n++ < 2) e.preventDefault(); });`,
    ],
  },
  {
    name: "beforeExit schedules more work",
    runs: [
      `process.once("beforeExit", () => setTimeout(() => console.log("more"), 1)); process.on("exit", () => console.log("exit"));`,
    ],
  },
  {
    name: "work scheduled in unload is dropped",
    runs: [
      `onunload = () => { console.log("unload"); setTimeout(() => console.log("never"), 1); };`,
      `await new Promise((r) => setTimeout(r, 30));`,
    ],
  },
  {
    name: "load comes after top-level await",
    runs: [`onload = () => console.log("load"); await new Promise((r) => setTimeout(r, 5)); console.log("main");`],
  },
  {
    name: "timers/promises with an abort",
    runs: [
      `import { setTimeout as wait } from "node:timers/promises"; const c = new AbortController(); const p = wait(600_000, 0, { signal: c.signal }); c.abort(); await p.catch((e) => console.log(e.name));`,
    ],
  },
  {
    name: "AsyncLocalStorage follows awaits and timers",
    runs: [
      `import { AsyncLocalStorage } from "node:async_hooks"; const s = new AsyncLocalStorage(); s.run(1, async () => { await 0; setTimeout(() => console.log(s.getStore())); }); console.log(s.getStore());`,
    ],
  },
];
