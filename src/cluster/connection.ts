import { setImmediate, setTimeout as sleep } from "node:timers/promises";
import type { Queue } from "bullmq";
import type { Redis } from "ioredis";
import { deserializeError, type PedelecError } from "../core/errors.ts";
import { MIB } from "../core/limits.ts";
import { PendingRequests } from "../core/pending-requests.ts";
import { describeRedisTarget, type RedisTarget } from "../core/redis-options.ts";
import {
  type Commands,
  createUnavailableError,
  encodeJson,
  type JobData,
  type JobUpdate,
  KEY_PREFIX,
  type Message,
  QUEUE_NAME,
  type Request,
  type RunMessage,
  type RunResponse,
  toPedelecError,
} from "./protocol.ts";
import { createRedisClient, getKey, loadBullMq, RETRY_DELAY_MS, readScript, SCRIPT_KEYS } from "./redis.ts";

export const DEFAULT_HEARTBEAT_MS = 1000;
/** The timeout for a Redis that does not respond, and for a cluster without nodes. It is halved while disconnected. */
export const TIMEOUT_HEARTBEATS = 10;
/** Redis serves no other client during a batch. */
const MAX_BATCH_COMMANDS = 256;
const MAX_BATCH_BYTES = MIB;

export interface ConnectionOptions {
  redis: RedisTarget;
  /** Timeouts are counted in heartbeats, so that they do not elapse while the event loop is blocked. */
  heartbeatMs: number;
  leaseHeartbeats: number;
  onMessage(message: RunMessage): void;
  onRequest(request: Request): unknown;
  onHeartbeat(): void;
  /** Called when a job has been returned to the queue. */
  onJobResumed?(): void;
  /** Called once, unless `close` ended the connection. */
  onDisconnect(error: PedelecError): void;
}

interface QueuedCommand {
  id: number;
  args: (string | number | boolean)[];
  byteCount: number;
}

/**
 * One membership of the cluster. It applies commands and delivers messages in order and exactly once, across socket
 * reconnections. It ends permanently when its lease expires, or Redis is unreachable, restarts or fails over.
 */
export class Connection {
  readonly id: string = crypto.randomUUID().replaceAll("-", "").slice(-15);
  readonly redis: Redis;
  readonly queue: Queue<JobData, RunResponse | undefined>;
  /** As of the last batch. */
  nodeIds: readonly string[] = [];
  /** Whether Redis has accepted this membership. */
  hasJoined = false;
  /** Whether it was Redis that ended this membership, so that a new one can be expected to succeed. */
  wasEvicted = false;
  readonly #options: ConnectionOptions;
  readonly #controller = new AbortController();
  readonly #reader: Redis;
  readonly #heartbeatTimer: NodeJS.Timeout;
  readonly #pending: PendingRequests<{ id: number; signal?: AbortSignal }> = new PendingRequests({
    onAbort: (requests, reason) => {
      for (const { id } of requests) this.#pending.reject(id, reason);
    },
    onSettled: () => this.unref(),
  });
  readonly #nodeRequests = new Map<number, string>();
  readonly #commands: QueuedCommand[] = [];
  #onCommand: (() => void) | undefined;
  #lastId = 0;
  #referenceCount = 0;
  #inboxCursor = "0-0";
  #missedHeartbeats = 0;
  #readerProgress = { bytesRead: 0, idleHeartbeats: 0 };
  #lastError: string | undefined;

  /** Evicts `previousId` first, so that runs which were reported as lost do not start later. */
  constructor(options: ConnectionOptions, previousId?: string) {
    this.#options = options;
    const onError = (error: Error): void => this.#handleSocketError(error);
    this.redis = createRedisClient(options.redis, this.signal).on("error", onError);
    this.#reader = createRedisClient(options.redis, this.signal).on("error", onError);
    this.redis.defineCommand("applyBatch", { numberOfKeys: SCRIPT_KEYS.length, lua: readScript() });
    this.queue = new (loadBullMq().Queue)<JobData, RunResponse | undefined>(QUEUE_NAME, {
      connection: this.redis,
      prefix: KEY_PREFIX,
      skipVersionCheck: true,
      skipWaitingForReady: true,
      streams: { events: { maxLen: 100 } },
    }).on("error", () => {});
    this.#heartbeatTimer = setInterval(() => this.#handleHeartbeat(), options.heartbeatMs).unref();
    if (previousId) this.send("evict", previousId);
    this.#sendBatches().catch((error) => this.#disconnect(toPedelecError(error)));
  }

  /** Fires when the connection ends, with the error as its reason. */
  get signal(): AbortSignal {
    return this.#controller.signal;
  }

  /** Keeps the process alive until a matching `unref`. */
  ref(): void {
    if (this.#referenceCount++ === 0) this.#heartbeatTimer.ref();
  }

  unref(): void {
    if (--this.#referenceCount === 0) this.#heartbeatTimer.unref();
  }

  /** Queues a command. Returns its id. */
  send<Name extends keyof Commands>(name: Name, ...args: Parameters<Commands[Name]>): number {
    let byteCount = 0;
    for (const argument of args) if (typeof argument === "string") byteCount += argument.length;
    if (!this.signal.aborted) this.#commands.push({ id: ++this.#lastId, args: [name, ...args], byteCount });
    this.#onCommand?.();
    return this.#lastId;
  }

  call<Name extends keyof Commands>(
    name: Name,
    ...args: Parameters<Commands[Name]>
  ): Promise<ReturnType<Commands[Name]>> {
    return this.#waitForResult(this.send(name, ...args));
  }

  /** Sends `request` to a member. Rejects with `NodeLeftError` if that was a node, and it leaves the cluster. */
  async request<Value>(recipientId: string, request: Request, signal?: AbortSignal): Promise<Value> {
    signal?.throwIfAborted();
    const id = ++this.#lastId;
    this.send("send", recipientId, encodeJson(["request", id, this.id, request]));
    if (this.nodeIds.includes(recipientId)) this.#nodeRequests.set(id, recipientId);
    return this.#waitForResult<Value>(id, signal).finally(() => this.#nodeRequests.delete(id));
  }

  /** Executes a Redis or BullMQ operation, and rejects if the connection ends first. ioredis may resend it. */
  execute<Value>(operation: () => Promise<Value>): Promise<Value> {
    const id = ++this.#lastId;
    if (this.signal.aborted) return Promise.reject(this.signal.reason);
    operation().then(
      (value) => this.#pending.resolve(id, value),
      (error) => this.#pending.reject(id, error),
    );
    return this.#waitForResult(id);
  }

  /** Leaves the cluster, waiting at most one heartbeat for Redis. Pending calls reject with `reason`. */
  async close(reason: PedelecError): Promise<void> {
    if (this.hasJoined) {
      const timeout = sleep(this.#options.heartbeatMs, undefined, { ref: false });
      await Promise.race([this.call("evict", this.id).catch(() => {}), timeout]);
    }
    this.#destroy(reason);
  }

  #waitForResult<Value>(id: number, signal?: AbortSignal): Promise<Value> {
    if (this.signal.aborted) return Promise.reject(this.signal.reason);
    this.ref();
    return this.#pending.add({ id, signal }) as Promise<Value>;
  }

  async #sendBatches(): Promise<void> {
    const { heartbeatMs, leaseHeartbeats } = this.#options;
    const redis = this.redis as Redis & { applyBatch(args: unknown[]): Promise<string | null> };
    for (let batchNumber = 0; !this.signal.aborted; batchNumber++) {
      // The first batch is empty, since resending it after an eviction would apply its commands again.
      const batch = batchNumber === 0 ? [] : await this.#takeBatch();
      const args: unknown[] = [...SCRIPT_KEYS, this.id, batchNumber, heartbeatMs * leaseHeartbeats, this.#inboxCursor];
      for (const command of batch) args.push(command.args.length, ...command.args);
      const reply = await this.#retryUntilClosed(() => redis.applyBatch(args));
      if (reply === null) {
        this.wasEvicted = true;
        throw createUnavailableError("The connection's lease expired, or Redis restarted or failed over.");
      }
      if (!this.hasJoined) this.#readInbox().catch((error) => this.#disconnect(toPedelecError(error)));
      this.#handleReply(batch, JSON.parse(reply));
    }
  }

  async #takeBatch(): Promise<QueuedCommand[]> {
    if (this.#commands.length === 0) await new Promise<void>((resolve) => (this.#onCommand = resolve));
    this.#onCommand = undefined;
    // Includes the commands of the rest of this event loop iteration.
    await setImmediate();
    let byteCount = 0;
    const endIndex = this.#commands.findIndex((command, index) => {
      byteCount += command.byteCount;
      return index === MAX_BATCH_COMMANDS || (index > 0 && byteCount > MAX_BATCH_BYTES);
    });
    return this.#commands.splice(0, endIndex === -1 ? Infinity : endIndex);
  }

  #handleReply(batch: QueuedCommand[], reply: { results?: unknown[]; jobUpdates?: JobUpdate[]; nodeIds?: string[] }) {
    this.hasJoined = true;
    this.#missedHeartbeats = 0;
    this.#lastError = undefined;
    this.nodeIds = reply.nodeIds ?? [];
    for (const update of reply.jobUpdates ?? []) this.#updateJob(update);
    for (const [index, { id }] of batch.entries()) this.#pending.resolve(id, reply.results?.[index]);
    for (const [id, nodeId] of this.#nodeRequests) {
      if (!this.nodeIds.includes(nodeId)) this.#pending.reject(id, new NodeLeftError());
    }
  }

  /** A failure is ignored: the job is in another state, and the node that fetches it corrects that. */
  #updateJob([type, runId, value]: JobUpdate): void {
    const job = new (loadBullMq().Job)(this.queue, "", {}, {}, runId);
    this.execute<unknown>(() => {
      if (type === "remove") return this.queue.remove(runId);
      if (type === "prioritize") return job.changePriority({ priority: value });
      return value > 0 ? job.changeDelay(value) : job.promote();
    }).catch(() => {});
    if (type === "resume" && value === 0) this.#options.onJobResumed?.();
  }

  async #readInbox(): Promise<void> {
    const [key, { heartbeatMs }] = [getKey(`inbox:${this.id}`), this.#options];
    for (let unacknowledgedBytes = 0; ;) {
      const streams = await this.#retryUntilClosed(() =>
        this.#reader.xread("COUNT", 32, "BLOCK", heartbeatMs, "STREAMS", key, this.#inboxCursor),
      );
      for (const [entryId, [, json = ""]] of streams?.[0]?.[1] ?? []) {
        this.#inboxCursor = entryId;
        unacknowledgedBytes += json.length;
        for (const message of JSON.parse(json)) this.#handleMessage(message);
      }
      if (unacknowledgedBytes < MIB) continue;
      unacknowledgedBytes = 0;
      this.send("heartbeat");
    }
  }

  #handleMessage(message: Message): void {
    if (message[0] === "request") return void this.#respond(message[1], message[2], message[3]);
    if (message[0] !== "response") return this.#options.onMessage(message);
    const [, requestId, response] = message;
    if (response.error) this.#pending.reject(requestId, deserializeError(response.error));
    else this.#pending.resolve(requestId, response.value);
  }

  async #respond(requestId: number, senderId: string, request: Request): Promise<void> {
    try {
      this.send(
        "send",
        senderId,
        encodeJson(["response", requestId, { value: await this.#options.onRequest(request) }]),
      );
    } catch (error) {
      this.send("send", senderId, encodeJson(["response", requestId, { error: toPedelecError(error).toJSON() }]));
    }
  }

  async #retryUntilClosed<Value>(operation: () => Promise<Value>): Promise<Value> {
    for (;;) {
      try {
        const value = await operation();
        this.signal.throwIfAborted();
        return value;
      } catch (error) {
        this.signal.throwIfAborted();
        this.#lastError = (error as Error).message;
        await sleep(RETRY_DELAY_MS, undefined, { ref: false });
      }
    }
  }

  #handleSocketError(error: NodeJS.ErrnoException & { command?: { name: string } }): void {
    // A host with several addresses fails with an error that has only a code.
    this.#lastError = error.message || error.code;
    // ioredis would continue in database 0, which may be another cluster's.
    if (error.command?.name === "select") this.#disconnect(this.#createUnreachableError());
  }

  #handleHeartbeat(): void {
    this.#missedHeartbeats += this.redis.status === "ready" && this.#lastError === undefined ? 1 : 2;
    if (this.#missedHeartbeats > TIMEOUT_HEARTBEATS) return this.#disconnect(this.#createUnreachableError());
    // A network can drop the reader's socket silently, while batches succeed on the other.
    const bytesRead = this.#reader.stream?.bytesRead ?? 0;
    if (bytesRead !== this.#readerProgress.bytesRead) this.#readerProgress = { bytesRead, idleHeartbeats: 0 };
    else if (++this.#readerProgress.idleHeartbeats % TIMEOUT_HEARTBEATS === 0) this.#reader.stream?.destroy();
    this.send("heartbeat");
    this.#options.onHeartbeat();
  }

  #createUnreachableError(): PedelecError {
    const cause = this.#lastError?.replace(/\.$/, "") ?? "it does not respond";
    return createUnavailableError(`Redis at ${describeRedisTarget(this.#options.redis)} is unavailable: ${cause}.`);
  }

  #disconnect(error: PedelecError): void {
    if (this.signal.aborted) return;
    this.#destroy(error);
    this.#options.onDisconnect(error);
  }

  #destroy(reason: PedelecError): void {
    clearInterval(this.#heartbeatTimer);
    this.#controller.abort(reason);
    this.#pending.rejectAll(reason);
  }
}

export class NodeLeftError extends Error {}
