import { createReadStream, statSync } from "node:fs";
import { addAbortSignal } from "node:stream";
import { PedelecError } from "../../core/errors.ts";
import { type Line, readLines } from "./lines.ts";

/** The lines of a file, or of stdin for `-`. */
export class JobSource {
  /** Jobs that were read, and need no result from this batch. */
  skippedCount = 0;
  readonly #target: string;
  #bytesRead = 0;
  #lineCount = 0;

  constructor(target: string) {
    this.#target = target;
  }

  /** Returns a function from a count of results to a fraction of the file, extrapolated from the lines read so far. */
  createProgressEstimator(): ((resultCount: number) => number) | undefined {
    const size = this.#target === "-" ? 0 : statSync(this.#target, { throwIfNoEntry: false })?.size;
    if (!size) return undefined;
    return (resultCount) => ((resultCount + this.skippedCount) / (this.#lineCount || 1)) * (this.#bytesRead / size);
  }

  /** Ends early if `signal` aborts. */
  async *read(signal: AbortSignal): AsyncGenerator<Line[]> {
    const stream = addAbortSignal(signal, this.#target === "-" ? process.stdin : createReadStream(this.#target));
    try {
      for await (const lines of readLines(stream)) {
        this.#bytesRead = stream.bytesRead;
        this.#lineCount += lines.length;
        yield lines;
      }
    } catch (cause) {
      if (signal.aborted) return;
      const problem = `The jobs in ${JSON.stringify(this.#target)} cannot be read (${(cause as Error).message}).`;
      throw new PedelecError("DENO_ARGS_INVALID", `${problem} Give a file's path, or - for stdin.`, { cause });
    }
  }
}
