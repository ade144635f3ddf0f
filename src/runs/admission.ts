import type { PedelecError } from "../core/errors.ts";
import type { Job } from "../core/run.ts";
import { createQueueFullError, type QueueLimits } from "../scheduler/admission.ts";
import { estimateJobBytes, type QueueSize } from "../scheduler/task.ts";

const POINTER_BYTES = 8;

interface WorkspaceBacklog extends QueueSize {
  /** By hash, the number of queued runs that have a module. Its code is stored once. */
  moduleReferences: Map<string, number>;
}

/**
 * Applies the queue limits to submitted runs. An accepted run is never evicted, so a Workspace that is below its fair
 * share may exceed a full queue instead.
 */
export class SubmissionBacklog {
  readonly #workspaces = new Map<string, WorkspaceBacklog>();
  readonly #total: QueueSize = { runs: 0, bytes: 0 };

  /** Returns the error for `job`, which the backlog already contains, if it exceeds `limits`. */
  findViolation({ workspace }: Job, limits: QueueLimits): PedelecError | undefined {
    const backlog = this.#workspaces.get(workspace) as WorkspaceBacklog;
    if (backlog.runs > Math.max(1, limits.runsPerWorkspace)) return createQueueFullError("runsPerWorkspace", limits);
    const exceededName = (["runs", "bytes"] as const).find(
      (name) => this.#total[name] > limits[name] && backlog[name] > Math.max(1, limits[name] / this.#workspaces.size),
    );
    return exceededName && createQueueFullError(exceededName, limits);
  }

  /** Adds `job` if `sign` is 1, and removes it if `sign` is -1. */
  update(job: Job, sign: 1 | -1): void {
    const backlog = this.#workspaces.getOrInsertComputed(job.workspace, () => ({
      runs: 0,
      bytes: 0,
      moduleReferences: new Map(),
    }));
    const { file, labels, allowNet, secrets, args } = job;
    // No request's byte budget covers a submitted run, so every field of variable size counts.
    let byteCount =
      estimateJobBytes(job) + JSON.stringify([file, labels, allowNet, secrets]).length + POINTER_BYTES * args.length;
    for (const { hash, code, types = "" } of job.modules ?? []) {
      const referenceCount = (backlog.moduleReferences.get(hash) ?? 0) + sign;
      if (referenceCount === 0) backlog.moduleReferences.delete(hash);
      else backlog.moduleReferences.set(hash, referenceCount);
      byteCount += types.length + (referenceCount === (sign === 1 ? 1 : 0) ? code.length : 0);
    }
    for (const size of [backlog, this.#total]) {
      size.runs += sign;
      size.bytes += sign * byteCount;
    }
    if (backlog.runs === 0) this.#workspaces.delete(job.workspace);
  }
}
