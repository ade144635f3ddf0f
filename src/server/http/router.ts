import type { IncomingMessage, ServerResponse } from "node:http";
import { PedelecError } from "../../core/errors.ts";
import { createInvalidInputError } from "../../core/validators.ts";
import { type Authenticator, getBearerToken } from "../../service/auth/authenticator.ts";
import type { AuthorizedService } from "../../service/auth/authorized-service.ts";
import { serveDashboard } from "../dashboard/serve.ts";
import { getRequestPath } from "./query.ts";
import { sendError, sendJson, setReplyLease } from "./responses.ts";
import type { Route } from "./route.ts";
import { ROUTES } from "./routes.ts";

/** A path with a parameter has the key `/v1/name/`. */
const ROUTES_BY_PREFIX = Map.groupBy(ROUTES, ({ path }) => path.replace(/\{\w+\}$/, ""));
const PARAMETERIZED_PATH = /^(\/v1\/\w+\/)(.*)$/;

const PREFLIGHT_HEADERS = {
  "access-control-allow-methods": "GET, POST, PUT, DELETE",
  "access-control-allow-headers":
    "authorization, content-type, idempotency-key, traceparent, tracestate, " +
    "mcp-method, mcp-name, mcp-protocol-version, mcp-session-id",
  "access-control-max-age": "600",
};

/** Loaded on first use, since the MCP SDK is large. */
let mcpModule: Promise<typeof import("../mcp/http.ts")> | undefined;

/** Dispatches a request to its route. Rejects with the error to send to the client. */
export async function routeRequest(
  authenticator: Authenticator,
  request: IncomingMessage,
  response: ServerResponse,
): Promise<void> {
  const path = getRequestPath(request);
  if (path === "/healthz") return sendJson(response, 200, { ok: true });
  authenticator.originPolicy.assertAllowed(request.headers);
  const { origin } = request.headers;
  if (origin !== undefined) response.setHeader("access-control-allow-origin", origin).setHeader("vary", "origin");
  if (request.method === "OPTIONS") return void response.writeHead(204, PREFLIGHT_HEADERS).end();
  if (path === "/openapi.json" && request.method === "GET")
    return sendJson(response, 200, (await import("./openapi.ts")).OPENAPI_DOCUMENT);
  const [, prefix = path, encodedParameter = ""] = PARAMETERIZED_PATH.exec(path) ?? [];
  const routes = ROUTES_BY_PREFIX.get(prefix);
  if (!routes && serveDashboard(request, response)) return;
  const service = authenticator.authenticate(request, getBearerToken(request));
  setReplyLease(response, service.createLease());
  if (path === "/mcp") {
    const controller = createRequestController(service, response);
    mcpModule ??= import("../mcp/http.ts");
    return (await mcpModule).serveMcpRequest(service, response, controller);
  }
  const route = routes?.find(({ method }) => method === request.method);
  if (!route) return sendRoutingError(response, routes);
  const pathParameter = decodePathParameter(encodedParameter);
  const { signal } = createRequestController(service, response);
  return route.serve({ service, request, response, pathParameter, signal });
}

function createRequestController(service: AuthorizedService, response: ServerResponse): AbortController {
  const controller = new AbortController();
  const stopWatchingAccess = service.watchAccess((error) => {
    if (!response.headersSent) response.setHeader("connection", "close");
    // Node no longer aborts a request whose response has finished, so a pending `readBody` would never settle.
    if (!response.req.complete) response.once("finish", () => response.req.destroy(error));
    sendError(response, error);
    controller.abort();
  });
  response.once("close", () => {
    stopWatchingAccess();
    if (!response.writableEnded) controller.abort();
  });
  return controller;
}

function decodePathParameter(encodedParameter: string): string {
  try {
    return decodeURIComponent(encodedParameter);
  } catch {
    throw createInvalidInputError("path", "percent-encoded UTF-8", encodedParameter);
  }
}

/** `routes` are those of the request's path, if it has any. */
function sendRoutingError(response: ServerResponse, routes: readonly Route[] | undefined): void {
  if (routes) response.setHeader("allow", routes.map(({ method }) => method).join(", "));
  const routeList = (routes ?? ROUTES).map(({ method, path }) => `${method} ${path}`).join(", ");
  const error = new PedelecError("INVALID_INPUT", `There is no such route. Use ${routeList}.`);
  sendError(response, error, routes ? 405 : 404);
}
