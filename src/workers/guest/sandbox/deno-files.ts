import { redefineProperty } from "../intercept.ts";
import { createTempDirectory } from "../run-context/temp-directory.ts";
import { apply, internals, isObject, type PropertyBag, setPrototypeOf } from "../runtime.ts";
import { guardFirstResult, guardMethod } from "./guard.ts";
import {
  type ArgumentValidator,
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
import { validatePath, validateWritePath } from "./path-validation.ts";

const { pathFromURL } = internals;
const { isArray } = Array;
const WRITE_OPTIONS = { __proto__: null, append: 1, create: 1, createNew: 1, truncate: 1, write: 1 };
const INERT_WATCHER_CLASS = class FsWatcher {};

const validateTarget = createPathValidator(toPath, "follow");
const validateEntry = createPathValidator(toPath, "entry");
const validateTempOptions: ArgumentValidator = (args) => {
  const options: PropertyBag = args.length > 0 && isObject(args[0]) ? args[0] : { __proto__: null };
  const { dir, prefix, suffix } = options;
  args[0] = {
    __proto__: null,
    prefix,
    suffix,
    dir: dir == null ? createTempDirectory() : validateWritePath(toPath(dir)),
  };
};
const validateWrite = createWriteValidator(toPath, "follow");
const validateOpen = createOpenValidator(toPath, (args) => {
  const options = copyOptions(args);
  if (!options && args.length > 1 && args[1] != null) return true;
  // Deno's default options inherit from `Object.prototype`.
  for (const name in WRITE_OPTIONS) if (options ? options[name] : name in {}) return true;
  return false;
});

/** `symlink` is absent because Deno itself refuses it. */
const VALIDATORS: Record<string, ArgumentValidator> = {
  chmod: validateWrite,
  chown: validateWrite,
  copyFile: createCopyFileValidator(toPath),
  create: validateWrite,
  link: createMoveValidator(toPath),
  lstat: validateEntry,
  makeTempDir: validateTempOptions,
  makeTempFile: validateTempOptions,
  mkdir: validateWrite,
  open: validateOpen,
  readDir: validateTarget,
  readFile: validateTarget,
  readLink: validateEntry,
  readTextFile: validateTarget,
  realPath: validateTarget,
  remove: createWriteValidator(toPath, "remove"),
  rename: createMoveValidator(toPath),
  stat: validateTarget,
  truncate: validateWrite,
  utime: validateWrite,
  writeFile: validateWrite,
  writeTextFile: validateWrite,
};
const HOT_READS = ["readFileSync", "readTextFileSync"];

/** With `kernelGuardsContents`, the most frequent reads are validated only on failure, so that the error leaks nothing. */
export function guardDenoFiles(kernelGuardsContents: boolean): void {
  for (const [name, validate] of Object.entries(VALIDATORS)) {
    guardCall(Deno, name, validate, name === "readDir" ? createFailingIterable : rejectWithError);
    const syncName = `${name}Sync`;
    if (kernelGuardsContents && HOT_READS.includes(syncName)) validateOnFailure(syncName);
    else guardCall(Deno, syncName, validate, throwError);
  }
  guardCall(Deno, "chdir", validateTarget, throwError);
  // The watcher's constructor also takes paths.
  guardFirstResult(Deno, "watchFs", (prototype) =>
    redefineProperty(prototype, "constructor", { value: INERT_WATCHER_CLASS }),
  );
  guardCall(Deno, "watchFs", validateWatchedPaths, throwError);
}

function validateOnFailure(name: string): void {
  guardMethod(Deno, name, (original, self, args) => {
    try {
      return apply(original, self, args);
    } catch (error) {
      validateTarget(args);
      throw error;
    }
  });
}

function validateWatchedPaths(args: unknown[]): void {
  const paths = (isArray(args[0]) ? args[0] : [args[0]]) as unknown[];
  const validatedPaths: string[] = [];
  setPrototypeOf(validatedPaths, null);
  for (let index = 0; index < paths.length; index++) validatedPaths[index] = validatePath(toPath(paths[index]), "tree");
  args[0] = validatedPaths;
}

async function* createFailingIterable(error: unknown): AsyncGenerator<never> {
  yield throwError(error);
}

/** Deno converts any value but a URL to a string. */
function toPath(value: unknown): string {
  return typeof value === "string" ? value : `${pathFromURL(value)}`;
}
