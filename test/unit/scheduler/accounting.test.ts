import assert from "node:assert/strict";
import { afterEach, beforeEach, test, vi } from "vitest";
import type { Job, RunRecord } from "../../../src/core/run.ts";
import { Scheduler } from "../../../src/scheduler/scheduler.ts";
import { createJob, FakePool, type FakeWorker } from "./fake-pool.ts";

const machine = vi.hoisted(() => ({ cores: 1 }));
vi.mock("node:os", () => ({ availableParallelism: () => machine.cores }));

const SEED_COUNT = Number(process.env.SCHEDULER_SEEDS ?? 100);

interface Run {
  job: Job;
  abort: AbortController;
  startCount: number;
  record?: RunRecord;
  outcome?: string;
  cause?: unknown;
}

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

test("scheduler invariants hold under seeded random events", async () => {
  for (let seed = 1; seed <= SEED_COUNT; seed++) {
    await simulate(seed).catch((cause) => {
      throw new Error(`seed ${seed}: ${cause.message}`, { cause });
    });
  }
});

async function simulate(seed: number) {
  let state = Math.imul(seed, 0x9e3779b1);
  const randomBelow = (bound: number) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return Math.floor((state / 2 ** 32) * bound);
  };
  const pick = <Item>(items: Item[]) => items[randomBelow(items.length)] as Item;

  machine.cores = pick([1, 2, 4]);
  const slots = pick([1, 2, 3, 4, 6]);
  const slotsPerWorkspace = pick([slots, slots, 1, 2, 3]);
  const maxQueuedRuns = pick([1, 3, 8, 1000, 1000]);
  const maxQueuedRunsPerWorkspace = pick([2, 5, 1000, 1000]);
  const workspaces = ["/a", "/b", "/c"].slice(randomBelow(3));
  const threads = [undefined, "t", "u"].slice(0, 1 + randomBelow(3));
  const pool = new FakePool();
  const scheduler = new Scheduler(pool, {
    maxConcurrentRuns: slots,
    maxConcurrentRunsPerWorkspace: slotsPerWorkspace,
    maxQueuedRuns: maxQueuedRuns,
    maxQueuedRunsPerWorkspace: maxQueuedRunsPerWorkspace,
  });
  // The scheduler logs an exception, such as a FakePool assertion, instead of throwing it.
  const logError = vi.spyOn(console, "error").mockClear();
  const runs: Run[] = [];
  const cancelledBeforeStart = new Set<string>();
  /** Pending tool calls. One with a `nested` run resolves when that run has ended. */
  const calls = new Set<{ caller: Run; answer(): void; nested?: Run }>();
  let peakBlockedCount = 0;
  let closed: Promise<void> | undefined;

  function submit(workspace = pick(workspaces), threadId: string | null | undefined = pick(threads)) {
    if (closed) return;
    const job = createJob(String(runs.length), {
      workspace,
      threadId: threadId ?? undefined,
      dedicated: randomBelow(12) === 0,
      readOnly: randomBelow(12) === 0,
      script: randomBelow(20) === 0 ? "x".repeat(40_000) : "",
      timeoutMs: pick([5, 50, 60_000]),
      queueTimeoutMs: pick([undefined, undefined, 3, 40]),
    });
    const abort = runs.length > 0 && randomBelow(8) === 0 ? pick(runs).abort : new AbortController();
    const run: Run = { job, abort, startCount: 0 };
    runs.push(run);
    if (abort.signal.aborted) cancelledBeforeStart.add(job.runId);
    const callTool = () =>
      new Promise<string>((resolve) => {
        const call = {
          caller: run,
          answer: () => calls.delete(call) && resolve(""),
          nested: undefined as Run | undefined,
        };
        calls.add(call);
        peakBlockedCount = Math.max(peakBlockedCount, countBlockedRuns());
        if (randomBelow(3) > 0) call.nested = submit(pick(workspaces), null);
      });
    scheduler.execute(job, { signal: abort.signal, onStart: () => run.startCount++, callTool }).then(
      () => Object.assign(run, { outcome: "ok" }),
      (error) => Object.assign(run, { outcome: error.code, cause: error.cause }),
    );
    return run;
  }

  const countBlockedRuns = () => new Set([...calls].map(({ caller }) => caller).filter((run) => !run.record)).size;
  const isBlockedOnTool = (worker: FakeWorker) =>
    [...calls].some(({ caller }) => caller.job === worker.assigned[0]?.task.job);

  function callTool(worker: FakeWorker | undefined) {
    const run = worker?.assigned.findLast((sent) => sent.isExecuting)?.task;
    if (run?.job.threadId) void run.callTool("tool", "");
  }

  async function resolveToolCalls() {
    for (const { nested, answer } of [...calls]) if (!nested || nested.record) answer();
    await assertInvariants();
  }

  function cancel() {
    const run = pick(runs.filter(({ record }) => !record));
    if (run && !pool.executedRunIds.includes(run.job.runId)) cancelledBeforeStart.add(run.job.runId);
    run?.abort.abort();
  }

  scheduler.onRun((record) => {
    const run = runs[Number(record.runId)] as Run;
    assert.equal(run.record, undefined, "a run was reported twice");
    run.record = record;
    // Listeners may re-enter the scheduler.
    if (randomBelow(6) === 0) pick([submit, cancel])();
  });

  function assertCounts(counts: Record<string, number>, subset: Run[]) {
    const completed = subset.filter((run) => run.outcome === "ok").length;
    const unsettled = subset.filter((run) => !run.outcome);
    const runningJobs = new Set(pool.busyWorkers.map((worker) => worker.assigned[0]?.task.job));
    const running = unsettled.filter((run) => runningJobs.has(run.job)).length;
    const failed = subset.length - unsettled.length - completed;
    const expected = { submitted: subset.length, queued: unsettled.length - running, running, completed, failed };
    for (const [name, count] of Object.entries(expected)) assert.equal(counts[name], count, name);
  }

  function assertLimits(subset: Run[], running: number, maxRunning: number, maxQueued: number) {
    // An overflow slot can outlive the tool call that allowed it. Agent runs never get one.
    const agents = subset.filter(
      ({ job }) => job.threadId && pool.busyWorkers.some((worker) => worker.assigned[0]?.task.job === job),
    );
    assert(agents.length <= maxRunning, "an Agent's run got an overflow slot");
    assert(running <= maxRunning + peakBlockedCount, "too many are running");
    // A run that loses its slot is requeued even if the queue is full, so only the sum of both limits holds.
    const unstarted = subset.filter((run) => !run.outcome && !pool.executedRunIds.includes(run.job.runId));
    assert(unstarted.length <= maxQueued + maxRunning + peakBlockedCount, "too many are queued");
  }

  async function assertInvariants() {
    assert.deepEqual(logError.mock.calls, []);
    const stats = await scheduler.getStats({ byWorkspace: true });
    assertCounts(stats as never, runs);
    assertLimits(runs, stats.running, slots, maxQueuedRuns);
    assert.equal(pool.busyWorkers.length, stats.running, "a worker is acquired without a run");
    for (const [kind, counts] of Object.entries(stats.byKind)) {
      const subset = runs.filter(({ job }) => job.kind === kind);
      assertCounts({ ...counts }, subset);
    }
    for (const [workspace, counts] of Object.entries(stats.byWorkspace ?? {})) {
      const subset = runs.filter(({ job }) => job.workspace === workspace);
      assertCounts({ ...counts }, subset);
      assertLimits(subset, counts.running, slotsPerWorkspace, maxQueuedRunsPerWorkspace);
      assert(counts.queued === 0 || stats.running > 0, "runs wait while nothing runs");
    }
    const sent = new Set(pool.busyWorkers.flatMap((worker) => worker.assigned.map(({ task: run }) => run.job)));
    if (runs.some(({ job, outcome }) => !outcome && !job.threadId && !sent.has(job))) {
      assert(stats.byKind.direct.running >= countBlockedRuns(), "a direct run waits while an overflow slot is free");
    }
    const executed = new Set(pool.executedRunIds);
    assert.equal(executed.size, pool.executedRunIds.length, "a script ran twice");
    const failedByCode: Record<string, number> = {};
    for (const { job, record, outcome, cause, startCount } of runs) {
      if (outcome === "DENO_RUNTIME_UNAVAILABLE") assert.ifError(cause);
      assert.equal(record && (record.errorCode ?? "ok"), outcome, "the record and the promise differ");
      assert(startCount <= 1, "onStart was called twice");
      assert(!(cancelledBeforeStart.has(job.runId) && executed.has(job.runId)), "a cancelled script began");
      if (outcome === "ok") assert(executed.has(job.runId) && startCount === 1, "resolved without running");
      else if (outcome) failedByCode[outcome] = (failedByCode[outcome] ?? 0) + 1;
      if (outcome?.startsWith("QUEUE_")) assert(!executed.has(job.runId), `${outcome} for a script that ran`);
      if (outcome === "QUEUE_TIMEOUT") assert(Number(record?.queuedMs) >= Number(job.queueTimeoutMs), "early");
      if (outcome === "DENO_EXECUTION_TIMEOUT") assert(Number(record?.durationMs) >= job.timeoutMs, "early");
    }
    assert.deepEqual({ ...stats.failedByCode }, failedByCode);
  }

  for (let step = 0; step < 80; step++) {
    const worker = pick(randomBelow(4) === 0 ? [...pool.workers] : pool.busyWorkers);
    const percentile = randomBelow(100);
    if (randomBelow(4) === 0) {
      worker?.executeNext();
      callTool(worker);
    } else if (randomBelow(12) === 0) await resolveToolCalls();
    else if (percentile < 25) submit();
    else if (percentile < 32) {
      const [workspace, threadId] = [pick(workspaces), pick(threads)];
      for (let remaining = randomBelow(8); remaining > 0; remaining--) submit(workspace, threadId);
    } else if (percentile < 39) cancel();
    else if (percentile < 49) worker?.reportStart();
    else if (percentile < 61) worker?.executeNext();
    else if (percentile < 81) worker?.finishTask(randomBelow(5) === 0);
    else if (percentile < 88) worker?.crash();
    else if (percentile < 97) vi.advanceTimersByTime(pick([1, 5, 30]));
    else if (percentile < 99) pool.isSpawnFailing = !pool.isSpawnFailing && randomBelow(2) === 0;
    else if (step > 50) closed ??= scheduler.close(pick([0, 20, 1000]));
    await assertInvariants();
  }

  for (const worker of pool.busyWorkers) {
    worker.executeNext();
    callTool(worker);
  }
  // Worker events alone must drain the queue: no timer fires after this point.
  while (pool.busyWorkers.length > 0) {
    await resolveToolCalls();
    const worker = pool.busyWorkers.find((worker) => !worker.isOpen || !isBlockedOnTool(worker));
    assert(worker, "every slot waits on a tool whose handler waits for a slot");
    if (worker.isOpen) worker.finishTask();
    else worker.crash();
    await assertInvariants();
  }
  assert(
    runs.every((run) => run.outcome),
    "a run is stuck",
  );
  await scheduler.close(0);
  assert.equal(pool.closeCount, 1);
  vi.advanceTimersByTime(20);
  assert.equal(vi.getTimerCount(), 0, "a timer is left");
}
