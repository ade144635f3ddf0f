import type { WorkerHandle, WorkerProvider } from "../core/workers.ts";
import { callAndReport } from "./errors.ts";
import type { FairQueue } from "./fair-queue.ts";
import type { ScopeQueue, Slot, Task, WorkspaceQueue } from "./task.ts";

export interface ConcurrencyLimits {
  slots: number;
  slotsPerWorkspace: number;
  cores: number;
  /** While long runs occupy the slots, each Workspace without one may exceed `slots` by one. */
  isElastic: boolean;
}

/** The slot for a task, or the level at which dispatch is blocked. */
export type SlotSelection = Slot | "scopeBlocked" | "workspaceBlocked" | "allBlocked" | "poolBlocked";

/** A task that has run this long is probably waiting on I/O, so the tasks behind it move to other workers. */
export const STALL_THRESHOLD_MS = 20;
/** The threshold for a CPU-bound task. More processes would only share the same cores, and each starts cold. */
const CPU_BOUND_STALL_THRESHOLD_MS = 200;
export const STALL_CHECK_INTERVAL_MS: number = STALL_THRESHOLD_MS / 2;
const MAX_PIPELINED_TASKS = 31;
/** A larger job gains nothing from pipelining, and is expensive to send again after a revocation. */
const MAX_PIPELINED_TASK_BYTES = 32_768;

/**
 * Assigns tasks to workers. Short runs are fastest on about one worker per core, pipelined so that no worker idles.
 * Long runs are fastest in parallel. A scope therefore gets more slots only once its runs stall or wait on I/O.
 */
export class SlotAllocator {
  readonly activeSlots = new Set<Slot>();
  /** Each allows one overflow slot for a direct run, because the tool's handler may be awaiting that run. */
  readonly tasksBlockedOnTools = new Set<Task>();
  readonly #pool: WorkerProvider;
  readonly #queue: FairQueue;
  readonly #limits: ConcurrencyLimits;
  readonly #releaseWorker = (worker: WorkerHandle): void => this.#pool.release(worker);
  #stalledSlotCount = 0;
  #overflowSlotCount = 0;

  constructor(pool: WorkerProvider, queue: FairQueue, limits: ConcurrencyLimits) {
    this.#pool = pool;
    this.#queue = queue;
    this.#limits = limits;
  }

  get hasFreeSlot(): boolean {
    return this.activeSlots.size < this.#limits.slots;
  }

  get hasFreeOverflowSlot(): boolean {
    return this.tasksBlockedOnTools.size > this.#overflowSlotCount;
  }

  /**
   * Opens a slot for `task`, or selects one in which to pipeline it.
   *
   * @param avoidPipelining - Open a slot if one is free, and block otherwise.
   * @throws The error of `WorkerProvider.acquire`.
   */
  selectSlot(task: Task, avoidPipelining: boolean): SlotSelection {
    const { scope, job } = task;
    const poolKey = this.#pool.getPoolKey(job);
    const isPipelinable = poolKey !== undefined && !task.isStored && task.bytes <= MAX_PIPELINED_TASK_BYTES;
    const candidate = avoidPipelining ? undefined : this.#findLeastLoadedSlot(scope, poolKey);

    if (this.#isAtWorkspaceLimit(scope.workspace) || !this.#hasFreeSlotFor(scope.workspace)) {
      if (!candidate || !isPipelinable || this.#hasCompetingScopes(scope)) {
        return this.#isAtWorkspaceLimit(scope.workspace) ? "workspaceBlocked" : "allBlocked";
      }
    } else if (!candidate || isIoBound(scope)) {
      const worker = this.#acquireWorker(task, scope.workspace.slotCount === 0);
      return worker ? this.#openSlot(task, poolKey, worker) : "poolBlocked";
    } else if (this.#hasSpareCore(scope)) {
      // Pipelining behind short runs is faster than waiting for a new process to start.
      const canPipelineInstead = isPipelinable && countStalledSlots(scope) === 0;
      const worker = canPipelineInstead ? this.#pool.acquireWarm(job) : this.#acquireWorker(task, false);
      if (worker) return this.#openSlot(task, poolKey, worker);
    }
    return isPipelinable && hasPipelineCapacity(candidate) ? candidate : "scopeBlocked";
  }

  /** Returns and throws as `WorkerProvider.acquire` does. */
  acquireOverflowSlot(task: Task): Slot | undefined {
    const worker = this.#pool.acquire(task.job, true);
    if (!worker) return undefined;
    const slot = this.#openSlot(task, undefined, worker);
    slot.isOverflow = true;
    this.#overflowSlotCount++;
    return slot;
  }

  /** Returns the slots whose current task has passed its stall threshold, and that are not marked as stalled yet. */
  findNewStalls(now: number): Slot[] {
    const cpuBoundSlots = this.activeSlots.values().filter(({ worker }) => isCpuBound(worker, now));
    const cpuBoundSlotsByScope = Map.groupBy(cpuBoundSlots, ({ scope }) => scope);
    return [...this.activeSlots].filter((slot) => {
      // A scope's tasks slow each other by sharing the cores. Each slot that was opened for that would make more stall.
      const tasksPerCore = (cpuBoundSlotsByScope.get(slot.scope)?.length ?? 0) / this.#limits.cores;
      return !slot.isStalled && exceedsStallThreshold(slot, now, Math.max(1, tasksPerCore));
    });
  }

  setStalled(slot: Slot, isStalled: boolean): void {
    this.#stalledSlotCount += Number(isStalled) - Number(slot.isStalled);
    slot.isStalled = isStalled;
  }

  /** Removes `task` from `slot`. If it was the last task, closes the slot and releases its worker. */
  removeTask(task: Task, slot: Slot): void {
    const { tasks, scope } = slot;
    task.slot = undefined;
    if (task.pendingToolCallCount > 0) this.tasksBlockedOnTools.delete(task);
    if (tasks[0] === task) {
      tasks.shift();
      this.setStalled(slot, false);
    } else tasks.splice(tasks.lastIndexOf(task), 1);
    if (tasks.length > 0) return;
    this.activeSlots.delete(slot);
    if (slot.isOverflow) this.#overflowSlotCount--;
    scope.slots.splice(scope.slots.indexOf(slot), 1);
    scope.workspace.slotCount--;
    callAndReport(this.#releaseWorker, slot.worker);
  }

  /** Acquiring a Full Access worker already starts the script, so `onDispatch` must precede it. */
  #acquireWorker({ job, hooks }: Task, isRequired: boolean): WorkerHandle | undefined {
    if (job.fullAccess) hooks.onDispatch?.(true);
    const worker = this.#pool.acquire(job, isRequired);
    if (job.fullAccess && !worker) hooks.onDispatch?.(false);
    return worker;
  }

  /**
   * Considers one slot per core, unless `scope` is I/O-bound. Extra slots that were opened during a stall must drain:
   * a long queue would otherwise keep the cores oversubscribed.
   */
  #findLeastLoadedSlot(scope: ScopeQueue, poolKey: string | undefined): Slot | undefined {
    let remainingCount = isIoBound(scope) ? Infinity : this.#limits.cores;
    let leastLoaded: Slot | undefined;
    for (const slot of scope.slots) {
      if (slot.isStalled || slot.poolKey !== poolKey || !slot.worker.isOpen) continue;
      if (remainingCount-- <= 0) break;
      if (!leastLoaded || slot.tasks.length < leastLoaded.tasks.length) leastLoaded = slot;
    }
    return leastLoaded;
  }

  /** Slots with short runs are released soon, so while they occupy the cores no extra slot is needed. */
  #hasFreeSlotFor({ slotCount }: WorkspaceQueue): boolean {
    if (this.hasFreeSlot) return true;
    const { isElastic, cores } = this.#limits;
    if (!isElastic || slotCount > 0) return false;
    const now = performance.now();
    const shortSlots = this.activeSlots.values().filter((slot) => !slot.isStalled && !exceedsStallThreshold(slot, now));
    return shortSlots.take(cores).toArray().length < cores;
  }

  #isAtWorkspaceLimit(workspace: WorkspaceQueue): boolean {
    return workspace.slotCount >= this.#limits.slotsPerWorkspace;
  }

  /** Whether another scope could use the next free slot. A pipelined task would bypass it in the round-robin order. */
  #hasCompetingScopes({ workspace }: ScopeQueue): boolean {
    return workspace.scopes.size > 1 || (this.#queue.workspaces.size > 1 && !this.#isAtWorkspaceLimit(workspace));
  }

  /** A stalled slot does not count as using a core, and each one in `scope` allows that scope one more slot. */
  #hasSpareCore(scope: ScopeQueue): boolean {
    return this.activeSlots.size - this.#stalledSlotCount < this.#limits.cores + countStalledSlots(scope);
  }

  #openSlot({ scope }: Task, poolKey: string | undefined, worker: WorkerHandle): Slot {
    const slot: Slot = { worker, poolKey, scope, tasks: [], isStalled: false };
    this.activeSlots.add(slot);
    scope.slots.push(slot);
    scope.workspace.slotCount++;
    return slot;
  }
}

function exceedsStallThreshold({ worker, tasks }: Slot, now: number, cpuBoundFactor = 1): boolean {
  const thresholdMs = isCpuBound(worker, now) ? CPU_BOUND_STALL_THRESHOLD_MS * cpuBoundFactor : STALL_THRESHOLD_MS;
  return (tasks[0]?.startedAt ?? Infinity) <= now - thresholdMs;
}

/** A worker that has just waited for the host, such as for a module's code, is about to compute. */
function isCpuBound({ isComputing, latestReplyTime = -Infinity }: WorkerHandle, now: number): boolean {
  return isComputing === true || now - latestReplyTime < STALL_THRESHOLD_MS;
}

function isIoBound(scope: ScopeQueue): boolean {
  return scope.ioWaitRatio > 0.5;
}

function hasPipelineCapacity(slot: Slot): boolean {
  return slot.tasks.length <= MAX_PIPELINED_TASKS;
}

function countStalledSlots(scope: ScopeQueue): number {
  let count = 0;
  for (const slot of scope.slots) if (slot.isStalled) count++;
  return count;
}
