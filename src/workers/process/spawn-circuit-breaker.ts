import type { PedelecError } from "../../core/errors.ts";
import { createStartupError } from "./exit-errors.ts";

const FAILURE_THRESHOLD = 3;
const OPEN_DURATION_MS = 1000;
/** One external event can kill many starting workers at once, so kills are counted per generation of workers. */
const MAX_KILLED_GENERATIONS = 5;

/** After consecutive startup failures, runs fail immediately for `OPEN_DURATION_MS` instead of each spawning a process. */
export class SpawnCircuitBreaker {
  readonly #generations = new WeakMap<object, number>();
  #generation = 0;
  #failures: { count: number; latestTime: number; error: PedelecError } | undefined;

  get hasFailures(): boolean {
    return this.#failures !== undefined;
  }

  /** Throws the latest startup error while the circuit is open. */
  assertClosed(): void {
    if (!this.#failures) return;
    const { count, latestTime, error } = this.#failures;
    if (count >= FAILURE_THRESHOLD && performance.now() - latestTime < OPEN_DURATION_MS) throw error;
  }

  recordStart(worker: object): void {
    this.#generations.set(worker, this.#generation);
  }

  recordFailure(error: PedelecError): void {
    this.#failures = { count: (this.#failures?.count ?? 0) + 1, latestTime: performance.now(), error };
  }

  /** Another process killed `worker` before it was ready. */
  recordExternalKill(worker: object): void {
    if (this.#generations.get(worker) === this.#generation) this.#generation++;
    if (this.#generation > MAX_KILLED_GENERATIONS) this.recordFailure(createStartupError({ signal: "SIGKILL" }, ""));
  }

  reset(): void {
    this.#failures = undefined;
    this.#generation = 0;
  }
}
