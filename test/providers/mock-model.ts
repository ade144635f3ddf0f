import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { buffer } from "node:stream/consumers";
import { zstdDecompressSync } from "node:zlib";
import { onTestFinished } from "vitest";
import { encodeAnthropicStream, encodeGeminiStream, encodeOpenAiStream, type ModelReply } from "./model-apis.ts";

/** An `errorStatus` step answers every request until the steps are replaced. `"hang"` never answers. */
export type ModelStep = ModelReply | { errorStatus: number } | "hang";

/** A scripted model API on loopback. */
export interface MockModel {
  url: string;
  steps: ModelStep[];
  /** The path and the body of each request of the conversation, as one text. */
  requests: string[];
  /** The bodies of requests for titles and model routing, which consume no step. */
  auxiliaryRequests: string[];
}

const ENCODERS = [
  [/\/messages$/, encodeAnthropicStream],
  [/\/responses$/, encodeOpenAiStream],
  [/:(streamG|g)enerateContent$/, encodeGeminiStream],
] as const;

/** Satisfies the schema of each auxiliary request. */
const AUXILIARY_REPLY = {
  texts: [JSON.stringify({ title: "Title", complexity_reasoning: "none", complexity_score: 1, next_speaker: "user" })],
};

export async function startMockModel(): Promise<MockModel> {
  const model: MockModel = { url: "", steps: [], requests: [], auxiliaryRequests: [] };
  const server = createServer((request, response) => {
    handleRequest(model, request, response).catch((error) => response.destroy(error));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  model.url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  return model;
}

async function handleRequest(model: MockModel, request: IncomingMessage, response: ServerResponse): Promise<void> {
  const bytes = await buffer(request);
  const { pathname } = new URL(request.url ?? "", model.url);
  const encode = ENCODERS.find(([pattern]) => pattern.test(pathname))?.[1];
  if (!encode || request.method !== "POST") return sendError(response, 404);
  const text = (request.headers["content-encoding"] === "zstd" ? zstdDecompressSync(bytes) : bytes).toString();
  const body = JSON.parse(text);
  const hasTools = body.tools?.length > 0 || body.input?.some(({ tools }: { tools?: unknown[] }) => tools?.length);
  const isAuxiliary = !hasTools || body.text?.format !== undefined;
  (isAuxiliary ? model.auxiliaryRequests : model.requests).push(`${pathname} ${text}`);
  const step = isAuxiliary ? AUXILIARY_REPLY : (model.steps[0] ?? { texts: ["No step is scripted."] });
  if (typeof step === "object" && "errorStatus" in step) return sendError(response, step.errorStatus);
  if (!isAuxiliary) model.steps.shift();
  if (step === "hang") return;
  const events = encode(step, model.requests.length + model.auxiliaryRequests.length);
  if (pathname.endsWith(":generateContent")) return sendJson(response, 200, events[0]);
  response.writeHead(200, { "content-type": "text/event-stream" });
  for (const event of events)
    response.write(`${event.type ? `event: ${event.type}\n` : ""}data: ${JSON.stringify(event)}\n\n`);
  response.end();
}

function sendError(response: ServerResponse, status: number): void {
  const error = { type: "api_error", code: status, message: `mock error ${status}` };
  sendJson(response, status, { type: "error", error });
}

function sendJson(response: ServerResponse, status: number, value: unknown): void {
  response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(value));
}
