import { isUtf8 } from "node:buffer";
import type { ByteLease } from "../../core/byte-budget.ts";
import type { PedelecError } from "../../core/errors.ts";
import { JsonScanner, type JsonSpan } from "../../core/json-scanner.ts";
import { MAX_TOOL_RESULT_BYTES, MIB } from "../../core/limits.ts";
import { validateSize } from "../../core/validators.ts";
import { type BatchDecoder, decodeMessages, HEADER_BYTES, type Message } from "../../core/websocket/frames.ts";
import { createMalformedFrameError } from "../../core/websocket/messages.ts";
import { assertParsable, MAX_REQUEST_BYTES } from "../json-request.ts";

/** A message with what only the server adds. Both are class instances, which a client cannot forge in JSON. */
export interface DecodedMessage extends Message {
  args?: unknown;
  /** A `Buffer` is the JSON text of an answer's value. */
  value?: unknown;
  /** Why a call's `args` or an answer's `value` was discarded. */
  rejection?: unknown;
}

/** A batch ends once it exceeds one frame, and only `args` and `value` are ever long. */
const MAX_OUTER_BYTES = 2 * MIB;

/**
 * Decodes a batch of several frames, scanning each as it arrives. It parses `args` only within the limits, and never
 * an answer's `value`. A batch that does not fit the budget is not stored, but its ids are, so that only its calls fail.
 */
export class LargeBatchDecoder implements BatchDecoder {
  readonly #jsonBytes: number;
  readonly #payloadBytes: number;
  readonly #scanner = new JsonScanner({
    depth: 2,
    names: ["args", "value"],
    onOuterBytes: (bytes) => this.#appendOuterBytes(bytes),
  });
  /** The JSON, with each span replaced by its index. */
  readonly #outerChunks: Buffer[] = [];
  #outerBytes = 0;
  #body: Buffer | undefined;
  #rejection: PedelecError | undefined;
  #offset = -HEADER_BYTES;
  #parsedBytes = 0;
  #parsedValueCount = 0;

  constructor(jsonBytes: number, payloadBytes: number, lease: ByteLease) {
    this.#jsonBytes = jsonBytes;
    this.#payloadBytes = payloadBytes;
    try {
      validateSize(jsonBytes + payloadBytes, MAX_REQUEST_BYTES + MIB, "A request");
      lease.reserve(jsonBytes + payloadBytes);
      this.#body = Buffer.allocUnsafeSlow(jsonBytes + payloadBytes);
    } catch (error) {
      this.#rejection = error as PedelecError;
    }
  }

  push(frame: Uint8Array): void {
    const chunk = frame.subarray(Math.max(0, -this.#offset));
    const offset = Math.max(0, this.#offset);
    this.#offset += frame.length;
    this.#body?.set(chunk, offset);
    if (offset >= this.#jsonBytes) return;
    try {
      this.#scanner.push(chunk.subarray(0, this.#jsonBytes - offset));
      if (this.#offset >= this.#jsonBytes) this.#scanner.end();
    } catch (error) {
      throw error instanceof SyntaxError ? createMalformedFrameError(`it is not JSON (${error.message})`) : error;
    }
  }

  finish(): Message[] {
    const body = this.#body;
    if (body && !isUtf8(body.subarray(0, this.#jsonBytes))) throw createMalformedFrameError("it is not JSON in UTF-8");
    const payloads = body?.subarray(this.#jsonBytes);
    const messages: DecodedMessage[] = decodeMessages(Buffer.concat(this.#outerChunks), payloads, this.#payloadBytes);
    for (const message of messages) {
      try {
        if (body) this.#restoreSpans(message, body);
        else message.rejection = this.#rejection;
      } catch (error) {
        message.rejection = error;
      }
    }
    return messages;
  }

  #restoreSpans(message: DecodedMessage, body: Buffer): void {
    if (message.value !== undefined) {
      const { start, end } = this.#scanner.spans[message.value as number] as JsonSpan;
      validateSize(end - start, MAX_TOOL_RESULT_BYTES, "result");
      message.value = body.subarray(start, end);
    }
    if (message.args === undefined) return;
    const { start, end, valueCount } = this.#scanner.spans[message.args as number] as JsonSpan;
    assertParsable(this.#parsedBytes + end - start, this.#parsedValueCount + valueCount);
    this.#parsedBytes += end - start;
    this.#parsedValueCount += valueCount;
    message.args = JSON.parse(body.toString("utf8", start, end));
  }

  #appendOuterBytes(bytes: Uint8Array | undefined): void {
    // Copied, because a view would retain its frame.
    const chunk = bytes ? Buffer.from(bytes) : Buffer.from(`${this.#scanner.spans.length - 1}`);
    this.#outerBytes += chunk.length;
    validateSize(this.#outerBytes, MAX_OUTER_BYTES, "A batch, apart from its arguments and values,");
    assertParsable(0, this.#scanner.outerValueCount);
    this.#outerChunks.push(chunk);
  }
}
