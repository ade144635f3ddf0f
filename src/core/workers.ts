import type { PedelecError } from "./errors.ts";
import type { JsonText } from "./json-text.ts";
import type { FileChange, Job, ResourceUsage, RunHooks, RunOutput } from "./run.ts";
import type { WorkerStats } from "./stats.ts";

/** How a task ended on its worker: with an exit code, or with an error. */
export type TaskResult = {
  output: RunOutput;
  usage?: ResourceUsage;
  /** Resolves to the run's `changes`, if it tracks them, once its temporary files are removed. */
  finalization?: Promise<FileChange[] | undefined>;
} & (
  | {
      error?: undefined;
      exitCode: number;
      /** For `call`: the default export's return value, as JSON text. */
      value?: JsonText;
      /** For `call`: a description of the exception, if it threw. */
      thrown?: string;
      /** The JSON text of the uncaught error, which is `details.error` for a `call`. */
      thrownError?: string;
      /** The script waited on a timer or a tool, so similar scripts benefit from running concurrently. */
      waited: boolean;
      /** Measured by the worker, because the host may read several results in one batch, or read one late. */
      durationMs?: number;
    }
  | { error: PedelecError }
);

/** The worker's view of a run. Exactly one of `onEnd` and `onRequeue` is called for each `send`. */
export interface WorkerTask {
  readonly job: Job;
  readonly hooks: RunHooks;
  /** Called when the worker is ready and every earlier task has ended. */
  onStart(): void;
  /** A worker calls this, never `hooks.callTool`, so that the scheduler knows which tasks are blocked on tools. */
  callTool(name: string, args: string): Promise<string>;
  onEnd(result: TaskResult): void;
  /** The script provably never started, and may be sent to another worker. Tasks are requeued in reverse order. */
  onRequeue(): void;
}

/** Runs tasks one at a time, in FIFO order. It never calls back from inside `send`. */
export interface WorkerHandle {
  /** False once the process is exiting. */
  readonly isOpen: boolean;
  /** The process is runnable, as opposed to blocked. */
  readonly isComputing?: boolean;
  /** The `performance.now()` at which the host last answered a request that blocked the process. */
  readonly latestReplyTime?: number;
  send(task: WorkerTask): void;
  /** Requeues every task whose script has not started. */
  revokePendingTasks(): void;
  /** Ends one task with `error`, whether or not it has started, without failing any other task. */
  stop(task: WorkerTask, error: PedelecError): void;
}

export interface WorkerProvider {
  /** The number of workers that the machine can run concurrently. */
  readonly defaultSlots: number;
  /** Jobs with the same key can share a worker sequentially. A job without a key needs a dedicated worker. */
  getPoolKey(job: Job): string | undefined;
  /**
   * Returns a worker for `job`, and starts one if necessary. Returns `undefined` if the machine has no capacity yet.
   *
   * @param isRequired - No running task can make progress for this one, so it may use reserved capacity.
   * @throws A `PedelecError` if no worker can be started.
   */
  acquire(job: Job, isRequired: boolean): WorkerHandle | undefined;
  /** Returns a worker that is already running. If there is none, starts one for a later call. */
  acquireWarm(job: Job): WorkerHandle | undefined;
  /** Returns a worker that has no tasks to the pool. */
  release(worker: WorkerHandle): void;
  /** A monotonic counter of the time, up to `now`, for which the host's event loop could not serve its workers. */
  getBlockedMs(now: number): number;
  getStats(): WorkerStats;
  close(): Promise<void>;
}
