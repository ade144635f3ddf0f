import type { Job, RunHooks, RunOutcome, RunRecord } from "./run.ts";
import type { Stats, StatsOptions } from "./stats.ts";

/** Admits, schedules, runs and counts Jobs. */
export interface Executor {
  /** Rejects with a `PedelecError`, and never throws. A `call` whose script failed rejects with `SCRIPT_FAILED`. */
  execute(job: Job, hooks: RunHooks): Promise<RunOutcome>;
  /** Calls `listener` as each counted run ends. The listener must not throw. Returns a disposer. */
  onRun(listener: (record: RunRecord) => void): () => void;
  getStats(options: StatsOptions): Promise<Stats>;
  /** Rejects new runs, drains for `drainMs`, cancels the remaining runs and kills every process. Idempotent. */
  close(drainMs: number): Promise<void>;
}

/** Middleware that observes a run from submission, unlike `onRun`. It must call `executor.execute` exactly once. */
export type RunTracker = (job: Job, hooks: RunHooks, executor: Executor) => Promise<RunOutcome>;

export interface Trackable {
  /** Passes every subsequent run through `tracker`, whichever transport submitted it. */
  track(tracker: RunTracker): void;
}

/** Limits on the number of running and queued runs. */
export interface Capacity {
  /**
   * The maximum number of runs that execute concurrently.
   *
   * @defaultValue Derived from the machine's cores and memory, so that I/O-bound scripts can overlap.
   */
  maxConcurrentRuns?: number;
  /**
   * The maximum number of runs that wait for a slot. Beyond it, a run rejects with `QUEUE_FULL`.
   *
   * @defaultValue 100,000
   */
  maxQueuedRuns?: number;
  /**
   * The maximum number of runs that execute concurrently in one Workspace.
   *
   * @defaultValue `maxConcurrentRuns` if that is set, and otherwise three quarters of its default.
   */
  maxConcurrentRunsPerWorkspace?: number;
  /**
   * The maximum number of runs that wait for a slot in one Workspace. Beyond it, a run rejects with `QUEUE_FULL`.
   *
   * @defaultValue No limit other than `maxQueuedRuns`.
   */
  maxQueuedRunsPerWorkspace?: number;
}
