import { MAX_INLINE_JSON_LENGTH } from "../../core/limits.ts";
import {
  type BootMessage,
  CHANNEL_FD,
  CLAIM_TOKEN_BYTES,
  CLAIM_TOKENS_FD,
  DELIMITER_BYTES,
  FRAME_HEADER_BYTES,
  type GuestMessage,
  type GuestReplies,
  type GuestRequest,
  type HostMessage,
  type JobMessage,
  MARKER_BYTES,
  type RunDelimiter,
  TRAILER_SEPARATOR,
} from "../wire.ts";
import { indexOf, slice } from "./primordials.ts";
import { core, getOwnPropertyDescriptor, getPrototypeOf, loadBuiltin, uncurryThis } from "./runtime.ts";

const { readSync, writeSync } = loadBuiltin("fs") as unknown as typeof import("node:fs");
const { parse, stringify } = JSON;
const { assign, setPrototypeOf } = Object;
const ByteArray = Uint8Array;
const typedArrayMethods = getPrototypeOf(Uint8Array.prototype) as Uint8Array;
const copyBytes = uncurryThis(typedArrayMethods.set);
export const getByteLength: (bytes: Uint8Array) => number = uncurryThis(
  getOwnPropertyDescriptor(typedArrayMethods, "length")?.get as () => number,
);
const NO_BYTES = new ByteArray(0);
/** `readSync` and `writeSync` look up methods on their buffer, which must not find those that a script has replaced. */
const PRISTINE_PROTOTYPE: object = Object.create(Uint8Array.prototype, {
  ...Object.getOwnPropertyDescriptors(typedArrayMethods),
  constructor: { value: undefined },
});
const withPristineMethods = (bytes: Uint8Array): Uint8Array => setPrototypeOf(bytes, PRISTINE_PROTOTYPE);

/** The memory that must outlive a restore. */
export interface ChannelState {
  /** One element: the sequence number of the latest claim token that the guest took. */
  claimedSequence: Int32Array;
  /** `DELIMITER_BYTES` bytes. */
  record: Uint8Array;
  /** One element: the bytes that the process has sent on the channel. */
  postedBytes: Float64Array;
}

/**
 * The guest's end of the wire. Reads block, since an idle guest has nothing else to do. They take one frame at a time,
 * so pipelined jobs wait in the socket, where a restore does not affect them.
 */
export class Channel {
  readonly #state: ChannelState;
  readonly #recordWords: Int32Array;
  readonly #recordFloats: Float32Array;
  readonly #recordDoubles: Float64Array;
  readonly #claimToken = new Int32Array(new ArrayBuffer(CLAIM_TOKEN_BYTES));
  readonly #claimTokenBytes = withPristineMethods(new ByteArray(this.#claimToken.buffer));
  readonly #header = new ByteArray(new ArrayBuffer(FRAME_HEADER_BYTES));
  readonly #onClosed: () => never;
  /** The frames of jobs that arrived ahead of a reply. */
  #deferredFrames: Uint8Array = NO_BYTES;
  #deferredOffset = 0;
  #jobBody: Uint8Array = NO_BYTES;
  #latestBody: Uint8Array = NO_BYTES;

  constructor(state: ChannelState, onClosed: () => never) {
    this.#state = state;
    this.#onClosed = onClosed;
    const { buffer, byteOffset } = state.record;
    this.#recordWords = new Int32Array(buffer, byteOffset + MARKER_BYTES, 3);
    this.#recordFloats = new Float32Array(buffer, byteOffset + MARKER_BYTES, 9);
    this.#recordDoubles = new Float64Array(buffer, byteOffset + MARKER_BYTES, 4);
  }

  readBootMessage(): BootMessage {
    const boot = this.#readMessage(false) as BootMessage;
    this.#state.record.set(boot.marker);
    return boot;
  }

  hasDeferredFrames(): boolean {
    return this.#deferredOffset < getByteLength(this.#deferredFrames);
  }

  readJob(): JobMessage {
    const job = this.#readMessage(this.hasDeferredFrames()) as JobMessage;
    this.#jobBody = this.#latestBody;
    return job;
  }

  /** Returns false if the host has revoked the job. A job stays claimed across a restore. */
  claimJob({ sequence }: JobMessage): boolean {
    const { claimedSequence } = this.#state;
    try {
      if (
        (claimedSequence[0] as number) < sequence &&
        readSync(CLAIM_TOKENS_FD, this.#claimTokenBytes, 0, CLAIM_TOKEN_BYTES, null) > 0
      ) {
        claimedSequence[0] = this.#claimToken[0] as number;
      }
    } catch {
      // A fork's claim tokens are in a non-blocking pipe, which fails with EAGAIN when it is empty.
    }
    return claimedSequence[0] === sequence;
  }

  /** The frames that were read and not handled, for `setUnhandledFrames` after a restore. */
  getUnhandledFrames(includesCurrentJob: boolean): Uint8Array {
    const deferredBytes = getByteLength(this.#deferredFrames) - this.#deferredOffset;
    if (deferredBytes === 0 && !includesCurrentJob) return NO_BYTES;
    const deferred = this.#takeDeferred(new ByteArray(deferredBytes), deferredBytes);
    return includesCurrentJob ? concatenate(createFrame(this.#jobBody), deferred) : deferred;
  }

  setUnhandledFrames(frames: Uint8Array): void {
    this.#deferredFrames = frames;
    this.#deferredOffset = 0;
  }

  postValue(sequence: number, text: string): void {
    if (text.length <= MAX_INLINE_JSON_LENGTH) {
      this.post({ type: "returned", sequence, text });
      return;
    }
    const trailer = withPristineMethods(core.encode(text));
    this.post({ type: "returned", sequence, text: "", trailerBytes: getByteLength(trailer) });
    this.#writeBytes(trailer);
  }

  post(message: GuestMessage): void {
    this.#writeBytes(withPristineMethods(core.encode(`${stringify(assign({ __proto__: null }, message))}\n`)));
  }

  #writeBytes(bytes: Uint8Array): void {
    const byteCount = getByteLength(bytes);
    (this.#state.postedBytes[0] as number) += byteCount;
    for (let sent = 0; sent < byteCount;) sent += writeSync(CHANNEL_FD, bytes, sent, byteCount - sent, null);
  }

  /** Blocks until the host replies. */
  sendRequest<Request extends GuestRequest>(request: Request): GuestReplies[Request["type"]] {
    this.post(request);
    for (;;) {
      const message = this.#readMessage(false);
      if (message.type !== "reply") {
        this.#deferredFrames = concatenate(this.#deferredFrames, createFrame(this.#latestBody));
      } else if (message.error === undefined) return message.value as GuestReplies[Request["type"]];
      else throw new SyntaxError(message.error);
    }
  }

  /** Returns the bytes that end a run's share of stdout and of stderr. */
  formatDelimiter(delimiter: RunDelimiter): Uint8Array {
    const { sequence, flags, exitCode, retainedMb, durationMs } = delimiter;
    this.#recordWords[0] = sequence;
    this.#recordWords[1] = flags | ((exitCode & 0xff) << 8) | (retainedMb << 16);
    this.#recordFloats[2] = durationMs;
    this.#recordFloats[3] = delimiter.cpuTimeMs;
    this.#recordDoubles[2] = delimiter.totalCpuTimeMs;
    this.#recordDoubles[3] = delimiter.totalWrittenBytes - (this.#state.postedBytes[0] as number);
    this.#recordFloats[8] = delimiter.peakMemoryMb;
    return this.#state.record;
  }

  #readMessage(isDeferred: boolean): HostMessage {
    const header = this.#readBytes(this.#header, FRAME_HEADER_BYTES, isDeferred);
    let byteCount = 0;
    for (let index = 0; index < FRAME_HEADER_BYTES; index++)
      byteCount = byteCount * 10 + ((header[index] as number) & 15);
    this.#latestBody = this.#readBytes(new ByteArray(byteCount), byteCount, isDeferred);
    const text = core.decode(this.#latestBody);
    const separatorIndex = byteCount > MAX_INLINE_JSON_LENGTH ? indexOf(text, TRAILER_SEPARATOR) : -1;
    // A script may have put optional fields' names on `Object.prototype`.
    const message = assign({ __proto__: null }, parse(separatorIndex < 0 ? text : slice(text, 0, separatorIndex)));
    if (separatorIndex >= 0) message.input = slice(text, separatorIndex + 1);
    return message;
  }

  #readBytes(bytes: Uint8Array, byteCount: number, isDeferred: boolean): Uint8Array {
    if (isDeferred) return this.#takeDeferred(bytes, byteCount);
    withPristineMethods(bytes);
    for (let offset = 0; offset < byteCount;) {
      offset += readSync(CHANNEL_FD, bytes, offset, byteCount - offset, null) || this.#onClosed();
    }
    return bytes;
  }

  #takeDeferred(bytes: Uint8Array, byteCount: number): Uint8Array {
    copyBytes(bytes, new ByteArray(getBuffer(this.#deferredFrames), this.#deferredOffset, byteCount));
    this.#deferredOffset += byteCount;
    return bytes;
  }
}

const getBuffer = uncurryThis(getOwnPropertyDescriptor(typedArrayMethods, "buffer")?.get as () => ArrayBuffer);

export function createChannelState(): ChannelState {
  return {
    claimedSequence: new Int32Array(1),
    record: new ByteArray(DELIMITER_BYTES),
    postedBytes: new Float64Array(1),
  };
}

function createFrame(body: Uint8Array): Uint8Array {
  const header = new ByteArray(FRAME_HEADER_BYTES);
  for (let index = FRAME_HEADER_BYTES - 1, rest = getByteLength(body); index >= 0; index--, rest = (rest / 10) | 0) {
    header[index] = rest % 10;
  }
  return concatenate(header, body);
}

function concatenate(first: Uint8Array, second: Uint8Array): Uint8Array {
  const bytes = new ByteArray(getByteLength(first) + getByteLength(second));
  copyBytes(bytes, first);
  copyBytes(bytes, second, getByteLength(first));
  return bytes;
}
