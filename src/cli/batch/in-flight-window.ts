import type { Writable } from "node:stream";

const MAX_CHARACTERS = 64 * 2 ** 20;

/** Bounds the jobs that have been read and have no result yet, and applies `output`'s backpressure. One caller waits. */
export class InFlightWindow {
  readonly #maxJobCount: number;
  readonly #output: Writable;
  readonly #signal: AbortSignal;
  #jobCount = 0;
  #characterCount = 0;
  #notify: () => void = () => {};

  constructor(maxJobCount: number, output: Writable, signal: AbortSignal) {
    this.#maxJobCount = maxJobCount;
    this.#output = output;
    this.#signal = signal;
    output.on("drain", () => this.#notify());
    signal.addEventListener("abort", () => this.#notify());
  }

  /** Resolves when another job may be submitted, or when the signal aborts. */
  waitForCapacity(): Promise<void> {
    return this.#waitUntil(
      () =>
        this.#signal.aborted ||
        (this.#jobCount < this.#maxJobCount &&
          this.#characterCount < MAX_CHARACTERS &&
          !this.#output.writableNeedDrain),
    );
  }

  waitUntilEmpty(): Promise<void> {
    return this.#waitUntil(() => this.#jobCount === 0);
  }

  /** Counts a job until `completion` resolves. It must not reject. */
  async track(characterCount: number, completion: Promise<void>): Promise<void> {
    this.#jobCount++;
    this.#characterCount += characterCount;
    await completion;
    this.#jobCount--;
    this.#characterCount -= characterCount;
    this.#notify();
  }

  async #waitUntil(condition: () => boolean): Promise<void> {
    while (!condition()) {
      await new Promise<void>((resolve) => {
        this.#notify = resolve;
      });
    }
  }
}
