import { once } from "node:events";
import { createServer, type Server } from "node:http";
import { type AddressInfo, isIPv6, type Socket } from "node:net";
import { setImmediate } from "node:timers/promises";
import { type Logger, pino } from "pino";
import type { ByteBudget } from "../core/byte-budget.ts";
import { PedelecError } from "../core/errors.ts";
import { DEFAULT_LIMITS } from "../core/limits.ts";
import { validateLimits } from "../core/request-validation.ts";
import type { Limits } from "../core/run.ts";
import { validateHosts } from "../core/run-options.ts";
import { validateNonBlankString } from "../core/validators.ts";
import { resolveWorkspaceRoot } from "../service/auth/access-scope.ts";
import { Authenticator } from "../service/auth/authenticator.ts";
import { OriginPolicy } from "../service/auth/origins.ts";
import type { Policy } from "../service/auth/policy.ts";
import { TokenRevocations } from "../service/auth/revocations.ts";
import type { LocalService } from "../service/service.ts";
import { prepareHome } from "../workspace/home.ts";
import { sendError } from "./http/responses.ts";
import { routeRequest } from "./http/router.ts";
import { logRequestFailure, logRun } from "./log.ts";
import { onUnexpectedError } from "./unexpected-errors.ts";
import { isSupportedUpgrade, UpgradeHandler } from "./upgrades.ts";

export interface ServerOptions {
  /** The Service's state directory. */
  home: string;
  token: string;
  /** Default 127.0.0.1. */
  host?: string;
  /** Default: an ephemeral port. */
  port?: number;
  /** Workspaces must be inside these directories. A relative path is resolved against the first. */
  workspaceRoots: readonly string[];
  allowOrigins?: readonly string[];
  /** The provider names that a client may request for a Session. */
  providers?: readonly string[];
  allowFullAccess?: boolean;
  /** The hosts that clients may request in `allowNet`. Default: none. */
  allowNet?: readonly string[];
  /** The maximum limits that a client can request. Default: `DEFAULT_LIMITS`. */
  limits?: Partial<Limits>;
  /** Default: logging is disabled. */
  log?: Logger;
}

export interface RunningServer {
  url: string;
  /** Stops accepting connections, drains and closes the Service, and flushes the last responses. Idempotent. */
  close(drainMs?: number): Promise<void>;
}

const BACKLOG = 4096;
/** Longer than the 60 s idle timeout of common load balancers. */
const KEEP_ALIVE_TIMEOUT_MS = 65_000;
const TCP_KEEP_ALIVE_DELAY_MS = 15_000;
/** The time that clients get to read their last responses during shutdown. */
const FLUSH_TIMEOUT_MS = 2000;

export async function startServer(service: LocalService, options: ServerOptions): Promise<RunningServer> {
  const { host = "127.0.0.1", port = 0, allowOrigins = [], log = pino({ enabled: false }) } = options;
  // Node would treat an empty `host` as all interfaces.
  const authenticator = new Authenticator(
    service,
    createPolicy(options, service.byteBudget),
    new OriginPolicy(validateNonBlankString(host, "host"), allowOrigins),
  );
  const upgrades = new UpgradeHandler(authenticator, log);
  const connections = new Set<Socket>();
  // TCP keepalive detects a half-open connection, whose run is then cancelled.
  const settings = {
    keepAlive: true,
    keepAliveInitialDelay: TCP_KEEP_ALIVE_DELAY_MS,
    keepAliveTimeout: KEEP_ALIVE_TIMEOUT_MS,
  };
  const server = createServer({ ...settings, shouldUpgradeCallback: isSupportedUpgrade }, (request, response) => {
    routeRequest(authenticator, request, response).catch((error: unknown) =>
      sendError(response, logRequestFailure(log, request, error)),
    );
  });
  server.on("upgrade", (request, connection, head) => upgrades.accept(request, connection, head));
  server.on("connection", (connection) => {
    connections.add(connection);
    connection.once("close", () => connections.delete(connection));
  });
  await service.setRunStoreRole("service", ({ message }) => log.error({ reason: message }, "runs not recorded"));
  const url = await bindServer(server, host, port);
  server.on("error", (error: NodeJS.ErrnoException) => log.error({ code: error.code }, "connection not accepted"));
  service.onRun((record) => logRun(log, record));

  const stopLoggingErrors = onUnexpectedError((report) => log.error(report, "request failed"));

  let serverClosed: Promise<unknown> | undefined;
  const close = async (drainMs?: number): Promise<void> => {
    serverClosed ??= new Promise((resolve) => server.close(resolve));
    await service.close({ drainMs });
    // Yield, so that the responses of the last runs are written.
    await setImmediate();
    upgrades.close();
    for (const connection of connections) connection.end();
    const timer = setTimeout(() => {
      for (const connection of connections) connection.destroy();
    }, FLUSH_TIMEOUT_MS);
    await serverClosed;
    clearTimeout(timer);
    stopLoggingErrors();
  };
  return { url, close };
}

function createPolicy(options: ServerOptions, byteBudget: ByteBudget): Policy {
  const home = prepareHome(options.home);
  return {
    home,
    revocations: new TokenRevocations(home),
    token: validateNonBlankString(options.token, "token"),
    roots: options.workspaceRoots.map(resolveWorkspaceRoot),
    providers: options.providers ?? [],
    allowFullAccess: options.allowFullAccess ?? false,
    allowNet: validateHosts(options.allowNet ?? [], "allowNet"),
    limits: { ...DEFAULT_LIMITS, ...validateLimits(options.limits ?? {}, "limits") },
    byteBudget,
  };
}

async function bindServer(server: Server, host: string, port: number): Promise<string> {
  try {
    await once(server.listen({ host, port, backlog: BACKLOG }), "listening");
  } catch (cause) {
    const problem = `The service cannot listen on ${host}, port ${port} (${(cause as Error).message}).`;
    throw new PedelecError("CORE_RUNTIME_UNAVAILABLE", `${problem} Choose another with --host or --port.`, { cause });
  }
  const bound = server.address() as AddressInfo;
  const address = bound.address === "0.0.0.0" || bound.address === "::" ? "127.0.0.1" : bound.address;
  return `http://${isIPv6(address) ? `[${address}]` : address}:${bound.port}`;
}
