import { closeSync, fdatasync, fdatasyncSync, openSync, readFileSync, writeSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";

export const DISPATCH_SUFFIX = ".dispatched";
/** Longer than a run id, and a divisor of the page size, so that a killed process never leaves half an entry. */
const ENTRY_BYTES = 64;

/**
 * Lists the submitted runs that a process has given to workers. After that process dies, these are lost, and its other
 * submitted runs are still queued. A Full Access run needs its entry written synchronously, which the database cannot do.
 */
export class DispatchFile {
  readonly #descriptor: number;
  readonly #freeIndexes: number[] = [];
  #entryCount = 0;
  /** Resolves once the latest flush has ended, whether or not it succeeded. */
  #lastFlush: Promise<void> = Promise.resolve();
  /** The flush that has not begun yet, and so covers every entry written until now. */
  #nextFlush: Promise<void> | undefined;

  constructor(path: string) {
    this.#descriptor = openSync(path, "w", 0o600);
  }

  /** Returns the index of an entry, whose disk space exists from now on. */
  allocateEntry(): number {
    const freeIndex = this.#freeIndexes.pop();
    if (freeIndex !== undefined) return freeIndex;
    this.writeEntry(this.#entryCount, "");
    return this.#entryCount++;
  }

  /** An empty `runId` clears the entry. */
  writeEntry(index: number, runId: string): void {
    writeSync(this.#descriptor, `${runId.padEnd(ENTRY_BYTES - 1)}\n`, index * ENTRY_BYTES);
  }

  /** Resolves once the entries written so far would survive a power failure. Concurrent calls share one `fdatasync`. */
  flush(): Promise<void> {
    if (this.#nextFlush) return this.#nextFlush;
    this.#nextFlush = this.#lastFlush.then(() => {
      this.#nextFlush = undefined;
      return promisify(fdatasync)(this.#descriptor);
    });
    this.#lastFlush = this.#nextFlush.catch(() => {});
    return this.#nextFlush;
  }

  flushSync(): void {
    fdatasyncSync(this.#descriptor);
  }

  /** Call it only once the run's end is committed. */
  releaseEntry(index: number): void {
    this.#freeIndexes.push(index);
  }

  async close(): Promise<void> {
    await this.#lastFlush;
    closeSync(this.#descriptor);
  }
}

export function getDispatchFilePath(directory: string, ownerId: string): string {
  return join(directory, ownerId + DISPATCH_SUFFIX);
}

/** Returns `undefined` if the file does not exist. */
export function readDispatchedRunIds(path: string): Set<string> | undefined {
  try {
    return new Set(readFileSync(path, "utf8").match(/\S+/g));
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ENOENT") return undefined;
    throw error;
  }
}
