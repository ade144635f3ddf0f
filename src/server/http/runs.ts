import type { JsonText } from "../../core/json-text.ts";
import type { RunOutcome } from "../../core/run.ts";
import { acceptsEventStream, streamOutput } from "./event-stream.ts";
import { sendResultText } from "./responses.ts";
import type { Route, RouteContext } from "./route.ts";
import { getRunRequestSchema, type RunMethod, readRunRequest } from "./run-request.ts";

export const RUN_ROUTES: readonly Route[] = [
  {
    method: "POST",
    path: "/v1/run",
    operationId: "run",
    summary: "Runs a script, and returns its exit code and output. Closing the connection cancels the run.",
    body: () => getRunRequestSchema("run"),
    returns: "RunResponse",
    canStream: true,
    serve: (context) => serveRun("run", context),
  },
  {
    method: "POST",
    path: "/v1/call",
    operationId: "call",
    summary: "Calls a script's default export, and returns its value. Closing the connection cancels the run.",
    body: () => getRunRequestSchema("call"),
    returns: "CallResponse",
    canStream: true,
    serve: (context) => serveRun("call", context),
  },
];

/** Returns the parts of an outcome's JSON text. Its `value` is JSON text already, and is not parsed. */
export function serializeOutcome({ value, ...result }: RunOutcome): JsonText[] {
  const json = JSON.stringify(result);
  return value ? [`${json.slice(0, -1)},"value":`, value, "}"] : [json];
}

async function serveRun(method: RunMethod, context: RouteContext): Promise<void> {
  const { service, request, response, signal } = context;
  const lease = service.createLease();
  try {
    const runRequest = await readRunRequest(method, context, lease);
    const outcome = await (acceptsEventStream(request)
      ? streamOutput(response, (hooks) => service.run(runRequest, { ...hooks, signal }))
      : service.run(runRequest, { signal }));
    lease.release();
    sendResultText(response, () => (method === "call" ? [outcome.value || "null"] : serializeOutcome(outcome)));
  } finally {
    lease.release();
  }
}
