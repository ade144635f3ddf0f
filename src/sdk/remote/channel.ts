import { platform } from "#socket";
import { PedelecError } from "../../core/errors.ts";
import { createCancelledError } from "../../core/outcome.ts";
import type { RunRecord } from "../../core/run.ts";
import type { MethodName } from "../../core/service-methods.ts";
import type { ThreadClient } from "../../core/threads.ts";
import type { ServerMessage } from "../../core/websocket/messages.ts";
import { CallTracker } from "./calls.ts";
import { ClientConnection } from "./connection.ts";
import { ClientSubscriptions } from "./subscriptions.ts";

/** How long a request waits for a previously reachable service, which may be restarting. */
const RECONNECT_TIMEOUT_MS = 3000;
const MIN_RETRY_DELAY_MS = 50;
const MAX_RETRY_DELAY_MS = 2000;
/** How long `close` waits for the service to confirm cancellations. */
const CANCEL_TIMEOUT_MS = 5000;

type Timer = ReturnType<typeof setTimeout>;

/** Maintains a connection while there are requests or subscriptions, and reconnects with exponential backoff. */
export class Channel {
  readonly #url: string;
  readonly #token: string;
  readonly #calls = new CallTracker(() => this.#handleRequestSettled());
  readonly #subscriptions = new ClientSubscriptions((id) => this.#calls.getHooks(id)?.handleTool);
  #connection: ClientConnection | undefined;
  #retryTimer: Timer | undefined;
  #retryDelayMs = MIN_RETRY_DELAY_MS;
  #hasEverConnected = false;
  /** The time at which a request started waiting for a connection. */
  #waitingSince: number | undefined;
  #pendingAttachmentCount = 0;
  #lastId = 0;
  #closePromise: Promise<void> | undefined;
  #onDrained: (() => void) | undefined;

  constructor(url: string, token: string) {
    this.#url = url;
    this.#token = token;
  }

  call(method: MethodName, args: readonly unknown[]): Promise<unknown> {
    if (this.#closePromise) return Promise.reject(createClientClosedError());
    const response = this.#calls.add(++this.#lastId, method, args);
    this.#ensureConnection();
    return response;
  }

  subscribeToRuns(listener: (record: RunRecord) => void): () => void {
    const id = ++this.#lastId;
    this.#subscriptions.subscribeToRuns(id, listener);
    if (!this.#closePromise) this.#ensureConnection();
    return () => this.#subscriptions.unsubscribe(id);
  }

  async attachThread(threadId: string, client: ThreadClient): Promise<() => void> {
    if (this.#closePromise) throw createClientClosedError();
    const id = ++this.#lastId;
    this.#pendingAttachmentCount++;
    this.#ensureConnection();
    await this.#subscriptions.attachThread(id, threadId, client).finally(() => {
      this.#pendingAttachmentCount--;
      this.#handleRequestSettled();
    });
    return () => this.#subscriptions.unsubscribe(id);
  }

  close(drainMs: number): Promise<void> {
    this.#closePromise ??= this.#drainAndClose(drainMs);
    return this.#closePromise;
  }

  get #hasPendingRequests(): boolean {
    return this.#calls.size + this.#pendingAttachmentCount > 0;
  }

  #ensureConnection(): void {
    if (!this.#connection?.isReady && this.#hasPendingRequests) this.#waitingSince ??= performance.now();
    if (!this.#connection) this.#connect();
    this.#connection?.setReferenced(this.#hasPendingRequests);
  }

  #handleRequestSettled(): void {
    if (this.#calls.isDrained) this.#onDrained?.();
    if (this.#hasPendingRequests) return;
    this.#waitingSince = undefined;
    this.#connection?.setReferenced(false);
  }

  #connect(): void {
    clearTimeout(this.#retryTimer);
    const connection: ClientConnection = new ClientConnection(this.#url, this.#token, {
      onReady: () => {
        this.#hasEverConnected = true;
        this.#waitingSince = undefined;
        this.#retryDelayMs = MIN_RETRY_DELAY_MS;
        // Subscribe first, so that listeners receive the records of the calls that were waiting.
        this.#subscriptions.handleConnect(connection);
        this.#calls.handleConnect(connection);
      },
      onMessage: (message) => this.#handleMessage(message),
      onClose: (error) => this.#handleDisconnect(error),
    });
    this.#connection = connection;
    connection.setReferenced(this.#hasPendingRequests);
  }

  #handleMessage(message: ServerMessage): void {
    if (!("id" in message && this.#calls.handleMessage(message))) this.#subscriptions.handleMessage(message);
  }

  #handleDisconnect(error: PedelecError): void {
    const wasReady = this.#connection?.isReady;
    const isHandshakeRejected = !wasReady && error.code !== "CORE_RUNTIME_UNAVAILABLE";
    const waitedMs = performance.now() - (this.#waitingSince ?? performance.now());
    this.#connection = undefined;
    this.#calls.handleDisconnect(error);
    if (wasReady || isHandshakeRejected || !this.#hasEverConnected || waitedMs >= RECONNECT_TIMEOUT_MS)
      this.#rejectPendingRequests(error);
    // Last, because it runs application code, which may send new requests.
    this.#subscriptions.handleDisconnect(error);
    if (isHandshakeRejected) this.#subscriptions.failAllAttachments(error);
    if (
      this.#connection ||
      isHandshakeRejected ||
      (this.#closePromise ? this.#calls.isDrained : !this.#hasPendingRequests && this.#subscriptions.size === 0)
    )
      return;
    // Jitter prevents a thundering herd after a restart.
    this.#retryTimer = setTimeout(() => this.#connect(), this.#retryDelayMs * (0.5 + Math.random() / 2));
    this.#retryDelayMs = Math.min(this.#retryDelayMs * 2, MAX_RETRY_DELAY_MS);
    if (!this.#hasPendingRequests) platform.unref(this.#retryTimer);
  }

  #rejectPendingRequests(error: PedelecError): void {
    this.#calls.rejectAll(error);
    this.#subscriptions.rejectPendingAttachments(error);
  }

  async #drainAndClose(drainMs: number): Promise<void> {
    await this.#waitForDrain(drainMs);
    if (!this.#calls.isDrained && this.#connection?.isReady) {
      this.#connection.send({ type: "cancelAll" });
      await this.#waitForDrain(CANCEL_TIMEOUT_MS);
    }
    this.#calls.rejectAll(
      this.#calls.isDrained ? createClientClosedError() : createCancelledError("the client was closed"),
    );
    this.#subscriptions.rejectPendingAttachments(createClientClosedError());
    this.#connection?.close(createClientClosedError());
    clearTimeout(this.#retryTimer);
  }

  #waitForDrain(timeoutMs: number): Promise<void> {
    if (this.#calls.isDrained) return Promise.resolve();
    return new Promise((resolve) => {
      const timer = setTimeout(resolve, timeoutMs);
      this.#onDrained = () => {
        clearTimeout(timer);
        resolve();
      };
    });
  }
}

function createClientClosedError(): PedelecError {
  return new PedelecError("CORE_RUNTIME_UNAVAILABLE", "The client is closed.");
}
