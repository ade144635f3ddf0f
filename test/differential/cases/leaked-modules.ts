import { type Case, COUNTER_FILES, DATA_FILES } from "../case.ts";

export const leakedModules: Case[] = [
  ...[`binding("util").mark = 1`, `binding("buffer").fill.mark = 1`, `binding("util").isTypedArray`].map((use) => ({
    name: `process.${use}`,
    runs: [
      `try { console.log(process.${use}); } catch (error) { console.log(error.name); }`,
      `const util = process.binding("util"); console.log(util.mark, util === process.binding("util"), Object.keys(util), process.binding("buffer").fill.mark);`,
    ],
  })),
  {
    name: "shared array changed by its own method",
    runs: [
      `import { inspect } from "node:util"; inspect.colors.bold.push(7);`,
      `import { inspect } from "node:util"; console.log(inspect.colors.bold);`,
    ],
  },
  {
    name: "EventEmitter.defaultMaxListeners",
    runs: [
      `import { EventEmitter } from "node:events"; EventEmitter.defaultMaxListeners = 99;`,
      `import { EventEmitter } from "node:events"; console.log(new EventEmitter().getMaxListeners());`,
    ],
  },
  {
    name: "built-in reached through getBuiltinModule",
    runs: [
      `process.getBuiltinModule("node:util").inspect.defaultOptions.depth = 0;`,
      `console.log(process.getBuiltinModule("node:util").inspect.defaultOptions.depth);`,
    ],
  },
  {
    name: "default stream high-water mark",
    runs: [
      `import { setDefaultHighWaterMark } from "node:stream"; setDefaultHighWaterMark(false, 1);`,
      `import { Readable } from "node:stream"; console.log(new Readable().readableHighWaterMark);`,
    ],
  },
  {
    name: "AsyncLocalStorage.enterWith",
    runs: [
      `import { AsyncLocalStorage } from "node:async_hooks"; const als = new AsyncLocalStorage(); als.enterWith("user"); process.once("ask" as any, () => console.log(als.getStore())); await 0; console.log(als.getStore());`,
      `process.emit("ask" as any);`,
    ],
  },
  {
    name: "diagnostics channel subscriber",
    runs: [
      `import dc from "node:diagnostics_channel"; dc.subscribe("app", () => console.log("stale"));`,
      `import dc from "node:diagnostics_channel"; dc.channel("app").publish(1);`,
    ],
  },
  {
    name: "state of an imported module",
    files: COUNTER_FILES,
    runs: Array(2).fill(`import { next } from "./counter.ts"; console.log(next());`),
  },
  {
    name: "module imported from new Function",
    files: COUNTER_FILES,
    runs: Array(2).fill(
      `const load = new Function("u", "return import(u)"); console.log((await load(new URL("./counter.ts", import.meta.url).href)).next());`,
    ),
  },
  {
    name: "imported file edited between runs",
    files: { "v.ts": "export default 1;" },
    runs: [
      `import v from "./v.ts"; console.log(v); Deno.writeTextFileSync("v.ts", "export default 2;");`,
      `import v from "./v.ts"; console.log(v);`,
    ],
  },
  {
    name: "node:fs patched and synced",
    files: DATA_FILES,
    runs: [
      `import fs from "node:fs"; import m from "node:module"; fs.readFileSync = () => "bad"; m.syncBuiltinESMExports();`,
      `import fs, { readFileSync } from "node:fs"; console.log(fs.readFileSync("data.txt", "utf8"), readFileSync("data.txt", "utf8"));`,
    ],
  },
  {
    name: "inspect styles and colours",
    runs: [
      `import { inspect } from "node:util"; inspect.styles.number = "red"; inspect.defaultOptions = { maxArrayLength: 1 };`,
      `import { inspect } from "node:util"; console.log(inspect([1, 2], { colors: true }));`,
    ],
  },
  {
    name: "settings of node:events behind functions",
    runs: [
      `import E from "node:events"; E.setMaxListeners(2); E.captureRejections = true;`,
      `import E from "node:events"; console.log(E.defaultMaxListeners, E.captureRejections);`,
    ],
  },
  {
    name: "Buffer settings",
    runs: [
      `import b from "node:buffer"; Buffer.poolSize = 16; b.INSPECT_MAX_BYTES = 1;`,
      `import b from "node:buffer"; console.log(Buffer.poolSize, b.INSPECT_MAX_BYTES);`,
    ],
  },
  {
    name: "prototype of fs.Stats",
    runs: [
      `import fs from "node:fs"; Object.getPrototypeOf(fs.statSync(".")).isFile = () => true;`,
      `import fs from "node:fs"; console.log(fs.statSync(".").isFile());`,
    ],
  },
  {
    name: "querystring.escape replaced",
    runs: [
      `(await import("node:query" + "string")).default.escape = () => "bad";`,
      `import qs from "node:querystring"; console.log(qs.escape("a b"));`,
    ],
  },
  {
    name: "worker environment data",
    runs: [
      `import { setEnvironmentData } from "node:worker_threads"; setEnvironmentData("k", 1);`,
      `import { getEnvironmentData } from "node:worker_threads"; console.log(getEnvironmentData("k"));`,
    ],
  },
  {
    name: "state of JSON and data: modules",
    files: { "c.json": "[]" },
    runs: Array(2).fill(
      `import c from "./c.json" with { type: "json" }; import d from "data:text/javascript,export default []"; console.log(c.push(1), d.push(1));`,
    ),
  },
  {
    name: "imported file deleted between runs",
    files: { "v.ts": "export default 1;" },
    runs: [
      `import v from "./v.ts"; console.log(v); Deno.removeSync("v.ts");`,
      `import v from "./v.ts"; console.log(v);`,
    ],
  },
  {
    name: "tagged template objects and import.meta",
    runs: Array(2).fill("const t = (s) => s; console.log(import.meta.tag, t`a`.raw); import.meta.tag = 1;"),
  },
];
