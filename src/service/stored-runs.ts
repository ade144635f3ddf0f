/** The handlers of the Service's run store methods, which are the same for every `RunStore`. */
import { hash } from "node:crypto";
import type { Job } from "../core/run.ts";
import {
  createRunNotFoundError,
  HOUR_MS,
  type RunInfo,
  type RunStore,
  type StoredRun,
  type Submission,
  type UsageOptions,
  type UsageQuery,
} from "../core/run-store.ts";
import type { SubmitRequest } from "../core/service.ts";
import { clampLimits } from "./auth/policy.ts";

/** How long `cancelRun` waits for the run to end. */
const CANCEL_TIMEOUT_MS = 5000;

export function createSubmission(job: Job, request: SubmitRequest): Submission {
  const { idempotencyKey: key, maxLimits = {}, omitServiceTools } = request;
  return {
    job: clampLimits({ ...job, cpuTimeoutMs: job.cpuTimeoutMs ?? maxLimits.cpuTimeoutMs }, maxLimits),
    idempotency: key === undefined ? undefined : { key, fingerprint: computeFingerprint(request) },
    useServiceTools: !omitServiceTools,
  };
}

export async function getStoredRun(
  runStore: RunStore,
  runId: string,
  waitMs = 0,
  signal?: AbortSignal,
): Promise<StoredRun> {
  const run = await runStore.getRun(runId, waitMs, signal);
  if (!run) throw createRunNotFoundError(runId);
  return run;
}

export async function cancelStoredRun(runStore: RunStore, runId: string): Promise<RunInfo> {
  await runStore.cancelRun(runId);
  const { result: _result, error: _error, ...info } = await getStoredRun(runStore, runId, CANCEL_TIMEOUT_MS);
  return info;
}

export function createUsageQuery({ workspace, from, to }: UsageOptions): UsageQuery {
  return {
    workspace,
    fromMs: from === undefined ? 0 : Math.floor(Date.parse(from) / HOUR_MS) * HOUR_MS,
    toMs: to === undefined ? Number.MAX_SAFE_INTEGER : Date.parse(to),
  };
}

/**
 * Omits the Service's defaults, which may change between a request and its retry, and secret values, because the digest
 * outlives the run and would allow a brute-force search.
 */
function computeFingerprint({ script, file, input, resolveOnFailure, modules = [], options }: SubmitRequest): string {
  const { secrets = {}, ...settings } = options ?? {};
  const fields = [
    script,
    file,
    input === undefined ? undefined : [hash("sha256", input), resolveOnFailure === true],
    modules.map((module) => [module.name, module.hash]),
    settings,
    Object.fromEntries(Object.entries(secrets).map(([name, { hosts }]) => [name, hosts])),
  ];
  return hash("sha256", JSON.stringify(fields, sortObjectKeys));
}

function sortObjectKeys(_key: string, value: unknown): unknown {
  if (typeof value !== "object" || value === null || Array.isArray(value)) return value;
  return Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)));
}
