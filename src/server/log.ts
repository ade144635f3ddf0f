import type { IncomingMessage } from "node:http";
import type { Logger } from "pino";
import type { PedelecError } from "../core/errors.ts";
import type { RunRecord } from "../core/run.ts";
import { toClientError } from "./unexpected-errors.ts";

// Logged fields are allowlisted. Messages, URLs and headers may contain a script, a token or a Thread's id.

export function logRun(log: Logger, record: RunRecord): void {
  // Logging each successful run, or each rejection under overload, would cost more than the run itself.
  const level = record.errorCode && record.durationMs > 0 ? "info" : "debug";
  if (!log.isLevelEnabled(level)) return;
  const { runId, kind, workspace, queuedMs, durationMs, cpuTimeMs, peakMemoryMb, exitCode, errorCode } = record;
  log[level](
    { runId, kind, workspace, queuedMs, durationMs, cpuTimeMs, peakMemoryMb, exitCode, errorCode },
    "run ended",
  );
}

/** Logs a failed request for the operator, and returns an error that is safe to send to the client. */
export function logRequestFailure(log: Logger, request: IncomingMessage, cause: unknown): PedelecError {
  const error = toClientError(cause, "http");
  if (error.code === "UNAUTHORIZED") {
    log.warn({ client: request.socket.remoteAddress, reason: error.details?.header ?? "token" }, "request refused");
  }
  return error;
}
