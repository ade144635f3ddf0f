import { setMaxListeners } from "node:events";
import { PedelecError } from "../../core/errors.ts";
import { decodeJsonText } from "../../core/json-text.ts";
import { MAX_STDIN_CHUNK_BYTES } from "../../core/limits.ts";
import { createCancelledError } from "../../core/outcome.ts";
import type { RunHooks, RunOutcome } from "../../core/run.ts";
import type { RunRequest } from "../../core/service.ts";
import { invokeMethod, METHOD_PARAMETERS, type ParameterKind, takesRunInput } from "../../core/service-methods.ts";
import { validateObject } from "../../core/validators.ts";
import { type CallMessage, type ClientMessage, createMalformedFrameError } from "../../core/websocket/messages.ts";
import type { AuthorizedService } from "../../service/auth/authorized-service.ts";
import type { ReadThrottle } from "../read-throttle.ts";
import type { BatchLease } from "./inbox.ts";
import type { ModuleCache } from "./module-cache.ts";
import { type Outbox, serializeError } from "./outbox.ts";
import { OutputWindow } from "./output-window.ts";
import { type ResponseMessage, sendResponse } from "./responses.ts";
import { Subscriptions } from "./subscriptions.ts";

const MAX_CONCURRENT_READS = 4;

/** What all connections of a server share, so that opening more of them gains a tenant nothing. */
export interface SharedResources {
  moduleCache: ModuleCache;
  readThrottle: ReadThrottle;
}

let connectionCount = 0;

/** Dispatches one authenticated client's messages to its Service, and sends the responses. */
export class Connection {
  readonly #service: AuthorizedService;
  readonly #outbox: Outbox;
  readonly #subscriptions: Subscriptions;
  readonly #shared: SharedResources;
  readonly #id = ++connectionCount;
  readonly #acceptsBinaryValues: boolean;
  /** Shared by the calls that have no signal of their own, which saves an AbortController for each. */
  readonly #connectionAbort = new AbortController();
  readonly #abortControllers = new Map<number, AbortController>();
  readonly #outputWindows = new Map<number, OutputWindow>();
  /** By call, the run that waits for a chunk of stdin. */
  readonly #stdinResolvers = new Map<number, (chunk: Uint8Array) => void>();
  readonly #readChains: Promise<unknown>[] = [];
  #readCount = 0;

  constructor(service: AuthorizedService, outbox: Outbox, shared: SharedResources, acceptsBinaryValues: boolean) {
    this.#shared = shared;
    this.#acceptsBinaryValues = acceptsBinaryValues;
    this.#service = service;
    this.#outbox = outbox;
    this.#subscriptions = new Subscriptions(service, outbox);
    setMaxListeners(0, this.#connectionAbort.signal);
  }

  /** Throws if `message` violates the protocol. */
  receive(message: ClientMessage & { rejection?: unknown }, batch: BatchLease): void {
    if (message.type === "pong") return;
    if (message.type === "cancelAll") return this.#cancelAll();
    if (!("id" in message) || !Number.isSafeInteger(message.id)) throw createMalformedFrameError("a message has no id");
    const rejection = message.rejection instanceof PedelecError ? message.rejection : undefined;
    switch (message.type) {
      case "call":
        return rejection
          ? this.#outbox.send({ type: "error", id: message.id, error: serializeError(rejection) })
          : this.#handleCall(message, batch);
      case "cancel":
        return this.#abortControllers.get(message.id)?.abort();
      case "ack":
        return this.#outputWindows.get(message.id)?.acknowledge();
      case "stdin":
        if (!message.bytes || message.bytes.length > MAX_STDIN_CHUNK_BYTES)
          throw createMalformedFrameError(`a stdin message must have at most ${MAX_STDIN_CHUNK_BYTES} bytes`);
        return this.#stdinResolvers.get(message.id)?.(new Uint8Array(message.bytes));
      case "watchRuns":
        return this.#subscriptions.subscribeToRuns(message.id, message.bookmark);
      case "attach":
        return this.#sendWhenSettled(message.id, this.#subscriptions.attachThread(message), batch);
      case "unwatch":
        return this.#subscriptions.unsubscribe(message.id);
      case "answer":
        return this.#subscriptions.handleResponse(rejection ? { ...message, failure: rejection.message } : message);
      default:
        throw createMalformedFrameError("a message has an unknown type");
    }
  }

  close(): void {
    this.#cancelAll();
    this.#subscriptions.close();
    this.#shared.moduleCache.deleteConnection(this.#id);
  }

  #cancelAll(): void {
    this.#connectionAbort.abort();
    // Newest first, so that no queued run starts in the slot that an earlier cancellation freed.
    for (const controller of [...this.#abortControllers.values()].reverse()) controller.abort();
  }

  #handleCall(call: CallMessage, batch: BatchLease): void {
    const { id, method, args } = call;
    if (typeof method !== "string" || !Object.hasOwn(METHOD_PARAMETERS, method))
      throw createMalformedFrameError("a call has an unknown method");
    if (typeof args !== "object" || args === null) throw createMalformedFrameError("a call has no arguments");
    if (this.#abortControllers.has(id)) throw createMalformedFrameError("a call's id is in use");
    try {
      if (this.#shared.moduleCache.fillModuleCode(this.#id, args[0]))
        this.#sendWhenSettled(id, this.#invokeCall(call), batch);
      else this.#outbox.send({ type: "miss", id });
    } catch (error) {
      this.#sendWhenSettled(id, Promise.reject(error), batch);
    }
  }

  #invokeCall(call: CallMessage): Promise<unknown> {
    const kinds: readonly ParameterKind[] = METHOD_PARAMETERS[call.method];
    const args = kinds.map((kind, index) => this.#decodeArgument(call, kind, index));
    if (takesRunInput(call.method) && call.bytes) validateObject(args[0], "request").input = call.bytes;
    if (call.method === "readFile") return this.#throttleRead(() => invokeMethod(this.#service, call.method, args));
    return invokeMethod(this.#service, call.method, args);
  }

  /** The result is untrusted. The Service validates it. */
  #decodeArgument(call: CallMessage, kind: ParameterKind, index: number): unknown {
    switch (kind) {
      case "json":
        return call.args[index];
      case "bytes":
        return call.bytes;
      case "hooks":
        return this.#createHooks(call);
      case "signal":
        return this.#createSignal(call);
      default:
        return kind satisfies never;
    }
  }

  #sendWhenSettled(id: number, result: Promise<unknown>, batch: BatchLease): void {
    batch.retain();
    const respond = (response: ResponseMessage): void => {
      this.#abortControllers.delete(id);
      this.#outputWindows.delete(id);
      this.#stdinResolvers.delete(id);
      batch.release();
      sendResponse(this.#outbox, response, this.#service.createLease);
    };
    result.then(
      (value) => respond(this.#createResult(id, value)),
      (error: unknown) => respond({ type: "error", id, error: serializeError(error) }),
    );
  }

  #createResult(id: number, result: unknown): ResponseMessage {
    if (result instanceof Uint8Array) return { type: "result", id, bytes: result };
    const outcome = result as RunOutcome | undefined;
    if (!(outcome?.value instanceof Uint8Array)) return { type: "result", id, value: result };
    return this.#acceptsBinaryValues
      ? { type: "result", id, value: { ...outcome, value: undefined }, bytes: outcome.value }
      : { type: "result", id, value: { ...outcome, value: decodeJsonText(outcome.value) } };
  }

  /** A small request can have a large response, so file reads are subject to the client's backpressure. */
  #throttleRead(read: () => Promise<unknown>): Promise<unknown> {
    const chainIndex = this.#readCount++ % MAX_CONCURRENT_READS;
    const bytes = Promise.resolve(this.#readChains[chainIndex])
      .then(() => this.#outbox.waitForDrain())
      .then(() =>
        this.#connectionAbort.signal.aborted
          ? Promise.reject(createCancelledError("the client was closed"))
          : this.#shared.readThrottle.run(this.#service.createLease().tenant, read),
      );
    this.#readChains[chainIndex] = Promise.allSettled([bytes]).then(() => {});
    return bytes;
  }

  #createHooks(call: CallMessage): RunHooks {
    const { id } = call;
    const hooks: RunHooks = { signal: this.#createSignal(call) };
    if ((call.args[0] as RunRequest | undefined)?.tools) hooks.handleTool = this.#subscriptions.createToolHandler(id);
    if (call.start) hooks.onStart = () => this.#outbox.send({ type: "start", id });
    if (call.stdin) {
      hooks.readStdin = () =>
        new Promise((resolve) => {
          this.#stdinResolvers.set(id, resolve);
          this.#outbox.send({ type: "readStdin", id });
        });
    }
    if (call.output && (call.args[0] as RunRequest | undefined)?.passthrough) {
      const window = new OutputWindow(id, (message) => this.#outbox.send(message));
      this.#outputWindows.set(id, window);
      hooks.onOutput = (stream, bytes) => window.write(stream, bytes);
    } else if (call.output) {
      // Copied, because the write is deferred to the end of the tick, and the worker reuses its buffer.
      hooks.onOutput = (stream, bytes) =>
        this.#outbox.send({ type: "output", id, stream, bytes: new Uint8Array(bytes) });
    }
    return hooks;
  }

  #createSignal({ id, aborted }: CallMessage): AbortSignal {
    if (aborted === undefined || this.#connectionAbort.signal.aborted) return this.#connectionAbort.signal;
    const controller = new AbortController();
    if (aborted) controller.abort();
    this.#abortControllers.set(id, controller);
    return controller.signal;
  }
}
