import { FETCH_FRAME_HEADER_BYTES } from "../../fetch-wire.ts";
import type { Frame, FrameListener } from "./transport.ts";

const { Uint8Array: ByteArray, DataView: NativeDataView } = globalThis;

/** Parses one run's frames, after discarding all input up to the end of its token. */
export class FrameParser {
  readonly #token: Uint8Array;
  readonly #onFrame: FrameListener;
  readonly #header = new ByteArray(FETCH_FRAME_HEADER_BYTES);
  readonly #headerView = new NativeDataView(this.#header.buffer);
  #matchedTokenBytes = 0;
  /** Present while its payload is being filled. Otherwise the header is. */
  #frame: Frame | undefined;
  #filledBytes = 0;

  /** The first byte of `token` must not occur in it again. */
  constructor(token: Uint8Array, onFrame: FrameListener) {
    this.#token = token;
    this.#onFrame = onFrame;
  }

  push(chunk: Uint8Array): void {
    let offset = 0;
    for (; this.#matchedTokenBytes < this.#token.length && offset < chunk.length; offset++) {
      if (chunk[offset] === this.#token[this.#matchedTokenBytes]) this.#matchedTokenBytes++;
      else this.#matchedTokenBytes = chunk[offset] === this.#token[0] ? 1 : 0;
    }
    for (;;) {
      const frame = this.#frame;
      const target = frame ? frame.payload : this.#header;
      const part = chunk.subarray(offset, offset + target.length - this.#filledBytes);
      target.set(part, this.#filledBytes);
      offset += part.length;
      this.#filledBytes += part.length;
      if (this.#filledBytes < target.length) return;
      this.#filledBytes = 0;
      this.#frame = frame ? undefined : this.#parseHeader();
      if (frame) this.#onFrame(frame);
    }
  }

  #parseHeader(): Frame {
    const view = this.#headerView;
    return { id: view.getFloat64(0, true), kind: view.getUint8(12), payload: new ByteArray(view.getUint32(8, true)) };
  }
}
