/** WASI confines a path to its preopened directory, but follows a final symlink, and can create and move symlinks. */

import type { Callable } from "../intercept.ts";
import { startsWith } from "../primordials.ts";
import { getJournalPath } from "../run-context/change-journal.ts";
import { applyTrackedInTrees } from "../run-context/file-effects.ts";
import { connectStdin } from "../run-context/stdin.ts";
import { apply, construct, getOwnPropertyDescriptor, isObject, type PropertyBag, uncurryThis } from "../runtime.ts";
import { createGuardedConstructor, guardMethod } from "./guard.ts";
import {
  getRealPath,
  hasProtectedPaths,
  reachesProtectedPath,
  validateSymlinksAreMovable,
  validateSymlinksInTree,
} from "./path-validation.ts";

type Preopens = Record<string, string>;

const ENOTCAPABLE = 76;
const OFLAGS_DIRECTORY = 2;
const RIGHTS_FD_WRITE = 64;
const READING_CALLS: PropertyBag = { __proto__: null, path_filestat_get: true, path_readlink: true };
const toNumber = Number;

export function guardWasi(wasi: PropertyBag): void {
  const original = wasi.WASI as Callable;
  const getWasiImport = uncurryThis(
    getOwnPropertyDescriptor(original.prototype, "wasiImport")?.get as () => PropertyBag,
  );
  wasi.WASI = createGuardedConstructor(original, (args, target) => {
    const options: PropertyBag = { __proto__: null, ...(args[0] as object) };
    const directories = isObject(options.preopens) ? validatePreopens(options.preopens) : undefined;
    if (directories) options.preopens = directories;
    connectStdin();
    const instance = construct(original, [options], target) as object;
    if (directories) guardPathCalls(getWasiImport(instance), directories);
    return instance;
  });
}

/** Returns real paths, since Deno resolves a preopen again for each call. */
function validatePreopens(preopens: PropertyBag): Preopens {
  const directories: Preopens = { __proto__: null as never, ...(preopens as Preopens) };
  for (const name in directories) {
    const path = `${directories[name]}`;
    validateSymlinksInTree(path);
    directories[name] = getRealPath(path);
  }
  return directories;
}

function guardPathCalls(calls: PropertyBag, directories: Preopens): void {
  const names: PropertyBag = { __proto__: null, ...calls };
  for (const name in names) {
    if (!startsWith(name, "path_") && name !== "fd_filestat_set_times") continue;
    guardMethod(calls, name, (original, self, args) => {
      if (!isCallAllowed(name, args, directories)) return ENOTCAPABLE;
      if (getJournalPath() === undefined || !mayWrite(name, args)) return apply(original, self, args);
      return applyTrackedInTrees(directories, () => apply(original, self, args));
    });
  }
}

/** An argument of an unexpected type counts as a request to write, since converting it could run a script's code. */
function mayWrite(call: string, args: unknown[]): boolean {
  if (call !== "path_open") return !READING_CALLS[call];
  if (args.length < 8 || (args[4] !== 0 && args[4] !== OFLAGS_DIRECTORY) || args[7] !== 0) return true;
  const rights = typeof args[5] === "bigint" ? toNumber(args[5]) : args[5];
  return typeof rights !== "number" || (rights | 0) !== rights || (rights & RIGHTS_FD_WRITE) !== 0;
}

/** A call's paths are in memory that another thread can modify, so the preopened directories are validated instead. */
function isCallAllowed(call: string, args: unknown[], directories: Preopens): boolean {
  if (call === "path_symlink") return false;
  try {
    for (const name in directories) {
      const directory = directories[name] as string;
      if (getRealPath(directory) !== directory) return false;
      if (hasProtectedPaths() && mayWrite(call, args) && reachesProtectedPath(directory)) return false;
      if (call === "path_rename" || call === "path_link") validateSymlinksAreMovable(directory);
    }
    return true;
  } catch {
    return false;
  }
}
