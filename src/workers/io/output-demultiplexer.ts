import { DELIMITER_BYTES, MARKER_BYTES, type RunDelimiter } from "../wire.ts";

export interface DemultiplexerSink {
  onData(bytes: Buffer): void;
  onDelimiter(delimiter: RunDelimiter): void;
}

/** Splits a worker's stdout or stderr into script output and run delimiters. */
export class OutputDemultiplexer {
  readonly #marker: Buffer;
  readonly #sink: DemultiplexerSink;
  /** The suffix of the previous chunk, if it may be the prefix of a delimiter. */
  #pendingBytes: Buffer | undefined;

  constructor(marker: Buffer, sink: DemultiplexerSink) {
    this.#marker = marker;
    this.#sink = sink;
  }

  push(chunk: Buffer): void {
    const bytes = this.#pendingBytes ? Buffer.concat([this.#pendingBytes, chunk]) : chunk;
    this.#pendingBytes = undefined;
    let offset = 0;
    while (offset < bytes.length) {
      const markerIndex = bytes.indexOf(this.#marker, offset);
      const index = markerIndex < 0 ? this.#findPartialMarker(bytes, offset) : markerIndex;
      if (index > offset) this.#sink.onData(bytes.subarray(offset, index));
      offset = index + DELIMITER_BYTES;
      if (offset > bytes.length) {
        if (index < bytes.length) this.#pendingBytes = bytes.subarray(index);
        return;
      }
      const fieldsOffset = index + MARKER_BYTES;
      this.#sink.onDelimiter({
        sequence: bytes.readUInt32LE(fieldsOffset),
        flags: bytes.readUInt8(fieldsOffset + 4),
        exitCode: bytes.readUInt8(fieldsOffset + 5),
        retainedMb: bytes.readUInt16LE(fieldsOffset + 6),
        durationMs: bytes.readFloatLE(fieldsOffset + 8),
        cpuTimeMs: toFinite(bytes.readFloatLE(fieldsOffset + 12)),
        totalCpuTimeMs: toFinite(bytes.readDoubleLE(fieldsOffset + 16)),
        totalWrittenBytes: toFinite(bytes.readDoubleLE(fieldsOffset + 24)),
        peakMemoryMb: toFinite(bytes.readFloatLE(fieldsOffset + 32)),
      });
    }
  }

  /** Flushes the buffered bytes as output, unless they are a truncated delimiter. */
  end(): void {
    if (this.#pendingBytes && this.#pendingBytes.length < MARKER_BYTES) this.#sink.onData(this.#pendingBytes);
    this.#pendingBytes = undefined;
  }

  #findPartialMarker(bytes: Buffer, offset: number): number {
    for (let index = Math.max(offset, bytes.length - MARKER_BYTES + 1); index < bytes.length; index++) {
      if (
        bytes[index] === this.#marker[0] &&
        this.#marker.compare(bytes, index, bytes.length, 0, bytes.length - index) === 0
      ) {
        return index;
      }
    }
    return bytes.length;
  }
}

/** A NaN from a guest would pass every comparison with a limit. */
function toFinite(value: number): number {
  return Number.isFinite(value) ? value : 0;
}
