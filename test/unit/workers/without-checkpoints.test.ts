import { expect, test, vi } from "vitest";
import { listProcesses } from "../../../bench/support/processes.ts";
import { createPoolFixture, isAlive } from "./fixture.ts";

const listChildPids = () => listProcesses().flatMap(({ pid, parentPid }) => (parentPid === process.pid ? [pid] : []));

test("each fresh run has its own process, which exits with it", async () => {
  const { run } = createPoolFixture({ checkpoint: "off" }, { maxConcurrentRuns: 2 });
  const script = `console.log(JSON.stringify({ pid: Deno.pid, parentPid: Deno.ppid, leaked: globalThis.leaked }));
    globalThis.leaked = true;`;
  const results = await Promise.all(Array.from({ length: 6 }, () => run({ script })));
  const samples = results.map(({ stdout }) => JSON.parse(stdout));
  expect(samples).toEqual(samples.map(({ pid }) => ({ pid, parentPid: process.pid })));
  const pids = samples.map(({ pid }) => pid);
  expect(new Set(pids).size).toBe(6);
  expect(pids.filter(isAlive)).toEqual([]);
});

test("the process for the next run is started before that run is submitted", async () => {
  const { pool, getPid } = createPoolFixture({ checkpoint: "off" });
  await getPid();
  for (let runCount = 1; runCount <= 3; runCount++) {
    expect(pool.getStats()).toMatchObject({ started: runCount + 1, total: 1, idle: 1 });
    expect(listChildPids()).toContain(await getPid());
  }
});

test("a dedicated run starts no spare process", async () => {
  const { pool, getPid } = createPoolFixture({ checkpoint: "off" });
  await getPid({ dedicated: true });
  expect(pool.getStats()).toMatchObject({ started: 1, total: 0 });
});

test("PEDELEC_CHECKPOINT rejects an unknown value", async () => {
  vi.stubEnv("PEDELEC_CHECKPOINT", "no");
  await expect(async () => createPoolFixture().run()).rejects.toThrow(/PEDELEC_CHECKPOINT.*"off"/);
});
