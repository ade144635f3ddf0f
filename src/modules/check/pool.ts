import { createRequire } from "node:module";
import { availableParallelism } from "node:os";
import type { Capacity } from "../../core/executor.ts";
import { getHostMemoryBytes } from "../../core/host-memory.ts";
import { MIB } from "../../core/limits.ts";
import { getSubprocessMemoryMb, SubprocessPool } from "../../subprocess/pool.ts";
import type { CheckRequest, Diagnostic } from "./check.ts";

export type CheckerPool = SubprocessPool<CheckRequest, Diagnostic[]>;

const MAX_QUEUED_CHECKS = 1000;
const MAX_CORES = 8;
/** A process holds a loaded compiler, which is worth keeping between an Agent's turns. */
const IDLE_TIMEOUT_MS = 5 * 60_000;

/** A Workspace may use a process for each core, within half of the host's memory. One more is kept for the others. */
export function createCheckerPool(stateDirectory: string, capacity: Capacity): CheckerPool {
  const { maxQueuedRuns = Infinity, maxQueuedRunsPerWorkspace = Infinity } = capacity;
  const maxMemoryMb = getSubprocessMemoryMb();
  const affordableCount = Math.floor(getHostMemoryBytes() / MIB / 2 / maxMemoryMb);
  const maxProcessesPerWorkspace = Math.max(1, Math.min(availableParallelism(), MAX_CORES, affordableCount));
  return new SubprocessPool({
    entryPath: createRequire(import.meta.url).resolve("#modules/check/main.js"),
    args: [stateDirectory],
    taskName: "type checks",
    maxMemoryMb,
    maxProcesses: maxProcessesPerWorkspace + 1,
    maxProcessesPerWorkspace,
    maxQueuedTasks: Math.min(MAX_QUEUED_CHECKS, maxQueuedRuns),
    maxQueuedTasksPerWorkspace: maxQueuedRunsPerWorkspace,
    idleTimeoutMs: IDLE_TIMEOUT_MS,
  });
}
