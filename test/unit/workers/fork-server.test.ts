import { mkdirSync, readdirSync, readFileSync, readlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import type { Job } from "../../../src/core/run.ts";
import { ForkServerPool } from "../../../src/workers/fork-server/server-pool.ts";
import { getDenoPath } from "../../../src/workers/process/deno-binary.ts";
import { resolveGuestEntry } from "../../../src/workers/process/launch.ts";
import { SPAWNED_BASELINE_MB } from "../../../src/workers/process/watchdog.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { createPoolFixture, HAS_CHECKPOINTS, isAlive } from "./fixture.ts";

function createForkFixture(start: "auto" | "fork" | "spawn" = "fork") {
  const fixture = createPoolFixture({ start });
  const evaluate = async (expression: string, fields: Partial<Job> = {}) => {
    const script = `console.log(JSON.stringify([Deno.pid, Deno.ppid, ${expression}]))`;
    const { stdout, stderr } = await fixture.run({ script, dedicated: true, ...fields });
    expect(stderr).toBe("");
    const [pid, parentPid, result] = JSON.parse(stdout);
    return { pid, parentPid, result, isForked: parentPid !== process.pid };
  };
  return { ...fixture, evaluate };
}

describe.runIf(HAS_CHECKPOINTS)("forked workers", () => {
  test("start mode auto spawns a first dedicated worker, and forks every other", async () => {
    const { evaluate } = createForkFixture("auto");
    expect([await evaluate("1"), await evaluate("1")]).toMatchObject([{ isForked: false }, { isForked: true }]);
    expect(await createForkFixture("auto").evaluate("1", { dedicated: false })).toMatchObject({ isForked: true });
  });

  test("start mode spawn gives each worker its own fork server, which exits with it", async () => {
    const { evaluate } = createForkFixture("spawn");
    const evaluateInThread = (threadId: string) => evaluate("1", { dedicated: false, threadId });
    const [first, second] = [await evaluateInThread("a"), await evaluateInThread("b")];
    expect(new Set([process.pid, first.parentPid, second.parentPid]).size).toBe(3);
    expect((await evaluateInThread("a")).pid).toBe(first.pid);
    process.kill(first.pid, "SIGKILL");
    await expect.poll(() => isAlive(first.parentPid)).toBe(false);
    expect((await evaluateInThread("b")).pid).toBe(second.pid);
  });

  test("no two forks share a source of randomness", async () => {
    const { evaluate } = createForkFixture();
    const sources = `[
      Math.random(),
      (await import("node:vm")).runInNewContext("Math.random()"),
      crypto.randomUUID(),
      crypto.getRandomValues(new Uint32Array(2)).join(),
      (await import("node:crypto")).randomBytes(8).toString("hex"),
      (await import("node:crypto")).randomInt(2 ** 47),
      (await crypto.subtle.exportKey("jwk", await crypto.subtle.generateKey({ name: "HMAC", hash: "SHA-256" }, true, ["sign"]))).k,
      (await crypto.subtle.exportKey("jwk", (await crypto.subtle.generateKey("Ed25519", true, ["sign"])).publicKey)).x,
      await Deno.makeTempFile({ dir: "." }).then(async (path) => (await Deno.remove(path), path)),
      new (await import("node:sqlite")).DatabaseSync(":memory:").prepare("select hex(randomblob(8)) as a").get().a,
      URL.createObjectURL(new Blob([])),
    ]`;
    const samples = await Promise.all(Array.from({ length: 6 }, () => evaluate(sources)));
    expect(samples.every(({ isForked }) => isForked)).toBe(true);
    const values = samples.flatMap(({ result }) => result);
    expect(new Set(values).size).toBe(values.length);
  });

  test("each fork has its own process ID, event loop and signal handlers", async () => {
    const { evaluate } = createForkFixture();
    const receivesSignal = `new Promise((resolve) => {
      const timer = setInterval(() => {}, 1000);
      Deno.addSignalListener("SIGUSR2", () => resolve(clearInterval(timer) ?? true));
      process.kill(process.pid, "SIGUSR2");
    })`;
    const expression = `[process.pid === Deno.pid, process.ppid === Deno.ppid, process.argv[0] === Deno.execPath(), await ${receivesSignal}]`;
    for (const sample of await Promise.all([evaluate(expression), evaluate(expression)])) {
      expect(sample).toMatchObject({ isForked: true, result: [true, true, true, true] });
    }
  });

  test("Deno's permissions grant only the Workspace", async () => {
    const { evaluate } = createForkFixture();
    const workspace = join(createTempDirectory(), "q1,q2 résumé");
    mkdirSync(workspace);
    const states = `["read", "write"].flatMap((name) => [".", "a/b", "..", Deno.cwd() + "x", "/", undefined].map(
      (path) => Deno.permissions.querySync({ name, path }).state === "granted"))`;
    const granted = [true, true, false, false, false, false];
    expect(await evaluate(states, { workspace })).toMatchObject({ isForked: true, result: [...granted, ...granted] });
    const { result } = await evaluate(states, { workspace, readOnly: true });
    expect(result).toEqual([...granted, ...granted.map(() => false)]);
  });

  test("a fork shares no socket or pipe with its fork server or another fork", async () => {
    const { evaluate } = createForkFixture();
    const listOpenFiles = (pid: number) =>
      readdirSync(`/proc/${pid}/fd`)
        .map((fd) => readlinkSync(`/proc/${pid}/fd/${fd}`))
        .filter((target) => /^(socket|pipe):|cache/.test(target));
    const first = await evaluate("1", { dedicated: false });
    const second = await evaluate("1", { dedicated: false, workspace: createTempDirectory() });
    const files = [first.pid, second.pid, first.parentPid].flatMap((pid) => [...new Set(listOpenFiles(pid))]);
    expect(files.length).toBeGreaterThan(8);
    expect(new Set(files).size).toBe(files.length);
  });

  test("a Workspace with a long path is forked too", async () => {
    const { evaluate } = createForkFixture();
    const workspace = join(createTempDirectory(), "a".repeat(200), "b".repeat(100));
    mkdirSync(workspace, { recursive: true });
    writeFileSync(join(workspace, "a.txt"), "text");
    const sample = await evaluate('Deno.readTextFileSync("a.txt")', { workspace });
    expect(sample).toMatchObject({ isForked: true, result: "text" });
  });

  test("a killed fork server terminates its forks, and is replaced", async () => {
    const { startRun, evaluate } = createForkFixture();
    const { firstOutput, outcome } = await startRun({ script: "console.log(Deno.ppid); for (;;);" });
    const serverPid = Number(firstOutput);
    expect(serverPid).not.toBe(process.pid);
    process.kill(serverPid, "SIGKILL");
    expect(await outcome).toMatchObject({ code: "RUN_LOST" });
    const next = await evaluate("1");
    expect(next.isForked).toBe(true);
    expect(next.parentPid).not.toBe(serverPid);
  });

  test("a stopped fork server is continued, and keeps its forks", async () => {
    const { getPid, evaluate } = createForkFixture();
    const workerPid = await getPid();
    const { parentPid, isForked } = await evaluate("1");
    expect(isForked).toBe(true);
    process.kill(parentPid, "SIGSTOP");
    expect(await evaluate("2")).toMatchObject({ parentPid, result: 2 });
    expect(await getPid()).toBe(workerPid);
  });

  test("a worker whose pipeline is never empty does not exhaust its claim token pipe", async () => {
    const { pool, run } = createPoolFixture({ start: "fork" }, { maxConcurrentRuns: 1 });
    await Promise.all(Array.from({ length: 2200 }, () => run({ script: "while (performance.now() < 0.3);" })));
    expect(pool.getStats()).toMatchObject({ started: 1, total: 1 });
  });

  test.each([
    ["forks hang", 's|/[^"]*/guest/main.js|HANGING_GUEST|', "a fork hung in the self-test"],
    ["forks cannot read their Workspace", "s|read=/[0-9a-f]*$|read=/none|", /fork/],
    ["the fork server does not start", "/single_threaded/s/.*/--none/", "the fork server did not start (error: unexp"],
  ])("if %s, workers are spawned", async (_, sedScript, expectedReason) => {
    // A wrapper that edits Deno's arguments.
    const wrapper = join(createTempDirectory(), "deno");
    const hangingGuest = join(createTempDirectory(), "main.js");
    const prelude = `{ const { cwd, pid } = Deno;
      Deno.cwd = () => { while (Deno.pid !== pid); return cwd(); }; }`;
    writeFileSync(hangingGuest, prelude + readFileSync(resolveGuestEntry("main"), "utf8"));
    const sed = `sed -e '${sedScript.replace("HANGING_GUEST", hangingGuest)}' -e 's|${wrapper}|${getDenoPath()}|'`;
    const loop = `for arg; do shift; set -- "$@" "$(printf %s "$arg" | ${sed})"; done`;
    writeFileSync(wrapper, `#!/bin/sh\n${loop}\nexec "${getDenoPath()}" "$@"`, { mode: 0o755 });
    const settings = { home: createTempDirectory(), denoPath: wrapper, start: "fork", checkpoint: "on" } as const;
    const servers = new ForkServerPool(settings, 0);
    const [{ stdout }, reason] = await Promise.all([
      createPoolFixture(settings).run({ script: "console.log(Deno.ppid)" }),
      servers.getUnavailableReason(256).finally(() => servers.close()),
    ]);
    expect(Number(stdout)).toBe(process.pid);
    expect(reason).toMatch(expectedReason);
  });

  test("one Workspace's maxMemoryMb values cannot occupy every fork server", async () => {
    const { evaluate } = createForkFixture();
    const other = createTempDirectory();
    const forkedCounts = [0, 0];
    for (const [index, workspace] of [createTempDirectory(), createTempDirectory()].entries()) {
      const memoryLimits = Array.from({ length: 5 }, (_, offset) => 100 + 10 * index + offset);
      const samples = await Promise.all(memoryLimits.map((maxMemoryMb) => evaluate("1", { workspace, maxMemoryMb })));
      forkedCounts[index] = samples.filter(({ isForked }) => isForked).length;
    }
    expect(forkedCounts).toEqual([4, 4]);
    expect(await evaluate("1", { workspace: other })).toMatchObject({ isForked: true });
  });

  test("the budget counts fork servers, and a fork at less than a spawned worker", async () => {
    const { pool, getPid } = createPoolFixture({ start: "fork", budgetMb: 5 * SPAWNED_BASELINE_MB });
    for (let index = 0; index < 7; index++) await getPid({ threadId: String(index) });
    expect(pool.getStats()).toMatchObject({ idle: 7, retired: {} });
    for (const maxMemoryMb of [100, 101]) await getPid({ maxMemoryMb });
    await expect.poll(() => pool.getStats().retired.evicted).toBeGreaterThan(4);
  });

  test("close terminates the fork server", async () => {
    const { scheduler, evaluate } = createForkFixture();
    const { parentPid } = await evaluate("1");
    await scheduler.close(0);
    expect(isAlive(parentPid)).toBe(false);
  });
});
