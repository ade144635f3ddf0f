import type { Case } from "../case.ts";

/** A run that is delayed for this long before its end receives its own callback, as it would in Deno. */
const STALE_CALLBACK_DELAY_MS = 600;
const SLEEP_PAST_CALLBACK = `await new Promise((r) => setTimeout(r, ${STALE_CALLBACK_DELAY_MS + 100}));`;

export const leakedWork: Case[] = [
  {
    name: "AbortSignal.timeout without a listener",
    runs: [
      `const signal = AbortSignal.timeout(30); AbortSignal.any([signal]); AbortSignal.timeout(0); await new Promise((r) => setTimeout(r, 5));`,
      `const signal = AbortSignal.timeout(40); await new Promise((r) => setTimeout(r, 80)); console.log(signal.aborted);`,
      `setTimeout(() => console.log("still waits"), 5);`,
    ],
  },
  {
    name: "unref'd timeout",
    runs: [`Deno.unrefTimer(setTimeout(() => console.log("stale"), ${STALE_CALLBACK_DELAY_MS}));`, SLEEP_PAST_CALLBACK],
  },
  {
    name: "AbortSignal.timeout with a listener waits",
    runs: [
      `AbortSignal.timeout(60).onabort = () => console.log("stale");`,
      `await new Promise((r) => setTimeout(r, 120));`,
    ],
  },
  {
    name: "unref'd immediate",
    runs: [
      `setTimeout(() => setImmediate(() => setImmediate(() => setImmediate(() => Deno.writeTextFileSync("late", "")).unref()).unref()).unref(), 1);`,
      `try { Deno.removeSync("late"); } catch {} await new Promise((r) => setTimeout(r, 20)); console.log([...Deno.readDirSync(".")].length);`,
    ],
  },
  {
    name: "Atomics.waitAsync",
    runs: [
      `(Atomics as any).waitAsync(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ${STALE_CALLBACK_DELAY_MS}).value.then(() => console.log("stale"));`,
      SLEEP_PAST_CALLBACK,
    ],
  },
  {
    name: "unref'd message port",
    runs: [
      `const { port1 } = new MessageChannel(); port1.onmessage = () => {}; (port1 as any).unref?.(); console.log("made");`,
      `console.log("next");`,
    ],
  },
  {
    name: "unref'd BroadcastChannel",
    runs: [
      `import { BroadcastChannel } from "node:worker_threads"; const c = new BroadcastChannel("bus"); c.onmessage = () => console.log("stale"); c.unref();`,
      `const c = new BroadcastChannel("bus"); c.postMessage(1); setTimeout(() => c.close(), 30);`,
    ],
  },
  {
    name: "unref'd worker thread",
    runs: [
      `import { Worker } from "node:worker_threads"; new Worker("setTimeout(() => console.log('stale'), ${STALE_CALLBACK_DELAY_MS})", { eval: true }).unref();`,
      `await new Promise((r) => setTimeout(r, ${STALE_CALLBACK_DELAY_MS + 250}));`,
    ],
  },
  {
    name: "unref'd interval",
    runs: [`setInterval(() => console.log("stale"), ${STALE_CALLBACK_DELAY_MS}).unref();`, SLEEP_PAST_CALLBACK],
  },
  {
    name: "timers/promises without a ref",
    runs: [
      `import { setTimeout as wait } from "node:timers/promises"; wait(${STALE_CALLBACK_DELAY_MS}, 0, { ref: false }).then(() => console.log("stale"));`,
      SLEEP_PAST_CALLBACK,
    ],
  },
  {
    name: "file watcher pending at an exit",
    runs: [
      `import fs from "node:fs"; fs.watch(".", () => console.log("stale")); Deno.exit();`,
      `Deno.writeTextFileSync("a", ""); await new Promise((r) => setTimeout(r, 50));`,
    ],
  },
  {
    name: "timer pending at a throw",
    runs: [`setTimeout(() => console.log("stale"), ${STALE_CALLBACK_DELAY_MS}); throw 1;`, SLEEP_PAST_CALLBACK],
  },
];
