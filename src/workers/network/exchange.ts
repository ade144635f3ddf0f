import { Readable, type Transform } from "node:stream";
import type { Dispatcher } from "undici";
import {
  FrameKind,
  type HeaderList,
  NULL_BODY_STATUSES,
  type OpenCommand,
  RESPONSE_WINDOW_BYTES,
  type ResponseHead,
} from "../fetch-wire.ts";
import type { Connection, ConnectionPool } from "./connection-pool.ts";
import { describeFailure, FetchError } from "./errors.ts";
import { loadLibraries } from "./libraries.ts";
import type { Redactor } from "./redactor.ts";
import { getHeader, type OutgoingRequest } from "./request.ts";

/** What an exchange needs of its run. */
export interface ExchangeContext {
  readonly connections: ConnectionPool;
  /** False while the guest's socket applies backpressure. */
  readonly isWritable: boolean;
  prepareRequest(command: OpenCommand): OutgoingRequest;
  writeFrame(id: number, kind: number, payload?: Buffer): void;
  /** Throws if the run exceeds its limit. */
  countBytes(byteCount: number): void;
  onClose(id: number): void;
}

const DECODER_OPTIONS = { chunkSize: 2 ** 16 };
const DECODERS = new Map<string | undefined, () => Transform>([
  ["gzip", () => loadLibraries().zlib.createGunzip(DECODER_OPTIONS)],
  ["br", () => loadLibraries().zlib.createBrotliDecompress(DECODER_OPTIONS)],
]);

/** One request and its response. Its `on…` methods are undici's callbacks. */
export class Exchange implements Dispatcher.DispatchHandler {
  readonly #context: ExchangeContext;
  readonly #command: OpenCommand;
  #state: "new" | "started" | "closed" = "new";
  #creditBytes = RESPONSE_WINDOW_BYTES;
  #connection: Connection | undefined;
  #controller: Dispatcher.DispatchController | undefined;
  /** By `Content-Length`, or `NaN` without one. */
  #unreceivedBytes = Number.NaN;
  #decodesResponse = false;
  /** zlib works on another thread, one chunk at a time, and only as fast as the guest reads. */
  #decoder: Transform | undefined;
  #redactor: Redactor | undefined;
  #upload: Readable | undefined;
  /** `due`: undici needs a chunk. `requested`: the guest has been told so. */
  #uploadState: "idle" | "due" | "requested" = "idle";

  constructor(command: OpenCommand, context: ExchangeContext) {
    this.#command = command;
    this.#context = context;
  }

  get hasStarted(): boolean {
    return this.#state !== "new";
  }

  start(): void {
    this.#state = "started";
    this.#runOrFail(() => this.#dispatchRequest());
  }

  /** Does whatever backpressure has delayed. */
  resume(): void {
    if (this.#state === "closed" || !this.#context.isWritable) return;
    if (this.#uploadState === "due") {
      this.#uploadState = "requested";
      this.#context.writeFrame(this.#command.id, FrameKind.UploadReady);
    }
    if (this.#creditBytes > 0) this.#runOrFail(() => (this.#decoder ?? this.#controller)?.resume());
  }

  addCredit(byteCount: number): void {
    this.#creditBytes += byteCount;
    this.resume();
  }

  /** `null` ends the body. Returns false if no chunk was requested. */
  writeBody(chunk: Buffer | null): boolean {
    if (this.#uploadState !== "requested" || chunk?.length === 0) return false;
    this.#uploadState = "idle";
    this.#runOrFail(() => {
      this.#context.countBytes(chunk?.length ?? 0);
      this.#upload?.push(chunk);
    });
    return true;
  }

  close(): void {
    if (this.#state === "closed") return;
    this.#state = "closed";
    this.#uploadState = "idle";
    this.#connection?.destroy();
    this.#decoder?.destroy();
    this.#upload?.destroy();
    this.#context.onClose(this.#command.id);
  }

  onRequestStart(controller: Dispatcher.DispatchController): void {
    this.#controller = controller;
  }

  onResponseStart(controller: Dispatcher.DispatchController, status: number): void {
    this.#runOrFail(() => {
      const rawHeaders = controller.rawHeaders as Buffer[];
      this.#context.countBytes(rawHeaders.reduce((sum, { length }) => sum + length, 0));
      if (status < 200) return;
      const headers: HeaderList = [];
      for (let index = 0; index < rawHeaders.length; index += 2) {
        const [name, value] = rawHeaders.slice(index, index + 2).map((bytes) => this.#decodeHeader(bytes));
        headers.push([(name as string).toLowerCase(), value as string]);
      }
      this.#unreceivedBytes = Number(getHeader(headers, "content-length"));
      this.#startDecoder(status, headers);
      const head: ResponseHead = {
        status,
        statusText: loadLibraries().statusTexts[status] ?? "",
        headers,
        isDecoded: !!this.#decoder,
      };
      this.#context.writeFrame(this.#command.id, FrameKind.Head, Buffer.from(JSON.stringify(head)));
    });
  }

  onResponseData(_controller: unknown, chunk: Buffer): void {
    this.#unreceivedBytes -= chunk.length;
    this.#runOrFail(() => {
      if (!this.#decoder) return this.#sendBody(chunk);
      // Compressed data can also be larger than its content.
      this.#context.countBytes(chunk.length);
      if (!this.#decoder.write(chunk)) this.#pauseConnection();
    });
  }

  onResponseEnd(): void {
    if (this.#state === "closed") return;
    // A server can respond before it has read the whole request.
    if (!this.#upload || this.#upload.readableEnded) {
      this.#context.connections.release(this.#connection as Connection);
      this.#connection = undefined;
    }
    this.#controller = undefined;
    if (this.#decoder) this.#decoder.end();
    else this.#finish();
  }

  onResponseError(_controller: unknown, error: Error): void {
    if (this.#state === "closed") return;
    const failure = describeFailure(error);
    this.#redactor?.flush();
    failure.message = this.#redactor?.push(Buffer.from(failure.message), true).toString() ?? failure.message;
    this.#context.writeFrame(this.#command.id, FrameKind.Failure, Buffer.from(JSON.stringify(failure)));
    this.close();
  }

  #dispatchRequest(): void {
    const { method, body, hasBodyStream } = this.#command;
    const bodyBytes = body === undefined ? undefined : Buffer.from(body, "base64");
    this.#context.countBytes(this.#command.url.length + this.#command.headers.length + (bodyBytes?.length ?? 0));
    const { url, headers, decodesResponse, redactor } = this.#context.prepareRequest(this.#command);
    this.#decodesResponse = decodesResponse;
    this.#redactor = redactor;
    if (hasBodyStream) this.#upload = new Readable({ highWaterMark: 0, read: () => this.#requestBodyChunk() });
    // undici destroys the stream with the error that it also reports to `onResponseError`.
    this.#upload?.on("error", () => {});
    this.#connection = this.#context.connections.acquire(url);
    const path = url.pathname + url.search;
    this.#connection.client.dispatch({ method, path, headers: headers.flat(), body: this.#upload ?? bodyBytes }, this);
  }

  #requestBodyChunk(): void {
    this.#uploadState = "due";
    this.resume();
  }

  #decodeHeader(bytes: Buffer): string {
    return (this.#redactor?.push(bytes, true) ?? bytes).toString("latin1");
  }

  #startDecoder(status: number, headers: HeaderList): void {
    const isEmpty = NULL_BODY_STATUSES.includes(status) || getHeader(headers, "content-length") === "0";
    if (isEmpty || this.#command.method === "HEAD") return;
    const encodings = headers.filter(([name]) => name === "content-encoding");
    const encoding = encodings.map(([, value]) => value.trim().toLowerCase()).join();
    this.#decoder = this.#decodesResponse ? DECODERS.get(encoding)?.() : undefined;
    this.#decoder
      ?.on("data", (chunk: Buffer) => this.#runOrFail(() => this.#sendBody(chunk)))
      .on("drain", () => this.#runOrFail(() => this.#controller?.resume()))
      .on("end", () => this.#finish())
      .on("error", (error) => this.onResponseError(undefined, error));
    if (this.#redactor && !this.#decoder && encoding !== "" && encoding !== "identity")
      throw new FetchError("network", `A response with Content-Encoding "${encoding}" cannot be checked for secrets`);
  }

  #sendBody(chunk: Buffer): void {
    const output = this.#redactor?.push(chunk) ?? chunk;
    this.#context.countBytes(Math.max(chunk.length, output.length));
    if (output.length > 0) this.#context.writeFrame(this.#command.id, FrameKind.Data, output);
    this.#creditBytes -= output.length;
    if (this.#creditBytes > 0 && this.#context.isWritable) return;
    if (this.#decoder) this.#decoder.pause();
    else this.#pauseConnection();
  }

  /** If undici is paused after the last chunk, it takes the server's closing of the idle connection for a failure. */
  #pauseConnection(): void {
    if (this.#unreceivedBytes !== 0) this.#controller?.pause();
  }

  #finish(): void {
    if (this.#state === "closed") return;
    const remainder = this.#redactor?.flush();
    if (remainder?.length) this.#context.writeFrame(this.#command.id, FrameKind.Data, remainder);
    this.#context.writeFrame(this.#command.id, FrameKind.End);
    this.close();
  }

  #runOrFail(action: () => void): void {
    try {
      if (this.#state !== "closed") action();
    } catch (error) {
      this.onResponseError(undefined, error as Error);
    }
  }
}
