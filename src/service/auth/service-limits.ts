import { type ErrorCode, PedelecError } from "../../core/errors.ts";
import type { Job, Limits, RunOutcome } from "../../core/run.ts";
import { clampLimits } from "./policy.ts";

const LIMITS_BY_ERROR_CODE: Partial<Record<ErrorCode, [name: keyof Limits, flag: string]>> = {
  DENO_EXECUTION_TIMEOUT: ["timeoutMs", "--timeout-ms"],
  DENO_EXECUTION_MEMORY_LIMIT: ["maxMemoryMb", "--max-memory-mb"],
  DENO_EXECUTION_CPU_LIMIT: ["cpuTimeoutMs", "--cpu-timeout-ms"],
  DENO_EXECUTION_WRITE_LIMIT: ["maxWriteMb", "--max-write-mb"],
};

/** Runs `job` under the service's limits. If one of them stops it, the error says that only the operator can raise it. */
export function runWithinLimits(
  job: Job,
  limits: Limits,
  execute: (job: Job) => Promise<RunOutcome>,
): Promise<RunOutcome> {
  const { cpuTimeoutMs = limits.cpuTimeoutMs } = job;
  const requested = cpuTimeoutMs === job.cpuTimeoutMs ? job : { ...job, cpuTimeoutMs };
  return execute(clampLimits(requested, limits)).catch((error: PedelecError) => {
    const [name, flag] = LIMITS_BY_ERROR_CODE[error.code] ?? [];
    // An error's details name the limit that was exceeded, since a code can have other causes.
    if (!name || error.details?.[name] === undefined) throw error;
    const [requestedValue = Infinity, maxValue = Infinity] = [requested[name], limits[name]];
    if (requestedValue < maxValue) throw error;
    const explanation =
      requestedValue > maxValue
        ? `The service lowered ${name} from ${requestedValue} to its own limit of ${maxValue}`
        : `The service lowers any higher ${name} to its own limit of ${maxValue}`;
    const message = `${error.message} ${explanation}, which its operator sets with ${flag}.`;
    throw new PedelecError(error.code, message, { details: error.details, cause: error.cause });
  });
}
