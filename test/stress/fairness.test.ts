import { writeFileSync } from "node:fs";
import { availableParallelism, getPriority } from "node:os";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { listThreadIds, readProcStatus } from "../../src/workers/process/process-status.ts";
import { createTempDirectory } from "../support/directories.ts";
import { createPoolFixture, isAlive, PRINT_PID } from "../unit/workers/fixture.ts";
import { createWaitScript } from "./rendezvous.ts";

const SLEEP = "setInterval(() => {}, 1000);";
const createHoldScript = (mb: number) =>
  `globalThis.bytes = new Uint8Array(${mb} * 2 ** 20).fill(1); ${PRINT_PID} ${createWaitScript("release")}`;

test("a Workspace gets a slot while sleeping runs of others occupy all of them", async () => {
  const { pool, scheduler, run } = createPoolFixture();
  for (const workspace of [createTempDirectory(), createTempDirectory()]) {
    for (let count = 0; count < pool.defaultSlots; count++)
      run({ workspace, script: SLEEP, timeoutMs: 600_000 }).catch(() => {});
  }
  await expect.poll(async () => (await scheduler.getStats({})).running).toBeGreaterThanOrEqual(pool.defaultSlots);
  expect(await run()).toMatchObject({ exitCode: 0 });
});

describe.runIf(process.platform === "linux")("on Linux", () => {
  /** Simulates a machine of `totalMb`, of which only the workers in `pids` and `otherMb` use any. */
  function createMemoryFixture(totalMb: number) {
    const usage = { pids: [] as number[], otherMb: 0 };
    const getAvailableMb = () =>
      usage.pids.reduce((mb, pid) => mb - (readProcStatus(pid)?.residentMb ?? 0), totalMb - usage.otherMb);
    const fixture = createPoolFixture({ memory: { totalMb, getAvailableMb } }, { maxConcurrentRuns: 8 });
    const holdMemory = async (workspace: string, mb: number) => {
      const { firstOutput, outcome } = await fixture.startRun({ workspace, script: createHoldScript(mb) });
      return { pid: Number(firstOutput), outcome };
    };
    return { ...fixture, usage, holdMemory };
  }

  test("memory pressure evicts idle workers, then stops a run of the Workspace that uses the most", async () => {
    const { usage, holdMemory, getPid } = createMemoryFixture(600);
    const [large, small] = [createTempDirectory(), createTempDirectory()];
    const idlePid = await getPid();
    const runs = [
      await holdMemory(small, 200),
      await holdMemory(large, 130),
      await holdMemory(large, 100),
      await holdMemory(large, 100),
    ];
    usage.pids = runs.map(({ pid }) => pid);
    expect(await runs[1].outcome).toMatchObject({
      code: "DENO_EXECUTION_MEMORY_LIMIT",
      message: expect.stringContaining("low on memory"),
    });
    await expect.poll(() => isAlive(idlePid)).toBe(false);
    for (const workspace of [large, small]) writeFileSync(join(workspace, "release"), "");
    expect(await Promise.all(runs.toSpliced(1, 1).map(({ outcome }) => outcome))).toMatchObject(
      Array(3).fill({ exitCode: 0 }),
    );
  });

  test("while memory is low, only a Workspace without a slot gets a new worker", async () => {
    const { usage, holdMemory, run, scheduler, workspace } = createMemoryFixture(1000);
    await holdMemory(workspace, 1);
    usage.otherMb = 800;
    const second = run({ dedicated: true });
    expect(await run({ workspace: createTempDirectory() })).toMatchObject({ exitCode: 0 });
    expect(await scheduler.getStats({})).toMatchObject({ queued: 1, running: 1 });
    usage.otherMb = 0;
    expect(await second).toMatchObject({ exitCode: 0 });
  });

  test.runIf(getPriority() < 14 && availableParallelism() < 8)(
    "a run with more runnable threads than cores is reniced while another Workspace is active",
    async () => {
      const { startRun, getPid, workspace } = createPoolFixture();
      writeFileSync(join(workspace, "spin.js"), "for (;;);");
      const script = `for (let count = 0; count <= ${availableParallelism()}; count++)
        new Worker(import.meta.resolve("./spin.js"), { type: "module" }); ${PRINT_PID}`;
      const pid = Number((await startRun({ script, timeoutMs: 60_000 })).firstOutput);
      const other = createTempDirectory();
      const areAllReniced = async () => {
        expect(getPriority(await getPid({ workspace: other }))).toBe(getPriority() + 5);
        return listThreadIds(pid).every((threadId) => getPriority(threadId) > getPriority() + 5);
      };
      await expect.poll(areAllReniced).toBe(true);
      expect(isAlive(pid)).toBe(true);
    },
  );
});
