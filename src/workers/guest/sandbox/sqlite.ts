import type { Callable } from "../intercept.ts";
import { exec } from "../primordials.ts";
import { getJournalPath } from "../run-context/change-journal.ts";
import { installDatabaseTracking, openTrackedDatabase, watchDatabase } from "../run-context/database-changes.ts";
import { construct, getPrototypeOf, type PropertyBag, setPrototypeOf, uncurryThis } from "../runtime.ts";
import { createGuardedConstructor, guardBefore, guardFirstResult } from "./guard.ts";
import { toPath } from "./node-files.ts";
import { createSecondArgumentValidator, guardCall, hideNativeBase, rejectWithError } from "./path-guards.ts";
import {
  getRealPath,
  hasProtectedPaths,
  isProtected,
  isReadOnly,
  toAbsolutePath,
  validatePath,
} from "./path-validation.ts";

const { NotCapable } = Deno.errors;
const { isArray } = Array;
const { lstatSync, openSync, FsFile } = Deno;
const readFile = uncurryThis(FsFile.prototype.readSync);
const closeFile = uncurryThis(FsFile.prototype.close);
/** The database header, up to the byte that holds the journal mode. */
const header = new Uint8Array(20);
const WAL_FORMAT_VERSION = 2;

export function guardSqlite(sqlite: PropertyBag, kernelGuardsWrites: boolean): void {
  const validateOpenArguments = (path: unknown, options: unknown): unknown[] => {
    const validatedPath = validateDatabasePath(path);
    // Landlock cannot exclude a protected path from the Workspace.
    const isWritable = !isFilePath(validatedPath) || (kernelGuardsWrites && !hasProtectedPaths());
    return [validatedPath, isWritable ? options : requireReadOnlyOptions(validatedPath as string, options)];
  };
  const original = sqlite.DatabaseSync as Callable;
  hideNativeBase(original);
  sqlite.DatabaseSync = createGuardedConstructor(original, (args, target) => {
    const validatedArgs = validateOpenArguments(args[0], args[1]);
    const path = validatedArgs[0];
    const open = (): object => construct(original, validatedArgs, target);
    return getJournalPath() !== undefined && isFilePath(path) ? openTrackedDatabase(path, open) : open();
  });
  guardCall(
    sqlite,
    "backup",
    createSecondArgumentValidator((value) => {
      const path = validateOpenArguments(value, undefined)[0];
      if (isFilePath(path)) watchDatabase(getRealPath(path));
      return path;
    }),
    rejectWithError,
  );

  const prototype = getPrototypeOf(original.prototype) as PropertyBag;
  installDatabaseTracking(prototype);
  guardBefore(prototype, "exec", validateSqlArgument);
  guardBefore(prototype, "prepare", validateSqlArgument);
  guardFirstResult(prototype, "createTagStore", (store) => {
    const tags: PropertyBag = { __proto__: null, all: true, get: true, iterate: true, run: true };
    for (const name in tags) guardBefore(store, name, validateSqlTemplate);
  });
}

/** Returns an absolute path, which SQLite cannot parse as a URI, and which a later `chdir` cannot redirect. */
function validateDatabasePath(value: unknown): unknown {
  const path = toPath(value);
  return isFilePath(path) ? toAbsolutePath(validatePath(path)) : path;
}

function isFilePath(path: unknown): path is string {
  return typeof path === "string" && path !== "" && path !== ":memory:";
}

/** This pragma makes SQLite create files in any directory without a permission check. Quoting cannot hide its name. */
function validateSql(sql: string): void {
  if (exec(/temp_store_directory/i, sql) && exec(/pragma/i, sql)) {
    throw new NotCapable("The Sandbox keeps SQLite's temporary files in the Workspace");
  }
}

function validateSqlArgument(args: unknown[]): void {
  if (args.length > 0 && typeof args[0] === "string") validateSql(args[0]);
}

/** Copies the template strings, so that SQLite receives the ones that were validated. */
function validateSqlTemplate(args: unknown[]): void {
  if (args.length === 0 || !isArray(args[0])) return;
  const strings: unknown[] = args[0];
  const parts: string[] = [];
  setPrototypeOf(parts, null);
  let sql = "";
  for (let index = 0; index < strings.length; index++) {
    parts[index] = `${strings[index]}`;
    sql += parts[index];
  }
  validateSql(sql);
  args[0] = parts;
}

/**
 * Where Landlock does not guard writes: requires `readOnly` in `options`, and returns a copy of them. SQLite opens its journals
 * directly, a journal can name any file as its super-journal, and a writable connection then deletes that file.
 */
function requireReadOnlyOptions(path: string, options: unknown): PropertyBag {
  const copiedOptions: PropertyBag = { __proto__: null, ...(options as object) };
  if (copiedOptions.readOnly !== true) {
    throw new NotCapable(
      `Writing the database "${path}" requires Landlock, and a Workspace that contains neither the state directory nor the runtime's installation or config file. Open it with { readOnly: true }, or use ":memory:"`,
    );
  }
  const realPath = getRealPath(path);
  if ((isReadOnly() || isProtected(realPath)) && wouldCreateWalFiles(realPath)) {
    throw new NotCapable(`Requires write access to create the -wal and -shm files of "${path}"`);
  }
  return copiedOptions;
}

function wouldCreateWalFiles(path: string): boolean {
  if (entryExists(`${path}-wal`)) return !entryExists(`${path}-shm`);
  if (!entryExists(path)) return false;
  const file = openSync(path);
  try {
    return readFile(file, header) === 20 && header[19] === WAL_FORMAT_VERSION;
  } finally {
    closeFile(file);
  }
}

function entryExists(path: string): boolean {
  try {
    lstatSync(path);
    return true;
  } catch {
    return false;
  }
}
