import { PedelecError } from "../core/errors.ts";
import type { FairQueue } from "./fair-queue.ts";
import type { QueueSize, Task, WorkspaceQueue } from "./task.ts";

export interface QueueLimits extends QueueSize {
  runsPerWorkspace: number;
}

export type QueueLimitName = keyof QueueLimits;

export interface LimitViolation {
  /** The Workspace whose newest queued run must be rejected. */
  workspace: WorkspaceQueue;
  error: PedelecError;
}

/**
 * Checks `queue`, which already contains `task`, against `limits`. If the submitter is within its fair share, the
 * Workspace with the largest queue is evicted from instead, so that one Workspace cannot fill the queue for the others.
 */
export function findLimitViolation(queue: FairQueue, limits: QueueLimits, task: Task): LimitViolation | undefined {
  const submitter = task.scope.workspace;
  if (submitter.queued.runs > limits.runsPerWorkspace) {
    return { workspace: submitter, error: createQueueFullError("runsPerWorkspace", limits) };
  }
  const limitName = queue.queued.runs > limits.runs ? "runs" : queue.queued.bytes > limits.bytes ? "bytes" : undefined;
  if (!limitName) return undefined;
  let evictionTarget = submitter;
  if (submitter.queued.runs === 1 || submitter.queued[limitName] <= limits[limitName] / queue.workspaces.size) {
    for (const workspace of queue.workspaces.values()) {
      if (workspace.queued[limitName] > evictionTarget.queued[limitName]) evictionTarget = workspace;
    }
  }
  return { workspace: evictionTarget, error: createQueueFullError(limitName, limits) };
}

export function findNewestWaitingTask(workspace: WorkspaceQueue): Task | undefined {
  let newest: Task | undefined;
  for (const { last } of workspace.scopes.values()) {
    if (last && !last.isStored && (!newest || last.submittedAt > newest.submittedAt)) newest = last;
  }
  return newest;
}

export function createQueueFullError(limitName: QueueLimitName, limits: QueueLimits): PedelecError {
  const cause = {
    runsPerWorkspace: `The Workspace has ${limits.runsPerWorkspace} runs queued (maxQueuedRunsPerWorkspace)`,
    runs: `The queue is at its limit of ${limits.runs} runs (maxQueuedRuns)`,
    bytes: `The queue is at its limit of ${limits.bytes} bytes of scripts and inputs`,
  }[limitName];
  return new PedelecError("QUEUE_FULL", `${cause}. The run never started; try it again later.`);
}
