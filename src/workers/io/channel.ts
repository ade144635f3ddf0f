import type { Duplex } from "node:stream";
import type { JsonText } from "../../core/json-text.ts";
import { FRAME_HEADER_BYTES, type GuestMessage, type HostMessage, TRAILER_SEPARATOR } from "../wire.ts";

/** Fits the largest result of a `call`, or a source file to transpile, after JSON escaping. */
const MAX_MESSAGE_BYTES = 128 * 2 ** 20;
/** Each chunk of a message retains a `Buffer` object, regardless of its length. */
const MAX_PARTS = 2 ** 18;
/** The limit on bytes outside string literals. Parsing a large JSON structure could exhaust the host's memory. */
const MAX_STRUCTURE_BYTES = 4096;
const OPENING_BRACE = 0x7b;
const QUOTE = 0x22;
const BACKSLASH = 0x5c;

/** Parses newline-delimited JSON objects, without validating their fields. It stops reading at a protocol error. */
export function readMessages(
  channel: Duplex,
  onMessage: (message: GuestMessage) => void,
  onProtocolError: () => void,
): void {
  let parts: Buffer[] = [];
  let size = 0;
  /** A message whose trailer is being read. It is preallocated, so that a large value is in memory only once. */
  let pending: { message: GuestMessage; trailer: Buffer; byteCount: number } | undefined;
  const onData = (chunk: Buffer): void => {
    for (let offset = 0; offset < chunk.length;) {
      if (pending) {
        const copiedBytes = chunk.copy(pending.trailer, pending.byteCount, offset);
        offset += copiedBytes;
        pending.byteCount += copiedBytes;
        if (pending.byteCount < pending.trailer.length) return;
        const { message } = pending;
        pending = undefined;
        onMessage(message);
        continue;
      }
      const end = chunk.indexOf("\n", offset);
      const part = chunk.subarray(offset, end < 0 ? chunk.length : end);
      offset += part.length + 1;
      size += part.length;
      parts.push(part);
      if (size > MAX_MESSAGE_BYTES || parts.length > MAX_PARTS || parts[0]?.[0] !== OPENING_BRACE)
        return abortReading();
      if (end < 0) return;
      const line = Buffer.concat(parts);
      if (size > MAX_STRUCTURE_BYTES && !isWithinStructureLimit(line)) return abortReading();
      let message: GuestMessage;
      try {
        message = JSON.parse(line.toString());
      } catch {
        return abortReading();
      }
      parts = [];
      size = 0;
      if (message.type !== "returned" || message.trailerBytes === undefined) {
        onMessage(message);
        continue;
      }
      const { trailerBytes } = message;
      if (!Number.isInteger(trailerBytes) || trailerBytes < 1 || trailerBytes > MAX_MESSAGE_BYTES)
        return abortReading();
      const trailer = Buffer.allocUnsafeSlow(trailerBytes);
      pending = { message: { ...message, text: trailer }, trailer, byteCount: 0 };
    }
  };
  const abortReading = (): void => {
    parts = [];
    channel.off("data", onData);
    onProtocolError();
  };
  channel.on("data", onData);
}

function isWithinStructureLimit(json: Buffer): boolean {
  for (let index = 0, structureBytes = 0; index < json.length; index++) {
    if (++structureBytes > MAX_STRUCTURE_BYTES) return false;
    if (json[index] !== QUOTE) continue;
    for (index++; index < json.length && json[index] !== QUOTE; index++) if (json[index] === BACKSLASH) index++;
  }
  return true;
}

export function encodeFrame(message: HostMessage): string {
  const json = JSON.stringify(message);
  return String(Buffer.byteLength(json)).padStart(FRAME_HEADER_BYTES, "0") + json;
}

/** Returns the start of a frame, which `trailer` must follow. */
export function encodeFrameHead(message: HostMessage, trailer: JsonText): string {
  const head = JSON.stringify(message) + TRAILER_SEPARATOR;
  return String(Buffer.byteLength(head) + Buffer.byteLength(trailer)).padStart(FRAME_HEADER_BYTES, "0") + head;
}
