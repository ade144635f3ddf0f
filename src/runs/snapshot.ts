import type { ErrorData } from "../core/errors.ts";
import { decodeJsonText } from "../core/json-text.ts";
import type { RunOutcome, RunRecord } from "../core/run.ts";
import type { RunInfo, RunState, StoredRun } from "../core/run-store.ts";

/** A run's state at one moment. */
export interface RunSnapshot {
  /** Complete once the run has ended. */
  record: Pick<RunRecord, "runId" | "kind" | "workspace"> & Partial<RunRecord>;
  isDetached: boolean;
  /** Microseconds since the epoch. It increases with each run of a process, so it gives their order. */
  queuedAtUs: number;
  startedAtMs?: number;
  endedAtMs?: number;
  /** Only for a submitted run that has ended. */
  outcome?: { result: RunOutcome } | { error: ErrorData };
}

export function toRunInfo(snapshot: RunSnapshot): RunInfo {
  const { record, isDetached, queuedAtUs, startedAtMs, endedAtMs } = snapshot;
  return {
    ...record,
    state: getState(snapshot),
    detached: isDetached,
    queuedAt: formatTime(Math.floor(queuedAtUs / 1000)),
    ...(startedAtMs !== undefined && { startedAt: formatTime(startedAtMs) }),
    ...(endedAtMs !== undefined && { endedAt: formatTime(endedAtMs) }),
  };
}

export function getState({ record, startedAtMs, endedAtMs }: RunSnapshot): RunState {
  if (endedAtMs !== undefined) return record.errorCode ? "failed" : "completed";
  return startedAtMs === undefined ? "queued" : "running";
}

/** Converts a `value` in bytes to a string. */
export function toStoredOutcome({ outcome }: RunSnapshot): Pick<StoredRun, "result" | "error"> {
  if (!outcome || "error" in outcome) return outcome ?? {};
  const { value, ...result } = outcome.result;
  return { result: value === undefined ? result : { ...result, value: decodeJsonText(value) } };
}

export function formatTime(timeMs: number): string {
  return new Date(timeMs).toISOString();
}
