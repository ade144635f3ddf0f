import type { IncomingMessage } from "node:http";
import type { Duplex } from "node:stream";
import { type WebSocket, WebSocketServer } from "ws";
import { PedelecError } from "../../core/errors.ts";
import { validateSize } from "../../core/validators.ts";
import { FrameReader, MAX_FRAME_BYTES } from "../../core/websocket/frames.ts";
import {
  type ClientMessage,
  createMalformedFrameError,
  HEARTBEAT_INTERVAL_MS,
  MAX_MISSED_HEARTBEATS,
  SOCKET_VERSION,
} from "../../core/websocket/messages.ts";
import type { AuthorizedService } from "../../service/auth/authorized-service.ts";
import { ReadThrottle } from "../read-throttle.ts";
import { Connection, type SharedResources } from "./connection.ts";
import { Inbox } from "./inbox.ts";
import { ModuleCache } from "./module-cache.ts";
import { Outbox, serializeError } from "./outbox.ts";

const HANDSHAKE_TIMEOUT_MS = 5000;
const MAX_HELLO_BYTES = 16 * 1024;
const GOING_AWAY = 1001;
const POLICY_VIOLATION = 1008;

/** Returns the Service restricted to `token`, or throws `UNAUTHORIZED`. */
type Authenticate = (token: string) => AuthorizedService;

/** Accepts the SDK's WebSocket connections. */
export class SocketServer {
  readonly #server = new WebSocketServer({
    noServer: true,
    clientTracking: false,
    // Larger requests span several frames, which only an authenticated client can send.
    maxPayload: MAX_FRAME_BYTES,
    // One frame for each event loop iteration, so that one client cannot starve the others.
    allowSynchronousEvents: false,
  });
  readonly #shared: SharedResources = { moduleCache: new ModuleCache(), readThrottle: new ReadThrottle() };
  readonly #closeHandlers = new Set<() => void>();

  accept(request: IncomingMessage, connection: Duplex, head: Buffer, authenticate: Authenticate): void {
    this.#server.handleUpgrade(request, connection, head, (socket) => {
      const closeSocket = serveSocket(socket, authenticate, this.#shared);
      this.#closeHandlers.add(closeSocket);
      socket.on("close", () => this.#closeHandlers.delete(closeSocket));
    });
  }

  /** Flushes buffered messages before closing. */
  close(): void {
    this.#server.close();
    for (const closeSocket of this.#closeHandlers) closeSocket();
  }
}

/** Serves one client until its socket closes. Returns a function that closes it from the server's side. */
function serveSocket(socket: WebSocket, authenticate: Authenticate, shared: SharedResources): () => void {
  let inbox: Inbox | undefined;
  let connection: Connection | undefined;
  let missedHeartbeatCount = 0;
  let isClosed = false;
  let stopWatchingAccess: (() => void) | undefined;
  const recordActivity = (): void => {
    missedHeartbeatCount = 0;
  };
  const outbox = new Outbox(socket, recordActivity);

  const handshakeTimer = setTimeout(() => {
    closeWithError(new PedelecError("UNAUTHORIZED", `No token was received within ${HANDSHAKE_TIMEOUT_MS} ms.`));
  }, HANDSHAKE_TIMEOUT_MS).unref();
  const heartbeatTimer = setInterval(() => {
    if (++missedHeartbeatCount > MAX_MISSED_HEARTBEATS) socket.terminate();
    else outbox.send({ type: "ping" });
  }, HEARTBEAT_INTERVAL_MS).unref();

  function cleanUp(): void {
    isClosed = true;
    clearTimeout(handshakeTimer);
    clearInterval(heartbeatTimer);
    stopWatchingAccess?.();
    outbox.end();
    inbox?.close();
    connection?.close();
  }

  function closeWithError(error: unknown): void {
    const data = serializeError(error);
    outbox.send({ type: "refused", error: data });
    cleanUp();
    socket.close(POLICY_VIOLATION, data.code);
  }

  function handleHandshake(frame: Buffer): void {
    validateSize(frame.length, MAX_HELLO_BYTES, "The first frame");
    const [hello, ...rest] = new FrameReader().read(frame) as ClientMessage[];
    if (hello?.type !== "hello" || typeof hello.token !== "string" || rest.length > 0) {
      throw new PedelecError("UNAUTHORIZED", "The first frame must hold the token, and nothing else.");
    }
    if (hello.version !== SOCKET_VERSION) {
      const message = `This service implements version ${SOCKET_VERSION} of the protocol. Use a client of the same release.`;
      throw new PedelecError("INVALID_INPUT", message);
    }
    const service = authenticate(hello.token);
    stopWatchingAccess = service.watchAccess(closeWithError);
    outbox.setLease(service.createLease());
    connection = new Connection(service, outbox, shared, hello.binaryValues === true);
    inbox = new Inbox({
      createLease: service.createLease,
      onMessage: (message, batch) => connection?.receive(message as ClientMessage, batch),
      onBacklogChange: (hasBacklog) => outbox.setInboxBacklog(hasBacklog),
      onError: closeWithError,
    });
    clearTimeout(handshakeTimer);
    outbox.send({ type: "ready" });
  }

  socket.on("message", (frame: Buffer, isBinary) => {
    if (isClosed) return;
    recordActivity();
    try {
      if (!isBinary) throw createMalformedFrameError("it is text");
      if (inbox) inbox.push(frame);
      else handleHandshake(frame);
    } catch (error) {
      closeWithError(error);
    }
  });
  // ws has already closed the socket, with a status code for the error.
  socket.on("error", cleanUp);
  socket.on("close", cleanUp).on("close", () => outbox.releaseLease());

  return () => {
    cleanUp();
    socket.close(GOING_AWAY, "The service is stopping.");
  };
}
