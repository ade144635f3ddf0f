import type { Writable } from "node:stream";
import type { PedelecError } from "../../core/errors.ts";
import { parseJsonText } from "../../core/json-text.ts";
import type { RunOutcome, RunResult } from "../../core/run.ts";
import type { JobLabel } from "./job.ts";

const FLUSH_LENGTH = 64 * 1024;

export type JobResult = JobLabel &
  ({ ok: true; result: RunResult & { value?: unknown } } | { ok: false; started: boolean; error: PedelecError });

/** A job failed if it has an error, a non-zero exit code or truncated output. */
export function isFailedResult(jobResult: JobResult): boolean {
  if (!jobResult.ok) return true;
  const { exitCode, stdoutTruncated, stderrTruncated } = jobResult.result;
  return exitCode !== 0 || stdoutTruncated || stderrTruncated;
}

/** Prints and counts results. Those of one event loop iteration are coalesced into one write. */
export class ResultWriter {
  resultCount = 0;
  failedCount = 0;
  /** Lets a progress bar on the same terminal clear its line. */
  beforeWrite: (() => void) | undefined;
  readonly #output: Writable;
  #buffer = "";

  constructor(output: Writable) {
    this.#output = output;
  }

  writeOutcome({ id, line }: JobLabel, { value, ...result }: RunOutcome): void {
    this.#write({ id, ok: true, line, result: value ? { ...result, value: parseJsonText(value) } : result });
  }

  writeError({ id, line }: JobLabel, error: PedelecError, started: boolean): void {
    this.#write({ id, ok: false, line, started, error });
  }

  /** Resolves when every result so far has been written, or has failed to be. */
  finish(): Promise<unknown> {
    this.flush();
    return new Promise((resolve) => this.#output.write("", resolve));
  }

  flush(): void {
    if (this.#buffer === "") return;
    this.beforeWrite?.();
    this.#output.write(this.#buffer);
    this.#buffer = "";
  }

  #write(result: JobResult): void {
    const line = `${JSON.stringify(result)}\n`;
    if (this.#buffer === "") setImmediate(() => this.flush());
    this.#buffer += line;
    this.resultCount++;
    if (isFailedResult(result)) this.failedCount++;
    if (this.#buffer.length >= FLUSH_LENGTH) this.flush();
  }
}
