// A batch consists of two big-endian 32-bit lengths, a JSON array of messages, and their binary payloads in order. In
// the JSON, `bytes` is the length of a message's payload. A batch starts a binary frame, and may span several.

import { PedelecError } from "../errors.ts";
import { appendJsonMember } from "../json-text.ts";
import { MIB } from "../limits.ts";
import { getUtf8Length, validateSize } from "../validators.ts";
import { createMalformedFrameError } from "./messages.ts";

/** It is small, to bound the memory of an unauthenticated client, and so that a long upload counts as activity. */
export const MAX_FRAME_BYTES: number = MIB / 4;

/** The limit for one request or response. It fits the largest `call` input as escaped JSON. */
export const MAX_MESSAGE_BYTES: number = 256 * MIB;

/** The largest message may be batched with smaller, buffered ones. */
const MAX_BATCH_BYTES = MAX_MESSAGE_BYTES + MIB;
export const HEADER_BYTES = 8;
const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { fatal: true });

export interface Message {
  type: string;
  bytes?: Uint8Array;
  /** Valid JSON text, which is sent as the member `args` without being parsed. */
  argsJson?: string;
}

/** Receives the frames of a batch that has more than one. */
export interface BatchDecoder {
  push(frame: Uint8Array): void;
  finish(): Message[];
}

type BatchDecoderFactory = (jsonBytes: number, payloadBytes: number) => BatchDecoder;

type Replacer = (key: string, value: unknown) => unknown;

/** Coalesces the messages of one tick into a batch. */
export class FrameWriter<Outgoing extends Message> {
  readonly #write: (frame: Uint8Array<ArrayBuffer>) => void;
  readonly #defer: (flush: () => void) => void;
  readonly #assertFits: ((message: Outgoing, byteCount: number) => void) | undefined;
  #jsonMessages: string[] = [];
  #payloads: Uint8Array[] = [];
  #bufferedBytes = 0;

  constructor(
    write: (frame: Uint8Array<ArrayBuffer>) => void,
    defer: (flush: () => void) => void,
    assertFits?: (message: Outgoing, byteCount: number) => void,
  ) {
    this.#assertFits = assertFits;
    this.#write = write;
    this.#defer = defer;
  }

  /** Throws, and sends nothing, if `message` is too large or not serializable. Its `bytes` must not be mutated. */
  send(message: Outgoing, replacer?: Replacer): void {
    const { bytes, argsJson } = message;
    const fields = bytes || argsJson ? { ...message, bytes: bytes?.length, argsJson: undefined } : message;
    let text = serializeMessage(fields, replacer);
    if (argsJson) text = appendJsonMember(text, "args", argsJson);
    const payloadBytes = bytes?.length ?? 0;
    if (text.length * 3 + payloadBytes > MAX_MESSAGE_BYTES) {
      validateSize(getUtf8Length(text) + payloadBytes, MAX_MESSAGE_BYTES, "A message");
    }
    this.#assertFits?.(message, text.length + payloadBytes);
    // A large message gets its own batch, because the server may reject a batch as a whole.
    if (text.length + payloadBytes >= MAX_FRAME_BYTES) this.flush();
    if (this.#jsonMessages.push(text) === 1) this.#defer(this.flush);
    if (bytes) this.#payloads.push(bytes);
    this.#bufferedBytes += text.length + 1 + payloadBytes;
    if (this.#bufferedBytes >= MAX_FRAME_BYTES) this.flush();
  }

  readonly flush = (): void => {
    if (this.#jsonMessages.length === 0) return;
    // The spaces reserve the header, so that a batch without payloads is never copied.
    const head = encoder.encode(`${" ".repeat(HEADER_BYTES)}[${this.#jsonMessages.join()}]`);
    const parts = [head, ...this.#payloads];
    const header = new DataView(head.buffer, head.byteOffset);
    header.setUint32(0, head.length - HEADER_BYTES);
    header.setUint32(
      4,
      this.#payloads.reduce((sum, { length }) => sum + length, 0),
    );
    this.#jsonMessages = [];
    this.#payloads = [];
    this.#bufferedBytes = 0;
    this.#writeFrames(parts);
  };

  /** Copies only the frames that span several of `parts`. */
  #writeFrames(parts: Uint8Array[]): void {
    let pieces: Uint8Array[] = [];
    let frameBytes = 0;
    for (const part of parts) {
      for (let offset = 0; offset < part.length;) {
        const piece = part.subarray(offset, offset + MAX_FRAME_BYTES - frameBytes);
        pieces.push(piece);
        offset += piece.length;
        frameBytes += piece.length;
        if (frameBytes < MAX_FRAME_BYTES) break;
        this.#write(concatBytes(pieces));
        pieces = [];
        frameBytes = 0;
      }
    }
    if (frameBytes > 0) this.#write(concatBytes(pieces));
  }
}

/** Decodes frames into messages. It validates only their `type` and `bytes`. */
export class FrameReader {
  readonly #createDecoder: BatchDecoderFactory;
  #decoder: BatchDecoder | undefined;
  #remainingBytes = 0;

  constructor(createDecoder: BatchDecoderFactory = createBufferingDecoder) {
    this.#createDecoder = createDecoder;
  }

  get isInBatch(): boolean {
    return this.#remainingBytes > 0;
  }

  /** Returns the messages that `frame` completes. After it throws a `PedelecError`, the reader is unusable. */
  read(frame: Uint8Array): Message[] {
    if (this.#remainingBytes === 0) {
      if (frame.length < HEADER_BYTES) throw createMalformedFrameError("it is shorter than its header");
      const size = readUint32(frame, 0) + readUint32(frame, 4);
      validateSize(size, MAX_BATCH_BYTES, "A batch of messages");
      this.#remainingBytes = HEADER_BYTES + size;
    }
    if (frame.length !== Math.min(this.#remainingBytes, MAX_FRAME_BYTES))
      throw createMalformedFrameError("its length is not as announced");
    this.#remainingBytes -= frame.length;
    if (!this.#decoder && !this.isInBatch) return decodeBatch(frame);
    const batchDecoder = this.#decoder ?? this.#createDecoder(readUint32(frame, 0), readUint32(frame, 4));
    this.#decoder = this.isInBatch ? batchDecoder : undefined;
    batchDecoder.push(frame);
    return this.isInBatch ? [] : batchDecoder.finish();
  }
}

/** Preallocates the batch and fills it incrementally, so that it is not in memory twice. */
function createBufferingDecoder(jsonBytes: number, payloadBytes: number): BatchDecoder {
  const batch = new Uint8Array(HEADER_BYTES + jsonBytes + payloadBytes);
  let offset = 0;
  return {
    push(frame) {
      batch.set(frame, offset);
      offset += frame.length;
    },
    finish: () => decodeBatch(batch),
  };
}

function decodeBatch(batch: Uint8Array): Message[] {
  const payloadOffset = HEADER_BYTES + readUint32(batch, 0);
  const payloads = batch.subarray(payloadOffset);
  return decodeMessages(batch.subarray(HEADER_BYTES, payloadOffset), payloads, payloads.length);
}

/** `payloads` is `undefined` if its `payloadBytes` bytes were discarded. */
export function decodeMessages(json: Uint8Array, payloads: Uint8Array | undefined, payloadBytes: number): Message[] {
  let messages: unknown;
  try {
    messages = JSON.parse(decoder.decode(json));
  } catch {
    throw createMalformedFrameError("it is not JSON in UTF-8");
  }
  if (!Array.isArray(messages)) throw createMalformedFrameError("it is not a list of messages");
  let offset = 0;
  for (const message of messages) {
    if (typeof message?.type !== "string") throw createMalformedFrameError("a message has no type");
    const byteCount = message.bytes;
    if (byteCount === undefined) continue;
    if (!Number.isInteger(byteCount) || byteCount < 0 || offset + byteCount > payloadBytes)
      throw createMalformedFrameError("bytes are missing");
    message.bytes = payloads && new Uint8Array(payloads.buffer, payloads.byteOffset + offset, byteCount);
    offset += byteCount;
  }
  if (offset !== payloadBytes) throw createMalformedFrameError("it has bytes that belong to no message");
  return messages;
}

function serializeMessage(message: object, replacer: Replacer | undefined): string {
  try {
    return JSON.stringify(message, replacer);
  } catch (cause) {
    const code = cause instanceof RangeError ? "MESSAGE_TOO_LARGE" : "INVALID_INPUT";
    throw new PedelecError(code, `A message cannot be written as JSON: ${cause}`, { cause });
  }
}

function readUint32(bytes: Uint8Array, offset: number): number {
  return new DataView(bytes.buffer, bytes.byteOffset).getUint32(offset);
}

function concatBytes(parts: Uint8Array[]): Uint8Array<ArrayBuffer> {
  // Browsers refuse to send a view of shared memory.
  if (parts.length === 1 && parts[0]?.buffer instanceof ArrayBuffer) return parts[0] as Uint8Array<ArrayBuffer>;
  const result = new Uint8Array(parts.reduce((sum, { length }) => sum + length, 0));
  let offset = 0;
  for (const part of parts) {
    result.set(part, offset);
    offset += part.length;
  }
  return result;
}
