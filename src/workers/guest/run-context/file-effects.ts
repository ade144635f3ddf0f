/** Which files each file call of `Deno` and `node:fs` can change. It is used only by runs with `trackChanges`. */
import type { Callable } from "../intercept.ts";
import { createDictionary, type Dictionary, endsWith, promiseThen, slice, uncurryThis } from "../primordials.ts";
import { apply, core, isObject } from "../runtime.ts";
import { getRealEntryPath, getRealPath } from "../sandbox/path-validation.ts";
import { beginObservations, endObservations, statEntry, waitForNewTimestamp, watchFile } from "./change-journal.ts";

export interface FileEffect {
  /** The real paths that the call may change. Its path arguments have been validated. */
  getPaths(args: unknown[]): string[];
  /** Success means that they were written. */
  isWrite?: true;
  /** The call returns a descriptor through which they can be written. */
  isOpen?: true;
  /** The call returns the path of a file that it named and created. */
  returnsNewPath?: true;
}

const { readDirSync } = Deno;
const getNextEntry = uncurryThis([][Symbol.iterator]().next as () => IteratorResult<Deno.DirEntry>);
/** `O_WRONLY | O_RDWR`, and `O_CREAT` and `O_TRUNC` of Linux and of macOS. */
const WRITE_FLAGS = 0x3 | 0x240 | 0x600;

const getTargetAt = (args: unknown[], index: number): string[] =>
  typeof args[index] === "string" ? [getRealPath(args[index])] : [];
const getEntryAt = (args: unknown[], index: number): string[] =>
  typeof args[index] === "string" ? [getRealEntryPath(args[index])] : [];
const getTarget = (args: unknown[]): string[] => getTargetAt(args, 0);

const EFFECTS = createDictionary<FileEffect>();
defineEffect("appendFile truncate writeFile writeTextFile", { getPaths: getTarget, isWrite: true });
defineEffect("copyFile", { getPaths: (args) => getTargetAt(args, 1), isWrite: true });
defineEffect("create", { getPaths: getTarget, isWrite: true, isOpen: true });
defineEffect("open", { getPaths: (args) => (isWritableMode(args[1]) ? getTarget(args) : []), isOpen: true });
// Its `flag` option can create or truncate the file.
defineEffect("readFile", {
  getPaths: (args) => (isObject(args[1]) && isWritableMode(args[1].flag) ? getTarget(args) : []),
});
defineEffect("chmod chown utime utimes", { getPaths: getTarget });
defineEffect("lchmod lchown lutimes unlink", { getPaths: (args) => getEntryAt(args, 0) });
defineEffect("link", { getPaths: (args) => getEntryAt(args, 1) });
defineEffect("remove rm rmdir", { getPaths: (args) => listFiles(getEntryAt(args, 0)[0]) });
defineEffect("rename", { getPaths: getRenamedPaths });
defineEffect("cp", { getPaths: getCopiedPaths });
defineEffect("makeTempFile", { getPaths: () => [], returnsNewPath: true });
defineEffect("writeHeapSnapshot", { getPaths: getTarget, isWrite: true, returnsNewPath: true });

/** Returns `undefined` for a method that changes no file. */
export function findFileEffect(methodName: PropertyKey): FileEffect | undefined {
  return typeof methodName === "string" ? EFFECTS[methodName] : undefined;
}

/** Calls a method in any of the three styles, and records its effect when it completes. */
export function applyTracked(
  effect: FileEffect,
  name: string,
  method: Callable,
  self: unknown,
  args: unknown[],
): unknown {
  const paths = effect.getPaths(args);
  if (paths.length === 0 && !effect.returnsNewPath) return apply(method, self, args);
  if (effect.isOpen) waitForNewTimestamp(paths[0] as string);
  const observations = beginObservations(paths);
  const onFailure = (): void => endObservations(observations, false);
  const onSuccess = (result: unknown): unknown => {
    endObservations(observations, effect.isWrite === true);
    if (effect.isOpen) watchFile(paths[0] as string, false);
    if (effect.returnsNewPath && paths.length === 0) recordNewFiles([getRealPath(result as string)]);
    return result;
  };
  const callback = args.length > 0 && !endsWith(name, "Sync") ? args[args.length - 1] : undefined;
  if (typeof callback === "function") {
    args[args.length - 1] = function (this: unknown, ...results: unknown[]): unknown {
      if (results[0]) onFailure();
      else onSuccess(results[1]);
      return apply(callback, this, results);
    };
  }
  let result: unknown;
  try {
    result = apply(method, self, args);
  } catch (error) {
    onFailure();
    throw error;
  }
  if (typeof callback === "function") return result;
  if (!core.isPromise(result)) return onSuccess(result);
  return promiseThen(result as Promise<unknown>, onSuccess, (error) => {
    onFailure();
    throw error;
  });
}

/** For a WASI call, whose paths are in a Wasm memory: observes every file in the preopened `directories`. */
export function applyTrackedInTrees(directories: Dictionary<string>, call: () => unknown): unknown {
  const listAllFiles = (): Dictionary<true> => {
    const files = createDictionary<true>();
    for (const name in directories) {
      const paths = listFiles(directories[name]);
      for (let index = 0; index < paths.length; index++) files[paths[index] as string] = true;
    }
    return files;
  };
  const existingFiles = listAllFiles();
  for (const path in existingFiles) watchFile(path, true);
  const result = call();
  for (const path in listAllFiles()) if (!existingFiles[path]) recordNewFiles([path]);
  return result;
}

/** Records files that did not exist before the current call. */
function recordNewFiles(paths: string[]): void {
  const observations = beginObservations(paths);
  for (let index = 0; index < observations.length; index++) (observations[index] as { state: string }).state = "";
  endObservations(observations, false);
}

/** Returns the entry at `path`, or each entry below it, except directories. */
function listFiles(path: string | undefined, visitedDirectories?: Dictionary<true>, files: string[] = []): string[] {
  if (path === undefined) return files;
  // With `visitedDirectories`, symlinks are followed.
  const realPath = visitedDirectories ? getRealPath(path) : path;
  if (!statEntry(realPath)?.isDirectory) files[files.length] = path;
  else if (!visitedDirectories?.[realPath]) {
    const ancestors = visitedDirectories && createDictionary<true>({ ...visitedDirectories, [realPath]: true });
    try {
      const entries = readDirSync(path);
      for (let next = getNextEntry(entries); !next.done; next = getNextEntry(entries)) {
        listFiles(`${path}/${next.value.name}`, ancestors, files);
      }
    } catch {
      // The call itself reports an unreadable directory.
    }
  }
  return files;
}

function defineEffect(names: string, effect: FileEffect): void {
  for (const name of names.split(" ")) for (const suffix of ["", "Sync", "Promise"]) EFFECTS[name + suffix] = effect;
}

/** `mode` is the options of `Deno.open`, or the flags of `fs.open`. */
function isWritableMode(mode: unknown): boolean {
  if (typeof mode === "number") return (mode & WRITE_FLAGS) !== 0;
  if (typeof mode === "string") return mode !== "r" && mode !== "rs" && mode !== "sr";
  return isObject(mode) && !!(mode.write || mode.append);
}

function getRenamedPaths(args: unknown[]): string[] {
  const source = getEntryAt(args, 0)[0];
  const target = getEntryAt(args, 1)[0];
  if (source === undefined || target === undefined) return [];
  const paths = listFiles(source);
  for (let index = 0, fileCount = paths.length; index < fileCount; index++) {
    paths[fileCount + index] = target + slice(paths[index] as string, source.length);
  }
  return paths;
}

function getCopiedPaths(args: unknown[]): string[] {
  const source = getEntryAt(args, 0)[0];
  if (source === undefined || typeof args[1] !== "string") return [];
  const paths = listFiles(source, isObject(args[2]) && args[2].dereference ? createDictionary() : undefined);
  for (let index = 0; index < paths.length; index++) {
    paths[index] = getRealEntryPath(args[1] + slice(paths[index] as string, source.length));
    waitForNewTimestamp(paths[index] as string);
  }
  return paths;
}
