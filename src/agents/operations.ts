import { AbortRegistry } from "../core/abort-registry.ts";
import { createCancelledError } from "../core/outcome.ts";

/** A Thread's runs and tool calls in progress, tracked so that ending the Thread can cancel them. */
export class ActiveOperations {
  readonly #operations = new Map<AbortController, Promise<unknown>>();
  readonly #callerSignals = new AbortRegistry<AbortController>((controllers, reason) => {
    for (const controller of controllers) controller.abort(createCancelledError("its signal fired", reason));
  });

  get size(): number {
    return this.#operations.size;
  }

  /** The operation's controller aborts with a `PedelecError` when `signal` aborts, or on `cancelAll`. */
  async track<T>(signal: AbortSignal | undefined, operation: (controller: AbortController) => Promise<T>): Promise<T> {
    const controller = new AbortController();
    if (signal?.aborted) controller.abort(createCancelledError("its signal fired", signal.reason));
    if (signal) this.#callerSignals.add(signal, controller);
    try {
      const result = operation(controller);
      this.#operations.set(controller, result);
      return await result;
    } finally {
      this.#operations.delete(controller);
      if (signal) this.#callerSignals.delete(signal, controller);
    }
  }

  /** Resolves when every operation has settled. */
  async cancelAll(reason: string): Promise<void> {
    const operations = [...this.#operations];
    const error = createCancelledError(reason);
    // Newest first, so that no queued run starts in the slot of a cancelled one.
    for (const [controller] of operations.reverse()) controller.abort(error);
    await Promise.allSettled(operations.map(([, result]) => result));
  }
}
