import { type ErrorData, PedelecError } from "./errors.ts";
import { MIB } from "./limits.ts";
import type { Job, RunHooks, RunOutcome, RunRecord } from "./run.ts";

export const RUN_STATES = ["queued", "running", "completed", "failed"] as const;

/** A run is `completed` if it resolved, with any exit code, and `failed` if it rejected. */
export type RunState = (typeof RUN_STATES)[number];

type RunIdentity = Pick<RunRecord, "runId" | "kind" | "workspace" | "threadId" | "labels" | "scopedToken">;

/** The record of a run in any state. Durations, resource usage and the outcome are present once it has ended. */
export interface RunInfo extends RunIdentity, Partial<Omit<RunRecord, keyof RunIdentity>> {
  state: RunState;
  /** Whether the run came from `submit`, so that its result is stored. */
  detached: boolean;
  /** The time at which the run was accepted, in ISO 8601. */
  queuedAt: string;
  /** The time at which the run started, in ISO 8601. It is absent if it has not started, or never did. */
  startedAt?: string;
  /** The time at which the run ended, in ISO 8601. */
  endedAt?: string;
}

/** A record, and for a submitted run that has ended, one of `result` and `error`. */
export interface StoredRun extends RunInfo {
  /** `value` is JSON text, which the host does not parse. */
  result?: RunOutcome & { value?: string };
  error?: ErrorData;
}

/** The options of `Pedelec.getRun`. */
export interface GetRunOptions {
  /**
   * The maximum time to wait for the run to end, in milliseconds. After it, the run is returned in its current state.
   *
   * @defaultValue 0
   */
  waitMs?: number;
}

/** The options of `Pedelec.listRuns`. A run must match every filter that is set. */
export interface ListRunsOptions {
  /** Lists only the runs in this state. */
  state?: RunState;
  /** The Workspace's path. */
  workspace?: string;
  /** The id of the Session whose runs are listed. */
  threadId?: string;
  /**
   * Lists only the runs that have a `failure`: those that rejected, or had a nonzero exit code.
   *
   * @defaultValue `false`
   */
  onlyFailures?: boolean;
  /**
   * The maximum number of runs in the page. A value above 1,000 is clamped.
   *
   * @defaultValue 100
   */
  limit?: number;
  /** The `nextCursor` of the previous page. */
  cursor?: string;
}

/** One page of runs, newest first. */
export interface RunList {
  runs: RunInfo[];
  /** It is absent on the last page. */
  nextCursor?: string;
}

/** The options of `Pedelec.getUsage`. */
export interface UsageOptions {
  /** The Workspace's path. */
  workspace?: string;
  /** An ISO 8601 time. The hour that contains it is the first one returned. */
  from?: string;
  /** An ISO 8601 time. Hours that begin at or after it are omitted. */
  to?: string;
}

/** The totals of the runs that ended in one Workspace during one hour. */
export interface UsageEntry {
  workspace: string;
  /** The start of the hour, in ISO 8601 and UTC. */
  hour: string;
  runs: number;
  /** The number of runs that rejected, or had a nonzero exit code. */
  failures: number;
  cpuTimeMs: number;
}

/** A validated and authorized request for a run that outlives its caller. */
export interface Submission {
  /** Its `secrets` are in plaintext. A store must encrypt them, and delete them when the run ends. */
  job: Job;
  /** `getStoredKey` of `key` is unique in the job's Workspace. `fingerprint` is a digest of the request, without secret values. */
  idempotency?: { key: string; fingerprint: string };
  /** Whether the run may call the service's own tools, if the process that executes it has any. */
  useServiceTools: boolean;
}

export type RunQuery = ListRunsOptions & { limit: number };

/** Selects the hours whose start is in `[fromMs, toMs)`. Both are finite, in milliseconds since the epoch. */
export interface UsageQuery {
  workspace?: string;
  fromMs: number;
  toMs: number;
}

/**
 * Stores submitted runs, and the records and usage totals of an Executor's runs. It trusts its arguments, and is
 * closed with that Executor. Methods reject with a `PedelecError`.
 */
export interface RunStore {
  /** Resolves once the run is stored: to `job.runId`, or to the id of the run that has the same idempotency key. */
  submit(submission: Submission): Promise<string>;
  /** Waits until the run ends, `waitMs` passes or `signal` fires. Resolves to `undefined` for an unknown id. */
  getRun(runId: string, waitMs: number, signal?: AbortSignal): Promise<StoredRun | undefined>;
  /** Rejects with `INVALID_INPUT` if `query.cursor` is not one that it returned. */
  listRuns(query: RunQuery): Promise<RunList>;
  /** Requests cancellation, without waiting for it. It does nothing if the run is unknown or has ended. */
  cancelRun(runId: string): Promise<void>;
  /** Resolves to the entries sorted by hour, and then by Workspace. */
  getUsage(query: UsageQuery): Promise<UsageEntry[]>;
  /** For a store that executes submitted runs in this process. The Service calls it once, before any other method. */
  setSubmissionExecutor?(execute: SubmissionExecutor): void;
  /** For a store that several processes share. `onError` is told when it begins to fail in the background. */
  setRole?(role: RunStoreRole, onError?: (error: PedelecError) => void): Promise<void>;
}

/** Rejects with a `PedelecError`, and never throws. */
export type SubmissionExecutor = (submission: Submission, hooks: RunHooks) => Promise<RunOutcome>;

/**
 * - `client`: the default. It stores only submitted runs, and resumes those that other clients left queued.
 * - `service`: it records every run, and resumes those that any process left queued.
 * - `viewer`: a short-lived process, which resumes nothing.
 */
export type RunStoreRole = "client" | "service" | "viewer";

/** Bounds on the records and results of ended runs. Usage totals are kept regardless. */
export interface Retention {
  /**
   * How long a run's record, result and idempotency key are kept after it has ended, in milliseconds.
   *
   * @defaultValue 86,400,000 (24 hours)
   */
  maxAgeMs?: number;
  /**
   * The size of the run store in MiB, beyond which the oldest ended runs of the largest Workspace are deleted.
   *
   * @defaultValue 1,024
   */
  maxMb?: number;
}

export const CANCEL_REASON = "cancelRun was called";
export const HOUR_MS = 3_600_000;
export const DEFAULT_RETENTION: Readonly<Required<Retention>> = { maxAgeMs: 24 * HOUR_MS, maxMb: 1024 };

/** An outcome must fit in one WebSocket message. */
const MAX_OUTCOME_BYTES = 64 * MIB;

/** Returns the size limit of one stored outcome. A larger one would evict most of the others. */
export function getMaxOutcomeBytes(retentionBytes: number): number {
  return Math.min(MAX_OUTCOME_BYTES, Math.floor(retentionBytes / 4));
}

export function createOutcomeTooLargeError(limit: number): PedelecError {
  const message = `The run ended, but its output and value exceed the ${limit} bytes that are stored for one run. Write large data to a file.`;
  return new PedelecError("MESSAGE_TOO_LARGE", message, { details: { limit } });
}

export function hasEnded({ state }: Pick<RunInfo, "state">): boolean {
  return state === "completed" || state === "failed";
}

export function createRunNotFoundError(runId: string): PedelecError {
  const message = `There is no run with the id ${JSON.stringify(runId)}, or its record has expired.`;
  return new PedelecError("RUN_NOT_FOUND", message, { details: { runId } });
}

/** Scoped tokens have keys of their own, so that they can neither find nor occupy one of the operator's. */
export function getStoredKey({ scopedToken }: Job, idempotencyKey: string): string {
  return `${scopedToken ? "token" : "operator"}:${idempotencyKey}`;
}

export function createIdempotencyConflictError(idempotencyKey: string, runId: string): PedelecError {
  const message = `The idempotencyKey ${JSON.stringify(idempotencyKey)} belongs to ${runId}, whose request was different.`;
  return new PedelecError("IDEMPOTENCY_CONFLICT", message, { details: { idempotencyKey, runId } });
}

export const MAX_USAGE_ENTRIES = 100_000;

export function assertUsageEntryCount(entryCount: number): void {
  if (entryCount <= MAX_USAGE_ENTRIES) return;
  const message = `The usage has more than ${MAX_USAGE_ENTRIES} entries. Narrow it with from, to or workspace.`;
  throw new PedelecError("MESSAGE_TOO_LARGE", message, { details: { limit: MAX_USAGE_ENTRIES } });
}
