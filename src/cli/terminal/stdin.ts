const END_OF_INPUT = new Uint8Array();

/** Forwards this process's stdin to a run. It is opened only if the script reads it, and a terminal counts as empty. */
export class StdinReader implements Disposable {
  readonly #onError: (error: Error) => void;
  #chunks: AsyncIterator<Uint8Array> | undefined;
  #isDisposed = false;

  /** `cancel` must cancel the run. It is called if stdin cannot be read. */
  constructor(cancel: () => void) {
    this.#onError = ({ message }) => {
      process.stderr.write(`pedelec: stdin cannot be read (${message}).\n`);
      cancel();
    };
  }

  /** Implements `RunHooks.readStdin`. */
  readonly readChunk = async (): Promise<Uint8Array> => {
    try {
      if (process.stdin.isTTY) return END_OF_INPUT;
      this.#chunks ??= process.stdin[Symbol.asyncIterator]();
      return (await this.#chunks.next()).value ?? END_OF_INPUT;
    } catch (error) {
      if (!this.#isDisposed) this.#onError(error as Error);
      // A script must not take truncated input for all of it, so it stays blocked until it is cancelled.
      return new Promise(() => {});
    }
  };

  /** A pending read would keep the process alive. */
  [Symbol.dispose](): void {
    this.#isDisposed = true;
    if (this.#chunks) process.stdin.destroy();
  }
}
