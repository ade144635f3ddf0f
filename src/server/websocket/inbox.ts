import type { ByteLease } from "../../core/byte-budget.ts";
import { FrameReader } from "../../core/websocket/frames.ts";
import { type DecodedMessage, LargeBatchDecoder } from "./large-batch.ts";

/** A batch's reservation, which lasts until its messages are dispatched and its calls have settled. */
export class BatchLease {
  readonly lease: ByteLease;
  #referenceCount = 1;

  constructor(lease: ByteLease) {
    this.lease = lease;
  }

  retain(): void {
    this.#referenceCount++;
  }

  release(): void {
    if (--this.#referenceCount === 0) this.lease.release();
  }
}

export interface InboxListener {
  createLease(): ByteLease;
  /** Throws if `message` violates the protocol. */
  onMessage(message: DecodedMessage, batch: BatchLease): void;
  /** While there is a backlog, the socket must not be read. */
  onBacklogChange(hasBacklog: boolean): void;
  onError(error: unknown): void;
}

interface Batch {
  messages: DecodedMessage[];
  nextIndex: number;
  lease: BatchLease;
}

/** One frame can hold thousands of messages, so dispatching yields to the event loop after this time. */
const TIME_SLICE_MS = 4;

/** Decodes an authenticated client's frames within its byte budget, and dispatches the messages in order. */
export class Inbox {
  readonly #listener: InboxListener;
  readonly #reader = new FrameReader((jsonBytes, payloadBytes) => {
    this.#largeBatchLease = this.#listener.createLease();
    return new LargeBatchDecoder(jsonBytes, payloadBytes, this.#largeBatchLease);
  });
  readonly #backlog: Batch[] = [];
  #largeBatchLease: ByteLease | undefined;

  constructor(listener: InboxListener) {
    this.#listener = listener;
  }

  /** Throws if `frame` is malformed. */
  push(frame: Uint8Array): void {
    const messages: DecodedMessage[] = this.#reader.read(frame);
    if (this.#reader.isInBatch) return;
    const lease = this.#largeBatchLease ?? this.#reserveFrame(frame, messages);
    this.#largeBatchLease = undefined;
    if (this.#backlog.push({ messages, nextIndex: 0, lease: new BatchLease(lease) }) === 1) this.#dispatchMessages();
  }

  close(): void {
    this.#largeBatchLease?.release();
    for (const { lease } of this.#backlog.splice(0)) lease.release();
  }

  #reserveFrame(frame: Uint8Array, messages: DecodedMessage[]): ByteLease {
    const lease = this.#listener.createLease();
    try {
      lease.reserve(frame.length);
    } catch (error) {
      // Other messages end work, or add little.
      for (const message of messages) if (message.type === "call") message.rejection = error;
    }
    return lease;
  }

  #dispatchMessages(): void {
    const deadline = performance.now() + TIME_SLICE_MS;
    for (let batch = this.#backlog[0]; batch; batch = this.#backlog[0]) {
      const message = batch.messages[batch.nextIndex++];
      if (!message) {
        this.#backlog.shift()?.lease.release();
        continue;
      }
      this.#listener.onMessage(message, batch.lease);
      if (batch.nextIndex === batch.messages.length && this.#backlog.length === 1) continue;
      if (performance.now() < deadline) continue;
      this.#listener.onBacklogChange(true);
      setImmediate(() => this.#resumeDispatching());
      return;
    }
  }

  #resumeDispatching(): void {
    try {
      this.#dispatchMessages();
    } catch (error) {
      this.#listener.onError(error);
    }
    if (this.#backlog.length === 0) this.#listener.onBacklogChange(false);
  }
}
