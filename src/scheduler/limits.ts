import { availableParallelism } from "node:os";
import type { Capacity } from "../core/executor.ts";
import type { QueueLimits } from "./admission.ts";
import type { ConcurrencyLimits } from "./slots.ts";

const MAX_QUEUED_RUNS = 100_000;
const MAX_QUEUED_BYTES = 512 * 2 ** 20;

/** Applies the defaults to `capacity`. */
export function resolveSchedulerLimits(capacity: Capacity, defaultSlots: number): QueueLimits & ConcurrencyLimits {
  const { maxConcurrentRuns, maxConcurrentRunsPerWorkspace } = capacity;
  return {
    cores: availableParallelism(),
    slots: maxConcurrentRuns ?? defaultSlots,
    isElastic: maxConcurrentRuns === undefined,
    // By default, a quarter of the slots is reserved for other Workspaces.
    slotsPerWorkspace: maxConcurrentRunsPerWorkspace ?? maxConcurrentRuns ?? Math.ceil(defaultSlots * 0.75),
    ...resolveQueueLimits(capacity),
  };
}

export function resolveQueueLimits({ maxQueuedRuns, maxQueuedRunsPerWorkspace }: Capacity): QueueLimits {
  return {
    runs: maxQueuedRuns ?? MAX_QUEUED_RUNS,
    runsPerWorkspace: maxQueuedRunsPerWorkspace ?? Infinity,
    bytes: MAX_QUEUED_BYTES,
  };
}
