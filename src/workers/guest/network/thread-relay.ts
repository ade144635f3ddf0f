/** Only the main thread has the descriptors to the host, so it relays the exchanges of all other threads. */
import { type FetchCommand, FrameKind } from "../../fetch-wire.ts";
import { apply, core } from "../runtime.ts";
import { captureGlobal, findSymbol } from "./deno-internals.ts";
import { setFetchTransport } from "./fetch.ts";
import type { FetchTransport, Frame, FrameListener } from "./transport.ts";

/** A batch of items, or without `items` its acknowledgement. */
interface Packet<Item> {
  threadId: number;
  sequence: number;
  items?: Item[];
}

const TO_MAIN_THREAD = "pedelec:fetch:commands";
const FROM_MAIN_THREAD = "pedelec:fetch:frames";
const RESEND_INTERVAL_MS = 250;
const { Map: NativeMap } = globalThis;
/** A thread's ID is a random multiple of this, and its exchanges' IDs count from there. */
const THREAD_ID_STEP = 2 ** 22;
const getBroadcastChannelClass = captureGlobal("BroadcastChannel");
let isRelayStarted = false;

/** One thread's end of the two broadcast channels. It starts unreferenced. */
class Endpoint<Item> {
  readonly #input: BroadcastChannel;
  readonly #output: BroadcastChannel;

  constructor(inputName: string, outputName: string, onPacket: (packet: Packet<Item>) => void) {
    this.#input = new (getBroadcastChannelClass())(inputName);
    this.#output = new (getBroadcastChannelClass())(outputName);
    this.#input.onmessage = ({ data }) => onPacket(data);
    this.setReferenced(false);
  }

  post(packet: Packet<unknown>): void {
    this.#output.postMessage(packet);
  }

  setReferenced(isReferenced: boolean): void {
    const key = findSymbol(getBroadcastChannelClass().prototype, "refBroadcastChannel");
    for (const channel of [this.#input, this.#output]) apply((channel as never)[key], channel, [isReferenced]);
  }
}

/**
 * Ordered, reliable delivery between the main thread and one other. Deno drops the broadcasts of a receiver that falls
 * 256 messages behind, so one batch is in flight at a time, and is sent again until it is acknowledged.
 */
class ReliableLink<Sent, Received> {
  readonly #threadId: number;
  readonly #endpoint: Endpoint<Received>;
  readonly #onItem: (item: Received) => void;
  #queuedItems: Sent[] = [];
  #unacknowledged: Packet<Sent> | undefined;
  #sentSequence = 0;
  #receivedSequence = 0;
  #hasTimer = false;

  constructor(threadId: number, endpoint: Endpoint<Received>, onItem: (item: Received) => void) {
    this.#threadId = threadId;
    this.#endpoint = endpoint;
    this.#onItem = onItem;
  }

  send(item: Sent): void {
    this.#queuedItems.push(item);
    this.#flush();
  }

  receive({ threadId, sequence, items }: Packet<Received>): void {
    if (threadId !== this.#threadId) return;
    if (!items) {
      if (sequence === this.#sentSequence) this.#unacknowledged = undefined;
      return this.#flush();
    }
    this.#endpoint.post({ threadId, sequence });
    if (sequence <= this.#receivedSequence) return;
    this.#receivedSequence = sequence;
    for (const item of items) this.#onItem(item);
  }

  #flush(): void {
    if (this.#unacknowledged || this.#queuedItems.length === 0) return;
    this.#unacknowledged = { threadId: this.#threadId, sequence: ++this.#sentSequence, items: this.#queuedItems };
    this.#queuedItems = [];
    this.#transmit();
  }

  #transmit(): void {
    if (!this.#unacknowledged) return;
    this.#endpoint.post(this.#unacknowledged);
    if (this.#hasTimer) return;
    this.#hasTimer = true;
    const resend = (): void => {
      this.#hasTimer = false;
      this.#transmit();
    };
    core.createSystemTimer(resend, RESEND_INTERVAL_MS, false);
  }
}

/** Serves other threads' commands on the main thread. */
export function startRelay(transport: FetchTransport): void {
  if (isRelayStarted) return;
  isRelayStarted = true;
  const links = new NativeMap<number, ReliableLink<Frame, FetchCommand>>();
  const createLink = (threadId: number): ReliableLink<Frame, FetchCommand> => {
    const link = new ReliableLink<Frame, FetchCommand>(threadId, endpoint, (command) =>
      transport.send(command, command.action === "open" ? (frame) => link.send(frame) : undefined),
    );
    return link;
  };
  const endpoint: Endpoint<FetchCommand> = new Endpoint(TO_MAIN_THREAD, FROM_MAIN_THREAD, (packet) =>
    links.getOrInsertComputed(packet.threadId, createLink).receive(packet),
  );
}

/** Gives a Web Worker or a worker thread its transport. */
export function installRelayedTransport(): void {
  const threadId = (1 + ((crypto.getRandomValues(new Uint32Array(1))[0] as number) >>> 2)) * THREAD_ID_STEP;
  setFetchTransport(new RelayedTransport(threadId), threadId);
}

class RelayedTransport implements FetchTransport {
  readonly isEnabled = true;
  readonly #threadId: number;
  readonly #listeners = new NativeMap<number, FrameListener>();
  #connection: { endpoint: Endpoint<Frame>; link: ReliableLink<FetchCommand, Frame> } | undefined;

  constructor(threadId: number) {
    this.#threadId = threadId;
  }

  send(command: FetchCommand, listener?: FrameListener): void {
    if (listener) this.#listeners.set(command.id, listener);
    if (command.action === "cancel") this.#listeners.delete(command.id);
    this.#connect().link.send(command);
  }

  setReferenced(isReferenced: boolean): void {
    this.#connect().endpoint.setReferenced(isReferenced);
  }

  #connect(): { endpoint: Endpoint<Frame>; link: ReliableLink<FetchCommand, Frame> } {
    if (this.#connection) return this.#connection;
    const endpoint: Endpoint<Frame> = new Endpoint(FROM_MAIN_THREAD, TO_MAIN_THREAD, (packet) => link.receive(packet));
    const link = new ReliableLink<FetchCommand, Frame>(this.#threadId, endpoint, (frame) => {
      const listener = this.#listeners.get(frame.id);
      if (frame.kind === FrameKind.End || frame.kind === FrameKind.Failure) this.#listeners.delete(frame.id);
      listener?.(frame);
    });
    this.#connection = { endpoint, link };
    return this.#connection;
  }
}
