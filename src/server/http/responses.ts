import type { IncomingMessage, ServerResponse } from "node:http";
import type { ByteLease } from "../../core/byte-budget.ts";
import { type ErrorCode, PedelecError } from "../../core/errors.ts";
import type { JsonText } from "../../core/json-text.ts";

const HTTP_STATUS_BY_CODE: Record<ErrorCode, number> = {
  INVALID_INPUT: 400,
  DENO_ARGS_INVALID: 400,
  DENO_ENTRYPOINT_INVALID: 400,
  WORKSPACE_PATH_INVALID: 400,
  TOOL_ARGS_INVALID: 400,
  UNAUTHORIZED: 401,
  WORKSPACE_ACCESS_DENIED: 403,
  RUN_NOT_FOUND: 404,
  IDEMPOTENCY_CONFLICT: 409,
  THREAD_NOT_FOUND: 404,
  WORKSPACE_NOT_FOUND: 404,
  WORKSPACE_FILE_NOT_FOUND: 404,
  TOOL_NOT_FOUND: 404,
  THREAD_ENDED: 409,
  SESSION_BUSY: 409,
  MESSAGE_TOO_LARGE: 413,
  // Caused by the script. Not 408 or 504, which proxies and HTTP clients retry: a run must execute at most once.
  SCRIPT_FAILED: 422,
  TYPE_CHECK_FAILED: 422,
  MODULE_PREPARATION_FAILED: 422,
  DENO_EXECUTION_TIMEOUT: 422,
  DENO_EXECUTION_MEMORY_LIMIT: 422,
  DENO_EXECUTION_CPU_LIMIT: 422,
  DENO_EXECUTION_WRITE_LIMIT: 422,
  QUEUE_FULL: 429,
  DENO_EXECUTION_CANCELLED: 500,
  RUN_LOST: 500,
  PROVIDER_FAILED: 500,
  PROVIDER_RETRYING: 500,
  TURN_INTERRUPTED: 500,
  TOOL_TIMEOUT: 500,
  TOOL_HANDLER_ERROR: 500,
  QUEUE_TIMEOUT: 503,
  DENO_RUNTIME_UNAVAILABLE: 503,
  CORE_RUNTIME_UNAVAILABLE: 503,
};

export function getHttpStatus({ code, details }: PedelecError): number {
  // 403, because no token would make an invalid Origin or Host acceptable.
  return code === "UNAUTHORIZED" && details?.header ? 403 : HTTP_STATUS_BY_CODE[code];
}

/** A client that reads none of a reply for this long is disconnected, which frees the reply's bytes. */
const WRITE_TIMEOUT_MS = 60_000;

const COMMON_HEADERS = { "cache-control": "no-store", "x-content-type-options": "nosniff" };

const replyLeases = new WeakMap<ServerResponse, ByteLease>();
/** The responses whose JSON reply is the last event of a stream. */
const eventStreams = new WeakSet<ServerResponse>();

/** Counts the body of `response` against `lease` until it is sent. */
export function setReplyLease(response: ServerResponse, lease: ByteLease): void {
  replyLeases.set(response, lease);
}

export function sendText(response: ServerResponse, status: number, contentType: string, text: string): void {
  sendBody(response, status, contentType, [text]);
}

/** Never with a file's own media type, so that a browser cannot render a tenant's file on the service's origin. */
export function sendBytes(response: ServerResponse, bytes: Uint8Array): void {
  sendBody(response, 200, "application/octet-stream", [bytes]);
}

export function sendJson(response: ServerResponse, status: number, value: unknown): void {
  sendJsonText(response, status, () => [JSON.stringify(value)]);
}

export function sendResult(response: ServerResponse, result: unknown, status = 200): void {
  sendJson(response, status, { ok: true, result });
}

/** Like `sendResult`, for a result that is the concatenation of JSON text. Parts that are bytes are not copied. */
export function sendResultText(response: ServerResponse, serialize: () => JsonText[]): void {
  sendJsonText(response, 200, () => ['{"ok":true,"result":', ...serialize(), "}"]);
}

/** After this, a JSON reply is sent as a `result` event, or as an `error` event if its status is not 200. */
export function startEventStream(response: ServerResponse): void {
  if (response.req.socket.destroyed) return;
  eventStreams.add(response);
  // nginx buffers a response unless it has the last header.
  response.writeHead(200, { ...COMMON_HEADERS, "content-type": "text/event-stream", "x-accel-buffering": "no" });
  response.flushHeaders();
  holdLeaseUntilSent(response);
}

/** Disconnects a client whose tenant's unsent output exceeds the byte budget, which cancels its run. */
export function writeEventText(response: ServerResponse, text: string): void {
  if (!isWritable(response)) return;
  const lease = replyLeases.get(response);
  const updateLease = (): unknown => isWritable(response) && lease?.setUnsentBytes(response.writableLength);
  response.write(text, updateLease);
  updateLease();
  if (response.writableNeedDrain && lease?.isOverdrawn) response.destroy();
}

function sendJsonText(response: ServerResponse, status: number, serialize: () => JsonText[]): void {
  let parts: JsonText[];
  try {
    const eventName = status === 200 ? "result" : "error";
    parts = eventStreams.has(response)
      ? [`event: ${eventName}\ndata: `, ...serialize(), "\n\n"]
      : [...serialize(), "\n"];
    if (parts.every((part) => typeof part === "string")) parts = [parts.join("")];
  } catch {
    const message = "The reply is too large to send as JSON. Write large results to a file.";
    sendError(response, new PedelecError("MESSAGE_TOO_LARGE", message));
    return;
  }
  sendBody(response, status, "application/json; charset=utf-8", parts);
}

/** It does nothing if a reply was sent already, as when the token was revoked during the request. */
function sendBody(response: ServerResponse, status: number, contentType: string, parts: JsonText[]): void {
  if (!isWritable(response)) return;
  const byteCount = parts.reduce((sum, part) => sum + Buffer.byteLength(part), 0);
  const lease = replyLeases.get(response);
  try {
    lease?.assertReplyFits(byteCount);
  } catch (error) {
    sendError(response, error as PedelecError);
    return;
  }
  const isStream = eventStreams.has(response);
  if (!isStream)
    response.writeHead(status, { "content-type": contentType, "content-length": byteCount, ...COMMON_HEADERS });
  for (const part of parts.slice(0, -1)) response.write(part);
  response.end(parts.at(-1));
  if (response.writableLength === 0) return;
  lease?.setUnsentBytes(isStream ? response.writableLength : byteCount);
  if (!isStream) holdLeaseUntilSent(response);
}

function isWritable(response: ServerResponse): boolean {
  return !response.writableEnded && !response.req.socket.destroyed;
}

function holdLeaseUntilSent(response: ServerResponse): void {
  const lease = replyLeases.get(response);
  if (!lease) return;
  const { socket } = response.req;
  // A pipelined response that still waits for its turn on the socket emits nothing when that closes.
  const release = (): void => {
    lease.release();
    socket.off("close", release);
  };
  response.once("finish", release).setTimeout(WRITE_TIMEOUT_MS);
  socket.setMaxListeners(0).once("close", release);
}

/** Takes one chunk for each turn of the event loop. Node would read megabytes from each such socket in one turn. */
function discardBody(request: IncomingMessage): void {
  if (request.complete) return;
  request.on("data", () => {
    request.pause();
    setImmediate(() => request.resume());
  });
}

export function sendError(response: ServerResponse, error: PedelecError, status: number = getHttpStatus(error)): void {
  if (response.headersSent && !eventStreams.has(response)) {
    if (!response.writableEnded) response.destroy();
    return;
  }
  discardBody(response.req);
  if (status === 401 && !response.headersSent) response.setHeader("www-authenticate", "Bearer");
  if (status === 429 && !response.headersSent) response.setHeader("retry-after", "1");
  sendJson(response, status, { ok: false, error });
}
