/** Writes and reads the `runs`, `outcomes` and `usage` tables. */
import type { PedelecError } from "../../core/errors.ts";
import { describeFailure } from "../../core/outcome.ts";
import { NO_USAGE } from "../../core/run.ts";
import {
  assertUsageEntryCount,
  createOutcomeTooLargeError,
  getMaxOutcomeBytes,
  HOUR_MS,
  MAX_USAGE_ENTRIES,
  type RunList,
  type RunQuery,
  type StoredRun,
  type UsageEntry,
  type UsageQuery,
} from "../../core/run-store.ts";
import { createInvalidInputError } from "../../core/validators.ts";
import { formatTime, getState, type RunSnapshot, toRunInfo, toStoredOutcome } from "../snapshot.ts";
import type { Connection } from "./connection.ts";
import { readRetention, updateRetainedBytes } from "./retention.ts";

export interface RunRow {
  id: number;
  run_id: string;
  workspace: string;
  thread_id: string | null;
  is_detached: number;
  queued_at_us: number;
  started_at_ms: number | null;
  ended_at_ms: number | null;
  fields: string;
  owner_id: string | null;
  is_cancel_requested: number;
}

/** The values of the `category` column, which are part of the stored format. */
const CATEGORIES = [
  { state: "queued", hasFailure: false },
  { state: "running", hasFailure: false },
  { state: "completed", hasFailure: false },
  { state: "completed", hasFailure: true },
  { state: "failed", hasFailure: true },
] as const;

/** Inserts or updates a run, and returns its row's id. A run that has already ended is never changed. */
export function saveSnapshot(
  connection: Connection,
  snapshot: RunSnapshot,
  ownerId: string | null,
): number | undefined {
  const { record, isDetached, queuedAtUs, startedAtMs = null, endedAtMs = null, outcome } = snapshot;
  const { runId, workspace, threadId = null, ...fields } = record;
  const row = connection.getRow<{ id: number }>(
    `INSERT INTO runs (run_id, workspace, thread_id, category, is_detached, queued_at_us, started_at_ms, ended_at_ms, fields, owner_id)
     VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
     ON CONFLICT (run_id) DO UPDATE SET category = excluded.category, started_at_ms = excluded.started_at_ms,
       ended_at_ms = excluded.ended_at_ms, fields = excluded.fields, owner_id = excluded.owner_id
     WHERE ended_at_ms IS NULL RETURNING id`,
    runId,
    workspace,
    threadId,
    getCategory(snapshot),
    Number(isDetached),
    queuedAtUs,
    startedAtMs,
    endedAtMs,
    JSON.stringify(fields),
    endedAtMs === null ? ownerId : null,
  );
  if (!row || endedAtMs === null) return row?.id;
  connection.execute(
    `INSERT INTO usage VALUES (?, ?, 1, ?, ?) ON CONFLICT DO UPDATE SET run_count = run_count + 1,
       failure_count = failure_count + excluded.failure_count, cpu_time_ms = cpu_time_ms + excluded.cpu_time_ms`,
    workspace,
    Math.floor(endedAtMs / HOUR_MS) * HOUR_MS,
    Number(record.failure !== undefined),
    record.cpuTimeMs ?? 0,
  );
  if (outcome) {
    deleteSubmission(connection, row.id);
    connection.execute(
      "INSERT INTO outcomes VALUES (?, ?)",
      row.id,
      serializeOutcome(connection, toStoredOutcome(snapshot)),
    );
  }
  updateRetainedBytes(connection, row.id, 1);
  return row.id;
}

/** Ends a run that no live process executes. */
export function failRun(connection: Connection, row: RunRow, error: PedelecError): void {
  const snapshot = toSnapshot(row);
  const endedAtMs = Date.now();
  const queuedMs = Math.max(0, (snapshot.startedAtMs ?? endedAtMs) - snapshot.queuedAtUs / 1000);
  const fields = { queuedMs, durationMs: 0, ...NO_USAGE, errorCode: error.code, failure: describeFailure(error) };
  const outcome = snapshot.isDetached ? { error: { ...error.toJSON(), details: { runId: row.run_id } } } : undefined;
  saveSnapshot(connection, { ...snapshot, record: { ...snapshot.record, ...fields }, endedAtMs, outcome }, null);
}

export function findRunRow(connection: Connection, runId: string): RunRow | undefined {
  return connection.getRow("SELECT * FROM runs WHERE run_id = ?", runId);
}

export function readRun(connection: Connection, runId: string): StoredRun | undefined {
  const row = findRunRow(connection, runId);
  if (!row) return undefined;
  const stored = connection.getRow<{ outcome: string }>("SELECT outcome FROM outcomes WHERE id = ?", row.id);
  return { ...toRunInfo(toSnapshot(row)), ...(stored && JSON.parse(stored.outcome)) };
}

/** Merges one index range for each category, so the cost depends on `limit` and not on the table's size. */
export function listRuns(connection: Connection, query: RunQuery): RunList {
  const { state, workspace, threadId, onlyFailures, limit, cursor } = query;
  const [beforeUs, beforeId] = parseCursor(cursor);
  const index = threadId !== undefined ? "thread" : workspace !== undefined ? "workspace" : "category";
  const filters = Object.entries({ workspace, thread_id: threadId }).filter(([, value]) => value !== undefined);
  const sql = `SELECT id, queued_at_us FROM runs INDEXED BY runs_by_${index}
    WHERE ${filters.map(([column]) => `${column} = ? AND `).join("")} category = ? AND (queued_at_us, id) < (?, ?)
    ORDER BY queued_at_us DESC, id DESC LIMIT ?`;
  const filterValues = filters.map(([, value]) => value as string);
  const keys = CATEGORIES.flatMap((category, categoryIndex) =>
    category.state === (state ?? category.state) && (category.hasFailure || !onlyFailures)
      ? connection.getRows<Pick<RunRow, "id" | "queued_at_us">>(
          sql,
          ...filterValues,
          categoryIndex,
          beforeUs,
          beforeId,
          limit + 1,
        )
      : [],
  ).sort((a, b) => b.queued_at_us - a.queued_at_us || b.id - a.id);
  const runs = keys
    .slice(0, limit)
    .map(({ id }) => toRunInfo(toSnapshot(connection.getRow("SELECT * FROM runs WHERE id = ?", id) as RunRow)));
  const lastKey = keys.length > limit ? keys[limit - 1] : undefined;
  return lastKey ? { runs, nextCursor: `${lastKey.queued_at_us}-${lastKey.id}` } : { runs };
}

export function readUsage(connection: Connection, { workspace, fromMs, toMs }: UsageQuery): UsageEntry[] {
  const rows = connection.getRows<Omit<UsageEntry, "hour"> & { hour: number }>(
    `SELECT workspace, hour_ms AS hour, run_count AS runs, failure_count AS failures, cpu_time_ms AS cpuTimeMs FROM usage
     WHERE ${workspace === undefined ? "" : "workspace = ? AND"} hour_ms >= ? AND hour_ms < ?
     ORDER BY hour_ms, workspace LIMIT ${MAX_USAGE_ENTRIES + 1}`,
    ...(workspace === undefined ? [] : [workspace]),
    fromMs,
    toMs,
  );
  assertUsageEntryCount(rows.length);
  return rows.map((row) => ({
    ...row,
    hour: formatTime(row.hour),
    cpuTimeMs: Math.round(row.cpuTimeMs * 1000) / 1000,
  }));
}

export function toSnapshot(row: RunRow): RunSnapshot {
  const { run_id: runId, workspace, thread_id: threadId } = row;
  return {
    record: { runId, workspace, ...(threadId !== null && { threadId }), ...JSON.parse(row.fields) },
    isDetached: row.is_detached === 1,
    queuedAtUs: row.queued_at_us,
    startedAtMs: row.started_at_ms ?? undefined,
    endedAtMs: row.ended_at_ms ?? undefined,
  };
}

function getCategory(snapshot: RunSnapshot): number {
  const state = getState(snapshot);
  const hasFailure = snapshot.record.failure !== undefined;
  return CATEGORIES.findIndex((category) => category.state === state && category.hasFailure === hasFailure);
}

function deleteSubmission(connection: Connection, id: number): void {
  connection.execute("DELETE FROM submissions WHERE id = ?", id);
  connection.execute("DELETE FROM orphans WHERE id = ?", id);
  const references = connection.getRows<{ hash: string }>(
    "DELETE FROM module_references WHERE id = ? RETURNING hash",
    id,
  );
  for (const { hash } of references) {
    connection.execute(
      "DELETE FROM modules WHERE hash = ? AND NOT EXISTS (SELECT 1 FROM module_references WHERE hash = modules.hash)",
      hash,
    );
  }
}

/** An outcome that would evict most others is replaced by an error. */
function serializeOutcome(connection: Connection, outcome: Pick<StoredRun, "result" | "error">): string {
  const limit = getMaxOutcomeBytes(readRetention(connection).maxBytes);
  const { stdout = "", stderr = "" } = outcome.result ?? outcome.error?.details ?? {};
  // Tested first, because the JSON of a longer output could exceed V8's maximum string length.
  if ((stdout as string).length + (stderr as string).length <= limit) {
    const json = JSON.stringify(outcome);
    if (Buffer.byteLength(json) <= limit) return json;
  }
  return JSON.stringify({ error: createOutcomeTooLargeError(limit) });
}

function parseCursor(cursor: string | undefined): [queuedAtUs: number, id: number] {
  if (cursor === undefined) return [Number.MAX_SAFE_INTEGER, 0];
  const match = /^(\d{1,16})-(\d{1,15})$/.exec(cursor);
  if (!match) throw createInvalidInputError("options.cursor", "the nextCursor of an earlier page", cursor);
  return [Number(match[1]), Number(match[2])];
}
