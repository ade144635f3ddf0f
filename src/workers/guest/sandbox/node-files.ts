import { adaptPropertyLazily, type Callable, redefineProperty } from "../intercept.ts";
import { fileURLToPath } from "../linker/sources.ts";
import { apply, core, isObject, ownKeys, type PropertyBag, setPrototypeOf } from "../runtime.ts";
import { createGuardedClass, guardFirstResult, guardMethod, PROMISIFY_CUSTOM } from "./guard.ts";
import {
  type ArgumentValidator,
  combineValidators,
  copyOptions,
  createCopyFileValidator,
  createMoveValidator,
  createOpenValidator,
  createPathValidator,
  createWriteValidator,
  guardCall,
  rejectWithError,
  throwError,
} from "./path-guards.ts";
import {
  reachesProtectedPath,
  throwProtected,
  toAbsolutePath,
  validatePath,
  validateSymlinksInTree,
} from "./path-validation.ts";
import { enableAccess } from "./system-info.ts";

const { queueMicrotask } = globalThis;
/** `O_WRONLY`, `O_RDWR`, `O_CREAT`, `O_EXCL`, `O_TRUNC` and `O_APPEND`, with their values on Linux and on macOS. */
const WRITE_FLAGS = Deno.build.os === "linux" ? 0x6c3 : 0xe0b;

export const validateTarget: ArgumentValidator = createPathValidator(toPath, "follow");
const validateEntry = createPathValidator(toPath, "entry");
export const validateWrite: ArgumentValidator = createWriteValidator(toPath, "follow");
const validateEntryWrite = createWriteValidator(toPath, "entry");
const validateRemoval = createWriteValidator(toPath, "remove");
const validateOpen = createOpenValidator(toPath, (args) => args.length > 1 && isWriteFlag(args[1]));
/** Deno's copy of the options inherits from `Object.prototype`. */
const validateReadFile = createOpenValidator(toPath, (args) => isWriteFlag(copyOptions(args)?.flag) || "flag" in {});
const validateCopyArguments = createMoveValidator(toPath, createPathValidator(toPath, "remove"));
const validateTree = createPathValidator(toPath, "tree");
const validateMoveArguments = createMoveValidator(toPath);
const validateListing: ArgumentValidator = (args) =>
  copyOptions(args)?.recursive ? validateTree(args) : validateTarget(args);
/** Passes a FileHandle as its descriptor, since the object could also be interpreted as a URL. */
const unwrapFileHandle: ArgumentValidator = (args) => {
  if (isObject(args[0]) && typeof args[0].fd === "number") args[0] = +args[0].fd;
};
const validateCopy: ArgumentValidator = (args) => {
  validateCopyArguments(args);
  if (typeof args[1] === "string" && reachesProtectedPath(args[1])) throwProtected(args[1]);
  for (let index = 0; index < 2; index++)
    if (typeof args[index] === "string") validateSymlinksInTree(args[index] as string);
};

const VALIDATORS: Record<string, ArgumentValidator> = {
  ...mapNamesTo("access openAsBlob realpath stat statfs", validateTarget),
  ...mapNamesTo("chmod chown mkdir truncate utimes", validateWrite),
  ...mapNamesTo("lstat readlink", validateEntry),
  ...mapNamesTo("lchmod lchown lutimes mkdtemp mkdtempDisposable unlink", validateEntryWrite),
  ...mapNamesTo("appendFile writeFile", combineValidators(unwrapFileHandle, validateWrite)),
  copyFile: createCopyFileValidator(toPath),
  cp: validateCopy,
  link: validateMoveArguments,
  open: validateOpen,
  opendir: validateListing,
  readdir: validateListing,
  readFile: combineValidators(unwrapFileHandle, validateReadFile),
  rename: validateMoveArguments,
  rm: validateRemoval,
  rmdir: validateRemoval,
};

// A script may have replaced the iterators before the guards are installed, so they use only plain loops.
setPrototypeOf(VALIDATORS, null);

export function guardNodeFs(fs: PropertyBag): void {
  const accessSync = enableAccess(fs);
  replaceWithSyncVariant(fs, "access", accessSync);
  guardCall(fs.realpath as object, "native", validateTarget, passErrorToCallback);
  guardCall(fs.realpathSync as object, "native", validateTarget, throwError);
  for (const name in VALIDATORS) {
    const validate = VALIDATORS[name] as ArgumentValidator;
    guardCall(fs, name, validate, passErrorToCallback);
    guardCall(fs, `${name}Sync`, validate, throwError);
    guardCall(fs, `${name}Promise`, validate, rejectWithError);
  }
  guardCall(fs, "watch", validateListing, throwError);
  guardCall(fs, "watchPromise", validateListing, throwError);
  guardFirstResult(fs, "watchFile", guardStatWatchers);
  guardCall(fs, "watchFile", validateTarget, throwError);
  guardCall(fs, "unwatchFile", validateTarget, throwError);
  guardExists(fs);
  guardMethod(fs, "globSync", (original, self, args) => {
    const isAllowed = createGlobFilter(args);
    return (apply(original, self, args) as unknown[]).filter(isAllowed);
  });
  replaceWithSyncVariant(fs, "glob", fs.globSync as Callable);
  // Only this class reads its functions from the module namespace, which may hold the unguarded ones.
  adaptPropertyLazily(fs, "Utf8Stream", (original) =>
    createGuardedClass(original as Callable, (args) => {
      const options = args[0] as PropertyBag | undefined;
      return [{ ...options, fs: { ...fs, ...(options?.fs as object) } }];
    }),
  );
  adaptPropertyLazily(fs, "promises", (promises) => guardPromises(promises as PropertyBag, accessSync));
}

/** Reimplements a callback-style function on its synchronous variant. */
function replaceWithSyncVariant(fs: PropertyBag, name: string, syncVariant: Callable): void {
  guardMethod(fs, name, (_original, _self, args) => {
    const callback = args.pop() as Callable;
    try {
      const result = apply(syncVariant, fs, args);
      queueMicrotask(() => (result === undefined ? callback(null) : callback(null, result)));
    } catch (error) {
      passErrorToCallback(error, [callback]);
    }
  });
}

function guardPromises(promises: PropertyBag, accessSync: Callable): PropertyBag {
  guardMethod(promises, "access", async (_original, self, args) => apply(accessSync, self, args));
  for (const name in VALIDATORS) guardCall(promises, name, VALIDATORS[name] as ArgumentValidator, rejectWithError);
  guardCall(promises, "watch", validateListing, throwError);
  guardMethod(promises, "glob", async function* (original, self, args) {
    const isAllowed = createGlobFilter(args);
    for await (const match of apply(original, self, args) as AsyncIterable<unknown>) if (isAllowed(match)) yield match;
  });
  return promises;
}

/** A StatWatcher can be restarted on any path, through a symbol-keyed method. */
function guardStatWatchers(prototype: PropertyBag): void {
  const keys = ownKeys(prototype);
  for (let index = 0; index < keys.length; index++) {
    const key = keys[index] as PropertyKey;
    if ((prototype[key] as Callable).name === "[kFSStatWatcherStart]")
      guardCall(prototype, key, validateTarget, throwError);
  }
}

function guardExists(fs: PropertyBag): void {
  guardCall(fs, "existsSync", validateTarget, () => false);
  const existsSync = fs.existsSync as Callable;
  const exists = (path: unknown, callback: Callable): void => {
    const found = existsSync(path);
    queueMicrotask(() => callback(found));
  };
  redefineProperty(exists, PROMISIFY_CUSTOM, { value: async (path: unknown) => existsSync(path) });
  fs.exists = exists;
}

/** Glob reads directories through internal calls, so its matches are validated instead. */
function createGlobFilter(args: unknown[]): (match: unknown) => boolean {
  const options = copyOptions(args);
  const base = toAbsolutePath(validatePath(`${toPath(options?.cwd ?? ".")}`));
  if (options) options.cwd = base;
  if (typeof options?.exclude === "function") validateSymlinksInTree(base);
  return (match) => {
    const path = isObject(match) ? `${match.parentPath}/${match.name}` : `${match}`;
    try {
      return validatePath(path[0] === "/" ? path : `${base}/${path}`, "entry") !== "";
    } catch {
      return false;
    }
  };
}

function mapNamesTo(names: string, validate: ArgumentValidator): Record<string, ArgumentValidator> {
  return Object.fromEntries(names.split(" ").map((name) => [name, validate]));
}

/** A function is `open`'s callback, in place of omitted flags. */
function isWriteFlag(flag: unknown): boolean {
  if (typeof flag === "number") return (flag & WRITE_FLAGS) !== 0 || (flag | 0) !== flag;
  return flag != null && typeof flag !== "function" && flag !== "r" && flag !== "rs" && flag !== "sr";
}

export function passErrorToCallback(error: unknown, args: unknown[]): void {
  const callback = args[args.length - 1];
  if (typeof callback !== "function") throw error;
  queueMicrotask(() => callback(error));
}

/** Replaces an unsupported object with an empty one, for which Node throws its usual error. */
export function toPath(value: unknown): unknown {
  if (!isObject(value)) return value;
  if (core.isTypedArray(value)) return core.decode(value as unknown as Uint8Array);
  return typeof value.href === "string" ? `${fileURLToPath(value as unknown as URL)}` : { __proto__: null };
}
