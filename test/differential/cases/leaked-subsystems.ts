import { type Case, DATA_FILES, joinLines } from "../case.ts";

const WORKER_FILES = {
  "idle.js": `globalThis.mark = 1; onmessage = () => {}; postMessage("ready");`,
  "busy.js": `postMessage("ready"); for (;;);`,
  "probe.js": `postMessage(typeof mark); close();`,
};
const PROBE_WORKER = `new Worker(import.meta.resolve("./probe.js"), { type: "module" }).onmessage = (e) => console.log(e.data);`;

/** State that no property of a global holds, so that only a restore of the whole process can undo it. */
export const leakedSubsystems: Case[] = [
  {
    name: "a replaced WebCrypto method",
    runs: [
      `crypto.subtle.digest = async () => new ArrayBuffer(1);`,
      `console.log((await crypto.subtle.digest("SHA-256", new Uint8Array(1))).byteLength);`,
    ],
  },
  {
    name: "a listener on performance",
    runs: [
      `performance.addEventListener("x", () => console.log("old listener"));`,
      `performance.dispatchEvent(new Event("x"));`,
    ],
  },
  { name: "a write by a method call", runs: [`Array["proto" + "type"].push("x");`, `console.log([][0]);`] },
  {
    name: "a cache inside a node: module",
    runs: [
      `import util from "node:util"; util.getSystemErrorMap().clear();`,
      `import util from "node:util"; console.log(util.getSystemErrorMap().size > 0);`,
    ],
  },
  {
    name: "a class that the script never names",
    runs: [
      `new URL("http://a/").searchParams.get.leak = 1;`,
      `console.log(new URL("http://a/").searchParams.get.leak);`,
    ],
  },
  {
    name: "frozen built-ins",
    runs: [
      `for (const c of [Object, Array, Function, String, Promise, Error, Map, RegExp]) { Object.freeze(c); Object.freeze(c.prototype); } Object.freeze(JSON); console.log("frozen");`,
      `console.log([Object, Array.prototype, Error, JSON].map(Object.isFrozen));`,
    ],
  },
  {
    name: "global listeners of every lifecycle event",
    runs: [
      `for (const type of ["load", "beforeunload", "unload", "error", "unhandledrejection"]) addEventListener(type, () => console.log(type)); for (const type of ["beforeExit", "exit"]) process.on(type, () => console.log(type));`,
      `console.log("next");`,
      `throw 1;`,
    ],
  },
  {
    name: "pending timers of every kind at an exit",
    runs: [
      `setTimeout(() => console.log("timeout"), 20); setInterval(() => console.log("interval"), 5); setImmediate(() => console.log("immediate")); Deno.exit(2);`,
      `await new Promise((r) => setTimeout(r, 60)); console.log("next");`,
    ],
  },
  {
    name: "files that are open, locked and being read at an exit",
    files: DATA_FILES,
    runs: [
      `for (let n = 0; n < 100; n++) Deno.openSync("data.txt"); const f = Deno.openSync("data.txt", { write: true }); f.lockSync(true); Deno.readFile("data.txt").then(() => console.log("read")); Deno.exit();`,
      `const f = await Deno.open("data.txt", { read: true, write: true }); console.log(await f.tryLock(true), await new Response(f.readable).text());`,
    ],
  },
  {
    name: "Web Worker that is idle at an exit",
    files: WORKER_FILES,
    runs: [
      `new Worker(import.meta.resolve("./idle.js"), { type: "module" }).onmessage = () => Deno.exit(3);`,
      PROBE_WORKER,
    ],
  },
  {
    name: "Web Worker that is busy at an exit",
    files: WORKER_FILES,
    runs: [
      `new Worker(import.meta.resolve("./busy.js"), { type: "module" }).onmessage = () => Deno.exit(1);`,
      PROBE_WORKER,
    ],
  },
  {
    name: "the require cache and loaders of node:module",
    files: { "n.cjs": "module.exports = 1;" },
    runs: [
      `import M from "node:module"; const r = M.createRequire(import.meta.url); r("./n.cjs"); r.cache[r.resolve("./n.cjs")].exports = 2; M._extensions[".x"] = () => {}; M.prototype.require = () => 3; M.globalPaths.push("/x");`,
      `import M from "node:module"; console.log(M.createRequire(import.meta.url)("./n.cjs"), ".x" in M._extensions, M.globalPaths.includes("/x"));`,
    ],
  },
  {
    name: "mocks of node:test",
    runs: [
      `import { mock } from "node:test"; mock.method(Math, "max", () => 0); mock.timers.enable({ apis: ["setTimeout", "Date"] }); console.log(Math.max(1, 2), Date.now());`,
      `import { mock } from "node:test"; console.log(Math.max(1, 2), Date.now() > 0); mock.timers.enable({ apis: ["Date"] }); setTimeout(() => console.log("timer"));`,
    ],
  },
  {
    name: "tracing channels and stores of node:diagnostics_channel",
    runs: [
      joinLines(
        `import dc from "node:diagnostics_channel"; import { AsyncLocalStorage } from "node:async_hooks";`,
        `dc.tracingChannel("job").subscribe({ start: () => console.log("old subscriber") });`,
        `dc.channel("store").bindStore(new AsyncLocalStorage(), () => console.log("old store"));`,
      ),
      `import dc from "node:diagnostics_channel"; dc.tracingChannel("job").traceSync(() => {}); dc.channel("store").runStores({}, () => {}); console.log(dc.hasSubscribers("tracing:job:start"));`,
    ],
  },
];
