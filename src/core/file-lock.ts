/**
 * Shows whether a process is alive: the kernel releases its file locks when it dies. A pid cannot show that, because it
 * is reused, and means nothing in another container. SQLite is Node's only interface to file locks.
 */
import { existsSync, renameSync, rmSync } from "node:fs";
import { DatabaseSync } from "node:sqlite";

export const LOCK_SUFFIX = ".lock";
const SQLITE_BUSY = 5;

/** Creates a file at `path`, which must be unique, and locks it. Returns a function that deletes and unlocks it. */
export function createLockFile(path: string): () => void {
  // Locked under another name first, so that no other process finds `path` unlocked.
  const temporaryPath = `${path}.tmp`;
  const database = new DatabaseSync(temporaryPath);
  try {
    database.exec("PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE");
    renameSync(temporaryPath, path);
  } catch (error) {
    database.close();
    rmSync(temporaryPath, { force: true });
    throw error;
  }
  return () => {
    database.close();
    try {
      rmSync(path, { force: true });
    } catch {
      // An unlocked file has the same meaning as a missing one.
    }
  };
}

/** Whether a live process, which may be this one, holds the lock of `createLockFile`. */
export function isFileLocked(path: string): boolean {
  try {
    // A read takes a shared lock, so concurrent calls do not conflict with each other.
    using database = new DatabaseSync(path, { readOnly: true });
    database.exec("PRAGMA schema_version");
    return false;
  } catch (error) {
    if (isBusyError(error)) return true;
    if (existsSync(path)) throw error;
    return false;
  }
}

export function isBusyError(error: unknown): boolean {
  return (((error as { errcode?: number }).errcode ?? 0) & 0xff) === SQLITE_BUSY;
}
