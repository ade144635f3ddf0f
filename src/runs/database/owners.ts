/** An owner is a process that has runs in the store. It holds a file lock for as long as it lives. */
import { readdirSync, rmSync } from "node:fs";
import { join, parse } from "node:path";
import { PedelecError } from "../../core/errors.ts";
import { isFileLocked, LOCK_SUFFIX } from "../../core/file-lock.ts";
import { createCancelledError } from "../../core/outcome.ts";
import { CANCEL_REASON } from "../../core/run-store.ts";
import { DISPATCH_SUFFIX, getDispatchFilePath, readDispatchedRunIds } from "../dispatch-file.ts";
import type { Connection } from "./connection.ts";
import { failRun, type RunRow } from "./records.ts";
import { orphanRun } from "./submissions.ts";

const MAX_RECOVERED_RUNS = 1000;

export function getLockPath(directory: string, ownerId: string): string {
  return join(directory, ownerId + LOCK_SUFFIX);
}

/** Orphans or ends the runs of dead owners. Returns whether more work remains. */
export function recoverRuns(connection: Connection, directory: string, liveOwnerId: string | undefined): boolean {
  for (const ownerId of listOwnerIds(connection, directory)) {
    if (ownerId === liveOwnerId) continue;
    const lockPath = getLockPath(directory, ownerId);
    if (isFileLocked(lockPath)) continue;
    const rows = connection.getRows<RunRow>(
      `SELECT * FROM runs WHERE owner_id = ? LIMIT ${MAX_RECOVERED_RUNS}`,
      ownerId,
    );
    const dispatchPath = getDispatchFilePath(directory, ownerId);
    const dispatchedRunIds = rows.length > 0 ? readDispatchedRunIds(dispatchPath) : undefined;
    for (const row of rows) {
      // Without the file, nothing proves that the run never started.
      if (!row.is_detached || (dispatchedRunIds?.has(row.run_id) ?? true))
        failRun(connection, row, createOwnerLostError());
      else if (row.is_cancel_requested) failRun(connection, row, createCancelledError(CANCEL_REASON));
      else orphanRun(connection, row);
    }
    if (rows.length === MAX_RECOVERED_RUNS) return true;
    connection.onCommit(() => removeFiles([dispatchPath, lockPath]));
  }
  return false;
}

function listOwnerIds(connection: Connection, directory: string): Set<string> {
  const files = readdirSync(directory).map((name) => parse(name));
  const ownerIds = new Set(
    files.filter(({ ext }) => ext === LOCK_SUFFIX || ext === DISPATCH_SUFFIX).map(({ name }) => name),
  );
  // One index lookup for each owner. DISTINCT would read an entry for each run.
  const sql = "SELECT owner_id FROM runs WHERE owner_id > ? ORDER BY owner_id LIMIT 1";
  for (let row = connection.getRow<RunRow>(sql, ""); row; row = connection.getRow(sql, row.owner_id))
    ownerIds.add(row.owner_id as string);
  return ownerIds;
}

function removeFiles(paths: string[]): void {
  try {
    for (const path of paths) rmSync(path, { force: true });
  } catch {
    // The next recovery tries again.
  }
}

function createOwnerLostError(): PedelecError {
  const message =
    "The run was lost, because the process that held it ended. It may have had effects, and is not repeated.";
  return new PedelecError("RUN_LOST", message);
}
