import {
  type FetchFailure,
  FrameKind,
  MAX_UPLOAD_CHUNK_BYTES,
  type OpenCommand,
  RESPONSE_WINDOW_BYTES,
  type ResponseHead,
} from "../../fetch-wire.ts";
import { NativeError, NativePromise, NativeTypeError, parseJson, uncurryThis } from "../primordials.ts";
import { core } from "../runtime.ts";
import { captureGlobal, type InnerBody } from "./deno-internals.ts";
import type { FetchTransport, Frame } from "./transport.ts";

export type RequestHead = Pick<OpenCommand, "id" | "method" | "url" | "headers" | "isCrossOrigin">;

const { NotCapable } = Deno.errors;
const { Uint8Array: ByteArray } = globalThis;
const toBase64 = uncurryThis(ByteArray.prototype.toBase64);
const getReadableStreamClass = captureGlobal("ReadableStream");
const ignoreError = (): void => {};
/** The number of this thread's exchanges that a script is waiting for. */
let referencedCount = 0;

/**
 * One request and its response. As in Deno, it keeps the event loop alive until the response's head has arrived, and
 * then only during a read of the body.
 */
export class Exchange {
  readonly head: Promise<ResponseHead>;
  readonly #transport: FetchTransport;
  readonly #id: number;
  #headResolvers: { resolve(head: ResponseHead): void; reject(reason: unknown): void } | undefined;
  #state: "open" | "ended" | "failed" = "open";
  #failure: unknown;
  #isReferenced = false;
  #uploadReader: ReadableStreamDefaultReader<unknown> | undefined;
  #unsentBytes: Uint8Array = new ByteArray(0);
  #controller: ReadableByteStreamController | undefined;
  readonly #unreadChunks: Uint8Array<ArrayBuffer>[] = [];
  #hasPendingRead = false;
  #uncreditedBytes = 0;

  constructor(transport: FetchTransport, request: RequestHead, body: InnerBody | null) {
    this.#transport = transport;
    this.#id = request.id;
    this.head = new NativePromise((resolve, reject) => {
      this.#headResolvers = { resolve, reject };
    });
    transport.send({ action: "open", ...request, ...(body && this.#prepareBody(body)) }, (frame) =>
      this.#handleFrame(frame),
    );
    this.#setReferenced(true);
  }

  createBodyStream(): ReadableStream<Uint8Array> {
    return new (getReadableStreamClass())({
      type: "bytes",
      start: (controller) => {
        this.#controller = controller;
      },
      pull: () => {
        this.#hasPendingRead = true;
        this.#serveRead();
      },
      cancel: (reason) => this.abort(reason),
    });
  }

  /** Rejects `head`, or errors the body, with `reason`. */
  abort(reason: unknown): void {
    if (this.#state === "open") this.#transport.send({ action: "cancel", id: this.#id });
    this.#unreadChunks.length = 0;
    this.#fail(reason);
    this.#controller?.error(reason);
  }

  #prepareBody({ streamOrStatic, length }: InnerBody): Partial<OpenCommand> {
    if (!("consumed" in streamOrStatic)) {
      this.#uploadReader = streamOrStatic.getReader();
      return { hasBodyStream: true, contentLength: length ?? undefined };
    }
    const { body } = streamOrStatic;
    const bytes = typeof body === "string" ? core.encode(body) : body;
    if (bytes.length <= MAX_UPLOAD_CHUNK_BYTES) return { body: toBase64(bytes) };
    this.#unsentBytes = bytes;
    return { hasBodyStream: true, contentLength: bytes.length };
  }

  #handleFrame({ kind, payload }: Frame): void {
    if (kind === FrameKind.UploadReady) return void this.#uploadChunk();
    if (kind === FrameKind.Failure) return this.#fail(createError(parseJson(core.decode(payload))));
    if (kind === FrameKind.Head) {
      this.#headResolvers?.resolve(parseJson(core.decode(payload)));
      this.#headResolvers = undefined;
    } else if (kind === FrameKind.Data) this.#unreadChunks.push(payload);
    else {
      this.#state = "ended";
      this.#cancelUpload(undefined);
    }
    this.#serveRead();
  }

  async #uploadChunk(): Promise<void> {
    try {
      while (this.#unsentBytes.length === 0) {
        const result = await this.#uploadReader?.read();
        if (!result || result.done) {
          this.#uploadReader = undefined;
          if (this.#state === "open") this.#transport.send({ action: "end", id: this.#id });
          return;
        }
        if (!core.isTypedArray(result.value)) throw new NativeTypeError("A request body's chunk must be a Uint8Array");
        const { buffer, byteOffset, byteLength } = result.value as Uint8Array;
        this.#unsentBytes = new ByteArray(buffer, byteOffset, byteLength);
      }
      const data = toBase64(this.#unsentBytes.subarray(0, MAX_UPLOAD_CHUNK_BYTES));
      this.#unsentBytes = this.#unsentBytes.subarray(MAX_UPLOAD_CHUNK_BYTES);
      if (this.#state === "open") this.#transport.send({ action: "write", id: this.#id, data });
    } catch (cause) {
      if (this.#state === "open") this.abort(new NativeTypeError("fetch failed", { cause }));
    }
  }

  #serveRead(): void {
    const controller = this.#controller;
    if (controller && this.#hasPendingRead && (this.#unreadChunks.length > 0 || this.#state !== "open")) {
      this.#hasPendingRead = false;
      const chunk = this.#unreadChunks.shift();
      if (chunk) {
        this.#returnCredit(chunk.length);
        controller.enqueue(chunk);
      } else if (this.#state === "failed") controller.error(this.#failure);
      else closeByteStream(controller);
    }
    this.#setReferenced(this.#state === "open" && (this.#hasPendingRead || this.#headResolvers !== undefined));
  }

  #returnCredit(byteCount: number): void {
    this.#uncreditedBytes += byteCount;
    if (this.#state !== "open" || this.#uncreditedBytes < RESPONSE_WINDOW_BYTES / 2) return;
    this.#transport.send({ action: "credit", id: this.#id, byteCount: this.#uncreditedBytes });
    this.#uncreditedBytes = 0;
  }

  #fail(reason: unknown): void {
    this.#state = "failed";
    this.#failure = reason;
    this.#headResolvers?.reject(reason);
    this.#cancelUpload(reason);
    this.#serveRead();
  }

  #cancelUpload(reason: unknown): void {
    this.#uploadReader?.cancel(reason).catch(ignoreError);
    this.#uploadReader = undefined;
  }

  #setReferenced(isReferenced: boolean): void {
    if (isReferenced === this.#isReferenced) return;
    this.#isReferenced = isReferenced;
    referencedCount += isReferenced ? 1 : -1;
    this.#transport.setReferenced(referencedCount > 0);
  }
}

function closeByteStream(controller: ReadableByteStreamController): void {
  try {
    controller.close();
    controller.byobRequest?.respond(0);
  } catch {
    // The body ended inside an element of a BYOB reader's view, and `close` has errored the stream.
  }
}

function createError({ kind, message }: FetchFailure): Error {
  if (kind === "permission") return new NotCapable(message);
  if (kind === "request") return new NativeTypeError(message);
  return new NativeTypeError("fetch failed", { cause: new NativeError(message) });
}
