import type { Capacity, Executor } from "../../core/executor.ts";
import { executeInSpan } from "../../core/spans.ts";
import { CheckingExecutor } from "../../modules/check/executor.ts";
import { resolveSchedulerLimits } from "../../scheduler/limits.ts";
import { Scheduler } from "../../scheduler/scheduler.ts";
import type { ConcurrencyLimits } from "../../scheduler/slots.ts";
import { WorkerPool } from "../../workers/pool.ts";

/** Creates this machine's scheduler and worker pool. Also returns the concurrency limits that they enforce. */
export function createLocalExecutor(
  home: string,
  capacity: Capacity,
): { executor: Executor; limits: ConcurrencyLimits } {
  const pool = new WorkerPool({ home });
  const executor = new CheckingExecutor(new Scheduler(pool, capacity), home, capacity);
  return { executor, limits: resolveSchedulerLimits(capacity, pool.defaultSlots) };
}

/** Adds a span for a node's part of each run, as a child of the span in the client's process. */
export function createTracedExecutor(executor: Executor): Executor {
  const execute: Executor["execute"] = (job, hooks) => executor.execute(job, hooks);
  return {
    execute: (job, hooks) => executeInSpan("pedelec.execute", job, hooks, execute),
    onRun: (listener) => executor.onRun(listener),
    getStats: (options) => executor.getStats(options),
    close: (drainMs) => executor.close(drainMs),
  };
}
