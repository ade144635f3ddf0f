import { randomUUID } from "node:crypto";
import type { IncomingMessage, ServerResponse } from "node:http";
import { createMcpHandler, PARSE_ERROR } from "@modelcontextprotocol/server";
import { PedelecError } from "../../core/errors.ts";
import type { AuthorizedService } from "../../service/auth/authorized-service.ts";
import { readBody } from "../http/body.ts";
import { getSearchParameters } from "../http/query.ts";
import { sendError, sendJson, sendText } from "../http/responses.ts";
import { parseJsonRequest } from "../json-request.ts";
import { cancelCall, parseToolCall, serveToolCall } from "./http-call.ts";
import { createMcpServer } from "./server.ts";
import { createThreadAccess, type ThreadAccess } from "./thread-access.ts";

/**
 * Serves one Thread over MCP's Streamable HTTP transport. It keeps no state between requests, so any service on the
 * state directory can handle each one. Rejects with the error to send to the client.
 */
export async function serveMcpRequest(
  service: AuthorizedService,
  response: ServerResponse,
  controller: AbortController,
): Promise<void> {
  const request = response.req;
  // The client may have disconnected while this module was loading, and its body would then never end.
  if (controller.signal.aborted) return;
  if (request.method !== "POST") {
    response.setHeader("allow", "POST");
    return sendError(response, new PedelecError("INVALID_INPUT", "/mcp takes only POST."), 405);
  }
  const threadId = getThreadId(service, request);
  const thread = createThreadAccess(service, threadId);
  const lease = service.createLease();
  try {
    const body = await readBody(request, lease);
    let message: Record<string, unknown>;
    try {
      message = (await parseJsonRequest(body)).fields;
    } catch (error) {
      if ((error as PedelecError).code !== "INVALID_INPUT") throw error;
      return sendJson(response, 400, {
        jsonrpc: "2.0",
        id: null,
        error: { code: PARSE_ERROR, message: (error as Error).message },
      });
    }
    const call = parseToolCall(request, message);
    if (call) await serveToolCall(thread, threadId, call, { response, controller, lease });
    else await serveWithSdk(thread, message, response, controller.signal);
  } finally {
    lease.release();
  }
}

function getThreadId({ grantedThreadId }: AuthorizedService, request: IncomingMessage): string {
  const threadId = getSearchParameters(request).get("threadId") || grantedThreadId;
  if (threadId !== undefined) return threadId;
  const message = "/mcp serves one Thread. Use that Thread's token, or name it with /mcp?threadId=ID.";
  throw new PedelecError("INVALID_INPUT", message, { details: { field: "threadId" } });
}

/** Handles every message but a well-formed `tools/call`. The server declares no subscriptions, so each reply ends. */
async function serveWithSdk(
  thread: ThreadAccess,
  message: Record<string, unknown>,
  response: ServerResponse,
  signal: AbortSignal,
): Promise<void> {
  const request = response.req;
  // This also authorizes the request.
  const info = await thread.getInfo();
  const headers = Object.entries(request.headersDistinct).map(([name, values = []]): [string, string] => [
    name,
    values.join(", "),
  ]);
  const reply = await createMcpHandler(() => createMcpServer(thread, info)).fetch(
    new Request("http://localhost/mcp", { method: "POST", headers, signal }),
    { parsedBody: message },
  );
  const text = await reply.text();
  if (signal.aborted) return;
  if (reply.ok && message.method === "notifications/cancelled") cancelCall(info.threadId, request, message.params);
  // The id is stored nowhere. It only separates the request ids of several clients, for `notifications/cancelled`.
  if (reply.ok && message.method === "initialize")
    response.setHeader("mcp-session-id", randomUUID()).setHeader("access-control-expose-headers", "mcp-session-id");
  if (text === "") response.writeHead(reply.status, { "content-length": 0 }).end();
  else sendText(response, reply.status, reply.headers.get("content-type") as string, text);
}
