import type { Case } from "../case.ts";

export const leakedListeners: Case[] = [
  {
    name: "rejection listener suppresses the next failure",
    runs: [`addEventListener("unhandledrejection", (e) => e.preventDefault());`, `Promise.reject(new Error("x"));`],
  },
  {
    name: "onerror handler",
    runs: [`globalThis.onerror = () => true;`, `console.log(globalThis.onerror); setTimeout(() => { throw 1; });`],
  },
  {
    name: "signal listener",
    runs: [
      `Deno.addSignalListener("SIGINT", () => {}); console.log("on");`,
      `console.log(process.listenerCount("SIGINT"));`,
    ],
  },
  {
    name: "listener for a custom event",
    runs: [
      `addEventListener("ping", () => console.log("stale")); process.on("ping", () => console.log("stale"));`,
      `dispatchEvent(new Event("ping")); console.log(process.emit("ping"));`,
    ],
  },
  {
    name: "listener added through the prototype",
    runs: [
      `EventTarget.prototype.addEventListener.call(globalThis, "ping", () => console.log("stale")); performance.addEventListener("ping", () => console.log("stale"));`,
      `dispatchEvent(new Event("ping")); performance.dispatchEvent(new Event("ping"));`,
    ],
  },
  {
    name: "all process listeners removed",
    runs: [
      `process.removeAllListeners();`,
      `process.on("uncaughtException", () => console.log("caught")); setTimeout(() => { throw 1; });`,
    ],
  },
  {
    name: "listener on process.stdout",
    runs: [`process.stdout.on("ping", () => {});`, `console.log(process.stdout.listenerCount("ping"));`],
  },
];
