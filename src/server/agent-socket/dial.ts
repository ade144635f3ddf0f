import { Socket } from "node:net";
import type { Duplex } from "node:stream";
import { PedelecError } from "../../core/errors.ts";
import { AGENT_PATH, AGENT_UPGRADE } from "./frames.ts";
import { hasListenerExited, readAddress } from "./registry.ts";

const BACKLOG_RETRY_DELAY_MS = 20;
const HANDSHAKE_TIMEOUT_MS = 10_000;

export const REPORT_INSTRUCTION = "Report this failure, and do not use another runtime instead.";

export function createUnavailableError(problem: string, cause?: unknown): PedelecError {
  return new PedelecError("CORE_RUNTIME_UNAVAILABLE", `${problem} ${REPORT_INSTRUCTION}`, { cause });
}

/** Connects to the first live process of `servers`, which are registry directories. */
export async function dialLocal(servers: string[]): Promise<Duplex | undefined> {
  for (const server of servers) {
    const address = readAddress(server);
    const socket = address && (await dialSocket(address));
    if (socket) return socket;
  }
  return undefined;
}

function dialSocket(path: string): Promise<Duplex | undefined> {
  return new Promise((resolve, reject) => {
    const socket = new Socket();
    socket.on("error", (error: NodeJS.ErrnoException) => {
      if (hasListenerExited(error)) resolve(undefined);
      // The listener's backlog is full.
      else if (error.code === "EAGAIN") setTimeout(() => resolve(dialSocket(path)), BACKLOG_RETRY_DELAY_MS);
      else reject(createUnavailableError(`The service's socket cannot be opened (${error.message}).`, error));
    });
    socket.connect({ path }, () => resolve(socket));
  });
}

/** Upgrades an HTTP request to a connection that carries the same frames. */
export async function dialRemote(base: string, token: string | undefined): Promise<Duplex> {
  const url = URL.canParse(base) ? new URL(base) : undefined;
  if (!url || !/^(http|ws)s?:$/.test(url.protocol)) {
    throw createUnavailableError(`$PEDELEC_URL takes an http: or https: URL, but is ${JSON.stringify(base)}.`);
  }
  const createUnauthorizedError = (problem: string): PedelecError =>
    new PedelecError("UNAUTHORIZED", `${problem} Set $PEDELEC_TOKEN to this Thread's token, or report this failure.`);
  if (!token || !/^[!-~]+$/.test(token))
    throw createUnauthorizedError("$PEDELEC_URL is set, but there is no well-formed token.");
  url.protocol = url.protocol.replace("ws", "http");
  url.pathname = `${url.pathname.replace(/\/$/, "")}${AGENT_PATH}`;
  const { request } = url.protocol === "https:" ? await import("node:https") : await import("node:http");
  const headers = { connection: "Upgrade", upgrade: AGENT_UPGRADE, authorization: `Bearer ${token}` };
  return new Promise((resolve, reject) => {
    const outgoing = request(url, { headers, agent: false, timeout: HANDSHAKE_TIMEOUT_MS });
    outgoing.on("upgrade", (_response, socket, head) => {
      socket.setTimeout(0).setNoDelay().setKeepAlive(true, HANDSHAKE_TIMEOUT_MS).unshift(head);
      resolve(socket);
    });
    outgoing.on("response", ({ statusCode }) => {
      if (statusCode === 401 || statusCode === 403) reject(createUnauthorizedError(`${url.origin} refused the token.`));
      else
        reject(
          createUnavailableError(`${url.origin} responded with status ${statusCode}, and not as a Pedelec service.`),
        );
      outgoing.destroy();
    });
    outgoing.on("timeout", () => outgoing.destroy(new Error("the handshake timed out")));
    outgoing.on("error", (error) =>
      reject(createUnavailableError(`${url.origin} is unreachable (${error.message}).`, error)),
    );
    outgoing.end();
  });
}
