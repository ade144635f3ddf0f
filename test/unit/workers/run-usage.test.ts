import { expect, test } from "vitest";
import type { Job } from "../../../src/core/run.ts";
import { RunUsage } from "../../../src/workers/usage/run-usage.ts";

const MIB = 2 ** 20;
const JOB = { cpuTimeoutMs: 100, maxWriteMb: 1 } as Job;
const createCounters = (totalCpuTimeMs: number, writtenMb: number) => ({
  totalCpuTimeMs,
  totalWrittenBytes: writtenMb * MIB,
});
const createReport = (totalCpuTimeMs: number, writtenMb: number, peakMemoryMb = 0) => ({
  ...createCounters(totalCpuTimeMs, writtenMb),
  cpuTimeMs: 0,
  peakMemoryMb,
});

test.each([
  ["DENO_EXECUTION_CPU_LIMIT", createCounters(2200, 0)],
  ["DENO_EXECUTION_WRITE_LIMIT", createCounters(0, 10)],
])("a false baseline does not prevent %s", (code, counters) => {
  const usage = new RunUsage(JOB, { latestReport: createReport(1e12, 1e9, 1e9) });
  usage.recordSample(createCounters(0, 0));
  expect(usage.findExceededLimit(0)).toBeUndefined();
  usage.recordSample(counters);
  expect(usage.findExceededLimit(0)?.code).toBe(code);
});

test("samples from the restore before a run neither stop it nor count toward it", () => {
  const worker = { latestReport: createReport(5000, 100, 800) };
  const usage = new RunUsage(JOB, worker);
  usage.recordMemory(700);
  usage.recordSample(createCounters(5200, 100));
  expect(usage.findExceededLimit(0)).toBeUndefined();
  worker.latestReport = createReport(5250, 103);
  usage.recordMemory(2);
  usage.recordSample(createCounters(5280, 103));
  expect(usage.findExceededLimit(0)).toBeUndefined();
  expect(usage.getUsage()).toEqual({ cpuTimeMs: 30, peakMemoryMb: 2 });
});
