import { PedelecError } from "./errors.ts";
import type { OutputListener, OutputStream, RunOutcome } from "./run.ts";

/** Starts a run, and passes its output through `decoders`, whose chunks then concatenate to the result's text. */
export async function decodeRunOutput(
  decoders: Partial<Record<OutputStream, OutputDecoder>>,
  startRun: (onOutput: OutputListener) => Promise<RunOutcome>,
): Promise<RunOutcome> {
  let output: Partial<Record<OutputStream, unknown>> | undefined;
  try {
    const outcome = await startRun((stream, bytes) => decoders[stream]?.write(bytes));
    output = outcome;
    return outcome;
  } catch (error) {
    if (error instanceof PedelecError) output = error.details;
    throw error;
  } finally {
    decoders.stdout?.end(output?.stdout);
    decoders.stderr?.end(output?.stderr);
  }
}

/** Decodes one output stream incrementally, buffering an incomplete UTF-8 sequence. */
export class OutputDecoder {
  readonly #decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  readonly #listener: (text: string) => void;
  #emittedLength = 0;

  constructor(listener: (text: string) => void) {
    this.#listener = listener;
  }

  write(bytes: Uint8Array): void {
    this.#emitText(this.#decoder.decode(bytes, { stream: true }));
  }

  /**
   * Emits the remainder of `fullText`. It determines whether a trailing incomplete sequence is dropped (truncated by
   * `maxOutputBytes`) or becomes U+FFFD.
   */
  end(fullText: unknown): void {
    if (typeof fullText === "string") this.#emitText(fullText.slice(this.#emittedLength));
  }

  #emitText(text: string): void {
    if (text === "") return;
    this.#emittedLength += text.length;
    this.#listener(text);
  }
}
