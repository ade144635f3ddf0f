import { serializeCallInput } from "../core/contents.ts";
import type { ErrorData } from "../core/errors.ts";
import { parseOutcomeValue } from "../core/outcome.ts";
import type { RunInfo, StoredRun, UsageOptions } from "../core/run-store.ts";
import { createDetachedOptionError } from "../core/run-store-validation.ts";
import type { SubmitRequest, WorkspaceFiles } from "../core/service.ts";
import { validateObject } from "../core/validators.ts";
import { type ScriptOptions, type ScriptResult, serializeSettings } from "./run.ts";
import type { RunSubmitter } from "./run-submitter.ts";

/** The options of `run` that need the caller's process. */
const CALLER_OPTION_NAMES = ["tools", "signal", "onStdout", "onStderr"] as const;

/** The options of `submit`. */
export interface SubmitOptions extends Omit<ScriptOptions, (typeof CALLER_OPTION_NAMES)[number]> {
  /**
   * At most 256 characters. While the run's record is kept, a `submit` in the same Workspace with the same key resolves
   * to that run and starts nothing, or rejects with `IDEMPOTENCY_CONFLICT` if its request is different.
   */
  idempotencyKey?: string;
}

/** The result of `Pedelec.getRun`. A submitted run that has ended has one of `result` and `error`. */
export interface RunDetails<Value = unknown> extends RunInfo {
  /** What `run` would have resolved to. */
  result?: ScriptResult<Value>;
  /** What `run` would have rejected with, or `MESSAGE_TOO_LARGE` if that or the result was too large to store. */
  error?: ErrorData;
}

/** The options of `Pedelec.getUsage`. */
export interface GetUsageOptions extends Omit<UsageOptions, "from" | "to"> {
  /** A `Date` or an ISO 8601 string. The hour that contains it is the first one returned. */
  from?: Date | string;
  /** A `Date` or an ISO 8601 string. Hours that begin at or after it are omitted. */
  to?: Date | string;
}

export async function submitDetachedRun(
  submitter: RunSubmitter,
  request: SubmitRequest,
  options: SubmitOptions,
): Promise<{ runId: string }> {
  const fields = validateObject(options, "options");
  for (const name of CALLER_OPTION_NAMES) if (fields[name] !== undefined) throw createDetachedOptionError(name);
  const { input, idempotencyKey, runtimeModules, ...settings } = options;
  const call = input === undefined ? {} : { input: serializeCallInput(input), resolveOnFailure: true };
  return submitter.sendDetached(
    { ...request, ...call, idempotencyKey, options: serializeSettings(settings) },
    runtimeModules,
  );
}

export function parseStoredRun<Value>({ result, ...run }: StoredRun): RunDetails<Value> {
  return result ? { ...run, result: parseOutcomeValue<Value>(result) } : run;
}

/** Records have the real path. A deleted Workspace still has records, so a path that cannot be opened is used as is. */
export async function resolveWorkspaceFilter<Options extends { workspace?: string }>(
  files: WorkspaceFiles,
  options: Options,
): Promise<Options> {
  const { workspace } = validateObject(options, "options");
  if (typeof workspace !== "string") return options;
  return { ...options, workspace: await files.openWorkspace(workspace).catch(() => workspace) };
}

export function serializeUsageOptions(options: GetUsageOptions): UsageOptions {
  // An invalid Date becomes `null`, which validation rejects.
  const [from, to] = [options.from, options.to].map((time) => (time instanceof Date ? time.toJSON() : time));
  return { ...options, from, to };
}
