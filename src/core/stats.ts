import type { ErrorCode } from "./errors.ts";
import type { RunKind } from "./run.ts";

/** Numbers of runs by status. `submitted` always equals `queued + running + completed + failed`. */
export interface Counts {
  submitted: number;
  queued: number;
  running: number;
  /** The number of runs that resolved, with any exit code. */
  completed: number;
  /** The number of runs that rejected. */
  failed: number;
}

/** Percentiles of a duration, in milliseconds. All are 0 if there is no sample. */
export interface Percentiles {
  p50: number;
  p90: number;
  p99: number;
  max: number;
}

/** Numbers of worker processes. */
export interface WorkerStats {
  /** The number of live processes. */
  total: number;
  /** The number of live processes that have no run. */
  idle: number;
  /** The number of processes started since the runtime was created. */
  started: number;
  /** The number of processes that have exited, by reason. */
  retired: Record<string, number>;
}

/** One `pedelec worker` node. `host`, `pid` and `workers` are absent if it did not respond in time. */
export interface NodeStats {
  id: string;
  /** The number of runs that the node executes concurrently. */
  slots: number;
  running: number;
  draining: boolean;
  host?: string;
  pid?: number;
  workers?: WorkerStats;
}

/** A snapshot of the runtime's counters, as returned by `Pedelec.stats`. */
export interface Stats extends Counts {
  /** The number of rejected runs, by error code. */
  failedByCode: Partial<Record<ErrorCode, number>>;
  /** The age of the oldest queued run in milliseconds, or 0 if the queue is empty. */
  oldestQueuedMs: number;
  /** The counts for Agent runs and for direct runs. */
  byKind: Record<RunKind, Counts>;
  /** The counts by Workspace path. They are present only if `StatsOptions.byWorkspace` is true. */
  byWorkspace?: Record<string, Counts>;
  /** The time in the queue, over the latest 8,192 runs that started. */
  waitMs: Percentiles;
  /** The duration of the script, over the latest 8,192 runs that started. */
  runMs: Percentiles;
  /** `waitMs` and `runMs` over those samples that ended in the last 5 s. It is absent if there are none. */
  recent?: { waitMs: Percentiles; runMs: Percentiles };
  workers: WorkerStats;
  /** The cluster's nodes. It is present only if runs go to a cluster. */
  nodes?: NodeStats[];
}

/** The options of `Pedelec.stats`. */
export interface StatsOptions {
  /**
   * Includes the counts of each Workspace.
   *
   * @defaultValue `false`
   */
  byWorkspace?: boolean;
}
