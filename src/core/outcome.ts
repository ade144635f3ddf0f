import { PedelecError } from "./errors.ts";
import { parseJsonText } from "./json-text.ts";
import {
  type FileChange,
  type Job,
  NO_USAGE,
  type ResourceUsage,
  type RunFailure,
  type RunOutcome,
  type RunRecord,
  type RunResult,
} from "./run.ts";
import type { TaskResult } from "./workers.ts";

const MAX_FAILURE_TEXT_LENGTH = 256;

export interface RunTiming {
  queuedMs: number;
  durationMs: number;
}

/** Converts a worker's result to the value that the run resolves with, or the error that it rejects with. */
export function createOutcome(
  job: Job,
  result: TaskResult,
  { queuedMs, durationMs }: RunTiming,
): RunOutcome | PedelecError {
  const { runId } = job;
  const { cpuTimeMs, peakMemoryMb } = result.usage ?? NO_USAGE;
  if (result.error) {
    const { code, message, details, cause } = result.error;
    return new PedelecError(code, message, {
      cause,
      details: { ...details, ...result.output, runId, durationMs, cpuTimeMs, peakMemoryMb },
    });
  }
  const { exitCode, output, value, thrown } = result;
  const outcome: RunOutcome = { exitCode, ...output, runId, queuedMs, durationMs, cpuTimeMs, peakMemoryMb };
  if (job.input === undefined) return outcome;
  if (exitCode === 0 && value !== undefined) return { ...outcome, value };
  if (job.resolveOnFailure) return outcome;
  const cause = thrown ?? `it exited with code ${exitCode}${value === undefined ? " before it returned" : ""}`;
  const details = { ...outcome, ...parseThrownError(result.thrownError) };
  return new PedelecError("SCRIPT_FAILED", `The script failed: ${cause}`, { details });
}

/** Settles as `outcome` once `finalization` has, with the run's `changes`. */
export async function finalizeOutcome(
  outcome: RunOutcome | PedelecError,
  finalization: Promise<FileChange[] | undefined>,
): Promise<RunOutcome> {
  const isFailure = outcome instanceof PedelecError;
  const fields = isFailure ? outcome.details : outcome;
  const changes = await finalization.catch((cause: Error) => {
    const message = `The run ended, but its changes could not be read: ${cause.message}`;
    throw new PedelecError("RUN_LOST", message, { cause, details: { ...fields } });
  });
  if (changes) Object.assign(fields as object, { changes });
  if (isFailure) throw outcome;
  return outcome;
}

function parseThrownError(json: string | undefined): { error?: unknown } {
  try {
    return json === undefined ? {} : { error: JSON.parse(json) };
  } catch {
    // The text comes from the worker, which is not trusted.
    return {};
  }
}

/** `result` supplies the script's uncaught error for `failure`. */
export function createRunRecord(
  job: Job,
  outcome: RunOutcome | PedelecError,
  timing: RunTiming,
  result?: TaskResult,
): RunRecord {
  const usage: Partial<ResourceUsage> | undefined = outcome instanceof PedelecError ? outcome.details : outcome;
  const { cpuTimeMs = 0, peakMemoryMb = 0 } = usage ?? NO_USAGE;
  const record: RunRecord = {
    runId: job.runId,
    kind: job.kind,
    workspace: job.workspace,
    ...timing,
    cpuTimeMs,
    peakMemoryMb,
  };
  if (job.threadId !== undefined) record.threadId = job.threadId;
  if (job.labels !== undefined) record.labels = job.labels;
  if (job.scopedToken) record.scopedToken = true;
  if (outcome instanceof PedelecError) record.errorCode = outcome.code;
  else record.exitCode = outcome.exitCode;
  if (record.exitCode !== 0) record.failure = describeFailure(outcome, result);
  return record;
}

export function describeFailure(outcome: RunOutcome | PedelecError, result?: TaskResult): RunFailure {
  const isRejection = outcome instanceof PedelecError;
  const { thrown, thrownError } = result && !result.error ? result : {};
  const { error } = isRejection && outcome.details?.error ? outcome.details : parseThrownError(thrownError);
  const { name, message } = (error ?? {}) as Record<string, unknown>;
  if (typeof name === "string" && typeof message === "string") return createFailure(name, message);
  if (isRejection) return createFailure(outcome.code, outcome.message);
  return createFailure("Exit", thrown || `The script exited with code ${outcome.exitCode}.`);
}

function createFailure(name: string, message: string): RunFailure {
  return { name: getFirstLine(name), message: getFirstLine(message) };
}

/** Returns a copy, because a slice would retain the whole of a long message for as long as the record lives. */
function getFirstLine(text: string): string {
  const [line = ""] = text
    .trimStart()
    .slice(0, MAX_FAILURE_TEXT_LENGTH)
    .split(/[\r\n]/, 1);
  return structuredClone(line.toWellFormed());
}

/** Replaces the JSON text in `value` with the value that it encodes. */
export function parseOutcomeValue<Value>({ value, ...result }: RunOutcome): RunResult & { value?: Value } {
  return value ? { ...result, value: parseJsonText(value) as Value } : result;
}

export function createCancelledError(reason: string, cause?: unknown): PedelecError {
  return new PedelecError("DENO_EXECUTION_CANCELLED", `The run was cancelled: ${reason}.`, { cause });
}

export function createTimeoutError({ timeoutMs }: Job): PedelecError {
  const message = `The script was stopped after ${timeoutMs} ms. Make it do less, or raise timeoutMs.`;
  return new PedelecError("DENO_EXECUTION_TIMEOUT", message, { details: { timeoutMs } });
}

export function createQueueTimeoutError({ queueTimeoutMs }: Pick<Job, "queueTimeoutMs">): PedelecError {
  const message = `The run found no free slot within ${queueTimeoutMs} ms (queueTimeoutMs), and never started.`;
  return new PedelecError("QUEUE_TIMEOUT", message, { details: { queueTimeoutMs } });
}
