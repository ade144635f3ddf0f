import type { RunRecord } from "../core/run.ts";
import { callAndReport } from "./errors.ts";

/** Delivers each run's record to the subscribers. Unlike `EventEmitter`, it unsubscribes in constant time. */
export class RunEventEmitter {
  readonly #listeners = new Set<(record: RunRecord) => void>();

  subscribe(listener: (record: RunRecord) => void): () => void {
    // Wrapped, so that subscribing the same function twice creates two independent subscriptions.
    const wrapper = (record: RunRecord): void => listener(record);
    this.#listeners.add(wrapper);
    return () => void this.#listeners.delete(wrapper);
  }

  emit(record: RunRecord): void {
    for (const listener of this.#listeners) callAndReport(listener, record);
  }
}
