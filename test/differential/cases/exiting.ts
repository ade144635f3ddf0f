import { type Case, DATA_FILES } from "../case.ts";

export const exiting: Case[] = [
  {
    name: "Deno.exit skips catch, finally and microtasks",
    runs: [
      `queueMicrotask(() => console.log("micro")); try { console.log("bye"); Deno.exit(3); } catch { console.log("catch"); } finally { console.log("finally"); }`,
    ],
  },
  {
    name: "Deno.exit in a timer",
    runs: [
      `setTimeout(() => Deno.exit(2), 1); setTimeout(() => console.log("never"), 60); addEventListener("unload", () => console.log("unload"));`,
    ],
  },
  {
    name: "exit code set without exiting",
    runs: [
      `Deno.exitCode = 6; console.log(process.exitCode);`,
      `process.exitCode = 7; console.log(Deno.exitCode);`,
      `console.log(Deno.exitCode, process.exitCode);`,
    ],
  },
  {
    name: "process.exit calls its listeners",
    runs: [
      `process.on("exit", (c) => console.log("exit", c)); addEventListener("unload", () => console.log("unload")); process.exit(5);`,
    ],
  },
  {
    name: "exit with no argument keeps the exit code",
    runs: [`Deno.exitCode = 9; Deno.exit();`, `process.exitCode = 8; process.exit();`, `Deno.exit();`],
  },
  {
    name: "exit codes out of range",
    runs: [`Deno.exit(256);`, `Deno.exit(-1);`, `Deno.exitCode = 300;`, `process.exit("4");`],
  },
  {
    name: "exit code of the wrong type",
    runs: [
      `try { Deno.exit("x"); } catch (e) { console.log(e.name); }`,
      `try { Deno.exitCode = 1.5; } catch (e) { console.log(e.name); }`,
    ],
  },
  {
    name: "exit inside an imported module",
    files: { "q.ts": "console.log('q'); Deno.exit(4);" },
    runs: [`import "./q.ts"; console.log("never");`, `await import("./q.ts").finally(() => console.log("never"));`],
  },
  {
    name: "exit inside callbacks of built-ins",
    runs: [
      `[2, 1].sort(() => Deno.exit(2)); console.log("never");`,
      `new Promise(() => Deno.exit(3)); console.log("never");`,
      `addEventListener("x", () => Deno.exit(4)); dispatchEvent(new Event("x")); console.log("never");`,
    ],
  },
  {
    name: "exit inside a tick and an immediate",
    runs: [
      `process.nextTick(() => process.exit(2)); process.nextTick(() => console.log("never"));`,
      `setImmediate(() => Deno.exit(3)); setImmediate(() => console.log("never"));`,
      `await new Promise((r) => setTimeout(r, 10)); console.log("next");`,
    ],
  },
  {
    name: "exit inside unload",
    runs: [`addEventListener("unload", () => { console.log("unload"); Deno.exit(7); }); Deno.exit(1);`],
  },
  {
    name: "exit cancels intervals",
    runs: [
      `setInterval(() => console.log("stale"), 20); Deno.exit(0);`,
      `await new Promise((r) => setTimeout(r, 60));`,
    ],
  },
  {
    name: "exit cancels file callbacks",
    files: DATA_FILES,
    runs: [
      `Deno.readTextFile("data.txt").then(() => console.log("stale")); Deno.exit(0);`,
      `await new Promise((r) => setTimeout(r, 30));`,
    ],
  },
  {
    name: "a throw overrides the exit code",
    runs: [`Deno.exitCode = 5; throw new Error("x");`, `addEventListener("unload", () => { throw 1; });`],
  },
  {
    name: "close ends the run",
    runs: [`setTimeout(() => console.log("never"), 500); console.log("bye"); close();`, `console.log(closed);`],
  },
];
