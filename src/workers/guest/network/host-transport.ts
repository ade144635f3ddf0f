import { type FetchCommand, type FetchFailure, FrameKind, MAX_OPEN_EXCHANGES } from "../../fetch-wire.ts";
import { FETCH_FD } from "../../wire.ts";
import type { Channel } from "../channel.ts";
import { defineDataProperty, NativeError, stringifyJson, uncurryThis } from "../primordials.ts";
import { core } from "../runtime.ts";
import { getHandleBinding } from "../sandbox/network.ts";
import { FrameParser } from "./frame-parser.ts";
import type { FetchTransport, Frame, FrameListener } from "./transport.ts";

interface PipeHandle {
  open(fd: number): number;
  readStart(): number;
  ref(): void;
  unref(): void;
}

const { Map: NativeMap, Uint8Array: ByteArray } = globalThis;
const Pipe = getHandleBinding("Pipe").Pipe as unknown as { new (type: number): PipeHandle; prototype: PipeHandle };
// Taken before the Sandbox guards `open`.
const openPipe = uncurryThis(Pipe.prototype.open);
const startReading = uncurryThis(Pipe.prototype.readStart);
const refPipe = uncurryThis(Pipe.prototype.ref);
const unrefPipe = uncurryThis(Pipe.prototype.unref);
const SOCKET_PIPE_TYPE = 0;
const UNLIMITED_CREDIT_BYTES = Number.MAX_SAFE_INTEGER;
const RUN_ENDED: FetchFailure = { kind: "request", message: "The run that made this request has ended" };

interface QueuedExchange {
  command: FetchCommand;
  listener: FrameListener;
}

/** The main thread's transport. It multiplexes all threads' exchanges, and queues those beyond the host's limit. */
export class HostTransport implements FetchTransport {
  /** Whether the current run has sent a command. */
  wasUsed = false;
  readonly #channel: Channel;
  readonly #openExchanges = new NativeMap<number, { listener: FrameListener; hasUnlimitedCredit: boolean }>();
  readonly #queuedExchanges = new NativeMap<number, QueuedExchange>();
  #token: string | undefined;
  #parser: FrameParser | undefined;
  /** The event loop polls it, so reading needs no thread. */
  #pipe: PipeHandle | undefined;

  constructor(channel: Channel) {
    this.#channel = channel;
  }

  get isEnabled(): boolean {
    return this.#token !== undefined;
  }

  /** A `reuse` instance may still hold a response of its previous call, which the host has closed. */
  startRun(token: string | undefined): void {
    this.#token = token;
    if (!this.wasUsed) return;
    this.wasUsed = false;
    this.#parser = undefined;
    const exchanges = [...this.#openExchanges, ...this.#queuedExchanges];
    this.#openExchanges.clear();
    this.#queuedExchanges.clear();
    for (const [id, { listener }] of exchanges)
      listener({ id, kind: FrameKind.Failure, payload: new ByteArray(core.encode(stringifyJson(RUN_ENDED))) });
  }

  send(command: FetchCommand, listener?: FrameListener): void {
    const { id } = command;
    this.wasUsed = true;
    if (listener) this.#queuedExchanges.set(id, { command, listener });
    else if (this.#openExchanges.has(id)) this.#post(command);
    if (command.action === "cancel") {
      this.#openExchanges.delete(id);
      this.#queuedExchanges.delete(id);
    }
    this.#openQueuedExchanges();
  }

  setReferenced(isReferenced: boolean): void {
    (isReferenced ? refPipe : unrefPipe)(this.#getPipe());
  }

  #openQueuedExchanges(): void {
    if (this.#queuedExchanges.size === 0) return;
    this.#getPipe();
    this.#parser ??= new FrameParser(core.encode(this.#token as string), (frame) => this.#handleFrame(frame));
    for (const [id, { command, listener }] of this.#queuedExchanges) {
      if (this.#openExchanges.size >= MAX_OPEN_EXCHANGES) break;
      this.#queuedExchanges.delete(id);
      this.#openExchanges.set(id, { listener, hasUnlimitedCredit: false });
      this.#post(command);
    }
    if (this.#queuedExchanges.size === 0) return;
    // A script may await all its responses before it reads any body, so the open ones are buffered to complete them.
    this.#openExchanges.forEach((exchange, id) => {
      if (!exchange.hasUnlimitedCredit) this.#post({ action: "credit", id, byteCount: UNLIMITED_CREDIT_BYTES });
      exchange.hasUnlimitedCredit = true;
    });
  }

  #handleFrame(frame: Frame): void {
    const exchange = this.#openExchanges.get(frame.id);
    const isLast = frame.kind === FrameKind.End || frame.kind === FrameKind.Failure;
    if (isLast) this.#openExchanges.delete(frame.id);
    exchange?.listener(frame);
    if (isLast) this.#openQueuedExchanges();
  }

  #post(command: FetchCommand): void {
    this.#channel.post({
      type: "fetch",
      token: this.#token as string,
      command: { __proto__: null, ...command } as never,
    });
  }

  #getPipe(): PipeHandle {
    if (this.#pipe) return this.#pipe;
    const pipe = new Pipe(SOCKET_PIPE_TYPE);
    // Without a buffer the host has closed the socket, and is about to kill this process.
    defineDataProperty(pipe, "onread", (buffer?: ArrayBuffer) => buffer && this.#parser?.push(new ByteArray(buffer)));
    const errorCode = openPipe(pipe, FETCH_FD) || startReading(pipe);
    if (errorCode !== 0) throw new NativeError(`The socket for fetch cannot be read (error ${errorCode})`);
    unrefPipe(pipe);
    this.#pipe = pipe;
    return pipe;
  }
}
