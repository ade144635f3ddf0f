import { deserializeError, type PedelecError } from "../../core/errors.ts";
import { parseJsonText } from "../../core/json-text.ts";
import { PendingRequests } from "../../core/pending-requests.ts";
import type { RunRecord } from "../../core/run.ts";
import type { SessionStatus, ThreadClient } from "../../core/threads.ts";
import type { ToolHandler } from "../../core/tool-handler.ts";
import { InvalidToolArgumentsError, MAX_TOOL_FAILURE_LENGTH, truncateProblems } from "../../core/tools.ts";
import type { RunCursor, ServerMessage } from "../../core/websocket/messages.ts";
import type { ClientConnection } from "./connection.ts";

type ToolMessage = Extract<ServerMessage, { type: "tool" }>;

interface Attachment {
  threadId: string;
  client: ThreadClient;
  /** The most recent status that the client has received. */
  status?: SessionStatus;
}

/** All run listeners share one subscription. Other ids start at 1. */
const RUN_SUBSCRIPTION_ID = 0;

/** Run listeners and attached Sessions. They outlive a connection, and are resubscribed on each new one. */
export class ClientSubscriptions {
  readonly #runListeners = new Map<number, (record: RunRecord) => void>();
  readonly #attachments = new Map<number, Attachment>();
  /** The `attach` calls that the service has not yet confirmed. */
  readonly #pendingAttachments = new PendingRequests();
  /** For the tool and permission handlers in progress, by the service's request id. */
  readonly #handlerAbortControllers = new Map<number, AbortController>();
  readonly #getRunHandler: (callId: number) => ToolHandler | undefined;
  #connection: ClientConnection | undefined;
  /** The position from which the next connection resumes the run records. */
  #cursor: RunCursor | undefined;

  constructor(getRunHandler: (callId: number) => ToolHandler | undefined) {
    this.#getRunHandler = getRunHandler;
  }

  get size(): number {
    return this.#runListeners.size + this.#attachments.size;
  }

  subscribeToRuns(id: number, listener: (record: RunRecord) => void): void {
    this.#runListeners.set(id, listener);
    if (this.#runListeners.size > 1) return;
    this.#cursor = undefined;
    this.#connection?.send({ type: "watchRuns", id: RUN_SUBSCRIPTION_ID });
  }

  async attachThread(id: number, threadId: string, client: ThreadClient): Promise<void> {
    const attachment = { threadId, client };
    this.#sendAttach(id, attachment);
    this.#attachments.set(id, attachment);
    await this.#pendingAttachments.add({ id });
  }

  unsubscribe(id: number): void {
    if (this.#attachments.delete(id)) this.#connection?.send({ type: "unwatch", id });
    if (this.#runListeners.delete(id) && this.#runListeners.size === 0)
      this.#connection?.send({ type: "unwatch", id: RUN_SUBSCRIPTION_ID });
  }

  handleConnect(connection: ClientConnection): void {
    this.#connection = connection;
    if (this.#runListeners.size > 0)
      connection.send({ type: "watchRuns", id: RUN_SUBSCRIPTION_ID, bookmark: this.#cursor });
    for (const [id, attachment] of this.#attachments) this.#sendAttach(id, attachment);
  }

  handleDisconnect(cause: PedelecError): void {
    this.#connection = undefined;
    for (const controller of this.#handlerAbortControllers.values()) controller.abort(cause);
    this.#handlerAbortControllers.clear();
  }

  /** Rejects the `attachThread` calls that are still pending. */
  rejectPendingAttachments(error: PedelecError): void {
    for (const { id } of this.#pendingAttachments) this.#handleAttachError(id, error);
  }

  /** Reports to every Session that the service rejected the reconnection, which is not retried. */
  failAllAttachments(error: PedelecError): void {
    for (const id of [...this.#attachments.keys()]) this.#handleAttachError(id, error);
  }

  handleMessage(message: ServerMessage): void {
    switch (message.type) {
      case "watching":
        this.#cursor = message.bookmark;
        return;
      case "record":
        if (this.#cursor) this.#cursor.position = message.position;
        for (const listener of [...this.#runListeners.values()]) listener(message.record);
        return;
      case "event": {
        const attachment = this.#attachments.get(message.id);
        if (attachment && message.event.type === "status") attachment.status = message.event.status;
        return attachment?.client.onEvent(message.event);
      }
      case "result":
        return this.#handleAttachResult(message.id, message.value as SessionStatus);
      case "error":
        return this.#handleAttachError(message.id, deserializeError(message.error));
      case "tool":
        return void this.#handleRequest(message.id, (signal) => this.#callTool(message, signal));
      case "permission":
        return void this.#handleRequest(message.id, () =>
          this.#getClient(message.attachment).askPermission?.(message.request),
        );
      case "abandon":
        this.#handlerAbortControllers.get(message.id)?.abort();
        this.#handlerAbortControllers.delete(message.id);
    }
  }

  #sendAttach(id: number, { threadId, client: { tools, askPermission } }: Attachment): void {
    this.#connection?.send({ type: "attach", id, threadId, tools, asks: askPermission !== undefined });
  }

  #handleAttachResult(id: number, status: SessionStatus): void {
    const attachment = this.#attachments.get(id);
    if (!attachment) return;
    const { client, status: previousStatus } = attachment;
    attachment.status = status;
    if (this.#pendingAttachments.get(id)) return this.#pendingAttachments.resolve(id, undefined);
    // Emit a status change that happened while disconnected.
    if (status === previousStatus) return;
    client.onEvent({ type: "status", status });
    if (status === "ended") client.onEvent({ type: "ended" });
  }

  #handleAttachError(id: number, error: PedelecError): void {
    const attachment = this.#attachments.get(id);
    if (this.#pendingAttachments.get(id)) this.#pendingAttachments.reject(id, error);
    else if (error.code === "THREAD_NOT_FOUND") this.#handleAttachResult(id, "ended");
    // For example, the service is shutting down. The next connection retries.
    else return attachment?.client.onEvent({ type: "error", error: error.toJSON() });
    this.#attachments.delete(id);
  }

  #getClient(attachmentId: number): ThreadClient {
    const attachment = this.#attachments.get(attachmentId);
    if (!attachment) throw new Error("its Session or run has ended");
    return attachment.client;
  }

  async #callTool({ attachment, name, args, context }: ToolMessage, signal: AbortSignal): Promise<unknown> {
    const call = [name, JSON.stringify(args), signal, context] as const;
    const runHandler = this.#getRunHandler(attachment);
    return parseJsonText(await (runHandler ? runHandler(...call) : this.#getClient(attachment).callTool(...call)));
  }

  async #handleRequest(id: number, handle: (signal: AbortSignal) => unknown): Promise<void> {
    const controller = new AbortController();
    const { signal } = controller;
    this.#handlerAbortControllers.set(id, controller);
    try {
      const value = await handle(signal);
      if (!signal.aborted) this.#connection?.send({ type: "answer", id, value });
    } catch (error) {
      const failure = `${(error as Error)?.message}`.slice(0, MAX_TOOL_FAILURE_LENGTH);
      const argumentProblems =
        error instanceof InvalidToolArgumentsError ? truncateProblems(error.problems) : undefined;
      if (!signal.aborted) this.#connection?.send({ type: "answer", id, failure, argumentProblems });
    }
    // After a reconnection, `id` may identify a request on the new connection.
    if (!signal.aborted) this.#handlerAbortControllers.delete(id);
  }
}
