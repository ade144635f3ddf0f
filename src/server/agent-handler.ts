import type { Duplex } from "node:stream";
import type { ByteLease } from "../core/byte-budget.ts";
import { PedelecError } from "../core/errors.ts";
import { MAX_OUTPUT_BYTES, MAX_SCRIPT_BYTES, MAX_STDIN_CHUNK_BYTES } from "../core/limits.ts";
import type { RunHooks } from "../core/run.ts";
import { MAX_SOURCE_BYTES } from "../core/source.ts";
import { decodeText } from "../core/text.ts";
import type { AgentRunRequest, ThreadService } from "../core/threads.ts";
import { createEnumValidator, validateSize, validateString } from "../core/validators.ts";
import { AGENT_PROTOCOL_VERSION, encodeFrame, type FrameKind, FrameReader } from "./agent-socket/frames.ts";
import { assertParsable, type JsonRequest, parseJsonRequest } from "./json-request.ts";
import { toClientError } from "./unexpected-errors.ts";

const REQUEST_LIMITS = { script: MAX_SOURCE_BYTES, request: MAX_SCRIPT_BYTES, stdin: MAX_STDIN_CHUNK_BYTES };
const IDLE_TIMEOUT_MS = 30_000;
/** The time that a client gets to read its reply. */
const REPLY_TIMEOUT_MS = 5 * 60_000;
const EMPTY_OUTPUT = { stdout: "", stderr: "" };

const validateOperation = createEnumValidator(["run", "types", "tool", "context"]);

/** Handles the single request of a connection from the Agent's CLI, and cancels it if the client disconnects. */
export function serveAgentConnection(connection: Duplex, service: ThreadService, lease: ByteLease): void {
  const controller = new AbortController();
  let idleTimer = setTimeout(() => connection.destroy(), IDLE_TIMEOUT_MS).unref();
  let script: Buffer | undefined;
  let isReading = true;
  /** Set while the run waits for a chunk of stdin. */
  let resolveStdin: ((chunk: Uint8Array) => void) | undefined;

  const sendFrame = (kind: FrameKind, payload: Uint8Array | string): void => {
    if (!connection.writable) return;
    connection.write(
      encodeFrame(kind, payload),
      () => connection.destroyed || lease.setUnsentBytes(connection.writableLength),
    );
    lease.setUnsentBytes(connection.writableLength);
    if (connection.writableNeedDrain && lease.isOverdrawn) connection.destroy();
  };
  const sendReply = (kind: "result" | "error", serialize: () => string): void => {
    script = undefined;
    lease.release();
    if (!connection.writable) return;
    try {
      const json = Buffer.from(serialize());
      validateSize(json.length, MAX_OUTPUT_BYTES, "The reply");
      lease.assertReplyFits(json.length);
      sendFrame(kind, json);
    } catch (cause) {
      const message = `The reply cannot be sent as JSON (${(cause as Error).message}). Write large results to a file.`;
      const isLost = (cause as PedelecError).code === "RUN_LOST";
      sendFrame("error", JSON.stringify(isLost ? cause : new PedelecError("MESSAGE_TOO_LARGE", message)));
    }
    connection.end();
    clearTimeout(idleTimer);
    idleTimer = setTimeout(() => connection.destroy(), REPLY_TIMEOUT_MS).unref();
  };
  const sendError = (error: unknown): void => sendReply("error", () => JSON.stringify(toClientError(error, "agent")));

  const readStdin = (): Promise<Uint8Array> =>
    new Promise((resolve) => {
      resolveStdin = resolve;
      sendFrame("readStdin", "");
    });

  const reader = new FrameReader(
    REQUEST_LIMITS,
    (kind, payload) => {
      if (kind === "stdin") {
        resolveStdin?.(payload);
        resolveStdin = undefined;
        return;
      }
      if (!isReading) return;
      if (kind === "script") {
        script = payload;
        return;
      }
      isReading = false;
      clearTimeout(idleTimer);
      handleRequest(service, payload, script, { signal: controller.signal, onOutput: sendFrame, readStdin }).then(
        ({ value, json }) => sendReply("result", () => (json ? `{"value":${json}}` : JSON.stringify({ value }))),
        sendError,
      );
    },
    (payloadBytes) => isReading && lease.reserve(payloadBytes),
  );

  // Data after a rejection is read and discarded, so that a client that is still writing receives the error.
  connection.on("data", (chunk: Buffer) => {
    if (isReading) idleTimer.refresh();
    else if (!resolveStdin) return;
    try {
      reader.push(chunk);
    } catch (error) {
      if (isReading) sendError(error);
      else connection.destroy();
      isReading = false;
    }
  });
  connection.on("error", () => connection.destroy());
  // An HTTP server's sockets would stay half open.
  connection.on("end", () => connection.destroy());
  connection.on("close", () => {
    clearTimeout(idleTimer);
    lease.release();
    if (!connection.writableFinished) controller.abort();
  });
}

/** Resolves to the reply's value, or to its JSON text. */
async function handleRequest(
  service: ThreadService,
  json: Buffer,
  source: Buffer | undefined,
  { signal, onOutput, readStdin }: RunHooks,
): Promise<{ value?: unknown; json?: string }> {
  const { fields: request, unparsed } = await parseRequest(json);
  const threadId = validateString(request.threadId, "threadId");
  switch (validateOperation(request.op, "op")) {
    case "context":
      return { value: await service.getThread(threadId) };
    case "types":
      return { value: await service.moduleTypes(threadId, validateString(request.name, "name")) };
    case "tool":
      return {
        json: await service.callTool(
          threadId,
          validateString(request.name, "name"),
          unparsed?.bytes.toString() ?? "",
          signal,
        ),
      };
    case "run": {
      if (unparsed) assertParsable(unparsed.bytes.length, unparsed.valueCount);
      const args = unparsed && JSON.parse(unparsed.bytes.toString());
      const { path, traceContext } = request as Partial<AgentRunRequest>;
      const options = request.check === undefined ? undefined : { check: request.check as boolean };
      const run = { threadId, options, script: source && decodeText(source), path, args, traceContext };
      const hooks = { signal, readStdin: request.stdin ? readStdin : undefined };
      if (!request.stream) return { value: await service.runInThread(run, hooks) };
      try {
        return { value: { ...(await service.runInThread(run, { ...hooks, onOutput })), ...EMPTY_OUTPUT } };
      } catch (error) {
        if (!(error instanceof PedelecError && error.details && "stdout" in error.details)) throw error;
        throw new PedelecError(error.code, error.message, { details: { ...error.details, ...EMPTY_OUTPUT } });
      }
    }
  }
}

async function parseRequest(json: Buffer): Promise<JsonRequest> {
  const request = await parseJsonRequest(json, "args");
  if (request.fields.version === AGENT_PROTOCOL_VERSION) return request;
  const message = "The CLI and the service are of different versions. Install the same pedelec-runtime for both.";
  throw new PedelecError("CORE_RUNTIME_UNAVAILABLE", message);
}
