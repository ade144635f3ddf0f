/**
 * Tracks SQLite's files, which it writes itself. A database is observed from the first statement that can write it, so
 * a run that only reads it does not report what other runs write.
 */
import type { Callable } from "../intercept.ts";
import { createDictionary, getWeak, setWeak } from "../primordials.ts";
import { apply, type PropertyBag } from "../runtime.ts";
import { guardMethod } from "../sandbox/guard.ts";
import { getRealPath } from "../sandbox/path-validation.ts";
import { beginObservations, endObservations, getJournalPath, statEntry, watchFile } from "./change-journal.ts";

const AUXILIARY_SUFFIXES = createDictionary({ "-journal": true, "-shm": true, "-wal": true });
const SQLITE_OK = 0;
const SQLITE_PRAGMA = 19;
/** The authorizer's codes for `READ`, `SELECT`, `TRANSACTION`, `FUNCTION`, `SAVEPOINT` and `RECURSIVE`. */
const READING_ACTIONS = createDictionary({ 20: true, 21: true, 22: true, 31: true, 32: true, 33: true });
const CONNECTION_PRAGMAS = createDictionary({
  busy_timeout: true,
  cache_size: true,
  foreign_keys: true,
  synchronous: true,
});

const pathsByConnection = new WeakMap<object, string>();
let setAuthorizer: Callable;

/** `prototype` has the methods of `DatabaseSync`. These two replace the authorizer that detects the first write. */
export function installDatabaseTracking(prototype: PropertyBag): void {
  setAuthorizer = prototype.setAuthorizer as Callable;
  for (const name in createDictionary({ open: true, setAuthorizer: true })) {
    guardMethod(prototype, name, (original, self, args) => {
      const path = getWeak(pathsByConnection, self as object);
      if (path !== undefined) watchDatabase(path);
      return apply(original, self, args);
    });
  }
}

/** `open` constructs a `DatabaseSync` on `path`. */
export function openTrackedDatabase(path: string, open: () => object): object {
  const realPath = getRealPath(path);
  // Even a reader can create these.
  for (const suffix in AUXILIARY_SUFFIXES) if (!statEntry(realPath + suffix)) watchFile(realPath + suffix, true);
  const observations = beginObservations(statEntry(realPath) ? [] : [realPath]);
  let connection: object;
  try {
    connection = open();
  } finally {
    endObservations(observations, false);
  }
  setWeak(pathsByConnection, connection, realPath);
  const authorize = (action: number, name: string): number => {
    if (!READING_ACTIONS[action] && !(action === SQLITE_PRAGMA && CONNECTION_PRAGMAS[name])) watchDatabase(realPath);
    return SQLITE_OK;
  };
  if ((connection as PropertyBag).isOpen) apply(setAuthorizer, connection, [authorize]);
  return connection;
}

export function watchDatabase(realPath: string): void {
  if (getJournalPath() === undefined) return;
  watchFile(realPath, false);
  for (const suffix in AUXILIARY_SUFFIXES) watchFile(realPath + suffix, true);
}
