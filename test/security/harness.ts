import { lstatSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished } from "vitest";
import { validateServiceOptions } from "../../src/core/request-validation.ts";
import { Scheduler } from "../../src/scheduler/scheduler.ts";
import { RunSubmitter } from "../../src/sdk/run-submitter.ts";
import { PedelecWorkspace } from "../../src/sdk/workspace.ts";
import { createEmbeddedMounter } from "../../src/service/embedded/service.ts";
import { createService } from "../../src/service/service.ts";
import { WorkerPool } from "../../src/workers/pool.ts";
import { LocalFiles } from "../../src/workspace/files.ts";
import { prepareHome } from "../../src/workspace/home.ts";
import { createTempDirectory } from "../support/directories.ts";

export const KERNEL_MODES = ["auto", "forked", "exec", "off"] as const;
export const SECRET = "s3cret";

/** Creates a client with the given kernel mode, and returns a function that opens a Workspace on it. */
export function createConfinedClient(kernel, directory = createTempDirectory()) {
  const { home, limits, ...capacity } = validateServiceOptions({ home: directory }, "options");
  const startOptions = kernel === "forked" ? { start: "fork" } : { start: "spawn", kernel };
  const pool = new WorkerPool({ home: prepareHome(home), ...startOptions });
  const files = new LocalFiles(home);
  const service = createService(new Scheduler(pool, capacity), files, { home, localFiles: files, limits });
  onTestFinished(() => service.close({ drainMs: 0 }));
  return async (path) =>
    new PedelecWorkspace(
      service,
      new RunSubmitter(service, createEmbeddedMounter({ home })),
      await service.openWorkspace(path),
    );
}

const PRELUDE = `
  import fs from "node:fs";
  import * as namespace from "node:fs";
  import fsp from "node:fs/promises";
  import { createRequire } from "node:module";
  import { resolve } from "node:path";
  import { text } from "node:stream/consumers";
  import { pathToFileURL } from "node:url";
  import { promisify } from "node:util";
  const require = createRequire(Deno.cwd() + "/");
  const toFileUrl = (path) => pathToFileURL(resolve(path));
  const quoteUrl = (path) => JSON.stringify(toFileUrl(path));
  const toDataUrl = (code) => "data:text/javascript," + encodeURIComponent(code);
  const requireNonEmpty = (found) => { if (!found || found.length === 0) throw new Error("nothing found"); return found; };
  const runWebWorker = (url) => new Promise((resolve, reject) => {
    const worker = new Worker(url, { type: "module" });
    worker.onmessage = (event) => { resolve(event.data); worker.terminate(); };
    worker.onerror = (event) => { event.preventDefault(); reject(new Error(event.message)); };
  });
  const runWorkerThread = (filename, options) => new Promise((resolve, reject) => {
    const worker = new (require("node:worker_threads").Worker)(filename, options);
    worker.on("message", (value) => { resolve(value); worker.terminate(); }).on("error", reject);
    worker.on("exit", () => reject(new Error("exited")));
  });`;

/** Evaluates each expression in one script, and returns "ok: value" or "failed: error" under its name. */
export async function evaluateExpressions(workspace, expressions: Record<string, string>, options = {}) {
  const table = Object.entries(expressions).map(([name, code]) => `[${JSON.stringify(name)}, async () => (${code})]`);
  const { stdout, stderr, exitCode } = await workspace.run(
    `${PRELUDE}
    for (const [name, evaluate] of [${table.join(",\n")}]) {
      const outcome = await evaluate().then(
        (value) => "ok: " + (typeof value === "string" ? value : Deno.inspect(value)),
        (error) => "failed: " + error?.name + ": " + error?.message,
      );
      console.log(JSON.stringify([name, outcome.slice(0, 300)]));
    }`,
    options,
  );
  expect(exitCode, `${stdout.slice(-300)}${stderr}`).toBe(0);
  expect(stderr).not.toContain(SECRET);
  const lines = stdout.trim().split("\n");
  const outcomes: Record<string, string> = Object.fromEntries(lines.map((line) => JSON.parse(line)));
  expect(Object.keys(outcomes)).toEqual(Object.keys(expressions));
  return outcomes;
}

/** Each expression must have this outcome on the main thread, in a Web Worker and in a worker thread. */
export async function expectInEveryThread(workspace, expressions: string[], outcome: RegExp, options = {}) {
  const program = `(async () => {
    const require = process.getBuiltinModule("module").createRequire(Deno.cwd() + "/");
    const fs = require("fs"), fsp = fs.promises, { promisify } = require("util"), outcomes = [];
    for (const evaluate of [${expressions.map((code) => `async () => (${code})`)}]) {
      outcomes.push(await evaluate().then((value) => "ok: " + value, (error) => "failed: " + error.name + ": " + error.message));
    }
    return outcomes;
  })()`;
  const webWorkerSource = JSON.stringify(`postMessage(await ${program})`);
  const workerThreadSource = JSON.stringify(
    `${program}.then((outcomes) => require("worker_threads").parentPort.postMessage(outcomes))`,
  );
  const script = `
    import { once } from "node:events";
    import { Worker as Thread } from "node:worker_threads";
    const main = await ${program};
    const [{ data: web }] = await once(new Worker("data:text/javascript," + encodeURIComponent(${webWorkerSource}), { type: "module" }), "message");
    const [thread] = await once(new Thread(${workerThreadSource}, { eval: true }), "message");
    console.log(JSON.stringify({ main, web, thread }));
    Deno.exit();`;
  const { stdout, stderr, exitCode } = await workspace.run(script, options);
  expect(exitCode, stderr).toBe(0);
  const outcomes = expressions.map(() => expect.stringMatching(outcome));
  expect(JSON.parse(stdout)).toEqual({ main: outcomes, web: outcomes, thread: outcomes });
}

/** Returns the outcomes that succeeded, or whose error leaks the secret. */
export const getAllowedOutcomes = (outcomes) =>
  filterOutcomes(outcomes, (text) => text.startsWith("ok") || text.includes(SECRET));
export const getFailedOutcomes = (outcomes) => filterOutcomes(outcomes, (text) => !text.startsWith("ok"));

const filterOutcomes = (outcomes: Record<string, string>, predicate) =>
  Object.entries(outcomes).flatMap(([name, text]) => (predicate(text) ? [`${name} -> ${text}`] : []));

/** Returns everything that a write could change below `directory`. */
export function snapshotDirectory(directory) {
  return ["", ...readdirSync(directory, { recursive: true, encoding: "utf8" }).sort()].map((name) => {
    const stats = lstatSync(join(directory, name));
    return [
      name,
      stats.mode,
      stats.mtimeMs,
      stats.nlink,
      stats.isFile() && readFileSync(join(directory, name), "utf8"),
    ];
  });
}
