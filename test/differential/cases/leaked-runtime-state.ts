import { type Case, DATA_FILES } from "../case.ts";

export const leakedRuntimeState: Case[] = [
  { name: "console.count", runs: [`console.count("x");`, `console.count("x");`] },
  {
    name: "console.time left running",
    runs: [`console.time("t");`, `console.timeEnd("t"); console.log("a missing timer warns on stderr only");`],
  },
  {
    name: "performance marks",
    runs: [`performance.mark("a"); performance.measure("m", "a");`, `console.log(performance.getEntries().length);`],
  },
  {
    name: "clock starts with the run",
    runs: [
      `await new Promise((r) => setTimeout(r, 600)); Deno.writeTextFileSync("ended", String(Date.now()));`,
      // Compared with the time since the first run, which a slow start lengthens just as much.
      `const clocks = [performance.now(), process.uptime() * 1000]; const since = Date.now() - Number(Deno.readTextFileSync("ended")); console.log(clocks.map((ms) => ms < since + 300));`,
    ],
  },
  {
    name: "pooled Buffer memory",
    runs: [
      `Buffer.from("top-secret-token");`,
      `console.log(Buffer.from(Buffer.from("x").buffer).includes(["top", "secret"].join("-")));`,
    ],
  },
  {
    name: "revoked permission",
    files: DATA_FILES,
    runs: [`Deno.permissions.revokeSync({ name: "read" });`, `console.log(Deno.readTextFileSync("data.txt"));`],
  },
  {
    name: "process.env assignment",
    runs: [
      `try { process.env.MODE = "test"; } catch (e) { console.log((e as Error).name); }`,
      `console.log(process.env.MODE);`,
    ],
  },
  {
    name: "process.title and argv",
    runs: [`process.title = "job"; process.argv.push("--flag");`, `console.log(process.title, process.argv.length);`],
  },
  {
    name: "blob url",
    runs: [
      `Deno.writeTextFileSync("url", URL.createObjectURL(new Blob(["kept"])));`,
      `console.log(await fetch(Deno.readTextFileSync("url")).then((r) => r.text(), () => "gone"));`,
    ],
  },
  { name: "console.group left open", runs: [`console.group("g");`, `console.log("flat");`] },
  {
    name: "last regular expression match",
    runs: [
      `/(s.cret)/.test("a secret");`,
      `console.log([RegExp.$1, RegExp.input].some((s) => s.includes("sec" + "ret")));`,
    ],
  },
  {
    name: "working directory",
    files: { "sub/a": "" },
    runs: [`Deno.chdir("sub");`, `console.log(Deno.cwd()); process.chdir("sub");`, `console.log(process.cwd());`],
  },
  {
    name: "Deno.args changed",
    runs: [`try { Deno.args.push("x"); } catch (e) { console.log(e.name); }`, `console.log(Deno.args);`],
  },
  {
    name: "performance observer",
    runs: [
      `new PerformanceObserver(() => console.log("stale")).observe({ entryTypes: ["mark"] });`,
      `performance.mark("a"); await new Promise((r) => setTimeout(r, 20));`,
    ],
  },
  {
    name: "the console's streams",
    runs: [
      `import { stdout } from "node:process"; console.log(console._stdout === stdout);`,
      `import "node:os"; console._stdout?.on("mine", () => {}).cork();`,
      `console._stderr?.setMaxListeners(3);`,
      `import { stdout } from "node:process"; const { _stdout: out, _stderr: err } = console;
      console.log(out === stdout, out.listenerCount("mine"), out.writableCorked, err.getMaxListeners());`,
    ],
  },
  {
    name: "a method of the standard streams",
    runs: [
      `process.stdout.cork.mine = 1; process.stderr.on.mine = 2;`,
      `console.log(process.stdout.cork.mine, process.stderr.on.mine);`,
    ],
  },
  ...[
    [`import http from "node:http";`, "http.METHODS"],
    [`import https from "node:https";`, "https.globalAgent._sessionCache.list"],
    [`import { PerformanceObserver } from "node:perf_hooks";`, "PerformanceObserver.supportedEntryTypes"],
    ["", "navigator.languages"],
    ["", "navigator.userAgentData.brands"],
  ].map(([imports, list]) => ({
    name: `a shared list changed by its method: ${list}`,
    runs: [`${imports} try { ${list}.push("mine"); } catch {}`, `${imports} console.log(${list}.includes("mine"));`],
  })),
  {
    name: "a shared agent changed by its method",
    runs: [
      `import http from "node:http"; http.globalAgent.on("mine", () => {});`,
      `import http from "node:http"; console.log(http.globalAgent.listenerCount("mine"));`,
    ],
  },
  {
    name: "a shared lock of node:worker_threads",
    runs: [
      `import { locks } from "node:worker_threads"; await new Promise((held) => locks.request("mine", () => new Promise(held))); Deno.exit();`,
      `import { locks } from "node:worker_threads"; console.log((await locks.query()).held.length);`,
    ],
  },
  {
    name: "process fields",
    runs: [
      `process.noDeprecation = true; process.versions.mine = "1"; process.setMaxListeners(3);`,
      `console.log(process.noDeprecation, process.versions.mine, process.getMaxListeners());`,
    ],
  },
];
