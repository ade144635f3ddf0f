import { PedelecError } from "../../core/errors.ts";
import type { WorkerTask } from "../../core/workers.ts";
import { getMaxResidentMb } from "../usage/memory-limit.ts";
import { createMemoryLimitError } from "./exit-errors.ts";
import { type ProcessStatus, readProcStatus, readPsStatus } from "./process-status.ts";

const IS_LINUX = process.platform === "linux";
/** Reading `/proc` costs microseconds; `ps` costs a process. */
const TICK_MS = IS_LINUX ? 10 : 100;
const STARTUP_TIMEOUT_MS = 30_000;
/** An exiting process has no memory statistics either, so they must be missing for this long. */
const MEASUREMENT_TIMEOUT_MS = 2000;
/** A tick that is late by more than this means that the host's event loop was blocked. */
const BLOCKED_THRESHOLD_MS = 25;
/** The average number of samples per tick for each class of worker, however many workers it has. */
const SAMPLES_PER_TICK = { computing: 8, waiting: 4 };
const MAX_SAMPLES_PER_TICK = 32;
/** The memory of a spawned Deno before any script runs. A fork shares that memory with its checkpoint. */
export const SPAWNED_BASELINE_MB = IS_LINUX ? 28 : 64;

export interface UsageSample {
  /** The worker's memory beyond its baseline. */
  memoryMb: number;
  threadCount: number;
}

/** The watchdog's view of a worker. */
export interface Watched {
  readonly process: { readonly pid: number | undefined };
  readonly spec: { readonly maxMemoryMb: number };
  readonly exited: Promise<void>;
  readonly currentTask: WorkerTask | undefined;
  readonly wasReady: boolean;
  /** The memory that does not count toward the current run's limit. */
  readonly baselineMb: number;
  isComputing: boolean;
  /** Checks the current run's other limits. */
  checkUsage(sample: UsageSample): void;
  stopLatest(error: PedelecError): void;
  kill(reason: string): void;
  killWithError?(reason: string): void;
  drain?(reason: string): void;
}

/** A busy worker, with its latest sample. */
export interface WatchEntry {
  readonly worker: Watched;
  readonly busySince: number;
  status: ProcessStatus | undefined;
  /** The task that `status` was sampled in, and when that task was first sampled. */
  task: WorkerTask | undefined;
  taskSince: number;
  nextSampleTick: number;
  unmeasurableSince: number | undefined;
}

/**
 * Samples busy workers, and enforces their memory limit and startup timeout. Its cost per tick is bounded, so each
 * worker is sampled less often as their number grows. It keeps the event loop alive while any worker is busy.
 */
export class Watchdog {
  readonly #entries = new Map<Watched, WatchEntry>();
  readonly #onTick: (() => void) | undefined;
  #timer: NodeJS.Timeout | undefined;
  #tickCount = 0;
  #latestTickTime = 0;
  #blockedMs = 0;

  /** `onTick` is called after each round of samples. */
  constructor(onTick?: () => void) {
    this.#onTick = onTick;
  }

  get entries(): Iterable<WatchEntry> {
    return this.#entries.values();
  }

  watch(worker: Watched): void {
    const now = performance.now();
    this.#entries.set(worker, {
      worker,
      busySince: now,
      status: undefined,
      task: undefined,
      taskSince: now,
      nextSampleTick: 0,
      unmeasurableSince: undefined,
    });
    if (this.#timer) return;
    this.#latestTickTime = now;
    this.#timer = setInterval(() => this.#tick(), TICK_MS);
  }

  unwatch(worker: Watched): void {
    this.#entries.delete(worker);
  }

  /** Makes every worker due for a sample. */
  invalidateSamples(): void {
    for (const entry of this.#entries.values()) entry.nextSampleTick = 0;
  }

  /** Returns the total time, up to `now`, for which the event loop was blocked while a worker was busy. */
  getBlockedMs(now: number): number {
    const delayMs = now - this.#latestTickTime - TICK_MS;
    return this.#blockedMs + (this.#timer && delayMs > BLOCKED_THRESHOLD_MS ? delayMs : 0);
  }

  #tick(): void {
    const now = performance.now();
    this.#blockedMs = this.getBlockedMs(now);
    this.#latestTickTime = now;
    this.#tickCount++;
    if (this.#entries.size === 0) {
      clearInterval(this.#timer);
      this.#timer = undefined;
      return;
    }
    const dueEntries: WatchEntry[] = [];
    const counts = { computing: 0, waiting: 0 };
    for (const entry of this.#entries.values()) {
      const { worker } = entry;
      counts[worker.isComputing ? "computing" : "waiting"]++;
      if (!worker.wasReady && now - entry.busySince > STARTUP_TIMEOUT_MS) {
        worker.killWithError?.(`was not ready after ${STARTUP_TIMEOUT_MS / 1000} s`);
      }
      if (entry.nextSampleTick <= this.#tickCount && worker.currentTask) dueEntries.push(entry);
    }
    if (dueEntries.length > MAX_SAMPLES_PER_TICK) dueEntries.sort((a, b) => a.nextSampleTick - b.nextSampleTick);
    for (const entry of dueEntries.slice(0, MAX_SAMPLES_PER_TICK)) {
      void inspectWorker(entry, now);
      const workerClass = entry.worker.isComputing ? "computing" : "waiting";
      entry.nextSampleTick = this.#tickCount + Math.ceil(counts[workerClass] / SAMPLES_PER_TICK[workerClass]);
    }
    this.#onTick?.();
  }
}

/** On Linux it completes synchronously. */
async function inspectWorker(entry: WatchEntry, now: number): Promise<void> {
  const { worker } = entry;
  const { currentTask: task, process: child, spec } = worker;
  const status = IS_LINUX ? readProcStatus(child.pid) : await readPsStatus(child.pid);
  if (!task || worker.currentTask !== task) return;
  if (entry.task !== task) entry.taskSince = now;
  entry.task = task;
  worker.isComputing = status?.state === "R";
  if (!status) {
    entry.unmeasurableSince ??= now;
    if (now - entry.unmeasurableSince > MEASUREMENT_TIMEOUT_MS) worker.stopLatest(createMeasurementError());
    return;
  }
  entry.status = status;
  entry.unmeasurableSince = undefined;
  const memoryMb = status.residentMb - worker.baselineMb;
  worker.checkUsage({ memoryMb, threadCount: status.threadCount });
  if (status.state === "T") worker.kill("suspended");
  else if (memoryMb > getMaxResidentMb(spec.maxMemoryMb, worker.isComputing)) {
    worker.stopLatest(createMemoryLimitError(spec.maxMemoryMb));
  }
}

function createMeasurementError(): PedelecError {
  const source = IS_LINUX ? "/proc/PID/status" : "ps";
  const message = `The script was stopped because maxMemoryMb cannot be enforced: ${source} does not report its worker's memory.`;
  return new PedelecError("DENO_RUNTIME_UNAVAILABLE", message);
}

/** Groups the workers that are executing a sampled run by Workspace. */
export function groupByWorkspace(entries: Iterable<WatchEntry>): Map<string | undefined, WatchEntry[]> {
  const sampled = Iterator.from(entries).filter(({ worker, task, status }) => status && task === worker.currentTask);
  return Map.groupBy(sampled, ({ task }) => task?.job.workspace);
}
