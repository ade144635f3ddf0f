import { platform } from "#socket";
import { deserializeError, PedelecError } from "../../core/errors.ts";
import { FrameReader, FrameWriter } from "../../core/websocket/frames.ts";
import {
  type ClientMessage,
  HEARTBEAT_INTERVAL_MS,
  MAX_MISSED_HEARTBEATS,
  type ServerMessage,
  SOCKET_VERSION,
} from "../../core/websocket/messages.ts";
import type { Socket } from "./socket.ts";

export interface ConnectionListener {
  onReady(): void;
  onMessage(message: ServerMessage): void;
  /** Called exactly once, even if the handshake never completed. */
  onClose(error: PedelecError): void;
}

/** `JSON.stringify` would omit functions and symbols, but a misspelled `onStdout` must reach validation. */
const preserveInvalidValues = (_: string, value: unknown): unknown =>
  typeof value === "function" || typeof value === "symbol" ? null : value;

/** One WebSocket connection to a service, with its handshake and heartbeat. It is not reused after it closes. */
export class ClientConnection {
  isReady = false;
  readonly #url: string;
  readonly #listener: ConnectionListener;
  readonly #reader = new FrameReader();
  readonly #writer = new FrameWriter<ClientMessage>(
    (frame) => this.#socket?.send(frame),
    (flush) => queueMicrotask(flush),
  );
  readonly #heartbeatTimer = setInterval(() => this.#checkHeartbeat(), HEARTBEAT_INTERVAL_MS);
  #socket: Socket | undefined;
  #missedHeartbeatCount = 0;
  #isReferenced = false;
  #isClosed = false;

  constructor(url: string, token: string, listener: ConnectionListener) {
    this.#url = url;
    this.#listener = listener;
    platform.unref(this.#heartbeatTimer);
    platform
      .connect(url, {
        onOpen: () => this.send({ type: "hello", version: SOCKET_VERSION, token, binaryValues: true }),
        onFrame: (frame) => this.#handleFrame(frame),
        onClose: (reason, status) => this.#closeWithFailure(reason, status),
      })
      .then(
        (socket) => {
          if (this.#isClosed) return socket.close();
          this.#socket = socket;
          socket.setReferenced(this.#isReferenced);
        },
        (error: unknown) => this.#closeWithFailure(`${error}`),
      );
  }

  /** Throws if the message is too large, or is not JSON. */
  send(message: ClientMessage): void {
    this.#writer.send(message, message.type === "call" ? preserveInvalidValues : undefined);
  }

  setReferenced(isReferenced: boolean): void {
    this.#isReferenced = isReferenced;
    this.#socket?.setReferenced(isReferenced);
  }

  close(error: PedelecError): void {
    if (this.#isClosed) return;
    this.#isClosed = true;
    clearInterval(this.#heartbeatTimer);
    this.#socket?.close();
    this.#socket = undefined;
    this.#listener.onClose(error);
  }

  #handleFrame(frame: Uint8Array): void {
    this.#missedHeartbeatCount = 0;
    try {
      for (const message of this.#reader.read(frame))
        if (!this.#isClosed) this.#handleMessage(message as ServerMessage);
    } catch (error) {
      this.#closeWithFailure(`its response cannot be decoded (${(error as Error).message})`);
    }
  }

  #handleMessage(message: ServerMessage): void {
    if (message.type === "ping") this.send({ type: "pong" });
    else if (message.type === "refused") this.close(deserializeError(message.error));
    else if (message.type !== "ready") this.#listener.onMessage(message);
    else if (!this.isReady) {
      this.isReady = true;
      this.#listener.onReady();
    }
  }

  #checkHeartbeat(): void {
    if (!this.isReady || ++this.#missedHeartbeatCount > MAX_MISSED_HEARTBEATS)
      this.#closeWithFailure("it does not respond");
  }

  #closeWithFailure(reason: string, status?: number): void {
    const url = this.#url;
    this.close(
      status === 401 || status === 403
        ? new PedelecError("UNAUTHORIZED", `The service at ${url} refuses this host name or origin: ${reason}.`)
        : new PedelecError("CORE_RUNTIME_UNAVAILABLE", `The service at ${url} is unreachable: ${reason}.`),
    );
  }
}
