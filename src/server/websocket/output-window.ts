import { MIB } from "../../core/limits.ts";
import type { OutputStream } from "../../core/run.ts";
import type { ServerMessage } from "../../core/websocket/messages.ts";

const WINDOW_BYTES = MIB;

/**
 * Flow control for one pass-through run: after each window of output, the run waits for the client's `ack`. Pausing the
 * socket instead would also stop its heartbeats.
 */
export class OutputWindow {
  readonly #id: number;
  readonly #send: (message: ServerMessage) => void;
  #unacknowledgedBytes = 0;
  #pendingAck: PromiseWithResolvers<void> | undefined;

  constructor(id: number, send: (message: ServerMessage) => void) {
    this.#id = id;
    this.#send = send;
  }

  /** Implements `RunHooks.onOutput`. */
  write(stream: OutputStream, bytes: Uint8Array): Promise<void> | undefined {
    this.#unacknowledgedBytes += bytes.length;
    const ack = (!this.#pendingAck && this.#unacknowledgedBytes >= WINDOW_BYTES) || undefined;
    if (ack) this.#pendingAck = Promise.withResolvers();
    this.#send({ type: "output", id: this.#id, stream, bytes: new Uint8Array(bytes), ack });
    return this.#pendingAck?.promise;
  }

  acknowledge(): void {
    this.#unacknowledgedBytes = 0;
    this.#pendingAck?.resolve();
    this.#pendingAck = undefined;
  }
}
