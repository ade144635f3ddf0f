import { availableParallelism } from "node:os";
import { lowerPriority } from "../../core/priority.ts";
import type { WorkerTask } from "../../core/workers.ts";
import { readProcCounters } from "../usage/process-counters.ts";
import { countRunnableThreads, listThreadIds } from "./process-status.ts";
import { groupByWorkspace, type Watchdog, type WatchEntry } from "./watchdog.ts";

/** Also the minimum age of a run that is reniced, since its worker must then be replaced. */
const BALANCE_INTERVAL_MS = 250;
/** How long a worker is assumed to stay without runnable threads, unless its thread count changes. */
const IDLE_CACHE_MS = 5000;
/** Each step of niceness divides a thread's scheduling weight by this. */
const WEIGHT_RATIO = 1.25;
const MIN_CPU_TIME_MS = 50;

/**
 * The kernel shares the CPU among threads, not Workspaces. If a Workspace has more runnable threads than there are
 * cores while another Workspace is active, this renices its long runs so that together they weigh as one thread.
 */
export class CpuShareBalancer {
  readonly #watchdog: Watchdog;
  readonly #coreCount = availableParallelism();
  /** The Workspaces that acquired a worker since the previous round. */
  readonly #activeWorkspaces = new Set<string | undefined>();
  readonly #idleWorkers = new WeakMap<WatchEntry, { threadCount: number; expiryTime: number }>();
  readonly #niceness = new WeakMap<WatchEntry, number>();
  readonly #initialCpuTimes = new WeakMap<WorkerTask, number>();
  #latestRoundTime = 0;

  constructor(watchdog: Watchdog) {
    this.#watchdog = watchdog;
  }

  recordActivity(workspace: string): void {
    this.#activeWorkspaces.add(workspace);
  }

  /** Call it on every tick of the watchdog. */
  balance(): void {
    const now = performance.now();
    if (now - this.#latestRoundTime < BALANCE_INTERVAL_MS) return;
    this.#latestRoundTime = now;
    const groups = groupByWorkspace(this.#watchdog.entries);
    const isContended = this.#activeWorkspaces.union(groups).size > 1;
    this.#activeWorkspaces.clear();
    // Only Linux has a niceness for each thread.
    if (!isContended || process.platform !== "linux") return;
    for (const entries of groups.values()) {
      const longRuns = entries.filter(({ taskSince }) => now - taskSince >= BALANCE_INTERVAL_MS);
      const counts = longRuns.map((entry) => this.#countRunnableThreads(entry, now));
      const runnableCount = counts.reduce((sum, count) => sum + count, 0);
      if (runnableCount <= this.#coreCount) continue;
      const niceness = Math.round(Math.log(runnableCount) / Math.log(WEIGHT_RATIO));
      for (const [index, entry] of longRuns.entries())
        if (counts[index] && this.#isCpuBound(entry)) this.#renice(entry, niceness);
    }
  }

  #countRunnableThreads(entry: WatchEntry, now: number): number {
    const { worker, status } = entry;
    const threadCount = status?.threadCount ?? 1;
    if (threadCount === 1) return Number(worker.isComputing);
    const idle = this.#idleWorkers.get(entry);
    if (!worker.isComputing && idle?.threadCount === threadCount && now < idle.expiryTime) return 0;
    const runnableCount = countRunnableThreads(worker.process.pid);
    if (runnableCount === 0) this.#idleWorkers.set(entry, { threadCount, expiryTime: now + IDLE_CACHE_MS });
    return runnableCount;
  }

  /** On a loaded machine a short run is runnable for long too, without using the CPU. */
  #isCpuBound({ worker, task }: WatchEntry): boolean {
    const { pid } = worker.process;
    const cpuTimeMs = pid && readProcCounters(pid)?.totalCpuTimeMs;
    if (!task || cpuTimeMs === undefined) return false;
    return cpuTimeMs - this.#initialCpuTimes.getOrInsert(task, cpuTimeMs) >= MIN_CPU_TIME_MS;
  }

  #renice(entry: WatchEntry, niceness: number): void {
    if (niceness <= (this.#niceness.get(entry) ?? -Infinity)) return;
    this.#niceness.set(entry, niceness);
    // An unprivileged host cannot restore the priority for the next run.
    entry.worker.drain?.("reniced");
    for (const threadId of listThreadIds(entry.worker.process.pid)) lowerPriority(threadId, niceness);
  }
}
