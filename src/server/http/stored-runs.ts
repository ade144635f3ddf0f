import type { JsonText } from "../../core/json-text.ts";
import type { StoredRun } from "../../core/run-store.ts";
import {
  validateGetRunOptions,
  validateIdentifier,
  validateListRunsOptions,
  validateUsageOptions,
} from "../../core/run-store-validation.ts";
import { parseQuery } from "./query.ts";
import { sendResult, sendResultText } from "./responses.ts";
import type { Route, RouteContext } from "./route.ts";
import { getRunRequestSchema, readRunRequest } from "./run-request.ts";
import { serializeOutcome } from "./runs.ts";

const ACCEPTED = 202;

export const STORED_RUN_ROUTES: readonly Route[] = [
  {
    method: "POST",
    path: "/v1/runs",
    operationId: "submit",
    summary: "Stores a run, which continues without its caller. The same Idempotency-Key gives the same run.",
    headers: { "Idempotency-Key": validateIdentifier },
    body: () => getRunRequestSchema("run"),
    returns: "SubmitResponse",
    status: ACCEPTED,
    serve: serveSubmit,
  },
  {
    method: "GET",
    path: "/v1/runs",
    operationId: "listRuns",
    summary: "Lists runs of every kind, newest first.",
    query: validateListRunsOptions,
    returns: "RunListResponse",
    serve: async ({ service, request, response }) =>
      sendResult(response, await service.listRuns(parseQuery(request, validateListRunsOptions))),
  },
  {
    method: "GET",
    path: "/v1/runs/{runId}",
    operationId: "getRun",
    summary: "Returns a run's record, and a submitted run's result or error. waitMs waits for the run to end.",
    query: validateGetRunOptions,
    returns: "StoredRunResponse",
    async serve({ service, request, response, pathParameter, signal }) {
      const run = await service.getRun(pathParameter, parseQuery(request, validateGetRunOptions), signal);
      sendResultText(response, () => serializeStoredRun(run));
    },
  },
  {
    method: "DELETE",
    path: "/v1/runs/{runId}",
    operationId: "cancelRun",
    summary: "Cancels a queued or running run, and returns its record.",
    returns: "RunInfoResponse",
    serve: async ({ service, response, pathParameter }) => sendResult(response, await service.cancelRun(pathParameter)),
  },
  {
    method: "GET",
    path: "/v1/usage",
    operationId: "getUsage",
    summary: "Returns the runs, failures and CPU time of each Workspace and hour.",
    query: validateUsageOptions,
    returns: "UsageResponse",
    serve: async ({ service, request, response }) =>
      sendResult(response, await service.getUsage(parseQuery(request, validateUsageOptions))),
  },
];

async function serveSubmit(context: RouteContext): Promise<void> {
  const { service, request, response } = context;
  const header = request.headers["idempotency-key"];
  const idempotencyKey = header === undefined ? undefined : validateIdentifier(header, "Idempotency-Key");
  const lease = service.createLease();
  try {
    const result = await service.submit({ ...(await readRunRequest("run", context, lease)), idempotencyKey });
    // Relative, so that it is valid behind a proxy that adds a path prefix.
    if (!response.headersSent) response.setHeader("location", `runs/${result.runId}`);
    sendResult(response, result, ACCEPTED);
  } finally {
    lease.release();
  }
}

function serializeStoredRun({ result, ...record }: StoredRun): JsonText[] {
  const json = JSON.stringify(record);
  return result ? [`${json.slice(0, -1)},"result":`, ...serializeOutcome(result), "}"] : [json];
}
