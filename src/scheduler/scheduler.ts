import { AbortRegistry } from "../core/abort-registry.ts";
import { createRuntimeClosedError, PedelecError } from "../core/errors.ts";
import type { Capacity, Executor } from "../core/executor.ts";
import {
  createCancelledError,
  createOutcome,
  createQueueTimeoutError,
  createRunRecord,
  createTimeoutError,
  finalizeOutcome,
  type RunTiming,
} from "../core/outcome.ts";
import { type Job, NO_OUTPUT, type RunHooks, type RunOutcome, type RunRecord } from "../core/run.ts";
import type { Stats, StatsOptions } from "../core/stats.ts";
import { trace } from "../core/trace.ts";
import type { TaskResult, WorkerProvider } from "../core/workers.ts";
import { findLimitViolation, findNewestWaitingTask, type QueueLimits } from "./admission.ts";
import { RunCounters, type RunStatus } from "./counters.ts";
import { callAndReport, toRunError } from "./errors.ts";
import { FairQueue } from "./fair-queue.ts";
import { resolveSchedulerLimits } from "./limits.ts";
import { RunEventEmitter } from "./run-events.ts";
import { SlotAllocator, type SlotSelection, STALL_CHECK_INTERVAL_MS } from "./slots.ts";
import { type Slot, Task, type TaskListener, type TaskState, type WorkspaceQueue } from "./task.ts";

/** Bounds a run's duration on a host whose event loop is blocked constantly. */
const MAX_TIMEOUT_EXTENSIONS = 3;

const STATUS_BY_STATE: Partial<Record<TaskState, RunStatus>> = {
  waiting: "queued",
  pipelined: "queued",
  running: "running",
};

/**
 * The local Executor. Workers call back synchronously, so the scheduler is re-entrant: every state change happens
 * inside `#runTransaction`, and the outermost transaction dispatches waiting tasks.
 */
export class Scheduler implements Executor {
  readonly #pool: WorkerProvider;
  readonly #limits: QueueLimits;
  readonly #slots: SlotAllocator;
  readonly #queue = new FairQueue();
  readonly #counters = new RunCounters();
  readonly #runEvents = new RunEventEmitter();
  readonly #abortRegistry = new AbortRegistry<Task>((tasks, reason) =>
    this.#stopTasks(tasks, createCancelledError("its signal fired", reason)),
  );
  readonly #taskListener: TaskListener = {
    onStart: (task) => this.#handleTaskStart(task),
    onEnd: (task, result) => this.#runTransaction(() => this.#settleTask(task, result)),
    onRequeue: (task) => this.#runTransaction(() => this.#requeueTask(task)),
    onToolCallCountChange: (task, delta) =>
      this.#runTransaction(() => {
        task.pendingToolCallCount += delta;
        if (task.pendingToolCallCount > 0 && task.slot) this.#slots.tasksBlockedOnTools.add(task);
        else this.#slots.tasksBlockedOnTools.delete(task);
      }),
  };
  readonly #dispatchWithPipelining = (): void => this.#dispatchTasks(false);
  /** User callbacks may submit or cancel runs, so they are deferred until the outermost transaction ends. */
  #deferredCallbacks: (() => void)[] = [];
  #transactionDepth = 0;
  #stallTimer: NodeJS.Timeout | undefined;
  #closePromise: Promise<void> | undefined;
  #onDrained: (() => void) | undefined;

  constructor(pool: WorkerProvider, capacity: Capacity) {
    const limits = resolveSchedulerLimits(capacity, pool.defaultSlots);
    this.#pool = pool;
    this.#limits = limits;
    this.#slots = new SlotAllocator(pool, this.#queue, limits);
  }

  execute(job: Job, hooks: RunHooks): Promise<RunOutcome> {
    if (this.#closePromise) return Promise.reject(createRuntimeClosedError());
    const scope = this.#queue.getOrCreateScope(job, hooks.onDispatch !== undefined);
    const task = new Task(job, hooks, scope, this.#taskListener);
    this.#runTransaction(() => this.#admitTask(task));
    return task.promise;
  }

  /** Counts and reports a run that failed before admission. Returns the error to reject it with. */
  recordRejection(job: Job, error: PedelecError, queuedMs: number): PedelecError {
    trace?.("%s rejected before admission with %s", job.runId, error.code);
    const timing = { queuedMs, durationMs: 0 };
    const outcome = createOutcome(job, { error, output: NO_OUTPUT }, timing) as PedelecError;
    const record = createRunRecord(job, outcome, timing);
    this.#counters.recordTransition(job, undefined, "failed");
    this.#counters.recordResult(record);
    this.#runEvents.emit(record);
    return outcome;
  }

  onRun(listener: (record: RunRecord) => void): () => void {
    return this.#runEvents.subscribe(listener);
  }

  async getStats(options: StatsOptions): Promise<Stats> {
    const now = performance.now();
    let oldest = now;
    for (const { first } of this.#queue.scopes()) oldest = Math.min(oldest, first?.submittedAt ?? now);
    for (const { tasks } of this.#slots.activeSlots) oldest = Math.min(oldest, tasks[1]?.submittedAt ?? now);
    return { ...this.#counters.getStats(options), oldestQueuedMs: now - oldest, workers: this.#pool.getStats() };
  }

  close(drainMs: number): Promise<void> {
    this.#closePromise ??= this.#drainTasks(drainMs).then(() => this.#pool.close());
    return this.#closePromise;
  }

  async #drainTasks(drainMs: number): Promise<void> {
    trace?.("scheduler closing: queued=%d slots=%d", this.#queue.queued.runs, this.#slots.activeSlots.size);
    if (this.#queue.workspaces.size === 0) return;
    const timer = setTimeout(() => {
      const tasks = [...this.#slots.activeSlots].flatMap((slot) => slot.tasks);
      for (const scope of this.#queue.scopes()) for (let task = scope.first; task; task = task.next) tasks.push(task);
      this.#stopTasks(tasks, createCancelledError("the runtime was closed"));
    }, drainMs);
    await new Promise<void>((resolve) => {
      this.#onDrained = resolve;
    });
    clearTimeout(timer);
  }

  #runTransaction(mutate: () => void): void {
    this.#transactionDepth++;
    callAndReport(mutate);
    if (this.#transactionDepth === 1) callAndReport(this.#dispatchWithPipelining);
    if (--this.#transactionDepth > 0) return;
    if (this.#queue.hasQueuedTasks)
      this.#stallTimer ??= setTimeout(() => this.#detectStalls(), STALL_CHECK_INTERVAL_MS);
    if (this.#queue.workspaces.size === 0) this.#onDrained?.();
    if (this.#deferredCallbacks.length === 0) return;
    const callbacks = this.#deferredCallbacks;
    this.#deferredCallbacks = [];
    for (const callback of callbacks) callback();
  }

  #admitTask(task: Task): void {
    const { signal } = task.hooks;
    this.#enqueueTask(task, undefined);
    if (signal?.aborted) return this.#stopTask(task, createCancelledError("its signal fired", signal.reason));
    if (signal) this.#abortRegistry.add(signal, task);
    if (task.isStored || !findLimitViolation(this.#queue, this.#limits, task)) return;
    this.#dispatchTasks(true);
    // Even if `task` now has a slot, dispatching it may have requeued another task.
    while (task.state !== "settled") {
      const violation = findLimitViolation(this.#queue, this.#limits, task);
      if (!violation) return;
      const { workspace, error } = violation;
      const isSubmitterOverLimit = workspace === task.scope.workspace && task.state === "waiting";
      if (!isSubmitterOverLimit && !findNewestWaitingTask(workspace)) this.#revokePipelinedTasks(workspace);
      const evictedTask = isSubmitterOverLimit ? task : findNewestWaitingTask(workspace);
      // Pipelined tasks that could not be revoked have started, so they do not count toward `maxQueuedRuns`.
      if (!evictedTask && (task.slot || this.#queue.queued.runs - workspace.queued.runs <= this.#limits.runs)) return;
      this.#stopTask(evictedTask ?? task, error);
    }
  }

  #dispatchTasks(avoidPipelining: boolean): void {
    this.#fillSlots(avoidPipelining);
    if (this.#slots.hasFreeOverflowSlot && this.#queue.queued.runs > 0) this.#dispatchOverflowTasks();
  }

  #fillSlots(avoidPipelining: boolean): void {
    // Pipelining stops once slots are contended. Revoking can free slots, so the two would otherwise livelock.
    let contendedWorkspaces: Set<WorkspaceQueue> | undefined;
    for (let task = this.#queue.peek(); task; task = this.#queue.peek()) {
      const { scope } = task;
      let selection: SlotSelection;
      try {
        selection = this.#slots.selectSlot(task, avoidPipelining || contendedWorkspaces?.has(scope.workspace) === true);
      } catch (error) {
        this.#stopTask(task, toRunError(error));
        continue;
      }
      if (typeof selection === "string") trace?.("%s not dispatched: %s", task.job.runId, selection);
      if (selection === "allBlocked" || selection === "poolBlocked") {
        if (this.#queue.workspaces.size > 1 || scope.workspace.scopes.size > 1) this.#revokePipelinedTasks(undefined);
        // The stall timer retries, since the pool's capacity can change without an event.
        if (!this.#slots.hasFreeSlot || (selection === "poolBlocked" && avoidPipelining)) return;
        avoidPipelining = true;
      } else if (selection === "workspaceBlocked") {
        this.#queue.suspendWorkspace(scope.workspace);
        if (scope.workspace.scopes.size === 1) continue;
        contendedWorkspaces ??= new Set();
        contendedWorkspaces.add(scope.workspace);
        this.#revokePipelinedTasks(scope.workspace);
      } else if (selection === "scopeBlocked") {
        this.#queue.suspendScope(scope);
      } else this.#sendTask(task, selection);
    }
  }

  /** Only direct runs without tools get overflow slots. Any other could block too, so processes would be unbounded. */
  #dispatchOverflowTasks(): void {
    for (const workspace of this.#queue.workspaces.values()) {
      const scope = workspace.scopes.get(undefined);
      while (scope?.first && this.#slots.hasFreeOverflowSlot) {
        const task = scope.first;
        try {
          const slot = this.#slots.acquireOverflowSlot(task);
          if (!slot) return;
          trace?.("%s gets an overflow slot", task.job.runId);
          this.#sendTask(task, slot);
        } catch (error) {
          this.#stopTask(task, toRunError(error));
        }
      }
    }
  }

  #sendTask(task: Task, slot: Slot): void {
    task.scope.remove(task);
    task.slot = slot;
    this.#setState(task, slot.tasks.push(task) === 1 ? "running" : "pipelined");
    this.#queue.rotateQueue(task.scope);
    try {
      const dispatched = task.job.fullAccess ? undefined : task.hooks.onDispatch?.(true);
      if (dispatched) this.#sendTaskAfter(dispatched, task, slot);
      else slot.worker.send(task);
    } catch (error) {
      this.#failTask(task, error);
    }
  }

  #sendTaskAfter(dispatched: Promise<void>, task: Task, { worker }: Slot): void {
    task.isAwaitingDispatch = true;
    const resume = (action: () => void): void =>
      this.#runTransaction(() => {
        task.isAwaitingDispatch = false;
        if (task.state === "settled") return;
        try {
          action();
        } catch (error) {
          this.#failTask(task, error);
        }
      });
    dispatched.then(
      () => resume(() => (worker.isOpen ? worker.send(task) : this.#requeueTask(task))),
      (error) => resume(() => this.#failTask(task, error)),
    );
  }

  /** For a task that no worker has. */
  #failTask(task: Task, error: unknown): void {
    this.#settleTask(task, { error: toRunError(error), output: NO_OUTPUT });
  }

  /** Requeues the pipelined tasks of `workspace`, or of all Workspaces if it is `undefined`. */
  #revokePipelinedTasks(workspace: WorkspaceQueue | undefined): void {
    for (const { tasks, scope, worker } of this.#slots.activeSlots) {
      if (tasks.length > 1 && (!workspace || scope.workspace === workspace)) worker.revokePendingTasks();
    }
  }

  #detectStalls(): void {
    this.#stallTimer = undefined;
    const now = performance.now();
    this.#runTransaction(() => {
      for (const slot of this.#slots.findNewStalls(now)) {
        trace?.("%s stalled: pipelined=%d", slot.tasks[0]?.job.runId, slot.tasks.length - 1);
        this.#slots.setStalled(slot, true);
        this.#queue.markReady(slot.scope);
        if (slot.tasks.length > 1) slot.worker.revokePendingTasks();
      }
    });
  }

  #enqueueTask(task: Task, before: Task | undefined): void {
    this.#setState(task, "waiting");
    task.scope.insert(task, before);
    this.#queue.markReady(task.scope);
  }

  #requeueTask(task: Task): void {
    this.#detachTask(task);
    task.startedAt = undefined;
    if (task.hooks.onDispatch) callAndReport(task.hooks.onDispatch, false);
    this.#enqueueTask(task, task.scope.first);
    // A worker ignores `stop` for a task that it is in the middle of requeueing, so the stop is repeated.
    if (task.stopError) this.#stopTask(task, task.stopError);
  }

  #handleTaskStart(task: Task): void {
    trace?.("%s started", task.job.runId);
    task.startedAt = performance.now();
    this.#startRunTimer(task, task.job.timeoutMs, MAX_TIMEOUT_EXTENSIONS, task.startedAt);
    if (task.hasReportedStart) return;
    task.hasReportedStart = true;
    if (task.hooks.onStart) callAndReport(task.hooks.onStart);
  }

  /** A script cannot proceed while the host does not read its output or serve its requests, so that time is excluded. */
  #startRunTimer(task: Task, delayMs: number, remainingExtensions: number, startTime: number): void {
    const blockedMsAtStart = this.#pool.getBlockedMs(startTime);
    task.timer = setTimeout(() => {
      const now = performance.now();
      const extensionMs = Math.min(delayMs, this.#pool.getBlockedMs(now) - blockedMsAtStart);
      if (extensionMs >= 1 && remainingExtensions > 0)
        this.#startRunTimer(task, extensionMs, remainingExtensions - 1, now);
      else this.#stopTasks([task], createTimeoutError(task.job));
    }, delayMs);
  }

  #handleQueueTimeout(task: Task): void {
    this.#runTransaction(() => {
      // The task may be queued only because pipelining was preferred. It must not time out while a slot is free.
      task.slot?.worker.revokePendingTasks();
      this.#queue.markReady(task.scope);
      this.#dispatchTasks(true);
      if (task.state === "waiting") this.#stopTask(task, createQueueTimeoutError(task.job));
    });
  }

  #stopTasks(tasks: Task[], error: PedelecError): void {
    this.#runTransaction(() => {
      for (const task of tasks) this.#stopTask(task, error);
    });
  }

  #stopTask(task: Task, error: PedelecError): void {
    trace?.("%s stopping with %s", task.job.runId, error.code);
    task.stopError ??= error;
    if (task.slot && !task.isAwaitingDispatch) task.slot.worker.stop(task, error);
    else if (task.slot || task.state === "waiting") this.#failTask(task, error);
  }

  /** Removes `task` from its slot, or from its scope's queue if it has no slot. */
  #detachTask(task: Task): void {
    const { slot, scope } = task;
    if (slot) this.#slots.removeTask(task, slot);
    else scope.remove(task);
    this.#queue.markReady(scope);
  }

  #settleTask(task: Task, result: TaskResult): void {
    const { job, hooks, scope, slot } = task;
    const timing = computeTiming(task, result);
    const outcome = createOutcomeOrError(job, result, timing);
    const isFailure = outcome instanceof PedelecError;
    this.#detachTask(task);
    this.#setState(task, "settled", isFailure ? "failed" : "completed");
    const nextTask = slot?.tasks[0];
    if (nextTask?.state === "pipelined") this.#setState(nextTask, "running");
    if (!result.error) scope.ioWaitRatio += (Number(result.waited) - scope.ioWaitRatio) / 8;
    if (hooks.signal) this.#abortRegistry.delete(hooks.signal, task);
    this.#queue.pruneScope(scope);

    const record = createRunRecord(job, outcome, timing, result);
    trace?.("%s ended with %s", job.runId, record.errorCode ?? `exit code ${record.exitCode}`);
    this.#counters.recordResult(record);
    this.#deferredCallbacks.push(() => this.#runEvents.emit(record));
    if (result.finalization) finalizeOutcome(outcome, result.finalization).then(task.resolve, task.reject);
    else if (isFailure) task.reject(outcome);
    else task.resolve(outcome);
  }

  /** The only state transition function. It keeps the counters, the queue sizes and the task's timer consistent. */
  #setState(task: Task, state: TaskState, status = STATUS_BY_STATE[state] as RunStatus): void {
    trace?.("%s %s -> %s", task.job.runId, task.state, state);
    const previousStatus = STATUS_BY_STATE[task.state];
    task.state = state;
    if (previousStatus === status) return;
    this.#counters.recordTransition(task.job, previousStatus, status);
    if (previousStatus === "queued" || status === "queued") this.#queue.updateSize(task, status === "queued" ? 1 : -1);
    clearTimeout(task.timer);
    const { queueTimeoutMs } = task.job;
    if (status !== "queued" || queueTimeoutMs === undefined) return;
    const remainingMs = task.submittedAt + queueTimeoutMs - performance.now();
    task.timer = setTimeout(() => this.#handleQueueTimeout(task), Math.max(1, Math.ceil(remainingMs)));
  }
}

function createOutcomeOrError(job: Job, result: TaskResult, timing: RunTiming): RunOutcome | PedelecError {
  try {
    return createOutcome(job, result, timing);
  } catch (error) {
    return createOutcome(job, { error: toRunError(error), output: NO_OUTPUT }, timing);
  }
}

/** Prefers the duration that the worker reported, unless it exceeds the time since submission. */
function computeTiming({ submittedAt, startedAt }: Task, result: TaskResult): RunTiming {
  const now = performance.now();
  const elapsedMs = now - submittedAt;
  const reportedDurationMs = (!result.error && result.durationMs) || 0;
  const isPlausible = reportedDurationMs > 0 && reportedDurationMs <= elapsedMs;
  const durationMs = isPlausible ? reportedDurationMs : now - (startedAt ?? now);
  return { queuedMs: Math.min((startedAt ?? now) - submittedAt, elapsedMs - durationMs), durationMs };
}
