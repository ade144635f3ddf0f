import { createHash, randomUUID } from "node:crypto";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, afterEach, beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { DEFAULT_LIMITS } from "../../../src/core/limits.ts";
import { bundleModule } from "../../../src/modules/bundle.ts";
import { Scheduler } from "../../../src/scheduler/scheduler.ts";
import { CheckpointAccess } from "../../../src/workers/fork-server/checkpoint-access.ts";
import * as regExpReport from "../../../src/workers/fork-server/regexp-report.ts";
import { createWarmUpDirectory, WARM_UP_JOBS } from "../../../src/workers/fork-server/scripts.ts";
import { ForkServer } from "../../../src/workers/fork-server/server.ts";
import { WorkerPool } from "../../../src/workers/pool.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { HAS_CHECKPOINTS } from "./fixture.ts";

describe.runIf(HAS_CHECKPOINTS)("checkpoints", () => {
  const home = mkdtempSync(join(tmpdir(), "pedelec-"));
  const builds = [];
  let dedicatedRunCount = 0;
  // The default budget depends on the machine's memory, and these tests expect no eviction.
  const pool = new WorkerPool({ home, checkpoint: "verify", budgetMb: 16_384 });
  const scheduler = new Scheduler(pool, { maxConcurrentRuns: 1 });

  beforeAll(() => {
    const { build } = ForkServer.prototype;
    vi.spyOn(ForkServer.prototype, "build").mockImplementation(async function (request) {
      const checkpoint = await build.call(this, request);
      if (checkpoint !== "later") builds.push({ ...request, checkpoint });
      return checkpoint;
    });
  });
  afterEach(() => {
    // The Workspaces of finished tests are deleted, and their workers go with them.
    const { idle: _idle, "Workspace replaced": _replaced, exited = 0, ...failures } = pool.getStats().retired;
    expect(exited).toBeLessThanOrEqual(dedicatedRunCount);
    expect(failures).toEqual({});
  });
  afterAll(async () => {
    await scheduler.close(0);
    rmSync(home, { recursive: true });
  });

  const createModule = (name, source) => {
    const code = `${source}\n// ${randomUUID()}`;
    return { name, code, hash: createHash("sha256").update(code).digest("hex") };
  };
  const bundleSource = async (source) =>
    (await bundleModule({ name: "m", specifier: "./m.mjs", from: createTempDirectory({ "m.mjs": source }) })).text;
  const run = (job) =>
    scheduler.execute(
      { ...DEFAULT_LIMITS, runId: randomUUID(), kind: "direct", args: [], readOnly: false, dedicated: false, ...job },
      {},
    );
  const call = async (job) => JSON.parse((await run({ input: "", ...job })).value);

  /** Repeats a job until a checkpoint of that kind has been built for it. Returns the number of steps that it holds. */
  async function runUntilBuilt(kind, job) {
    const isMatch = (build) =>
      build.kind === kind &&
      build.job.modules === job.modules &&
      (kind !== "script" || build.job.script === job.script);
    await expect.poll(() => run(job).then(() => builds.some(isMatch)), { interval: 20 }).toBe(true);
    return builds.find(isMatch).checkpoint.stepCount;
  }

  const IMPORT_VALUE = 'import { value } from "m"; export default () => value;';
  /** A call that returns the export `value` of a module with this source. */
  const createValueJob = (source, workspace = createTempDirectory()) => ({
    workspace,
    script: IMPORT_VALUE,
    input: "",
    modules: [createModule("m", source)],
  });

  test("a pure module and script are evaluated once, and their state still starts fresh", async () => {
    const source = `import { EventEmitter } from "node:events"; import { isatty } from "node:tty";
      export const state = { count: 0, emitter: new EventEmitter(), color: isatty(2) || process.env.COLOR, epoch: new Date(0) };`;
    const script = 'import { state } from "m"; let count = 0; export default () => [++state.count, ++count];';
    const job = { workspace: createTempDirectory(), script, input: "", modules: [createModule("m", source)] };
    expect(await runUntilBuilt("imports", job)).toBe(1);
    expect(await runUntilBuilt("script", job)).toBe(2);
    for (let count = 0; count < 20; count++) expect(await call(job)).toEqual([1, 1]);
  });

  test("a script's regular expressions are compiled beforehand, and the profiling run has no effect", async () => {
    const workspace = createTempDirectory();
    const script = String.raw`const sticky = /b+/y;
      export default (text) => {
        const before = [RegExp.lastMatch, sticky.lastIndex, RegExp.prototype.exec.toString()];
        const matches = [sticky.test(text), text.replace(new RegExp("é|" + "€", "gu"), "_")];
        console.log("\n\0regexp [\"(\", \"\"]\n\0regexp 1");
        Deno.writeTextFileSync("count", ".", { append: true });
        return [...before, ...matches];
      };`;
    const job = { workspace, script, input: '"bb€"' };
    let runCount = 0;
    onTestFinished(scheduler.onRun(() => runCount++));
    const profile = vi.spyOn(regExpReport, "parseRegExpReport");
    const expected = await call(job);
    expect(expected).toEqual(["", 0, "function exec() { [native code] }", true, "bb_"]);
    await runUntilBuilt("script", job);
    expect(profile.mock.results.flatMap(({ value }) => value)).toEqual(
      expect.arrayContaining([
        ["b+", "y", true],
        ["é|€", "gu", true],
        ["(", "", false],
      ]),
    );
    for (let count = 0; count < 3; count++) expect(await call(job)).toEqual(expected);
    expect(readFileSync(join(workspace, "count"), "utf8")).toHaveLength(runCount);
  });

  describe("a package that reads the clock as it loads", () => {
    const PACKAGE_FILES = {
      "index.js":
        'export * from "./base.js"; export * from "./first.js"; export * from "./clock.js"; import "./extra.js";',
      "base.js":
        "export const registry = { plugins: new Map() }; export let count = 0; export const next = () => ++count; const hooks = []; export const addHook = (hook) => hooks.push(hook);",
      "first.js": "export const startedAt = Date.now();",
      "clock.js":
        'import { count } from "./base.js"; export const loadedAt = Date.now(); export const initialCount = count;',
      "node_modules/q/package.json": '{ "type": "module" }',
      "node_modules/q/index.js": "const items = []; export const add = (item) => items.push(item);",
      "extra.js": "",
    };
    const createJob = async (script, { sideEffects = false, extra = "" } = {}) => {
      const files = {
        ...PACKAGE_FILES,
        "extra.js": extra,
        "package.json": JSON.stringify({ type: "module", sideEffects }),
      };
      const from = createTempDirectory(
        Object.fromEntries(Object.entries(files).map(([name, text]) => [`node_modules/p/${name}`, text])),
      );
      const { text } = await bundleModule({ name: "p", specifier: "p", from });
      return { workspace: createTempDirectory(), script, input: "", modules: [createModule("p", text)] };
    };
    const COUNT_SCRIPT = 'import { count, next } from "p"; export default () => [next(), count];';

    test("has only the files that a repeated script needs evaluated, and the rest at an import in eval", async () => {
      const job = await createJob(`import { count, next } from "p";
        const importPackage = () => eval('import("p")');
        export default async () => [next(), count, Date.now(), (await importPackage()).loadedAt, (await importPackage()).count];`);
      expect(await runUntilBuilt("script", job)).toBe(3);
      for (let index = 0; index < 3; index++) {
        const [returned, count, calledAt, loadedAt, namespaceCount] = await call(job);
        expect([returned, count, namespaceCount]).toEqual([1, 1, 1]);
        expect(loadedAt).toBeGreaterThanOrEqual(calledAt);
      }
    });

    test("has every export if another Runtime Module imports it", async () => {
      const job = await createJob(`import { next } from "p"; import { getTime } from "m";
        export default () => [next(), typeof getTime()];`);
      job.modules.push(createModule("m", 'import { loadedAt } from "p"; export const getTime = () => loadedAt;'));
      await runUntilBuilt("script", job);
      for (let index = 0; index < 3; index++) expect(await call(job)).toEqual([1, "number"]);
    });

    test("has a needed file that reads the clock evaluated in every run", async () => {
      const job = await createJob('import { startedAt } from "p"; export default () => startedAt;');
      expect(await runUntilBuilt("script", job)).toBe(1);
      const calledAt = Date.now();
      expect(await call(job)).toBeGreaterThanOrEqual(calledAt);
    });

    test.each([
      ["it declares side effects", COUNT_SCRIPT, { sideEffects: true }],
      ["its namespace is imported", 'import * as p from "p"; export default () => p.next();', {}],
      ["another module may import it", `import "data:text/javascript,"; ${COUNT_SCRIPT}`, {}],
      ["a file prints", COUNT_SCRIPT, { extra: 'console.log("loaded");' }],
      ["a file sets a global", COUNT_SCRIPT, { extra: "Array.prototype.first = 1;" }],
      ["a file sets a timer", COUNT_SCRIPT, { extra: "setTimeout(() => {});" }],
      ["a file reads a variable", COUNT_SCRIPT, { extra: "if (process.env.STRICT) throw new Error();" }],
      ["a file changes a private array", COUNT_SCRIPT, { extra: 'import { addHook } from "./base.js"; addHook(1);' }],
      ["a file assigns a variable", COUNT_SCRIPT, { extra: 'process.env.MODE = "a";' }],
      ["a file prints in a microtask", COUNT_SCRIPT, { extra: "Promise.resolve(1).then(console.log);" }],
      ["a file calls queueMicrotask", COUNT_SCRIPT, { extra: "queueMicrotask(() => console.log(1));" }],
      ["a file prints in a tick", COUNT_SCRIPT, { extra: "process.nextTick(console.log, 1);" }],
      ["a file listens to process", COUNT_SCRIPT, { extra: 'process.on("exit", console.log);' }],
      ["a file listens to unload", COUNT_SCRIPT, { extra: 'addEventListener("unload", () => console.log(1));' }],
      ["a file patches a built-in module", COUNT_SCRIPT, { extra: 'import os from "node:os"; os.type = () => "a";' }],
      ["a file changes another package's array", COUNT_SCRIPT, { extra: 'import { add } from "q"; add(1);' }],
      [
        "the script has a dynamic import",
        'import { next } from "p"; export default async () => [next(), (await import("p")).initialCount];',
        {},
      ],
      ["a file assigns an export", COUNT_SCRIPT, { extra: 'import { next } from "./base.js"; next();' }],
      [
        "a file changes an exported object",
        COUNT_SCRIPT,
        { extra: 'import { registry } from "./base.js"; registry.plugins.set("a", 1);' },
      ],
    ])("is evaluated whole if %s", async (_, script, options) => {
      const job = await createJob(script, options);
      const { value, stdout } = await run(job);
      expect(await runUntilBuilt("script", job)).toBe(1);
      expect(await run(job)).toMatchObject({ value, stdout });
    });

    test.each([
      ["groupBy", "groupBy([1, 2, 3], (value) => value % 2)", { 0: [2], 1: [1, 3] }, 3],
      // Its methods are added by a file that no import of it reaches.
      ["chain", "chain([1, 2]).map(String).value()", ["1", "2"], 1],
    ])("lodash-es's %s works", async (name, expression, expected, stepCount) => {
      const { text } = await bundleModule({ name: "lodash-es", specifier: "lodash-es", from: import.meta.dirname });
      const script = `import { ${name} } from "lodash-es"; export default () => ${expression};`;
      const job = { workspace: createTempDirectory(), script, input: "", modules: [createModule("lodash-es", text)] };
      expect(await runUntilBuilt("script", job)).toBe(stepCount);
      expect(await call(job)).toEqual(expected);
    });
  });

  test.each([
    "Deno.writeTextFileSync(path, text)",
    "await Deno.writeTextFile(path, text)",
    "Deno.writeFileSync(path, new TextEncoder().encode(text))",
    "fs.writeFileSync(path, text)",
    "await fs.promises.writeFile(path, Buffer.from(text))",
    'fs.writeFileSync(path, Buffer.from(text).toString("hex"), "hex")',
  ])("%s replaces a file's contents whatever their length, unless the run is read-only", async (write) => {
    const workspace = createTempDirectory({ "a.txt": "1234" });
    const script = `import fs from "node:fs"; export default async (texts) => {
      const path = "a.txt", results = [];
      for (const text of texts) {
        try { Deno.utimeSync(path, 1, 1); } catch {}
        try { ${write}; } catch (error) { return error.name; }
        results.push([Deno.readTextFileSync(path), Deno.statSync(path).mtime > 1000]);
      }
      return results;
    };`;
    const texts = ["abcd", "€€", "longer text", "short", "", "", "x"];
    const job = { workspace, script, input: JSON.stringify(texts) };
    expect(await call({ ...job, readOnly: true })).toBe("NotCapable");
    expect(readFileSync(join(workspace, "a.txt"), "utf8")).toBe("1234");
    expect(await call(job)).toEqual(texts.map((text) => [text, true]));
  });

  test("a Workspace that contains the state directory uses checkpoints, as others then do, and cannot read it", async () => {
    const workspace = createTempDirectory({ "state/a.txt": "" });
    const ownPool = new WorkerPool({ home: join(workspace, "state") });
    const ownScheduler = new Scheduler(ownPool, { maxConcurrentRuns: 1 });
    onTestFinished(() => ownScheduler.close(0));
    const script = 'try { Deno.readFileSync("state/a.txt"); } catch (error) { console.log(Deno.pid, error.name); }';
    const getPid = async (directory) => {
      const job = { ...DEFAULT_LIMITS, runId: randomUUID(), kind: "direct", args: [], workspace: directory };
      const options = { readOnly: false, dedicated: false, script };
      return (await ownScheduler.execute({ ...job, ...options }, {})).stdout;
    };
    const expected = await getPid(workspace);
    expect(expected).toMatch(/^\d+ NotCapable\n$/);
    const buildCount = builds.length;
    await expect.poll(() => getPid(workspace).then(() => builds.length)).toBeGreaterThan(buildCount + 1);
    expect(builds.slice(buildCount).map(({ checkpoint }) => checkpoint)).not.toContain(undefined);
    expect(await getPid(workspace)).toBe(expected);
    const otherWorkspace = createTempDirectory();
    expect(await getPid(otherWorkspace)).toBe(await getPid(otherWorkspace));
    expect(ownPool.getStats().retired).not.toHaveProperty("fork failed");
  });

  test("an image has free memory, so that a run which compiles and keeps some data maps none", async () => {
    const script = `import { getHeapSpaceStatistics } from "node:v8";
      const getSizes = () => getHeapSpaceStatistics().filter(({ space_name }) => /^(old|trusted)_space/.test(space_name));
      export default () => {
        const before = getSizes();
        for (let count = 0; count < 20_000; count++) globalThis.symbol = Symbol();
        for (let count = 0; count < 500; count++) new RegExp("a" + count);
        return getSizes().map(({ space_size }, index) => space_size - before[index].space_size);
      };`;
    const job = { workspace: createTempDirectory(), script, input: "" };
    await runUntilBuilt("script", job);
    expect(await call(job)).toEqual([0, 0]);
  });

  test.each([
    ["Array.prototype", "Array.prototype"],
    ["Object.prototype", "Object.prototype"],
    ["a new prototype of arrays", "Object.getPrototypeOf(Object.setPrototypeOf(Array.prototype, {}))"],
  ])("preparing an image's heaps calls no element setter that a module defines on %s", async (_, prototype) => {
    // `data` makes the checkpoint too large for an overlay.
    const source = `export const data = new Uint8Array(2 ** 22).fill(1);
      export let value = 0;
      Object.defineProperty(${prototype}, 5000, { set: () => void value++ });`;
    const job = createValueJob(source);
    expect(await runUntilBuilt("imports", job)).toBe(1);
    expect(await runUntilBuilt("script", job)).toBe(2);
    expect(await call(job)).toBe(0);
  });

  test("each warm-up script runs to its end", async () => {
    const workspace = await createWarmUpDirectory(createTempDirectory());
    for (const job of new Map(WARM_UP_JOBS.map(({ job }) => [job.script, job])).values()) {
      const { exitCode, stderr } = await run({ ...job, workspace });
      if (exitCode !== 0) expect(stderr).toContain("Error: warm");
    }
  });

  test("a module that reads a variable stays evaluated, except for the runs that set it", async () => {
    const source = `process.env.LOADED = "yes"; export const value = [process.env.NODE_ENV ?? null, new Date(0).getHours()];`;
    const script = 'import { value } from "m"; export default () => [...value, process.env.LOADED, process.env.OTHER];';
    const job = { workspace: createTempDirectory(), script, input: "", modules: [createModule("m", source)] };
    const hour = new Date(0).getHours();
    const selectForJob = vi.spyOn(CheckpointAccess.prototype, "selectForJob");
    for (const [kind, stepCount] of [
      ["imports", 1],
      ["script", 2],
    ]) {
      expect(await runUntilBuilt(kind, { ...job, env: { OTHER: "builder" } })).toBe(stepCount);
      expect(await call({ ...job, env: { NODE_ENV: "test" } })).toEqual(["test", hour, "yes", null]);
      expect(await call({ ...job, env: { TZ: "Asia/Tokyo" } })).toEqual([null, 9, "yes", null]);
      expect(await call(job)).toEqual([null, hour, "yes", null]);
      expect(await call({ ...job, env: { OTHER: "1" } })).toEqual([null, hour, "yes", "1"]);
    }
    expect(selectForJob.mock.results.at(-1).value.hasScriptCheckpoint).toBe(true);
    selectForJob.mockRestore();
  });

  test("a module that lists the variables, or uses stdin or the temporary directory, sees each run's", async () => {
    const createJob = (expression) => {
      const source = `import fs from "node:fs"; import os from "node:os"; export const value = ${expression};`;
      return createValueJob(source);
    };
    const envJob = createJob("Object.keys(process.env)");
    expect(await runUntilBuilt("imports", envJob)).toBe(1);
    expect([await call({ ...envJob, env: { A: "" } }), await call(envJob)]).toEqual([["A"], []]);
    const stdinJob = createJob('fs.readFileSync(0, "utf8")');
    expect(await runUntilBuilt("imports", stdinJob)).toBe(0);
    expect(await call({ ...stdinJob, stdin: "text" })).toBe("text");
    const tempJob = createJob("os.tmpdir()");
    expect(await runUntilBuilt("imports", tempJob)).toBe(0);
    expect(await call(tempJob)).not.toBe(await call(tempJob));
  });

  test.each([
    "Date.now()",
    "new Date().getTime()",
    "String(Temporal.Now.instant())",
    'new Intl.DateTimeFormat("en", { fractionalSecondDigits: 3, second: "numeric" }).format()',
    'new File([], "a").lastModified',
    "performance.now()",
    "performance.timeOrigin",
    "String(process.hrtime.bigint())",
    "Math.random()",
    'vm.runInNewContext("Math.random()")',
    'vm.runInNewContext("Date.now()")',
    "crypto.randomUUID()",
    'nodeCrypto.randomBytes(8).toString("hex")',
    'new DatabaseSync(":memory:").prepare("select hex(randomblob(8)) as a").get().a',
    'new DatabaseSync(":memory:").prepare("select julianday() as a").get().a',
  ])("a module that loads %s does so in every run", async (expression) => {
    const source = `import nodeCrypto from "node:crypto"; import { DatabaseSync } from "node:sqlite"; import vm from "node:vm";
      export const value = ${expression};`;
    const job = createValueJob(source);
    expect(await runUntilBuilt("imports", job)).toBe(0);
    expect(await runUntilBuilt("script", job)).toBe(1);
    const first = await call(job);
    await expect.poll(() => call(job)).not.toBe(first);
  });

  test.each([
    ['Deno.readTextFileSync("a.txt")', "second"],
    ['(() => { try { return Deno.readTextFileSync(`${WORKSPACE}/a.txt`); } catch { return "missing"; } })()', "second"],
    ["Deno.args[0] ?? null", "second"],
    ["process.argv.length", 3],
    ["process.argv[2] ?? null", "second"],
    ["Deno.cwd() === WORKSPACE", true],
    ['Deno.permissions.querySync({ name: "read", path: WORKSPACE }).state', "granted"],
    ["Deno.mainModule.endsWith('/main.ts')", true],
  ])("a module that loads %s sees its own run's", async (expression, expected) => {
    const workspace = createTempDirectory({ "a.txt": "first" });
    const source = `const WORKSPACE = ${JSON.stringify(workspace)};
      export const value = ${expression};`;
    const job = createValueJob(source, workspace);
    expect(await runUntilBuilt("imports", job)).toBe(0);
    writeFileSync(join(workspace, "a.txt"), "second");
    expect(await call({ ...job, args: ["second"], file: join(workspace, "main.ts") })).toBe(expected);
  });

  describe.each([
    'import { pid } from "node:process"; const copy = pid; export const getPid = () => copy;',
    'import { pid } from "node:process"; export const getPid = () => pid;',
    'import * as process from "node:process"; const { pid } = process; export const getPid = () => pid;',
  ])("%s", (source) => {
    const callGetPid = "export default () => getPid() - Deno.pid;";

    test("gives a script its worker's process ID", async () => {
      const job = { workspace: createTempDirectory(), script: source + callGetPid, input: "" };
      await runUntilBuilt("script", job);
      expect(await call(job)).toBe(0);
    });

    test.each([false, true])("gives a module its worker's process ID (bundled: %s)", async (isBundled) => {
      const modules = [createModule("m", isBundled ? await bundleSource(source) : source)];
      const script = `import { getPid } from "m"; ${callGetPid}`;
      const job = { workspace: createTempDirectory(), script, input: "", modules };
      await runUntilBuilt("imports", job);
      expect(await call(job)).toBe(0);
    });
  });

  test("a bundle that imports node:process and reads no run input is evaluated once", async () => {
    const source = `import process, { platform, on } from "node:process";
      export const value = [platform, typeof on, process === globalThis.process];`;
    const job = createValueJob(await bundleSource(source));
    expect(await runUntilBuilt("imports", job)).toBe(1);
    expect(await call(job)).toEqual(["linux", "function", true]);
  });

  test("process.title does not rename the worker for later runs", async () => {
    const workspace = createTempDirectory();
    const job = { workspace, script: "export default () => Deno.pid" };
    const pid = await call(job);
    const initialName = readFileSync(`/proc/${pid}/comm`, "utf8");
    expect(await call({ workspace, script: 'process.title = "renamed"; export default () => Deno.pid' })).toBe(pid);
    expect(await call(job)).toBe(pid);
    expect(readFileSync(`/proc/${pid}/comm`, "utf8")).toBe(initialName);
  });

  test.each([
    ["Object.keys(tools)", ["second"]],
    ['"second" in tools', true],
    ["typeof tools.second", "function"],
    ['Deno.inspect(tools).includes("second")', true],
    ['await callTool("second").catch(({ code }) => code)', "TOOL_NOT_FOUND"],
  ])("a module that loads %s sees its own run's tools", async (expression, expected) => {
    const source = `import { callTool, tools } from "pedelec:tools"; export const value = ${expression};`;
    const job = { ...createValueJob(source), toolNames: ["first"] };
    expect(await runUntilBuilt("imports", job)).toBe(0);
    expect(await call({ ...job, toolNames: ["second"] })).toEqual(expected);
  });

  test("a module that only imports tools is evaluated once, and its checkpoint has no run's tools", async () => {
    const source =
      'import { tools } from "pedelec:tools"; const saved = tools; export const list = () => Object.keys(saved);';
    const script = 'import { list } from "m"; export default list;';
    const modules = [createModule("m", source)];
    const job = { workspace: createTempDirectory(), script, input: "", modules, toolNames: ["first"] };
    expect(await runUntilBuilt("imports", job)).toBe(1);
    expect(await runUntilBuilt("script", job)).toBe(2);
    for (const toolNames of [["second"], undefined, ["third"]]) {
      expect(await call({ ...job, toolNames })).toEqual(toolNames ?? []);
    }
  });

  test("a script that loads a random function, a file or output repeats them, and a trial has no effect", async () => {
    const workspace = createTempDirectory();
    const modules = [createModule("m", "export const { random } = Math;")];
    const drawing = {
      workspace,
      modules,
      input: "",
      script: 'import { random } from "m"; const value = random(); export default () => value;',
    };
    expect(await runUntilBuilt("script", drawing)).toBe(1);
    expect(await call(drawing)).not.toBe(await call(drawing));

    const script = `Deno.writeTextFileSync(${JSON.stringify(join(workspace, "log"))}, "x", { append: true });
      console.log("loaded"); export default () => 1;`;
    let runCount = 0;
    const stopCounting = scheduler.onRun(() => runCount++);
    expect(await runUntilBuilt("script", { workspace, script, input: "" })).toBe(1);
    expect((await run({ workspace, script, input: "" })).stdout).toBe("loaded\n");
    stopCounting();
    expect(readFileSync(join(workspace, "log"), "utf8")).toHaveLength(runCount);
  });

  test("modules are evaluated in the script's own order, and only if it imports them", async () => {
    const workspace = createTempDirectory({ "setup.ts": 'globalThis.order = ["setup"];' });
    const append = (name) => `(globalThis.order ??= []).push("${name}");`;
    const modules = [
      createModule("a", `${append("a")} queueMicrotask(() => order.push("microtask"));`),
      createModule("b", append("b")),
    ];
    const cases = [
      ['import "a"; import "b";', ["a", "b", "main", "microtask"]],
      ['import "b"; import "a";', ["b", "a", "main", "microtask"]],
      ['import "./setup.ts"; import "b";', ["setup", "b", "main"]],
      ['import "b"; await import("a");', ["b", "a", "microtask", "main"]],
      ["", ["main"]],
    ].map(([imports, expected]) => {
      const script = `${imports} ${append("main")} export default () => order;`;
      return { job: { workspace, modules, input: "", script }, expected };
    });
    for (const { job, expected } of cases) expect(await call(job)).toEqual(expected);
    for (const { job } of cases) await runUntilBuilt("script", job);
    for (const suffix of ["", "// another script"]) {
      const values = await Promise.all(cases.map(({ job }) => call({ ...job, script: job.script + suffix })));
      expect(values).toEqual(cases.map(({ expected }) => expected));
    }
    expect(await call({ workspace, script: "export default () => typeof order" })).toBe("undefined");
  });

  test("Workspaces share a module's checkpoint, and each keeps its own files, path and permissions", async () => {
    const modules = [createModule("m", "export const read = (path) => Deno.readTextFileSync(path);")];
    const script = `import { read } from "m"; const { url } = import.meta; export default (other) => {
      try { return [read(other)]; } catch (error) { return [read("name"), url, error.name, Deno.pid === process.pid]; } };`;
    const [first, second] = ["first", "second"].map((name) => createTempDirectory({ name }));
    const createJob = (workspace, other) => ({
      workspace,
      modules,
      script,
      input: JSON.stringify(join(other, "name")),
    });
    await runUntilBuilt("script", createJob(first, second));
    for (let count = 0; count < 12; count++) {
      expect(await call(createJob(first, second))).toEqual([
        "first",
        `file://${first}/$deno$stdin.mts`,
        "NotCapable",
        true,
      ]);
      expect(await call(createJob(second, first))).toEqual([
        "second",
        `file://${second}/$deno$stdin.mts`,
        "NotCapable",
        true,
      ]);
    }
    expect(builds.filter((build) => build.kind === "imports" && build.job.modules === modules)).toHaveLength(1);
  });

  test("more scripts than a worker has slots can alternate in it", async () => {
    const workspace = createTempDirectory();
    const jobs = Array.from({ length: 20 }, (_, index) => ({
      workspace,
      input: "",
      script: `let count = ${index}; export default () => count++;`,
    }));
    for (const job of jobs) await runUntilBuilt("script", job);
    const rounds = Array.from({ length: 30 }, () => jobs).flat();
    expect(await Promise.all(rounds.map(call))).toEqual(rounds.map((_, index) => index % jobs.length));
  });

  test("a fork inherits no garbage of the forks before it", async () => {
    const job = { workspace: createTempDirectory(), script: "export default () => Deno.pid" };
    const getServerKb = async () => {
      const serverPid = /^PPid:\s+(\d+)/m.exec(readFileSync(`/proc/${await call(job)}/status`, "utf8"))[1];
      return Number(/^RssAnon:\s+(\d+)/m.exec(readFileSync(`/proc/${serverPid}/status`, "utf8"))[1]);
    };
    await runUntilBuilt("script", { ...job, input: "" });
    const initialKb = await getServerKb();
    for (; dedicatedRunCount < 200; dedicatedRunCount++) await call({ ...job, dedicated: true });
    expect(await getServerKb()).toBeLessThan(initialKb + 1200);
  });

  test("no source of randomness repeats a value", async () => {
    const script = `import { randomBytes, randomInt } from "node:crypto"; import { DatabaseSync } from "node:sqlite";
      import vm from "node:vm";
      export default () => [
        Math.random(), vm.runInNewContext("Math.random()"), crypto.randomUUID(), URL.createObjectURL(new Blob([])),
        crypto.getRandomValues(new Uint32Array(2)).join(), randomBytes(8).toString("hex"), randomInt(2 ** 48 - 1),
        new DatabaseSync(":memory:").prepare("select hex(randomblob(8)) as a").get().a,
      ];`;
    const job = { workspace: createTempDirectory(), script, input: "" };
    const runCount = Number(process.env.RANDOMNESS_RUNS ?? 200);
    const values = [];
    await runUntilBuilt("script", job);
    for (let start = 0; start < runCount; start += 100) {
      values.push(...(await Promise.all(Array.from({ length: 100 }, () => call(job)))).flat());
    }
    expect(values).toHaveLength(runCount * 8);
    expect(new Set(values).size).toBe(values.length);
  }, 0);

  test("kernel state is reset, and a run that waits starts no thread", async () => {
    const workspace = createTempDirectory({ "sub/a.txt": "a" });
    const change = `Deno.chdir("sub"); (await Deno.open("a.txt")).lockSync(true);
      Deno.addSignalListener("SIGUSR2", () => {}); Deno.stdout.close(); Deno.exit(0);`;
    const probe = `import fs from "node:fs"; export default async () => {
      await new Promise((resolve) => setTimeout(resolve, 5));
      await Deno.writeTextFile("mode", ""); const { mode } = await Deno.stat("mode"); Deno.removeSync("mode");
      console.log("printed");
      return [Deno.pid, Deno.cwd(), mode, fs.openSync("sub/a.txt"), Deno.openSync("sub/a.txt").tryLockSync(true)]; };`;
    const readSignalMask = (pid) => /^SigCgt:.*/m.exec(readFileSync(`/proc/${pid}/status`, "utf8"))[0];
    const before = await call({ workspace, script: probe });
    const signalMask = readSignalMask(before[0]);
    expect(await run({ workspace, script: change })).toMatchObject({ exitCode: 0, stderr: "" });
    expect(await run({ workspace, script: probe, input: "" })).toMatchObject({
      value: JSON.stringify(before),
      stdout: "printed\n",
    });
    expect(readSignalMask(before[0])).toBe(signalMask);

    const { promise: printed, resolve } = Promise.withResolvers();
    const script =
      'await Deno.readTextFile("sub/a.txt"); setTimeout(() => console.log(), 600); setTimeout(() => Deno.exit(0), 900);';
    const job = {
      ...DEFAULT_LIMITS,
      runId: "waiting",
      kind: "direct",
      args: [],
      readOnly: false,
      dedicated: false,
      workspace,
      script,
    };
    const countThreads = () => resolve(/^Threads:\s*(\d+)/m.exec(readFileSync(`/proc/${before[0]}/status`, "utf8"))[1]);
    await scheduler.execute(job, { onOutput: countThreads });
    expect(await printed).toBe("1");
  });
});
