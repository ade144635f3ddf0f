import type { RunRecord } from "../../core/run.ts";
import type { RunCursor } from "../../core/websocket/messages.ts";

export const RUN_EVENT_CAPACITY = 100_000;

export interface RunSubscriber {
  /** Called first, with the position from which records are delivered. */
  onSubscribe(cursor: RunCursor): void;
  /** `position` is the number of records up to and including this one. */
  onRecord(record: RunRecord, position: number): void;
}

/** A ring buffer of the latest records, so that a client which bills by them misses none while disconnected. */
export class RunEventLog {
  readonly #id = crypto.randomUUID();
  readonly #ringBuffer: RunRecord[] = [];
  readonly #subscribers = new Set<RunSubscriber>();
  #recordCount = 0;

  append(record: RunRecord): void {
    this.#ringBuffer[this.#recordCount++ % RUN_EVENT_CAPACITY] = record;
    for (const subscriber of this.#subscribers) subscriber.onRecord(record, this.#recordCount);
  }

  /**
   * Replays the records after `cursor`, then delivers new ones. Without a cursor, nothing is replayed. With a cursor
   * from before a restart, all retained records are. Returns a disposer.
   */
  subscribe(cursor: RunCursor | undefined, subscriber: RunSubscriber): () => void {
    const isCursorValid = cursor?.journal === this.#id && Number.isSafeInteger(cursor.position);
    const requestedPosition = cursor === undefined ? this.#recordCount : isCursorValid ? cursor.position : 0;
    const position = Math.min(
      this.#recordCount,
      Math.max(requestedPosition, 0, this.#recordCount - RUN_EVENT_CAPACITY),
    );
    subscriber.onSubscribe({ journal: this.#id, position });
    for (let index = position; index < this.#recordCount; index++)
      subscriber.onRecord(this.#ringBuffer[index % RUN_EVENT_CAPACITY] as RunRecord, index + 1);
    this.#subscribers.add(subscriber);
    return () => void this.#subscribers.delete(subscriber);
  }
}
