import { PedelecError } from "../../core/errors.ts";
import type { TraceContext } from "../../core/trace-context.ts";
import { validateSize } from "../../core/validators.ts";

/**
 * A connection carries one request. The client sends a `script` if it has one, and then the `request`. The service
 * sends any output, and then a `result` or an `error`. Closing the connection cancels the request.
 * If a run offers `stdin`, the client answers each `readStdin` with a `stdin` frame, which is empty at the end.
 */
export const FRAME_KINDS = ["script", "request", "stdout", "stderr", "result", "error", "readStdin", "stdin"] as const;

export type FrameKind = (typeof FRAME_KINDS)[number];

/** The frame kinds that a reader accepts, each with its maximum payload size in bytes. */
export type FrameLimits = Partial<Record<FrameKind, number>>;

/** The version of both the framing and the requests. */
export const AGENT_PROTOCOL_VERSION = 1;
/** The path and the `Upgrade` header of the HTTP request that opens a remote connection. */
export const AGENT_PATH = "/v1/agent";
export const AGENT_UPGRADE = "pedelec-agent";

/** With `stream`, output is sent in `stdout` and `stderr` frames instead of in the result. */
export type AgentRequest =
  | {
      op: "run";
      path?: string;
      args?: readonly string[];
      check?: boolean;
      stream: boolean;
      stdin?: boolean;
      traceContext?: TraceContext;
    }
  | { op: "types"; name: string }
  | { op: "tool"; name: string; args: unknown }
  | { op: "context" };

/** One byte for the kind, and four for the payload's length. */
const HEADER_BYTES = 5;

export function encodeFrame(kind: FrameKind, payload: Uint8Array | string): Buffer {
  const bytes = typeof payload === "string" ? Buffer.from(payload) : payload;
  const frame = Buffer.allocUnsafe(HEADER_BYTES + bytes.length);
  frame.writeUInt8(FRAME_KINDS.indexOf(kind), 0);
  frame.writeUInt32BE(bytes.length, 1);
  frame.set(bytes, HEADER_BYTES);
  return frame;
}

/** Splits a byte stream into frames. It validates each header before buffering the payload. */
export class FrameReader {
  readonly #limits: FrameLimits;
  readonly #onFrame: (kind: FrameKind, payload: Buffer) => void;
  readonly #onHeader: ((payloadBytes: number) => void) | undefined;
  #chunks: Buffer[] = [];
  #remainingBytes = HEADER_BYTES;
  /** Set while a payload is being read. */
  #kind: FrameKind | undefined;

  /** `onHeader` may throw, to reject a payload before it is buffered. */
  constructor(
    limits: FrameLimits,
    onFrame: (kind: FrameKind, payload: Buffer) => void,
    onHeader?: (payloadBytes: number) => void,
  ) {
    this.#onHeader = onHeader;
    this.#limits = limits;
    this.#onFrame = onFrame;
  }

  /** After it throws, the reader is unusable. */
  push(chunk: Buffer): void {
    let offset = 0;
    while (offset < chunk.length || this.#remainingBytes === 0) {
      const part = chunk.subarray(offset, offset + this.#remainingBytes);
      this.#chunks.push(part);
      offset += part.length;
      this.#remainingBytes -= part.length;
      if (this.#remainingBytes > 0) return;
      const bytes = this.#chunks.length === 1 ? part : Buffer.concat(this.#chunks);
      this.#chunks = [];
      if (this.#kind) this.#endFrame(this.#kind, bytes);
      else this.#startFrame(bytes);
    }
  }

  #startFrame(header: Buffer): void {
    const kind = FRAME_KINDS[header.readUInt8(0)];
    const limit = kind && this.#limits[kind];
    if (!kind || limit === undefined) {
      throw new PedelecError(
        "INVALID_INPUT",
        `The peer sent a frame of the unexpected kind ${header[0]}. Report this failure.`,
      );
    }
    this.#kind = kind;
    this.#remainingBytes = header.readUInt32BE(1);
    validateSize(this.#remainingBytes, limit, kind);
    this.#onHeader?.(this.#remainingBytes);
  }

  #endFrame(kind: FrameKind, payload: Buffer): void {
    this.#kind = undefined;
    this.#remainingBytes = HEADER_BYTES;
    this.#onFrame(kind, payload);
  }
}
