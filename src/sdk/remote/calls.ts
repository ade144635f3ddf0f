import { deserializeError, PedelecError } from "../../core/errors.ts";
import { MAX_INLINE_JSON_LENGTH } from "../../core/limits.ts";
import type { MountedModule } from "../../core/modules.ts";
import { createCancelledError } from "../../core/outcome.ts";
import { type PendingRequest, PendingRequests } from "../../core/pending-requests.ts";
import type { OutputStream, RunHooks } from "../../core/run.ts";
import type { RunRequest } from "../../core/service.ts";
import {
  isRunMethod,
  METHOD_PARAMETERS,
  type MethodName,
  type ParameterKind,
  takesRunInput,
} from "../../core/service-methods.ts";
import type { CallMessage, ServerMessage } from "../../core/websocket/messages.ts";
import type { ClientConnection } from "./connection.ts";

interface PendingCall extends PendingRequest, Pick<CallMessage, "method" | "args" | "bytes"> {
  hooks: RunHooks;
  /** The sequence number of its latest transmission, or 0 while it waits for a connection. */
  sequenceNumber: number;
  /** The service has already reported a module cache miss for this call. */
  hadCacheMiss: boolean;
  /** Output that was sent in `piece` messages, before the response. */
  chunkedOutput?: Record<OutputStream, string>;
}

/** Larger than the service's module cache. */
const MAX_TRACKED_MODULES = 1024;

/** The calls that await a response. Delivery is at most once: only a module cache miss, which has no effect, resends. */
export class CallTracker {
  readonly #pending: PendingRequests<PendingCall>;
  /** By module hash, the `sequenceNumber` of the last call that sent the module's code on this connection. */
  readonly #sentModules = new Map<string, number>();
  #connection: ClientConnection | undefined;
  #sentCount = 0;
  #pendingWaitCount = 0;

  constructor(onSettled: () => void) {
    this.#pending = new PendingRequests({
      onAbort: (calls, reason) => this.#cancelCalls(calls, reason),
      onSettled: ({ method }) => {
        if (isWaitMethod(method)) this.#pendingWaitCount--;
        onSettled();
      },
    });
  }

  get size(): number {
    return this.#pending.size;
  }

  /** Ignores the calls that only wait for work which continues on the service. */
  get isDrained(): boolean {
    return this.#pending.size === this.#pendingWaitCount;
  }

  add(id: number, method: MethodName, args: readonly unknown[]): Promise<unknown> {
    const call = encodeCall(id, method, args);
    const response = this.#pending.add(call);
    if (isWaitMethod(method)) this.#pendingWaitCount++;
    if (this.#connection) this.#sendCall(call);
    else if (call.signal?.aborted) this.#cancelCalls([call], call.signal.reason);
    return response;
  }

  handleConnect(connection: ClientConnection): void {
    this.#connection = connection;
    for (const call of this.#pending) this.#sendCall(call);
  }

  /** Rejects the calls that were sent, because the service may have started them. */
  handleDisconnect(cause: PedelecError): void {
    this.#connection = undefined;
    this.#sentModules.clear();
    for (const { id, method, sequenceNumber } of this.#pending) {
      if (sequenceNumber === 0) continue;
      const message = `The run was lost. It may have had effects, and is not repeated. ${cause.message}`;
      const isLost = isRunMethod(method) && cause.code !== "UNAUTHORIZED";
      this.#pending.reject(id, isLost ? new PedelecError("RUN_LOST", message, { cause }) : cause);
    }
  }

  getHooks(id: number): RunHooks | undefined {
    return this.#pending.get(id)?.hooks;
  }

  rejectAll(error: PedelecError): void {
    this.#pending.rejectAll(error);
  }

  /** Returns false if `message` does not belong to a pending call. */
  handleMessage(message: Extract<ServerMessage, { id: number }>): boolean {
    const call = this.#pending.get(message.id);
    if (!call) return false;
    if (message.type === "result") this.#pending.resolve(call.id, mergeOutput(decodeResult(call, message), call));
    else if (message.type === "error") {
      const { error } = message;
      this.#pending.reject(call.id, deserializeError({ ...error, details: mergeOutput(error.details, call) }));
    } else if (message.type === "piece") {
      call.chunkedOutput ??= { stdout: "", stderr: "" };
      call.chunkedOutput[message.stream] += message.text;
    } else if (message.type === "output") {
      const drained = call.hooks.onOutput?.(message.stream, message.bytes);
      if (message.ack)
        void Promise.resolve(drained).then(() => this.#connection?.send({ type: "ack", id: message.id }));
    } else if (message.type === "start") call.hooks.onStart?.();
    else if (message.type === "readStdin") void this.#sendStdinChunk(call);
    else if (message.type === "miss") this.#resendAfterCacheMiss(call);
    else return false;
    return true;
  }

  #sendCall(call: PendingCall): void {
    const { id, method, args, bytes, hooks, signal } = call;
    let modules: Array<Omit<MountedModule, "code"> & { code?: string }> | undefined;
    try {
      modules = getModules(call)?.map((module) =>
        this.#sentModules.has(module.hash) ? { ...module, code: undefined } : module,
      );
      this.#connection?.send({
        type: "call",
        id,
        method,
        args: modules ? { ...args, 0: { ...(args[0] as object), modules } } : args,
        bytes,
        aborted: signal?.aborted,
        start: hooks.onStart && true,
        output: hooks.onOutput && true,
        stdin: hooks.readStdin && true,
      });
    } catch (error) {
      this.#pending.reject(id, error);
      return;
    }
    call.sequenceNumber = ++this.#sentCount;
    if (this.#sentModules.size > MAX_TRACKED_MODULES) this.#sentModules.clear();
    for (const { hash, code } of modules ?? [])
      if (code !== undefined) this.#sentModules.set(hash, call.sequenceNumber);
  }

  async #sendStdinChunk({ id, hooks }: PendingCall): Promise<void> {
    const bytes = await hooks.readStdin?.();
    if (bytes && this.#pending.get(id)) this.#connection?.send({ type: "stdin", id, bytes });
  }

  /** If several calls miss the same module, only the first resends its code. A second miss always resends it. */
  #resendAfterCacheMiss(call: PendingCall): void {
    for (const { hash } of getModules(call) ?? []) {
      const isResentByLaterCall = (this.#sentModules.get(hash) ?? 0) > call.sequenceNumber;
      if (call.hadCacheMiss || !isResentByLaterCall) this.#sentModules.delete(hash);
    }
    call.hadCacheMiss = true;
    this.#sendCall(call);
  }

  /** Cancels newest first, so that no queued run starts in the slot that an earlier cancellation freed. */
  #cancelCalls(calls: PendingCall[], reason: unknown): void {
    for (const { id } of calls.reverse()) {
      if (this.#connection) this.#connection.send({ type: "cancel", id });
      else this.#pending.reject(id, createCancelledError("its signal was aborted", reason));
    }
  }
}

function isWaitMethod(method: MethodName): boolean {
  return method === "sendText" || method === "getRun";
}

/** Distributes the arguments of `method` according to `METHOD_PARAMETERS`. */
function encodeCall(id: number, method: MethodName, values: readonly unknown[]): PendingCall {
  const kinds: readonly ParameterKind[] = METHOD_PARAMETERS[method];
  const args: CallMessage["args"] = {};
  let bytes: Uint8Array | undefined;
  let hooks: RunHooks = {};
  kinds.forEach((kind, index) => {
    const value = values[index];
    if (kind === "json") args[index] = value;
    else if (kind === "bytes") bytes = value as Uint8Array;
    else if (kind === "hooks") hooks = (value as RunHooks | undefined) ?? hooks;
    else if (kind === "signal") hooks = { signal: value as AbortSignal | undefined };
    else kind satisfies never;
  });
  const input = takesRunInput(method) ? (args[0] as RunRequest | undefined)?.input : undefined;
  if (input instanceof Uint8Array || (typeof input === "string" && input.length > MAX_INLINE_JSON_LENGTH)) {
    bytes = typeof input === "string" ? new TextEncoder().encode(input) : input;
    // Not `undefined`, so that a service which ignored `bytes` would reject the call instead of making it a run.
    args[0] = { ...(args[0] as object), input: null };
  }
  return { id, method, args, bytes, hooks, signal: hooks.signal, sequenceNumber: 0, hadCacheMiss: false };
}

function decodeResult({ method }: PendingCall, { value, bytes }: { value?: unknown; bytes?: Uint8Array }): unknown {
  return bytes && isRunMethod(method) ? { ...(value as object), value: bytes } : (bytes ?? value);
}

function mergeOutput<Value>(value: Value, { chunkedOutput }: PendingCall): Value {
  return chunkedOutput ? { ...value, ...chunkedOutput } : value;
}

function getModules({ method, args }: PendingCall): readonly MountedModule[] | undefined {
  if (method !== "run" && method !== "submit" && method !== "createThread") return undefined;
  return (args[0] as { modules?: readonly MountedModule[] }).modules;
}
