import { validateStatsOptions } from "../../core/request-validation.ts";
import { METRICS_CONTENT_TYPE, renderMetrics } from "./metrics.ts";
import { getSearchParameters } from "./query.ts";
import { sendJson, sendResult, sendText } from "./responses.ts";
import type { Route } from "./route.ts";

export const MONITORING_ROUTES: readonly Route[] = [
  {
    method: "GET",
    path: "/v1/stats",
    operationId: "getStats",
    summary: "Returns the counts of runs and workers, and percentiles of queue time and duration.",
    query: validateStatsOptions,
    returns: "Stats",
    async serve({ service, request, response }) {
      // Not `parseQuery`, because this route ignores unknown parameters and accepts any other value as true.
      const flag = getSearchParameters(request).get("byWorkspace");
      sendJson(response, 200, await service.stats({ byWorkspace: flag !== null && flag !== "false" && flag !== "0" }));
    },
  },
  {
    method: "GET",
    path: "/v1/failures",
    operationId: "listFailures",
    summary: "Lists the last 50 runs through this service that failed or had a nonzero exit code, newest first.",
    returns: "FailureList",
    serve: ({ service, response }) => sendJson(response, 200, service.getFailures()),
  },
  {
    method: "GET",
    path: "/v1/info",
    operationId: "getInfo",
    summary: "Returns the service's clock and start time, and what the caller's token grants.",
    returns: "InfoResponse",
    serve: ({ service, response }) => sendResult(response, service.getInfo()),
  },
  {
    method: "GET",
    path: "/metrics",
    operationId: "getMetrics",
    summary: "Returns metrics in Prometheus's text format.",
    returns: "text",
    async serve({ service, response }) {
      const text = await renderMetrics(await service.stats({}), service.getRunMetrics());
      sendText(response, 200, METRICS_CONTENT_TYPE, text);
    },
  },
];
