import { type ErrorCode, PedelecError } from "../../core/errors.ts";
import { createCancelledError, createQueueTimeoutError } from "../../core/outcome.ts";
import type { Job } from "../../core/run.ts";
import { createQueueFullError, type QueueLimits } from "../../scheduler/admission.ts";
import { createUnavailableError, type LimitName } from "../protocol.ts";

/** Creates the error of a run that the script ended without a node's result. */
export function createRunError(
  { errorCode, limitName }: { errorCode?: ErrorCode; limitName?: LimitName },
  job: Pick<Job, "queueTimeoutMs">,
  limits: QueueLimits,
): PedelecError {
  if (limitName === "memory") {
    return new PedelecError("QUEUE_FULL", "Redis is near its maxmemory. The run never started; try it again later.");
  }
  if (limitName) return createQueueFullError(limitName, limits);
  if (errorCode === "QUEUE_TIMEOUT") return createQueueTimeoutError(job);
  if (errorCode === "DENO_EXECUTION_CANCELLED")
    return createCancelledError("a client requested it, or its own client left");
  if (errorCode === "CORE_RUNTIME_UNAVAILABLE") return createNoNodeError();
  if (errorCode && errorCode !== "RUN_LOST") return new PedelecError(errorCode, "Its client could not send the run.");
  return createRunLostError("Its node died or stopped responding, or Redis restarted or failed over.");
}

export function createRunLostError(cause: string): PedelecError {
  return new PedelecError("RUN_LOST", `The run was lost. ${cause} It may have had effects, and is not repeated.`);
}

export function createNoNodeError(): PedelecError {
  return createUnavailableError("The cluster has no node. Start one with `pedelec worker`.");
}
