import { MAX_LIST_LENGTH } from "../../core/limits.ts";
import { PendingRequests } from "../../core/pending-requests.ts";
import type { SessionStatus, ThreadClient } from "../../core/threads.ts";
import type { ToolHandler } from "../../core/tool-handler.ts";
import { InvalidToolArgumentsError, isToolName } from "../../core/tools.ts";
import {
  type ClientMessage,
  createMalformedFrameError,
  type RunCursor,
  type ServerMessage,
} from "../../core/websocket/messages.ts";
import type { AuthorizedService } from "../../service/auth/authorized-service.ts";
import type { Outbox } from "./outbox.ts";

type AttachMessage = Extract<ClientMessage, { type: "attach" }>;
type ResponseMessage = Extract<ClientMessage, { type: "answer" }>;

/** One client's subscriptions to runs and Threads, and the requests that its Threads and runs have sent to it. */
export class Subscriptions {
  readonly #service: AuthorizedService;
  readonly #outbox: Outbox;
  readonly #disposers = new Map<number, () => void>();
  /** Tool calls and permission requests that the client has not responded to. */
  readonly #pendingRequests: PendingRequests = new PendingRequests({
    onAbort: (requests) => {
      for (const { id } of requests) {
        this.#outbox.send({ type: "abandon", id });
        this.#pendingRequests.reject(id, new Error("the call was aborted"));
      }
    },
  });
  #requestCount = 0;
  #runSubscriptionId = Number.NaN;

  constructor(service: AuthorizedService, outbox: Outbox) {
    this.#service = service;
    this.#outbox = outbox;
  }

  /** A client may subscribe only once, so that it cannot multiply the cost of other clients' runs. */
  subscribeToRuns(id: number, cursor: RunCursor | undefined): void {
    if (this.#disposers.has(this.#runSubscriptionId)) throw createMalformedFrameError("runs are watched already");
    // A replay reads the whole log, so a client gets one for each connection.
    if (cursor !== undefined && !Number.isNaN(this.#runSubscriptionId))
      throw createMalformedFrameError("only the first subscription to runs takes a bookmark");
    this.#assertIdUnused(id);
    this.#runSubscriptionId = id;
    this.#disposers.set(
      id,
      this.#service.subscribeToRuns(cursor, {
        onSubscribe: (bookmark) => this.#outbox.send({ type: "watching", id, bookmark }),
        onRecord: (record, position) => this.#outbox.send({ type: "record", id, record, position }),
      }),
    );
  }

  attachThread(message: AttachMessage): Promise<SessionStatus> {
    const { id, threadId, tools } = message;
    if (!Array.isArray(tools) || tools.length > MAX_LIST_LENGTH || !tools.every(isToolName))
      throw createMalformedFrameError("an attachment has no list of tools");
    this.#assertIdUnused(id);
    const attaching = this.#service.attachThread(threadId, this.#createThreadClient(message));
    this.#disposers.set(id, () => void attaching.then((detach) => detach()).catch(() => {}));
    return attaching
      .then(async () => (await this.#service.getThread(threadId)).status)
      .catch((error: unknown) => {
        this.unsubscribe(id);
        throw error;
      });
  }

  unsubscribe(id: number): void {
    this.#disposers.get(id)?.();
    this.#disposers.delete(id);
  }

  handleResponse({ id, value, failure, argumentProblems }: ResponseMessage): void {
    if (failure === undefined)
      this.#pendingRequests.resolve(id, value instanceof Buffer ? value.toString() : (JSON.stringify(value) ?? ""));
    else if (Array.isArray(argumentProblems)) {
      const problems = argumentProblems.filter((problem) => typeof problem === "string");
      this.#pendingRequests.reject(id, new InvalidToolArgumentsError(problems));
    } else this.#pendingRequests.reject(id, new Error(typeof failure === "string" ? failure : "its handler threw"));
  }

  /** Forwards tool calls to the client. `attachment` is the id of its `attach`, or of its run's `call`. */
  createToolHandler(attachment: number): ToolHandler {
    return (name, argsJson, signal, context) =>
      this.#sendRequest((id) => ({ type: "tool", id, attachment, name, argsJson, context }), signal);
  }

  close(): void {
    for (const id of this.#disposers.keys()) this.unsubscribe(id);
    this.#pendingRequests.rejectAll(new Error("the connection to its application was lost"));
  }

  #assertIdUnused(id: number): void {
    if (this.#disposers.has(id)) throw createMalformedFrameError("a listener's id is in use");
  }

  #createThreadClient({ id: attachment, tools, asks }: AttachMessage): ThreadClient {
    const askPermission: ThreadClient["askPermission"] = (request) =>
      this.#sendRequest((id) => ({ type: "permission", id, attachment, request })).then(
        (granted) => granted === "true",
        () => false,
      );
    return {
      tools,
      onEvent: (event) => this.#outbox.send({ type: "event", id: attachment, event }),
      callTool: this.createToolHandler(attachment),
      askPermission: asks ? askPermission : undefined,
    };
  }

  /** Resolves to the JSON text of the answer. */
  async #sendRequest(createMessage: (id: number) => ServerMessage, signal?: AbortSignal): Promise<string> {
    const id = ++this.#requestCount;
    this.#outbox.send(createMessage(id));
    return this.#pendingRequests.add({ id, signal }) as Promise<string>;
  }
}
