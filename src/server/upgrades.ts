import { type IncomingMessage, STATUS_CODES } from "node:http";
import type { Duplex } from "node:stream";
import type { Logger } from "pino";
import { PedelecError } from "../core/errors.ts";
import { SOCKET_PATH } from "../core/websocket/messages.ts";
import { type Authenticator, getBearerToken } from "../service/auth/authenticator.ts";
import type { AuthorizedService } from "../service/auth/authorized-service.ts";
import { serveAgentConnection } from "./agent-handler.ts";
import { AGENT_PATH, AGENT_UPGRADE } from "./agent-socket/frames.ts";
import { getRequestPath } from "./http/query.ts";
import { getHttpStatus } from "./http/responses.ts";
import { logRequestFailure } from "./log.ts";
import { SocketServer } from "./websocket/serve.ts";

/** Java's HttpClient and `curl --http2` offer an h2c upgrade on ordinary requests, which must be served as HTTP/1.1. */
export function isSupportedUpgrade({ headers }: IncomingMessage): boolean {
  const protocol = headers.upgrade?.toLowerCase();
  return protocol === "websocket" || protocol === AGENT_UPGRADE;
}

/** Handles HTTP upgrades: the SDK's WebSockets, and connections from the Agent's CLI. */
export class UpgradeHandler {
  readonly #webSockets = new SocketServer();
  readonly #authenticator: Authenticator;
  readonly #log: Logger;

  constructor(authenticator: Authenticator, log: Logger) {
    this.#authenticator = authenticator;
    this.#log = log;
  }

  accept(request: IncomingMessage, connection: Duplex, head: Buffer): void {
    connection.on("error", () => connection.destroy());
    const path = getRequestPath(request);
    const authenticate = (token: unknown): AuthorizedService => {
      try {
        return this.#authenticator.authenticate(request, token);
      } catch (error) {
        throw logRequestFailure(this.#log, request, error);
      }
    };
    if (path === SOCKET_PATH) {
      // An invalid Origin is rejected after the first frame, because browsers hide the cause of a failed handshake.
      this.#webSockets.accept(request, connection, head, authenticate);
      return;
    }
    try {
      if (path !== AGENT_PATH || request.headers.upgrade?.toLowerCase() !== AGENT_UPGRADE) {
        throw new PedelecError("INVALID_INPUT", "Only /v1/ws and /v1/agent take an upgrade. Use plain HTTP/1.1.");
      }
      const service = authenticate(getBearerToken(request));
      connection.write(`HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: ${AGENT_UPGRADE}\r\n\r\n`);
      if (head.length > 0) connection.unshift(head);
      connection.once(
        "close",
        service.watchAccess(() => connection.destroy()),
      );
      serveAgentConnection(connection, service, service.createLease());
    } catch (error) {
      rejectUpgrade(connection, error as PedelecError);
    }
  }

  /** Flushes buffered messages before closing. */
  close(): void {
    this.#webSockets.close();
  }
}

function rejectUpgrade(connection: Duplex, error: PedelecError): void {
  const status = getHttpStatus(error);
  const body = JSON.stringify({ ok: false, error });
  const headers = `Connection: close\r\nContent-Type: application/json\r\nContent-Length: ${Buffer.byteLength(body)}`;
  connection.end(`HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\n${headers}\r\n\r\n${body}`, () => connection.destroy());
}
