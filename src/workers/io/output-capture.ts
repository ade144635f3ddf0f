import { NO_OUTPUT, type OutputStream, type RunHooks, type RunOutput } from "../../core/run.ts";

const TAIL_BYTES = 8192;
const EMPTY: Buffer = Buffer.alloc(0);

/** Captures one stream of one run: the first `maxBytes`, the last `TAIL_BYTES` if truncated, and the total byte count. */
export class OutputCapture {
  readonly #stream: OutputStream;
  readonly #maxBytes: number;
  readonly #onOutput: RunHooks["onOutput"];
  readonly #chunks: Buffer[] = [];
  /** The leading bytes of a UTF-8 sequence whose remaining bytes may exceed `maxBytes`. */
  #partialCharacter = EMPTY;
  #tail = EMPTY;
  #byteCount = 0;
  readonly #passthrough: boolean;

  constructor(stream: OutputStream, maxBytes: number, onOutput: RunHooks["onOutput"], passthrough = false) {
    this.#passthrough = passthrough;
    this.#stream = stream;
    this.#maxBytes = passthrough ? Infinity : maxBytes;
    this.#onOutput = onOutput;
  }

  /** In pass-through mode, returns the listener's result, which is a promise if it applies backpressure. */
  push(chunk: Buffer): unknown {
    const previousCount = this.#byteCount;
    this.#byteCount += chunk.length;
    if (this.#passthrough) return this.#onOutput?.(this.#stream, chunk);
    if (this.#byteCount < this.#maxBytes - 2) return this.#appendChunk(chunk);
    if (previousCount <= this.#maxBytes) {
      if (this.#byteCount > this.#maxBytes)
        this.#tail = Buffer.concat([...this.#chunks, this.#partialCharacter]).subarray(-TAIL_BYTES);
      const bytesWithinLimit = Buffer.concat([
        this.#partialCharacter,
        chunk.subarray(0, this.#maxBytes - previousCount),
      ]);
      const completeLength = getCompleteLength(bytesWithinLimit);
      this.#partialCharacter = bytesWithinLimit.subarray(completeLength);
      if (completeLength > 0) this.#appendChunk(bytesWithinLimit.subarray(0, completeLength));
    }
    if (this.#byteCount > this.#maxBytes)
      this.#tail = Buffer.concat([this.#tail, chunk.subarray(-TAIL_BYTES)]).subarray(-TAIL_BYTES);
  }

  /** Ends the stream, and sets its fields in `output`. */
  finish(output: RunOutput): void {
    const isTruncated = this.#byteCount > this.#maxBytes;
    if (!isTruncated && this.#partialCharacter.length > 0) this.#appendChunk(this.#partialCharacter);
    const text = (this.#chunks.length === 1 ? (this.#chunks[0] as Buffer) : Buffer.concat(this.#chunks)).toString();
    if (this.#stream === "stdout") {
      output.stdout = text;
      output.stdoutTruncated = isTruncated;
      output.stdoutBytes = this.#byteCount;
    } else {
      output.stderr = text;
      output.stderrTruncated = isTruncated;
      output.stderrBytes = this.#byteCount;
    }
    if (!isTruncated) return;
    const start = this.#tail.subarray(0, 4).findIndex((byte) => !isContinuationByte(byte));
    output[`${this.#stream}Tail`] = this.#tail.toString("utf8", Math.max(start, 0));
  }

  #appendChunk(bytes: Buffer): void {
    this.#chunks.push(bytes);
    this.#onOutput?.(this.#stream, bytes);
  }
}

export function collectOutput(stdout: OutputCapture | undefined, stderr: OutputCapture | undefined): RunOutput {
  const output = { ...NO_OUTPUT };
  stdout?.finish(output);
  stderr?.finish(output);
  return output;
}

function isContinuationByte(byte: number): boolean {
  return (byte & 0xc0) === 0x80;
}

/** Returns the length of `bytes` without a trailing incomplete UTF-8 sequence. */
function getCompleteLength(bytes: Buffer): number {
  for (let index = bytes.length - 1; index >= Math.max(0, bytes.length - 3); index--) {
    const byte = bytes[index] as number;
    if (isContinuationByte(byte)) continue;
    const size = byte >= 0xf0 ? 4 : byte >= 0xe0 ? 3 : byte >= 0xc0 ? 2 : 1;
    return index + size > bytes.length ? index : bytes.length;
  }
  return bytes.length;
}
