import { PedelecError } from "../../core/errors.ts";
import type { MemorySource } from "./resource-limits.ts";
import { groupByWorkspace, type Watchdog, type WatchEntry, type Watched } from "./watchdog.ts";

const RESERVE_RATIO = 0.15;
const MAX_RESERVE_MB = 256;
/** Stopping a Workspace that uses less would not relieve the pressure, which then comes from other processes. */
const MIN_VICTIM_MB = 64;
/** If this much memory disappears, a worker that is sampled rarely may have resumed and be allocating it. */
const RESAMPLE_DROP_MB = 64;
const MIN_RESAMPLE_INTERVAL_MS = 250;

/** Keeps a reserve of memory available, so that the kernel's OOM killer never chooses which tenant's run to kill. */
export class MemoryPressureMonitor {
  readonly #memory: MemorySource;
  readonly #watchdog: Watchdog;
  readonly #evictIdleWorkers: (requiredMb: number) => number;
  readonly #reserveMb: number;
  /** The workers that were stopped to free memory and have not exited yet, with their sizes. */
  readonly #victims = new Map<Watched, number>();
  #resampling = { time: 0, peakAvailableMb: 0 };

  /** `evictIdleWorkers` returns the memory of all idle workers that are exiting, whenever they were evicted. */
  constructor(memory: MemorySource, watchdog: Watchdog, evictIdleWorkers: (requiredMb: number) => number) {
    this.#memory = memory;
    this.#watchdog = watchdog;
    this.#evictIdleWorkers = evictIdleWorkers;
    this.#reserveMb = Math.min(MAX_RESERVE_MB, memory.totalMb * RESERVE_RATIO);
  }

  /** Whether another worker fits. Evicts idle workers if not. An optional worker must leave twice the reserve. */
  hasCapacity(isRequired: boolean): boolean {
    const shortfallMb = this.#reserveMb * (isRequired ? 1 : 2) - this.#memory.getAvailableMb();
    if (shortfallMb > 0) this.#evictIdleWorkers(shortfallMb);
    return shortfallMb <= 0;
  }

  /** Call it on every tick of the watchdog. It evicts idle workers first, and then stops one run per call. */
  relievePressure(): void {
    const availableMb = this.#memory.getAvailableMb();
    this.#resampleAfterDrop(availableMb);
    const shortfallMb = this.#reserveMb - availableMb - sum(this.#victims.values());
    if (shortfallMb <= 0 || this.#evictIdleWorkers(shortfallMb) >= shortfallMb) return;
    const candidates = Iterator.from(this.#watchdog.entries).filter(({ worker }) => !this.#victims.has(worker));
    // Workspaces have equal shares, so the largest is the furthest over its share.
    const entries = findLargest(groupByWorkspace(candidates).values(), getTotalMb) ?? [];
    const victim = findLargest(entries, getResidentMb);
    if (!victim || getTotalMb(entries) < MIN_VICTIM_MB) return;
    const { worker } = victim;
    this.#victims.set(worker, getResidentMb(victim));
    void worker.exited.then(() => this.#victims.delete(worker));
    worker.stopLatest(createMemoryPressureError(worker.spec.maxMemoryMb, Math.round(getTotalMb(entries))));
  }

  #resampleAfterDrop(availableMb: number): void {
    const now = performance.now();
    const { time, peakAvailableMb } = this.#resampling;
    if (availableMb > peakAvailableMb) this.#resampling.peakAvailableMb = availableMb;
    else if (peakAvailableMb - availableMb > RESAMPLE_DROP_MB && now - time > MIN_RESAMPLE_INTERVAL_MS) {
      this.#resampling = { time: now, peakAvailableMb: availableMb };
      this.#watchdog.invalidateSamples();
    }
  }
}

function createMemoryPressureError(maxMemoryMb: number, workspaceMemoryMb: number): PedelecError {
  const message = `The script was stopped because the machine is low on memory, and its Workspace's runs use the most: ${workspaceMemoryMb} MiB. Run fewer at once, or make them use less.`;
  return new PedelecError("DENO_EXECUTION_MEMORY_LIMIT", message, { details: { maxMemoryMb, workspaceMemoryMb } });
}

function getResidentMb({ status }: WatchEntry): number {
  return status?.residentMb ?? 0;
}

function getTotalMb(entries: WatchEntry[]): number {
  return sum(entries.map(getResidentMb));
}

function sum(values: Iterable<number>): number {
  return Iterator.from(values).reduce((total, value) => total + value, 0);
}

function findLargest<Item>(items: Iterable<Item>, getSize: (item: Item) => number): Item | undefined {
  return [...items].sort((a, b) => getSize(b) - getSize(a))[0];
}
