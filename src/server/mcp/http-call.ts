// `tools/call` over Streamable HTTP. The SDK's handler builds a Server, a transport and web streams for each request,
// which costs the host several times as much as a small run. It also cannot apply a cancellation from another request.
import type { IncomingMessage, ServerResponse } from "node:http";
import {
  type CallToolRequest,
  type CallToolRequestParams,
  type CallToolResult,
  classifyInboundRequest,
  isJsonContentType,
  isSpecType,
  type RequestId,
  SERVER_INFO_META_KEY,
  SUPPORTED_PROTOCOL_VERSIONS,
} from "@modelcontextprotocol/server";
import type { ByteLease } from "../../core/byte-budget.ts";
import { startKeepAlive, writeOptionalEvent } from "../http/event-stream.ts";
import { sendText } from "../http/responses.ts";
import { createErrorResult } from "./results.ts";
import { SERVER_INFO } from "./server.ts";
import type { ThreadAccess } from "./thread-access.ts";
import { callTool } from "./tools.ts";

export interface ToolCall {
  id: RequestId;
  params: CallToolRequestParams;
  /** Whether it is of the revision in which each request carries its own metadata. */
  isStateless: boolean;
}

interface HttpExchange {
  response: ServerResponse;
  /** It aborts when the client disconnects, or its token expires or is revoked. */
  controller: AbortController;
  /** Holds the request's body. */
  lease: ByteLease;
}

const EVENT_STREAM_TYPE = "text/event-stream";
const STATELESS_PROTOCOL_VERSION = "2026-07-28";
const STATELESS_RESULT_FIELDS = { resultType: "complete", _meta: { [SERVER_INFO_META_KEY]: SERVER_INFO } };

/** The calls in progress that have an MCP session id, by `getCallKey`. */
const cancellableCalls = new Map<string, AbortController>();

/** Returns `undefined` unless the message and its headers are a valid `tools/call`. */
export function parseToolCall({ headers }: IncomingMessage, body: Record<string, unknown>): ToolCall | undefined {
  const { accept = "" } = headers;
  if (body.method !== "tools/call" || !isJsonContentType(headers["content-type"] ?? null)) return undefined;
  if (!accept.includes("application/json") || !accept.includes(EVENT_STREAM_TYPE)) return undefined;
  const version = headers["mcp-protocol-version"] as string | undefined;
  const { kind } = classifyInboundRequest({ httpMethod: "POST", protocolVersionHeader: version, body });
  const { id } = body as { id?: RequestId };
  if (kind === "reject" || id === undefined || !isSpecType.CallToolRequest(body)) return undefined;
  const { method, params } = body as CallToolRequest;
  const isStateless = kind === "modern";
  const hasValidHeaders = isStateless
    ? version === STATELESS_PROTOCOL_VERSION && headers["mcp-method"] === method && headers["mcp-name"] === params.name
    : version === undefined || SUPPORTED_PROTOCOL_VERSIONS.includes(version);
  return hasValidHeaders ? { id, params, isStateless } : undefined;
}

/** Replies with JSON, or with an event stream if the call lasts. */
export async function serveToolCall(
  thread: ThreadAccess,
  threadId: string,
  { id, params, isStateless }: ToolCall,
  { response, controller, lease }: HttpExchange,
): Promise<void> {
  const key = getCallKey(threadId, response.req, id);
  if (key) cancellableCalls.set(key, controller);
  const keepAliveTimer = startKeepAlive(response);
  const result = await callTool(thread, params, {
    signal: controller.signal,
    sendProgress: (notification) =>
      writeOptionalEvent(response, formatEvent(JSON.stringify({ jsonrpc: "2.0", ...notification }))),
  });
  clearInterval(keepAliveTimer);
  if (key && cancellableCalls.get(key) === controller) cancellableCalls.delete(key);
  // A cancelled request gets no response.
  if (controller.signal.aborted) return sendText(response, 200, EVENT_STREAM_TYPE, "");
  const serializeResponse = (value: CallToolResult): string =>
    JSON.stringify({ jsonrpc: "2.0", id, result: isStateless ? { ...value, ...STATELESS_RESULT_FIELDS } : value });
  let json = serializeResponse(result);
  lease.release();
  try {
    lease.assertReplyFits(Buffer.byteLength(json));
  } catch (error) {
    json = serializeResponse(createErrorResult(error));
  }
  if (response.headersSent) sendText(response, 200, EVENT_STREAM_TYPE, formatEvent(json));
  else sendText(response, 200, "application/json", json);
}

/** Applies a `notifications/cancelled`. The caller must have authorized the request for the Thread. */
export function cancelCall(threadId: string, request: IncomingMessage, params: unknown): void {
  const key = getCallKey(threadId, request, (params as { requestId?: unknown } | undefined)?.requestId);
  if (key) cancellableCalls.get(key)?.abort();
}

function getCallKey(threadId: string, { headers }: IncomingMessage, requestId: unknown): string | undefined {
  const sessionId = headers["mcp-session-id"];
  return sessionId === undefined ? undefined : JSON.stringify([threadId, sessionId, requestId]);
}

function formatEvent(json: string): string {
  return `event: message\ndata: ${json}\n\n`;
}
