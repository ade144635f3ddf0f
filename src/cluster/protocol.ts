/** The format of the data in Redis. */
import { type ErrorCode, type ErrorData, PedelecError } from "../core/errors.ts";
import { MIB } from "../core/limits.ts";
import type { Job, OutputStream, RunOutcome, RunRecord } from "../core/run.ts";
import type { WorkspaceFiles } from "../core/service.ts";
import type { WorkerStats } from "../core/stats.ts";
import { validateSize } from "../core/validators.ts";
import type { QueueLimitName } from "../scheduler/admission.ts";
import type { LatencySample } from "../scheduler/latency.ts";

/** Contains the format's version, so that releases with different formats never read each other's keys. */
export const KEY_PREFIX = "pedelec:2";
export const QUEUE_NAME = "runs";

/** Redis closes the connection on a string of 512 MiB, and the command would be resent indefinitely. */
const MAX_MESSAGE_BYTES = 400 * MIB;

/** The data of a BullMQ job, whose id is the run's. */
export interface JobData {
  job: Omit<Job, "modules" | "secrets">;
  /** The keys of each module's code and declarations. A submitted run's are fields of the `modules` hash. */
  modules?: { name: string; hash: string; codeKey: string; typesKey?: string }[];
  encryptedSecrets?: string;
  /** The client's state directory, which the node must not expose. */
  clientHome: string;
  /** It is absent for a submitted run, whose result is the job's return value. */
  clientId?: string;
  /** The hooks that the client has. */
  hookNames: ("onStart" | "onOutput" | "readStdin")[];
  /** The size limit of a submitted run's stored result. */
  maxOutcomeBytes?: number;
  maxRunningPerNode?: number;
  maxRunningPerWorkspace?: number;
}

export type Response<Value = unknown> = { value: Value; error?: undefined } | { error: ErrorData };
export type RunResponse = Response<RunOutcome & { value?: string }>;

export type Request =
  | { type: "file"; method: keyof WorkspaceFiles; args: unknown[]; clientHome: string }
  | { type: "stats" }
  | { type: "stdin"; runId: string }
  | { type: "tool"; runId: string; name: string; args: string };

/** The response to a `stats` request. */
export interface NodeDetails {
  host: string;
  pid: number;
  workers: WorkerStats;
  samples: LatencySample[];
}

export type LimitName = QueueLimitName | "memory";

export type RunMessage =
  | [type: "cancel" | "start", runId: string]
  | [type: "output", runId: string, stream: OutputStream, base64: string]
  | [type: "end", runId: string, record: RunRecord, response: RunResponse]
  | [type: "fail", runId: string, errorCode: ErrorCode, limitName?: LimitName];

export type Message =
  | RunMessage
  | [type: "request", requestId: number, senderId: string, request: Request]
  | [type: "response", requestId: number, response: Response];

export interface Admission {
  /** With an idempotency key, it may be the id of an earlier run. */
  runId: string;
  /** It is present if the caller must add the job. */
  priority?: number;
  /** The space for all stored results. It is present with a submitted run's `priority`. */
  retentionBytes?: number;
  /** Whether Redis has the text of each module key of a submitted run. */
  storedModules?: Record<string, boolean>;
  isConflict?: true;
  errorCode?: ErrorCode;
  limitName?: LimitName;
}

/** The commands of the script in `lua/`. */
export interface Commands {
  /** Counts a run as queued, or rejects it. */
  admit(runJson: string, limitsJson: string): Admission;
  /** Makes a run independent of its client's lease. Returns the limit for which it was evicted meanwhile, if any. */
  detach(runId: string): LimitName | null;
  /** Has no effect unless an unfinished submitted run refers to `key`. */
  storeModule(key: string, text: string): null;
  /** Succeeds at most once for a run, and then returns its time in the queue in milliseconds. */
  claim(runId: string): number | "ended" | "duplicate" | "limited";
  /** Records that the job is delayed. If it can be resumed immediately, that takes effect after `retryDelayMs`. */
  park(runId: string, retryDelayMs: number): null;
  setBlocked(runId: string, isBlockedOnTool: boolean): null;
  finish(
    runId: string,
    errorCode: ErrorCode | "",
    hasFailure: boolean,
    cpuTimeMs: number,
    storedResultBytes: number,
    recordJson: string,
    responseJson: string,
  ): null;
  /** Fails a queued run. Only `DENO_EXECUTION_CANCELLED` also applies to a running one. */
  stop(runId: string, errorCode: ErrorCode): null;
  send(recipientId: string, messageJson: string): null;
  /** Sets the capacity of the calling node, which is 0 while it drains. */
  register(slots: number, slotsPerWorkspace: number): null;
  evict(memberId: string): null;
  heartbeat(): null;
  countWorkers(counterName: string, amount: number): null;
  /** Returns JSON. */
  getStats(byWorkspace: boolean): string;
}

/** A change to a job that the script has decided on. `value` is a delay in milliseconds, or a priority. */
export type JobUpdate = [type: "remove" | "resume" | "prioritize", runId: string, value: number];

/** @throws `MESSAGE_TOO_LARGE` */
export function encodeJson(value: Message | JobData | Response): string {
  const field = "A message through Redis";
  let json = "";
  try {
    json = JSON.stringify(value);
  } catch {
    // The value is plain data, so it has exceeded V8's maximum string length.
    validateSize(512 * MIB, MAX_MESSAGE_BYTES, field);
  }
  if (json.length * 3 > MAX_MESSAGE_BYTES) validateSize(Buffer.byteLength(json), MAX_MESSAGE_BYTES, field);
  return json;
}

export function createUnavailableError(message: string): PedelecError {
  return new PedelecError("CORE_RUNTIME_UNAVAILABLE", message);
}

export function toPedelecError(error: unknown): PedelecError {
  return error instanceof PedelecError
    ? error
    : createUnavailableError(`The cluster failed: ${(error as Error).message}`);
}
