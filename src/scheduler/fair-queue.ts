import type { Job } from "../core/run.ts";
import { getScopeKey } from "../core/scope.ts";
import { type QueueSize, ScopeQueue, type Task, WorkspaceQueue } from "./task.ts";

/** A backlog of submitted runs has its own queue, so that it does not block the callers that are waiting. */
const STORED_RUNS_SCOPE = "stored";

/** Max-min fair among Workspaces, and round-robin over the scopes of each Workspace. A scope is FIFO. */
export class FairQueue {
  readonly workspaces = new Map<string, WorkspaceQueue>();
  /** What counts toward the queue limits, which excludes stored runs. */
  readonly queued: QueueSize = { runs: 0, bytes: 0 };
  readonly #readyWorkspaces = new Set<WorkspaceQueue>();
  #queuedTaskCount = 0;

  get hasQueuedTasks(): boolean {
    return this.#queuedTaskCount > 0;
  }

  getOrCreateScope(job: Job, isStored = false): ScopeQueue {
    const path = job.workspace;
    const key = isStored ? STORED_RUNS_SCOPE : getScopeKey(job);
    const workspace = this.workspaces.getOrInsertComputed(path, () => new WorkspaceQueue(path));
    return workspace.scopes.getOrInsertComputed(key, () => new ScopeQueue(workspace, key));
  }

  /** Adds `task` to the queue sizes if `sign` is 1, and subtracts it if `sign` is -1. */
  updateSize(task: Task, sign: 1 | -1): void {
    this.#queuedTaskCount += sign;
    if (task.isStored) return;
    const { queued } = task.scope.workspace;
    queued.runs += sign;
    queued.bytes += sign * task.bytes;
    this.queued.runs += sign;
    this.queued.bytes += sign * task.bytes;
  }

  /** Returns the next task of the Workspace that has the fewest slots, without removing it. Ties are round-robin. */
  peek(): Task | undefined {
    let next: Task | undefined;
    for (const workspace of this.#readyWorkspaces) {
      if (next && workspace.slotCount >= next.scope.workspace.slotCount) continue;
      next = this.#peekWorkspace(workspace) ?? next;
      // Each Workspace that is skipped has a slot, which bounds the loop.
      if (next?.scope.workspace.slotCount === 0) break;
    }
    return next;
  }

  #peekWorkspace(workspace: WorkspaceQueue): Task | undefined {
    for (const scope of workspace.readyScopes) {
      if (scope.first) return scope.first;
      workspace.readyScopes.delete(scope);
    }
    this.#readyWorkspaces.delete(workspace);
    return undefined;
  }

  /** Appends `scope` and its Workspace to the round-robin order. One that is already ready keeps its position. */
  markReady(scope: ScopeQueue): void {
    const { workspace } = scope;
    if (scope.first) workspace.readyScopes.add(scope);
    if (workspace.readyScopes.size > 0) this.#readyWorkspaces.add(workspace);
  }

  /** Moves `scope` and its Workspace to the end of the round-robin order. */
  rotateQueue(scope: ScopeQueue): void {
    this.suspendScope(scope);
    this.suspendWorkspace(scope.workspace);
    this.markReady(scope);
  }

  /** Excludes `scope` until `markReady`, so that `peek` does not iterate over blocked scopes. */
  suspendScope(scope: ScopeQueue): void {
    scope.workspace.readyScopes.delete(scope);
  }

  suspendWorkspace(workspace: WorkspaceQueue): void {
    this.#readyWorkspaces.delete(workspace);
  }

  /** Deletes `scope` if it has no task, and its Workspace if that was the last scope. */
  pruneScope(scope: ScopeQueue): void {
    const { workspace, key } = scope;
    if (scope.first || scope.slots.length > 0 || workspace.scopes.get(key) !== scope) return;
    workspace.scopes.delete(key);
    this.suspendScope(scope);
    if (workspace.scopes.size > 0) return;
    this.workspaces.delete(workspace.path);
    this.suspendWorkspace(workspace);
  }

  *scopes(): Generator<ScopeQueue> {
    for (const workspace of this.workspaces.values()) yield* workspace.scopes.values();
  }
}
