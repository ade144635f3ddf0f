import { rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { getDenoPath } from "../../../src/workers/process/deno-binary.ts";
import { SPAWNED_BASELINE_MB } from "../../../src/workers/process/watchdog.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { createPoolFixture, HAS_CHECKPOINTS, isAlive, PRINT_PID } from "./fixture.ts";

const UNAVAILABLE = "DENO_RUNTIME_UNAVAILABLE";

test("the budget evicts the least recently used worker", async () => {
  const { pool, getPid } = createPoolFixture({ checkpoint: "off", budgetMb: SPAWNED_BASELINE_MB * 3.5 });
  const script = `export default () => { ${PRINT_PID} };`;
  const getInstancePid = (threadId: string) => getPid({ script, input: "", reuse: true, threadId });
  const a = await getInstancePid("a");
  const b = await getInstancePid("b");
  expect(await getInstancePid("a")).toBe(a);
  await getInstancePid("c");
  await expect.poll(() => pool.getStats()).toEqual({ total: 2, idle: 2, started: 3, retired: { evicted: 1 } });
  expect(isAlive(b)).toBe(false);
  expect(await getInstancePid("a")).toBe(a);
});

test.runIf(HAS_CHECKPOINTS)("a burst may exceed the budget, and only one of its workers stays idle", async () => {
  const { pool, getPid } = createPoolFixture({ budgetMb: 1 });
  await Promise.all(["a", "b", "c"].map((threadId) => getPid({ threadId })));
  await expect.poll(() => pool.getStats()).toEqual({ total: 1, idle: 1, started: 3, retired: { evicted: 2 } });
});

test.runIf(HAS_CHECKPOINTS)("the memory that runs retain does not accumulate in a worker", async () => {
  const { getPid } = createPoolFixture();
  const pid = await getPid({ maxMemoryMb: 64 });
  for (let index = 0; index < 100; index++) {
    const script = `export const text = "${index}".padEnd(2 ** 21).toUpperCase(); await import("node:path"); ${PRINT_PID}`;
    expect(await getPid({ script, maxMemoryMb: 64 })).toBe(pid);
  }
});

test.runIf(HAS_CHECKPOINTS)("one worker is started ahead of need, and takes the next run", async () => {
  const { pool, createJob, getPid } = createPoolFixture();
  expect([pool.acquireWarm(createJob()), pool.acquireWarm(createJob())]).toEqual([undefined, undefined]);
  expect(pool.getStats()).toMatchObject({ started: 1, idle: 1 });
  const worker = await vi.waitUntil(() => pool.acquireWarm(createJob()), 30_000);
  pool.release(worker);
  await getPid();
  expect(pool.getStats().started).toBe(1);
});

test.each([
  ["is missing", undefined, /ENOENT/],
  ["exits", "echo no libc >&2; exit 3", /code 3: no libc/],
  ["is another program", "echo hello >&3; exec sleep 60", /broke the protocol/],
])("when Deno %s, runs fail without a respawn loop, and work once it is repaired", async (_, body, expectedMessage) => {
  const path = join(createTempDirectory(), "deno");
  if (body) writeFileSync(path, `#!/bin/sh\n${body}\n`, { mode: 0o755 });
  const { pool, run } = createPoolFixture({ denoPath: path }, { maxConcurrentRuns: 4 });
  await expect(run()).rejects.toMatchObject({ code: UNAVAILABLE, message: expect.stringMatching(expectedMessage) });
  // The run's own process, and the spare one for the next run.
  await expect.poll(() => pool.getStats()).toMatchObject({ started: 2, total: 0 });
  const codes = await Promise.all(Array.from({ length: 200 }, () => run().catch((error) => error.code)));
  expect(new Set(codes)).toEqual(new Set([UNAVAILABLE]));
  expect(pool.getStats().started).toBeLessThan(10);
  rmSync(path, { force: true });
  symlinkSync(getDenoPath(), path);
  await expect.poll(async () => (await run()).exitCode).toBe(0);
});

test("a Deno that is killed at every start is not started again for each queued run", async () => {
  const path = join(createTempDirectory(), "deno");
  writeFileSync(path, "#!/bin/sh\nkill -9 $$\n", { mode: 0o755 });
  const { pool, run } = createPoolFixture({ denoPath: path }, { maxConcurrentRuns: 4 });
  const codes = await Promise.all(Array.from({ length: 200 }, () => run().catch((error) => error.code)));
  expect(new Set(codes)).toEqual(new Set([UNAVAILABLE]));
  expect(pool.getStats().started).toBeLessThan(100);
});

test.runIf(HAS_CHECKPOINTS)("a worker that dies while idle does not fail the next run", async () => {
  const { getPid } = createPoolFixture();
  const first = await getPid();
  process.kill(first, "SIGKILL");
  expect(await getPid()).not.toBe(first);
});

test("pipelined runs get their own output and transpile replies", async () => {
  const { run } = createPoolFixture();
  const createScript = (index: number) =>
    `const log = () => console.log(${index});\n@log\nclass A {}\n${index % 2 ? `console.error(${index});` : ""}`;
  const outcomes = await Promise.all(Array.from({ length: 40 }, (_, index) => run({ script: createScript(index) })));
  expect(outcomes).toMatchObject(
    outcomes.map((_, index) => ({ exitCode: 0, stdout: `${index}\n`, stderr: index % 2 ? `${index}\n` : "" })),
  );
});

test("the state directory is created when it is missing", async () => {
  const { run } = createPoolFixture({ home: join(createTempDirectory(), "not", "yet") });
  expect((await run()).exitCode).toBe(0);
});

test.runIf(HAS_CHECKPOINTS)("close leaves no process: idle, busy or starting", async () => {
  const { pool, scheduler, createJob, getPid } = createPoolFixture();
  const pids = [await getPid(), await getPid({ threadId: "busy" })];
  let isSpinning = false;
  const spin = createJob({ threadId: "busy", script: `${PRINT_PID} for (;;);` });
  const errorCode = scheduler.execute(spin, { onOutput: () => (isSpinning = true) }).catch((error) => error.code);
  await expect.poll(() => isSpinning).toBe(true);
  pool.acquireWarm(createJob({ threadId: "starting" }));
  await scheduler.close(0);
  expect(await errorCode).toBe("DENO_EXECUTION_CANCELLED");
  expect(pids.filter(isAlive)).toEqual([]);
  expect(pool.getStats()).toMatchObject({ started: 3, total: 0, idle: 0 });
});

test("durationMs covers the script's own measurement, when the host reads many results at once", async () => {
  const { run } = createPoolFixture({}, { maxConcurrentRuns: 1 });
  await run();
  const script = "while (performance.now() < 1); console.log(performance.now())";
  const runs = Array.from({ length: 20 }, () => run({ script }));
  // Blocks the host's event loop once the jobs are sent.
  await new Promise((resolve) => setImmediate(resolve));
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 100);
  for (const { stdout, durationMs } of await Promise.all(runs)) expect(durationMs).toBeGreaterThan(Number(stdout));
});

test("a job that exceeds V8's string length as JSON fails alone", async () => {
  const { run } = createPoolFixture({}, { maxConcurrentRuns: 1 });
  const results = await Promise.allSettled([run(), run({ args: ["\x01".repeat(9e7)] }), run()]);
  const succeeded = { value: { exitCode: 0 } };
  expect(results).toMatchObject([succeeded, { reason: { code: "MESSAGE_TOO_LARGE" } }, succeeded]);
});
