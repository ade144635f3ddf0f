import { PedelecError } from "../../core/errors.ts";
import type { OutputListener, OutputStream, RunOutput, RunResult } from "../../core/run.ts";

export const OUTPUT_STREAMS: readonly OutputStream[] = ["stdout", "stderr"];

// The codes of `timeout(1)`, which are above those that scripts commonly use.
const EXIT_TIMEOUT = 124;
const EXIT_FAILURE = 125;

const NEWLINE = 0x0a;
/** Truncation drops at most this many bytes more than the limit requires, to end on a whole character. */
const MAX_PARTIAL_CHARACTER_BYTES = 3;

export function toPedelecError(error: unknown): PedelecError {
  if (error instanceof PedelecError) return error;
  return new PedelecError("CORE_RUNTIME_UNAVAILABLE", (error instanceof Error && error.stack) || String(error));
}

/** Prints a command's own failure as `CODE: message`, and returns the exit code. */
export function reportFailure(
  error: unknown,
  print: (text: string) => void = (text) => process.stderr.write(text),
): number {
  const { code, message } = toPedelecError(error);
  print(`${code}: ${message}\n`);
  return code === "DENO_EXECUTION_TIMEOUT" ? EXIT_TIMEOUT : EXIT_FAILURE;
}

/** Forwards a script's output to this process's own. */
export class OutputForwarder {
  readonly #destination: OutputListener;
  readonly #requestedMaxBytes: number;
  readonly #forwardedBytes = { stdout: 0, stderr: 0 };
  readonly #isMidLine = { stdout: false, stderr: false };

  /** `requestedMaxBytes` is the caller's `maxOutputBytes`, which a service may lower. */
  constructor(destination: OutputListener, requestedMaxBytes = 0) {
    this.#destination = destination;
    this.#requestedMaxBytes = requestedMaxBytes;
  }

  /** Resolves to the script's exit code, except that truncated output never exits 0. Leaves stderr at a line's start. */
  async forward(run: (onOutput: OutputListener) => Promise<RunResult>): Promise<number> {
    try {
      const result = await run((stream, bytes) => {
        this.#forwardedBytes[stream] += bytes.length;
        return this.#write(stream, bytes);
      });
      this.#reportTruncation(result);
      return result.exitCode || (result.stdoutTruncated || result.stderrTruncated ? EXIT_FAILURE : 0);
    } catch (error) {
      if (error instanceof PedelecError && error.details) this.#reportTruncation(error.details);
      this.#endLine();
      throw error;
    }
  }

  /** Prints lines of the command's own, after ending any line that the script left open. */
  printLines(stream: OutputStream, lines: string[]): void {
    if (lines.length === 0) return;
    this.#endLine(stream);
    this.#write(stream, Buffer.from(`${lines.join("\n")}\n`));
  }

  #write(stream: OutputStream, bytes: Uint8Array): unknown {
    if (bytes.length > 0) this.#isMidLine[stream] = bytes.at(-1) !== NEWLINE;
    return this.#destination(stream, bytes);
  }

  #endLine(stream: OutputStream = "stderr"): void {
    if (this.#isMidLine[stream]) this.#write(stream, Uint8Array.of(NEWLINE));
  }

  /** Prints a notice and the tail on stderr, for each truncated stream. */
  #reportTruncation(output: Partial<RunOutput>): void {
    for (const stream of OUTPUT_STREAMS) {
      if (!output[`${stream}Truncated`]) continue;
      const totalBytes = output[`${stream}Bytes`];
      const tail = output[`${stream}Tail`];
      const sentences = [
        `pedelec: ${stream} was truncated${totalBytes ? `; the script wrote ${totalBytes} bytes` : ""}.`,
      ];
      if (this.#forwardedBytes[stream] + MAX_PARTIAL_CHARACTER_BYTES < this.#requestedMaxBytes) {
        sentences.push(`The service lowered maxOutputBytes from ${this.#requestedMaxBytes} to its own limit.`);
      }
      if (tail) sentences.push(`It ended with:\n${tail}`);
      this.#endLine();
      this.#write("stderr", Buffer.from(sentences.join(" ")));
      this.#endLine();
    }
  }
}
