import { AbortRegistry } from "./abort-registry.ts";

export interface PendingRequest {
  /** The correlation id, which the response repeats. It must be unique among pending requests. */
  readonly id: number;
  readonly signal?: AbortSignal | undefined;
}

export interface PendingRequestListener<Request> {
  /** Receives the pending requests of an aborted signal, oldest first. They stay pending until they are settled. */
  onAbort?(requests: Request[], reason: unknown): void;
  /** Called synchronously, after `request` has been removed. */
  onSettled?(request: Request): void;
}

interface Entry<Request> {
  request: Request;
  resolve(value: unknown): void;
  reject(error: unknown): void;
}

/** Correlates responses with requests by id. Settling an unknown id does nothing, so late responses are dropped. */
export class PendingRequests<Request extends PendingRequest = PendingRequest> {
  readonly #entries = new Map<number, Entry<Request>>();
  readonly #listener: PendingRequestListener<Request>;
  readonly #abortRegistry = new AbortRegistry<Request>((requests, reason) =>
    this.#listener.onAbort?.(requests, reason),
  );

  constructor(listener: PendingRequestListener<Request> = {}) {
    this.#listener = listener;
  }

  get size(): number {
    return this.#entries.size;
  }

  /** Returns a promise for the response. The caller handles a signal that is already aborted. */
  add(request: Request): Promise<unknown> {
    const { promise, resolve, reject } = Promise.withResolvers<unknown>();
    this.#entries.set(request.id, { request, resolve, reject });
    if (request.signal) this.#abortRegistry.add(request.signal, request);
    return promise;
  }

  get(id: number): Request | undefined {
    return this.#entries.get(id)?.request;
  }

  /** Iterates oldest first. Requests may be settled during iteration. */
  *[Symbol.iterator](): Generator<Request> {
    for (const { request } of this.#entries.values()) yield request;
  }

  resolve(id: number, value: unknown): void {
    this.#removeEntry(id)?.resolve(value);
  }

  reject(id: number, error: unknown): void {
    this.#removeEntry(id)?.reject(error);
  }

  rejectAll(error: unknown): void {
    for (const id of this.#entries.keys()) this.reject(id, error);
  }

  #removeEntry(id: number): Entry<Request> | undefined {
    const entry = this.#entries.get(id);
    if (!entry) return undefined;
    const { request } = entry;
    this.#entries.delete(id);
    if (request.signal) this.#abortRegistry.delete(request.signal, request);
    this.#listener.onSettled?.(request);
    return entry;
  }
}
