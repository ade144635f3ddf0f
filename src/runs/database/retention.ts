/** The limits are stored in the database, so that a process with the defaults does not prune another's records. */
import { MIB } from "../../core/limits.ts";
import { DEFAULT_RETENTION, type Retention } from "../../core/run-store.ts";
import type { Connection } from "./connection.ts";

/** Bounds the time for which one transaction delays the others. */
const MAX_PRUNE_DURATION_MS = 5;
const MAX_VACUUM_PAGES = 256;

interface RetentionState {
  maxAgeMs: number;
  maxBytes: number;
  outcomeBytes: number;
}

interface EndedRun {
  id: number;
  ended_at_ms: number;
}

export function writeRetention(connection: Connection, { maxAgeMs, maxMb }: Retention): void {
  connection.execute(
    "UPDATE retention SET max_age_ms = ?1, max_mb = ?2 WHERE max_age_ms IS NOT ?1 OR max_mb IS NOT ?2",
    maxAgeMs ?? null,
    maxMb ?? null,
  );
}

export function readRetention(connection: Connection): RetentionState {
  return connection.getRow(
    `SELECT coalesce(max_age_ms, ${DEFAULT_RETENTION.maxAgeMs}) AS maxAgeMs,
       coalesce(max_mb, ${DEFAULT_RETENTION.maxMb}) * ${MIB} AS maxBytes, outcome_bytes AS outcomeBytes FROM retention`,
  ) as RetentionState;
}

/** `sign` is 1 once the run has ended and its outcome is stored, and -1 before they are deleted. */
export function updateRetainedBytes(connection: Connection, id: number, sign: 1 | -1): void {
  const { workspace, isDetached, byteCount } = connection.getRow(
    "SELECT workspace, is_detached AS isDetached, byte_count AS byteCount FROM run_sizes WHERE id = ?",
    id,
  ) as { workspace: string; isDetached: number; byteCount: number };
  connection.execute(
    "INSERT INTO workspace_sizes VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET byte_count = byte_count + excluded.byte_count",
    workspace,
    isDetached,
    sign * byteCount,
  );
  if (sign < 0) connection.execute("DELETE FROM workspace_sizes WHERE is_detached = ? AND byte_count = 0", isDetached);
  if (isDetached) connection.execute("UPDATE retention SET outcome_bytes = outcome_bytes + ?", sign * byteCount);
}

/** Deletes ended runs that exceed a limit. Returns whether more work remains. */
export function pruneRuns(connection: Connection): boolean {
  for (const deadline = performance.now() + MAX_PRUNE_DURATION_MS; performance.now() < deadline;) {
    const run = selectPrunableRun(connection);
    if (!run) return shrinkFile(connection);
    updateRetainedBytes(connection, run.id, -1);
    connection.execute("DELETE FROM outcomes WHERE id = ?", run.id);
    connection.execute("DELETE FROM runs WHERE id = ?", run.id);
  }
  return true;
}

/** Submitted runs are kept in preference to others, unless their outcomes take more than half of the limit. */
function selectPrunableRun(connection: Connection): EndedRun | undefined {
  const { maxAgeMs, maxBytes, outcomeBytes } = readRetention(connection);
  const [attached, detached] = [0, 1].map((isDetached) =>
    connection.getRow<EndedRun>(
      "SELECT id, ended_at_ms FROM runs WHERE is_detached = ? AND ended_at_ms IS NOT NULL ORDER BY ended_at_ms LIMIT 1",
      isDetached,
    ),
  );
  const expired = [attached, detached].find((run) => run && run.ended_at_ms <= Date.now() - maxAgeMs);
  if (expired || readFileSize(connection).usedBytes <= maxBytes) return expired;
  if (attached && outcomeBytes <= maxBytes / 2) return selectRunOfLargestWorkspace(connection, false);
  // Queued runs can fill the store by themselves, and must not evict every result.
  return outcomeBytes > maxBytes / 4 ? selectRunOfLargestWorkspace(connection, true) : undefined;
}

/** Returns the oldest ended run of the Workspace that stores most, so that it cannot evict another's. */
function selectRunOfLargestWorkspace(connection: Connection, isDetached: boolean): EndedRun | undefined {
  return connection.getRow(
    `SELECT id, ended_at_ms FROM runs INDEXED BY runs_by_workspace_end
     WHERE workspace = (SELECT workspace FROM workspace_sizes WHERE is_detached = ?1 ORDER BY byte_count DESC LIMIT 1)
       AND is_detached = ?1 AND ended_at_ms IS NOT NULL ORDER BY ended_at_ms LIMIT 1`,
    Number(isDetached),
  );
}

/** Returns free pages to the file system while the file is well above the limit. Returns whether it did. */
function shrinkFile(connection: Connection): boolean {
  const { usedBytes, totalBytes } = readFileSize(connection);
  if (totalBytes <= Math.max(usedBytes, readRetention(connection).maxBytes) * 1.1) return false;
  // Each row that is stepped over frees one page.
  connection.getRows(`PRAGMA incremental_vacuum(${MAX_VACUUM_PAGES})`);
  return readFileSize(connection).totalBytes < totalBytes;
}

function readFileSize(connection: Connection): { usedBytes: number; totalBytes: number } {
  const [pageBytes = 0, pageCount = 0, freePageCount = 0] = ["page_size", "page_count", "freelist_count"].map(
    (name) => connection.getRow<Record<string, number>>(`PRAGMA ${name}`)?.[name],
  );
  return { usedBytes: (pageCount - freePageCount) * pageBytes, totalBytes: pageCount * pageBytes };
}
