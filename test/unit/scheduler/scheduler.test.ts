import { availableParallelism } from "node:os";
import { afterEach, beforeEach, expect, onTestFinished, test, vi } from "vitest";
import { PedelecError } from "../../../src/core/errors.ts";
import type { Capacity } from "../../../src/core/executor.ts";
import type { Job } from "../../../src/core/run.ts";
import { Scheduler } from "../../../src/scheduler/scheduler.ts";
import { STALL_THRESHOLD_MS } from "../../../src/scheduler/slots.ts";
import { createJob, FakePool, FakeWorker } from "./fake-pool.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

function createFixture(capacity: Capacity) {
  const pool = new FakePool();
  const scheduler = new Scheduler(pool, capacity);
  const outcomes: Record<string, string> = {};
  scheduler.onRun(({ runId, errorCode }) => Object.assign(outcomes, { [runId]: errorCode ?? "ok" }));
  const submit = (ids: string, fields?: Partial<Job>, signal?: AbortSignal) => {
    for (const id of ids.split(" ")) scheduler.execute(createJob(id, fields), { signal }).catch(() => {});
  };
  const getWorker = (index = 0) => pool.busyWorkers[index] as FakeWorker;
  const finishAll = () => {
    while (getWorker()) getWorker().finishTask();
  };
  return { pool, scheduler, outcomes, submit, getWorker, finishAll };
}

test.each([
  ["Workspaces", { workspace: "/b" }],
  ["scopes", { threadId: "t" }],
])("%s are scheduled round-robin", (_, other) => {
  const { pool, submit, getWorker, finishAll } = createFixture({ maxConcurrentRuns: 1 });
  submit("a1 a2 a3 a4");
  getWorker().executeNext();
  submit("b1 b2 b3", other);
  finishAll();
  expect(pool.executedRunIds.join(" ")).toBe("a1 b1 a2 b2 a3 b3 a4");
});

test("a full queue evicts from the Workspace that exceeds its fair share", () => {
  const { outcomes, submit, getWorker, finishAll } = createFixture({ maxConcurrentRuns: 1, maxQueuedRuns: 2 });
  submit("a1");
  getWorker().executeNext();
  submit("a2 a3 a4");
  expect(outcomes).toEqual({ a4: "QUEUE_FULL" });
  submit("b1", { workspace: "/b" });
  finishAll();
  expect(outcomes).toEqual({ a1: "ok", a2: "ok", a3: "QUEUE_FULL", a4: "QUEUE_FULL", b1: "ok" });
});

test("pipelined runs that have already started do not count toward maxQueuedRuns", () => {
  const { outcomes, submit, getWorker, finishAll } = createFixture({ maxConcurrentRuns: 1, maxQueuedRuns: 2 });
  submit("a1 a2 a3");
  for (let count = 0; count < 3; count++) getWorker().executeNext();
  submit("b1", { workspace: "/b" });
  finishAll();
  expect(outcomes).toEqual({ a1: "ok", a2: "ok", a3: "ok", b1: "ok" });
});

test("a run pipelined behind a stalled one moves to another worker", () => {
  const { outcomes, submit, getWorker } = createFixture({ maxConcurrentRuns: 2 });
  submit("slow quick");
  expect(getWorker().assigned).toHaveLength(2);
  getWorker().reportStart();
  getWorker().executeNext();
  vi.advanceTimersByTime(STALL_THRESHOLD_MS * 2);
  getWorker(1).finishTask();
  expect(outcomes).toEqual({ quick: "ok" });
});

test("slots opened for stalls are released once runs are short again", () => {
  const slots = availableParallelism() + 4;
  const { pool, submit } = createFixture({ maxConcurrentRuns: slots });
  submit(Array.from({ length: slots * 200 }, (_, n) => n).join(" "));
  for (let round = 0; round < slots; round++) {
    for (const worker of pool.busyWorkers.filter(({ assigned: sent }) => !sent[0].isExecuting)) {
      worker.reportStart();
      worker.executeNext();
    }
    vi.advanceTimersByTime(STALL_THRESHOLD_MS * 2);
  }
  expect(pool.busyWorkers).toHaveLength(slots);
  for (let round = 0; round < 100; round++) for (const worker of pool.busyWorkers) worker.finishTask();
  expect(pool.busyWorkers).toHaveLength(availableParallelism());
});

test("a worker that keeps waiting for the host's replies does not stall as one that sleeps does", () => {
  const { pool, submit, getWorker } = createFixture({ maxConcurrentRuns: 2 });
  submit("loading next");
  getWorker().reportStart();
  getWorker().executeNext();
  for (let count = 0; count < 8; count++) {
    getWorker().latestReplyTime = performance.now();
    vi.advanceTimersByTime(STALL_THRESHOLD_MS / 2);
  }
  expect(pool.busyWorkers).toHaveLength(1);
  vi.advanceTimersByTime(STALL_THRESHOLD_MS);
  expect(pool.busyWorkers).toHaveLength(2);
});

test("timeoutMs counts from the start, which cancels queueTimeoutMs", () => {
  const { outcomes, submit, getWorker } = createFixture({ maxConcurrentRuns: 1 });
  submit("first");
  getWorker().reportStart();
  getWorker().executeNext();
  submit("second", { timeoutMs: 100, queueTimeoutMs: 550 });
  submit("third", { queueTimeoutMs: 400 });
  vi.advanceTimersByTime(500);
  getWorker().finishTask();
  getWorker().reportStart();
  vi.advanceTimersByTime(99);
  expect(outcomes).toEqual({ first: "ok", third: "QUEUE_TIMEOUT" });
  vi.advanceTimersByTime(1);
  expect(outcomes.second).toBe("DENO_EXECUTION_TIMEOUT");
});

test("a requeued run gets its full timeoutMs again", () => {
  const { outcomes, submit, getWorker } = createFixture({});
  submit("run", { timeoutMs: 100 });
  getWorker().reportStart();
  vi.advanceTimersByTime(90);
  getWorker().crash();
  getWorker().reportStart();
  vi.advanceTimersByTime(99);
  getWorker().finishTask();
  expect(outcomes).toEqual({ run: "ok" });
});

test("a run cancelled while it is being requeued never starts", () => {
  const { pool, scheduler, outcomes, submit, getWorker, finishAll } = createFixture({ maxConcurrentRuns: 2 });
  const abort = new AbortController();
  submit("first", {}, abort.signal);
  submit("second");
  scheduler.onRun(() => {
    pool.isSpawnFailing = false;
    abort.abort();
  });
  pool.isSpawnFailing = true;
  for (const idle of pool.workers) if (!idle.isAcquired) idle.crash();
  getWorker().crash();
  finishAll();
  expect(outcomes).toEqual({ first: "DENO_EXECUTION_CANCELLED", second: "DENO_RUNTIME_UNAVAILABLE" });
});

test("a free slot goes to the Workspace that has the fewest", () => {
  const { pool, submit, getWorker } = createFixture({ maxConcurrentRuns: 4 });
  for (const id of ["a1", "a2", "a3", "a4", "a5", "a6"]) submit(id, { threadId: id });
  for (const id of ["b1", "b2", "b3"]) submit(id, { threadId: id, workspace: "/b" });
  for (let count = 0; count < 2; count++) getWorker().finishTask();
  expect(pool.busyWorkers.map(({ assigned }) => assigned[0].task.job.runId)).toEqual(["a3", "a4", "b1", "b2"]);
});

test.each([
  ["the default limit", {}, 24],
  ["an explicit maxConcurrentRuns", { maxConcurrentRuns: 4 }, 4],
])("Workspaces without a slot, when long runs occupy %s", (_, capacity, expectedCount) => {
  const { pool, submit } = createFixture(capacity);
  const startAndStall = () => {
    for (const worker of pool.busyWorkers) worker.reportStart();
    vi.advanceTimersByTime(STALL_THRESHOLD_MS * 2);
  };
  for (const workspace of ["/a", "/b"]) for (const threadId of "12345") submit(threadId, { workspace, threadId });
  for (let index = 0; index < 20; index++) submit("1 2", { workspace: `/${index}`, dedicated: true });
  expect(pool.busyWorkers.length).toBe(Math.min(expectedCount, Math.max(4, availableParallelism())));
  for (let round = 0; round < 30; round++) startAndStall();
  expect(pool.busyWorkers).toHaveLength(expectedCount);
});

test("a run that the pool has no capacity for stays queued, and starts once it has", () => {
  const { pool, outcomes, submit, finishAll } = createFixture({});
  pool.capacity = 0;
  submit("run");
  vi.advanceTimersByTime(100);
  expect([outcomes, pool.busyWorkers]).toEqual([{}, []]);
  pool.capacity = 1;
  vi.advanceTimersByTime(STALL_THRESHOLD_MS);
  finishAll();
  expect(outcomes).toEqual({ run: "ok" });
});

test("time in which the host was blocked extends timeoutMs, a bounded number of times", () => {
  const { pool, outcomes, submit, getWorker } = createFixture({});
  submit("run", { timeoutMs: 100 });
  getWorker().reportStart();
  for (let count = 0; count < 4; count++) {
    expect(outcomes).toEqual({});
    pool.blockedMs += 500;
    vi.advanceTimersByTime(100);
  }
  expect(outcomes).toEqual({ run: "DENO_EXECUTION_TIMEOUT" });
});

test.each([
  ["getPoolKey", "DENO_RUNTIME_UNAVAILABLE"],
  ["acquire", "DENO_RUNTIME_UNAVAILABLE"],
  ["send", "DENO_RUNTIME_UNAVAILABLE"],
  ["onStart", "ok"],
  ["release", "ok"],
  ["onRun", "ok"],
] as const)("an exception from %s does not stop the scheduler", (step, expectedOutcome) => {
  const { pool, scheduler, outcomes, submit, finishAll } = createFixture({ maxConcurrentRuns: 1 });
  const logError = vi.spyOn(console, "error").mockImplementation(() => {});
  onTestFinished(() => void vi.restoreAllMocks());
  const fail = vi.fn().mockImplementationOnce(() => {
    if (step === "release") pool.workers.clear();
    throw new TypeError(step);
  });
  if (step === "send") vi.spyOn(FakeWorker.prototype, step).mockImplementationOnce(fail);
  else if (step === "onRun") scheduler.onRun(fail);
  else if (step !== "onStart") vi.spyOn(pool, step).mockImplementationOnce(fail);
  scheduler.execute(createJob("first"), { onStart: step === "onStart" ? fail : undefined }).catch(() => {});
  finishAll();
  submit("second");
  finishAll();
  expect(fail).toHaveBeenCalled();
  expect(outcomes).toEqual({ first: expectedOutcome, second: "ok" });
  expect(logError).toHaveBeenCalledTimes(expectedOutcome === "ok" ? 1 : 0);
});

test.for([
  { event: "resolves", outcome: "ok", dispatches: [true] },
  { event: "rejects", outcome: "DENO_RUNTIME_UNAVAILABLE", dispatches: [true] },
  { event: "is preceded by a cancellation", outcome: "DENO_EXECUTION_CANCELLED", dispatches: [true] },
  { event: "is preceded by the worker's exit", outcome: "ok", dispatches: [true, false, true] },
])("a stored run waits for the promise of onDispatch, which $event", async ({ event, outcome, dispatches }) => {
  const { pool, scheduler, outcomes, getWorker, finishAll } = createFixture({ maxConcurrentRuns: 1 });
  const { promise, resolve, reject } = Promise.withResolvers<void>();
  const onDispatch = vi.fn((isDispatched: boolean) => (isDispatched ? promise : undefined));
  const controller = new AbortController();
  scheduler.execute(createJob("a"), { onDispatch, signal: controller.signal }).catch(() => {});
  await vi.advanceTimersByTimeAsync(100);
  expect(getWorker().assigned).toEqual([]);
  if (event === "rejects") reject(new PedelecError("DENO_RUNTIME_UNAVAILABLE", "The flush failed."));
  if (event.endsWith("cancellation")) controller.abort();
  if (event.endsWith("exit")) getWorker().crash();
  resolve();
  await vi.advanceTimersByTimeAsync(0);
  finishAll();
  expect([outcomes, pool.executedRunIds]).toEqual([{ a: outcome }, outcome === "ok" ? ["a"] : []]);
  expect(onDispatch.mock.calls.flat()).toEqual(dispatches);
});

test("a stored Full Access run gets onDispatch before its worker is acquired", () => {
  const { pool, scheduler } = createFixture({});
  const workerCounts: number[] = [];
  const onDispatch = () => void workerCounts.push(pool.workers.size);
  void scheduler.execute(createJob("a", { fullAccess: true }), { onDispatch });
  expect([workerCounts, pool.workers.size]).toEqual([[0], 1]);
});
