/** Stores the requests of submitted runs, and hands those without an owner to a new one. */

import type { ErrorData } from "../../core/errors.ts";
import { decodeJsonText } from "../../core/json-text.ts";
import { MIB } from "../../core/limits.ts";
import { createCancelledError } from "../../core/outcome.ts";
import { CANCEL_REASON, createIdempotencyConflictError, getStoredKey, type Submission } from "../../core/run-store.ts";
import type { RunSnapshot } from "../snapshot.ts";
import type { Connection } from "./connection.ts";
import { failRun, findRunRow, type RunRow, saveSnapshot, toSnapshot } from "./records.ts";

const MAX_ADOPTED_RUNS = 256;
const MAX_ADOPTED_LENGTH = 16 * MIB;

/** A `Submission` whose `job` has no `secrets`. */
export interface StoredRequest extends Omit<Submission, "idempotency"> {
  encryptedSecrets?: string;
  isFromService: boolean;
}

export interface QueuedRun {
  snapshot: RunSnapshot;
  request: StoredRequest;
}

export interface NewSubmission extends QueuedRun, Pick<Submission, "idempotency"> {
  /** Why the run cannot be accepted. It does not apply to a repetition of a run that already was. */
  rejection?: ErrorData;
}

/** An error is returned, and not thrown, so that it does not roll back the rest of the batch. */
export function insertSubmission(
  connection: Connection,
  { snapshot, request, idempotency, rejection }: NewSubmission,
  ownerId: string,
): { runId: string } | { error: ErrorData } {
  const { runId, workspace, input, modules } = request.job;
  if (idempotency) {
    const existing = connection.getRow<{ run_id: string; fingerprint: string }>(
      "SELECT run_id, fingerprint FROM runs WHERE workspace = ? AND idempotency_key = ?",
      workspace,
      getStoredKey(request.job, idempotency.key),
    );
    if (existing?.fingerprint === idempotency.fingerprint) return { runId: existing.run_id };
    if (existing) return { error: createIdempotencyConflictError(idempotency.key, existing.run_id).toJSON() };
  }
  if (rejection) return { error: rejection };
  const id = saveSnapshot(connection, snapshot, ownerId) as number;
  if (idempotency) {
    const sql = "UPDATE runs SET idempotency_key = ?, fingerprint = ? WHERE id = ?";
    connection.execute(sql, getStoredKey(request.job, idempotency.key), idempotency.fingerprint, id);
  }
  for (const { hash, code } of modules ?? []) {
    if (!connection.getRow("SELECT 1 FROM modules WHERE hash = ?", hash))
      connection.execute("INSERT INTO modules VALUES (?, ?)", hash, code);
    connection.execute("INSERT OR IGNORE INTO module_references VALUES (?, ?)", id, hash);
  }
  const job = {
    ...request.job,
    input: input === undefined ? undefined : decodeJsonText(input),
    modules: modules?.map((module) => ({ ...module, code: "" })),
  };
  connection.execute("INSERT INTO submissions VALUES (?, ?)", id, JSON.stringify({ ...request, job }));
  return { runId };
}

/** Makes a queued run available to other processes. */
export function orphanRun(connection: Connection, row: RunRow): void {
  saveSnapshot(connection, { ...toSnapshot(row), startedAtMs: undefined }, null);
  connection.execute(
    "INSERT INTO orphans SELECT id, request ->> 'isFromService' FROM submissions WHERE id = ?",
    row.id,
  );
}

export interface Adoption {
  /** Oldest first. The `code` of their modules is empty. */
  runs: QueuedRun[];
  /** Sent once for all runs, which would otherwise each get a copy. */
  codeByHash: Map<string, string>;
}

/** Gives some of the oldest orphaned runs to `ownerId`. */
export function adoptRuns(connection: Connection, ownerId: string, isService: boolean): Adoption {
  const adoption: Adoption = { runs: [], codeByHash: new Map() };
  const rows = connection.getRows<RunRow>(
    `SELECT runs.* FROM orphans CROSS JOIN runs USING (id) ${isService ? "" : "WHERE is_from_service = 0"}
     ORDER BY orphans.id LIMIT ${MAX_ADOPTED_RUNS}`,
  );
  let totalLength = 0;
  const readText = (sql: string, key: string | number): string => {
    const { text } = connection.getRow(sql, key) as { text: string };
    totalLength += text.length;
    return text;
  };
  for (const row of rows) {
    if (totalLength > MAX_ADOPTED_LENGTH) break;
    const request: StoredRequest = JSON.parse(readText("SELECT request AS text FROM submissions WHERE id = ?", row.id));
    for (const { hash } of request.job.modules ?? [])
      adoption.codeByHash.getOrInsertComputed(hash, () =>
        readText("SELECT code AS text FROM modules WHERE hash = ?", hash),
      );
    connection.execute("DELETE FROM orphans WHERE id = ?", row.id);
    connection.execute("UPDATE runs SET owner_id = ? WHERE id = ?", ownerId, row.id);
    adoption.runs.push({ snapshot: toSnapshot(row), request });
  }
  return adoption;
}

/** Ends an orphaned run at once. Any other is cancelled when its owner next reads the requests. */
export function requestCancellation(connection: Connection, runId: string): void {
  const row = findRunRow(connection, runId);
  if (!row || row.ended_at_ms !== null) return;
  if (row.owner_id === null) failRun(connection, row, createCancelledError(CANCEL_REASON));
  else connection.execute("UPDATE runs SET is_cancel_requested = 1 WHERE id = ?", row.id);
}

export function listCancellationRequests(connection: Connection, ownerId: string): string[] {
  return connection
    .getRows<RunRow>("SELECT run_id FROM runs WHERE owner_id = ? AND is_cancel_requested = 1", ownerId)
    .map((row) => row.run_id);
}
