import { afterEach, beforeEach, describe, expect, test, vi } from "vitest";
import { parseProcStatus } from "../../../src/workers/process/process-status.ts";
import { Watchdog } from "../../../src/workers/process/watchdog.ts";

const statuses = vi.hoisted(() => new Map<number, string>());
vi.mock(import("../../../src/workers/process/process-status.ts"), async (importOriginal) => {
  const original = await importOriginal();
  return { ...original, readProcStatus: (pid) => original.parseProcStatus(statuses.get(pid as number) ?? "") };
});

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

function watchWorker(watchdog: Watchdog, pid: number, statusFields: string) {
  statuses.set(pid, `Name:\tdeno\n${statusFields}`);
  const worker = {
    ...{ process: { pid }, spec: { maxMemoryMb: 100 }, currentTask: {}, baselineMb: 0 },
    ...{ wasReady: true, isComputing: true, checkUsage: vi.fn(), stopLatest: vi.fn() },
  };
  watchdog.watch(worker as never);
  return worker;
}

test("parseProcStatus adds swap to anonymous memory", () => {
  const text =
    "Name:\tdeno\nState:\tS (sleeping)\nVmRSS:\t 99999 kB\nRssAnon:\t    2048 kB\nVmSwap:\t 1024 kB\nThreads:\t7\n";
  expect(parseProcStatus(text)).toEqual({ state: "S", residentMb: 3, threadCount: 7 });
});

describe.runIf(process.platform === "linux")("Watchdog", () => {
  test.each([
    ["no RssAnon, within the limit", "State:\tR\nVmRSS:\t 150000 kB\n", undefined],
    ["no RssAnon, over the limit", "State:\tR\nVmRSS:\t 400000 kB\n", "DENO_EXECUTION_MEMORY_LIMIT"],
    ["no memory field", "State:\tR\n", "DENO_RUNTIME_UNAVAILABLE"],
  ])("a status with %s", (_, fields, expectedCode) => {
    const worker = watchWorker(new Watchdog(), 1, fields);
    vi.advanceTimersByTime(3000);
    expect(worker.stopLatest.mock.calls[0]?.[0].code).toBe(expectedCode);
  });

  test("500 waiting workers take few samples per tick, and do not delay those of a computing one", () => {
    const watchdog = new Watchdog();
    const waiting = Array.from({ length: 500 }, (_, pid) => watchWorker(watchdog, pid, "State:\tS\nRssAnon:\t1 kB\n"));
    const computing = watchWorker(watchdog, 500, "State:\tR\nRssAnon:\t1 kB\n");
    vi.advanceTimersByTime(3000);
    vi.clearAllMocks();
    vi.advanceTimersByTime(5000);
    const sampleCounts = waiting.map(({ checkUsage }) => checkUsage.mock.calls.length);
    expect(Math.min(...sampleCounts)).toBeGreaterThanOrEqual(3);
    expect(Math.max(...sampleCounts)).toBeLessThanOrEqual(5);
    expect(computing.checkUsage.mock.calls.length).toBeGreaterThan(400);

    vi.clearAllMocks();
    watchdog.invalidateSamples();
    vi.advanceTimersByTime(200);
    expect(waiting.filter(({ checkUsage }) => checkUsage.mock.calls.length === 0)).toEqual([]);
  });
});
