import { createRequire } from "node:module";
import { Worker } from "node:worker_threads";
import { createRuntimeClosedError, deserializeError, type PedelecError } from "../core/errors.ts";
import type {
  Batch,
  DatabaseSettings,
  Operation,
  OperationArgument,
  OperationResult,
  ReadName,
  Reply,
  WriteName,
} from "./database/database.ts";
import { toStoreError } from "./errors.ts";

const MAX_BATCH_WRITES = 256;
const MAX_BATCH_READS = 64;

interface PendingOperation {
  operation: Operation;
  resolve(value: unknown): void;
  reject(error: PedelecError): void;
}

/**
 * Sends operations to the database's thread, which starts on first use and keeps the process alive only while it is
 * busy. One batch is in flight at a time, so the writes that arrive meanwhile share one transaction.
 */
export class DatabaseClient {
  readonly #settings: DatabaseSettings;
  readonly #writes: PendingOperation[] = [];
  readonly #reads: PendingOperation[] = [];
  #inFlight: { writes: PendingOperation[]; reads: PendingOperation[] } | undefined;
  #onIdle: (() => void) | undefined;
  #thread: Worker | undefined;
  #threadExited: Promise<unknown> | undefined;
  /** The thread is never restarted, because its lock was released and other processes may have taken over its runs. */
  #terminalError: PedelecError | undefined;

  constructor(settings: DatabaseSettings) {
    this.#settings = settings;
  }

  /** Why no operation can succeed any longer, if that is so. */
  get terminalError(): PedelecError | undefined {
    return this.#terminalError;
  }

  /** Resolves once the write is committed. */
  write<Name extends WriteName>(name: Name, argument: OperationArgument<Name>): Promise<OperationResult<Name>> {
    return this.#enqueue(this.#writes, { name, argument }) as Promise<OperationResult<Name>>;
  }

  read<Name extends ReadName>(name: Name, argument: OperationArgument<Name>): Promise<OperationResult<Name>> {
    return this.#enqueue(this.#reads, { name, argument }) as Promise<OperationResult<Name>>;
  }

  /** Rejects new operations, and completes the pending ones. */
  async close(): Promise<void> {
    this.#terminalError ??= createRuntimeClosedError();
    if (this.#inFlight || this.#hasQueuedOperations)
      await new Promise<void>((resolve) => {
        this.#onIdle = resolve;
      });
    this.#thread?.ref();
    this.#thread?.postMessage(null);
    await this.#threadExited;
  }

  get #hasQueuedOperations(): boolean {
    return this.#writes.length + this.#reads.length > 0;
  }

  #enqueue(queue: PendingOperation[], operation: Operation): Promise<unknown> {
    if (this.#terminalError) return Promise.reject(this.#terminalError);
    if (!this.#hasQueuedOperations) process.nextTick(() => this.#sendBatch());
    return new Promise((resolve, reject) => queue.push({ operation, resolve, reject }));
  }

  #sendBatch(): void {
    if (this.#inFlight) return;
    if (!this.#hasQueuedOperations) return this.#onIdle?.();
    const writes = this.#writes.splice(0, MAX_BATCH_WRITES);
    const reads = this.#reads.splice(0, MAX_BATCH_READS);
    this.#inFlight = { writes, reads };
    const batch: Batch = { writes: writes.map(getOperation), reads: reads.map(getOperation) };
    try {
      this.#thread ??= this.#startThread();
      this.#thread.ref();
      this.#thread.postMessage(batch);
    } catch (cause) {
      // The thread could not start, as when descriptors run out. The next batch tries again.
      const error = toStoreError(cause, this.#settings.directory).toJSON();
      this.#handleReplies([...writes, ...reads].map(() => ({ error })));
    }
  }

  #startThread(): Worker {
    // The host's flags, such as --input-type or a loader, must not apply to the thread.
    const options = { workerData: this.#settings, execArgv: [] };
    const thread = new Worker(createRequire(import.meta.url).resolve("#runs/thread"), options);
    thread.on("message", (replies: Reply[]) => this.#handleReplies(replies));
    thread.on("error", (error) => this.#rejectAll(toStoreError(error, this.#settings.directory)));
    this.#threadExited = new Promise((resolve) => thread.once("exit", resolve));
    return thread;
  }

  #handleReplies(replies: Reply[]): void {
    if (!this.#inFlight) return;
    const operations = [...this.#inFlight.writes, ...this.#inFlight.reads];
    this.#inFlight = undefined;
    this.#thread?.unref();
    for (const [index, reply] of replies.entries()) {
      if ("error" in reply) operations[index]?.reject(deserializeError(reply.error));
      else operations[index]?.resolve(reply.value);
    }
    this.#reads.unshift(...operations.slice(replies.length));
    this.#sendBatch();
  }

  #rejectAll(error: PedelecError): void {
    this.#terminalError ??= error;
    const { writes = [], reads = [] } = this.#inFlight ?? {};
    this.#inFlight = undefined;
    for (const { reject } of [...writes, ...reads, ...this.#writes.splice(0), ...this.#reads.splice(0)]) reject(error);
    this.#onIdle?.();
  }
}

function getOperation({ operation }: PendingOperation): Operation {
  return operation;
}
