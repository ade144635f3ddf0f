import type { WebSocket } from "ws";
import type { ByteLease } from "../../core/byte-budget.ts";
import type { ErrorData } from "../../core/errors.ts";
import { MIB } from "../../core/limits.ts";
import { FrameWriter, MAX_FRAME_BYTES, MAX_MESSAGE_BYTES } from "../../core/websocket/frames.ts";
import type { ServerMessage } from "../../core/websocket/messages.ts";
import { toClientError } from "../unexpected-errors.ts";

/** Kept small, because the socket reports a write only once its whole buffer has been flushed. */
const MAX_SOCKET_BUFFER_BYTES = MIB / 2;
/** Above this backlog, the server stops reading the client's requests. */
const HIGH_WATER_MARK_BYTES = 4 * MIB;
/** Accepted runs keep producing output. Above this backlog the client is disconnected, which cancels them. */
const MAX_BACKLOG_BYTES = 2 * MAX_MESSAGE_BYTES;

/** The send queue of one client, with backpressure. */
export class Outbox {
  readonly #socket: WebSocket;
  readonly #onProgress: () => void;
  readonly #writer = new FrameWriter<ServerMessage>(
    (frame) => this.#enqueueFrame(frame),
    setImmediate,
    ({ type }, byteCount) => {
      if (type === "result" || type === "error" || type === "tool") this.#lease?.assertReplyFits(byteCount);
    },
  );
  readonly #frames: Uint8Array[] = [];
  /** The bytes in `#frames` plus those in the socket's buffer. */
  #backlogBytes = 0;
  #socketBufferBytes = 0;
  /** The written bytes of a batch that is not complete. Its remaining frames are views, which retain them. */
  #retainedBytes = 0;
  #lease: ByteLease | undefined;
  #hasInboxBacklog = false;
  #drainCallbacks: (() => void)[] = [];
  #isEnded = false;

  /** `onProgress` signals that the client is reading, which proves liveness while its pongs are not being read. */
  constructor(socket: WebSocket, onProgress: () => void) {
    this.#socket = socket;
    this.#onProgress = onProgress;
    // ws replies to every ping automatically, even if the client never reads the pongs.
    socket.on("ping", () => {
      if (socket.bufferedAmount > HIGH_WATER_MARK_BYTES) socket.terminate();
    });
  }

  /** Counts the backlog against `lease` from now on. */
  setLease(lease: ByteLease): void {
    this.#lease = lease;
  }

  /** The socket is read only while neither direction has a backlog. */
  setInboxBacklog(hasBacklog: boolean): void {
    this.#hasInboxBacklog = hasBacklog;
    this.#updateReading();
  }

  /** A response that is too large is replaced by an error response. Throws only for a `tool` request that is. */
  send(message: ServerMessage): void {
    if (this.#isEnded) return;
    try {
      this.#writer.send(message);
    } catch (error) {
      if (message.type === "tool") throw error;
      if (message.type !== "result" && message.type !== "error") this.#socket.terminate();
      else this.#writer.send({ type: "error", id: message.id, error: serializeError(error) });
    }
  }

  /** Resolves when the backlog is below the high-water mark, or the connection has ended. */
  async waitForDrain(): Promise<void> {
    if (this.#isCongested) await new Promise<void>((resolve) => this.#drainCallbacks.push(resolve));
  }

  /** Writes the whole backlog to the socket, so that it precedes the close frame. */
  end(): void {
    this.#writer.flush();
    this.#isEnded = true;
    for (const frame of this.#frames.splice(0)) if (this.#isOpen) this.#socket.send(frame);
    this.#updateReading();
  }

  /** Called once the socket has closed. Until then, it holds the frames that `end` gave it. */
  releaseLease(): void {
    this.#lease?.release();
    this.#lease = undefined;
  }

  get #isCongested(): boolean {
    return this.#backlogBytes > HIGH_WATER_MARK_BYTES && !this.#isEnded;
  }

  get #isOpen(): boolean {
    return this.#socket.readyState === this.#socket.OPEN;
  }

  #enqueueFrame(frame: Uint8Array): void {
    if (!this.#isOpen) return;
    this.#frames.push(frame);
    this.#backlogBytes += frame.length;
    this.#flushFrames();
    this.#lease?.setUnsentBytes(this.#backlogBytes + this.#retainedBytes);
    const isOverdrawn = this.#frames.length > 0 && this.#lease?.isOverdrawn;
    if (isOverdrawn || this.#backlogBytes > MAX_BACKLOG_BYTES) {
      this.#socket.terminate();
      this.#frames.length = 0;
      this.releaseLease();
    } else if (this.#isCongested) this.#socket.pause();
  }

  #flushFrames(): void {
    while (this.#isOpen && this.#socketBufferBytes < MAX_SOCKET_BUFFER_BYTES) {
      const frame = this.#frames.shift();
      if (!frame) return;
      this.#socketBufferBytes += frame.length;
      this.#socket.send(frame, () => this.#handleFrameWritten(frame.length));
    }
  }

  #handleFrameWritten(bytes: number): void {
    this.#backlogBytes -= bytes;
    this.#socketBufferBytes -= bytes;
    this.#retainedBytes = bytes === MAX_FRAME_BYTES && this.#backlogBytes > 0 ? this.#retainedBytes + bytes : 0;
    this.#lease?.setUnsentBytes(this.#backlogBytes + this.#retainedBytes);
    // Without this condition, the kernel accepting the server's own ping would count as client activity.
    if (this.#frames.length > 0) this.#onProgress();
    this.#flushFrames();
    if (this.#socket.isPaused) this.#updateReading();
  }

  #updateReading(): void {
    if (this.#isCongested || (this.#hasInboxBacklog && !this.#isEnded)) this.#socket.pause();
    else this.#socket.resume();
    if (!this.#isCongested) for (const resolve of this.#drainCallbacks.splice(0)) resolve();
  }
}

export function serializeError(error: unknown): ErrorData {
  return toClientError(error, "websocket").toJSON();
}
