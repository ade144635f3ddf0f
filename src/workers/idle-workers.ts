import type { Worker } from "./worker.ts";

const IDLE_TIMEOUT_MS = 120_000;
const ACTIVE_MS = 1000;
const MAX_KEPT_COUNT = 16;
const MAX_KEPT_MB = 8;

/** The workers without a run, indexed by pool key and in LRU order. Each is killed after `IDLE_TIMEOUT_MS`. */
export class IdleWorkers {
  readonly #byAge = new Map<Worker, { key: string; since: number }>();
  readonly #byKey = new Map<string, Worker[]>();
  #expiryTimer: NodeJS.Timeout | undefined;

  get size(): number {
    return this.#byAge.size;
  }

  /** Returns the most recently used worker, so that surplus workers reach the timeout. */
  find(key: string): Worker | undefined {
    const workers = this.#byKey.get(key);
    return workers?.findLast((worker) => worker.isReady) ?? workers?.find((worker) => worker.isOpen);
  }

  /**
   * Returns the least recently used worker. With `keepsActive` it skips a few small ones that are between two runs:
   * one tenant's busy workers would otherwise get those of all the others evicted, to free almost no memory.
   */
  findEvictable(keepsActive: boolean): Worker | undefined {
    const activeSince = keepsActive && this.size <= MAX_KEPT_COUNT ? performance.now() - ACTIVE_MS : Infinity;
    for (const [worker, { since }] of this.#byAge) {
      if (since < activeSince || !worker.wasReused || worker.idleMb > MAX_KEPT_MB) return worker;
    }
    return undefined;
  }

  add(worker: Worker, key: string): void {
    this.#byAge.set(worker, { key, since: performance.now() });
    this.#byKey.getOrInsert(key, []).push(worker);
    this.#expiryTimer ??= setTimeout(() => this.#killExpiredWorkers(), IDLE_TIMEOUT_MS / 4).unref();
  }

  delete(worker: Worker): void {
    const entry = this.#byAge.get(worker);
    if (!entry) return;
    this.#byAge.delete(worker);
    const workers = this.#byKey.get(entry.key) as Worker[];
    workers.splice(workers.lastIndexOf(worker), 1);
    if (workers.length === 0) this.#byKey.delete(entry.key);
  }

  #killExpiredWorkers(): void {
    for (const [worker, { since }] of this.#byAge) if (performance.now() - since > IDLE_TIMEOUT_MS) worker.kill("idle");
    if (this.size > 0) this.#expiryTimer?.refresh();
    else this.#expiryTimer = undefined;
  }
}
