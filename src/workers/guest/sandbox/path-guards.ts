/** Applies symlink validation to calls that take paths. */

import { refreshFileSizeLimit } from "../file-size-limit.ts";
import { type Callable, redefineProperty } from "../intercept.ts";
import { getJournalPath } from "../run-context/change-journal.ts";
import { applyTracked, findFileEffect } from "../run-context/file-effects.ts";
import { apply, getPrototypeOf, isObject, type PropertyBag, setPrototypeOf } from "../runtime.ts";
import { guardMethod } from "./guard.ts";
import {
  hasProtectedPaths,
  type PathAccess,
  validateMove,
  validatePath,
  validateWritePath,
} from "./path-validation.ts";

/** Throws to refuse a call. It replaces each path in `args` with the validated string, so a getter cannot return another. */
export type ArgumentValidator = (args: unknown[]) => void;
/** Converts an argument to a path string. Any other result must be a value that no call accepts as a path. */
export type PathConverter = (value: unknown) => unknown;

const reject = Promise.reject.bind(Promise);

/** Validates the leading arguments, one for each of `accesses`. */
export function createPathValidator(toPath: PathConverter, ...accesses: PathAccess[]): ArgumentValidator {
  return (args) => {
    for (let index = 0; index < accesses.length && index < args.length; index++) {
      const path = toPath(args[index]);
      args[index] = typeof path === "string" ? validatePath(path, accesses[index]) : path;
    }
  };
}

/** Validates the argument at `index` for a call that modifies it. */
export function createWriteValidator(toPath: PathConverter, access: PathAccess, index = 0): ArgumentValidator {
  return (args) => {
    if (index >= args.length) return;
    const path = toPath(args[index]);
    args[index] = typeof path === "string" ? validateWritePath(path, access) : path;
  };
}

export function combineValidators(first: ArgumentValidator, second: ArgumentValidator): ArgumentValidator {
  return (args) => {
    first(args);
    second(args);
  };
}

/** For a call whose other arguments decide whether it writes. `requestsWrite` must copy any object that it reads. */
export function createOpenValidator(
  toPath: PathConverter,
  requestsWrite: (args: unknown[]) => boolean,
): ArgumentValidator {
  const validateRead = createPathValidator(toPath, "follow");
  const validateWrite = createWriteValidator(toPath, "follow");
  return (args) => (hasProtectedPaths() && requestsWrite(args) ? validateWrite(args) : validateRead(args));
}

export function createCopyFileValidator(toPath: PathConverter): ArgumentValidator {
  return combineValidators(createPathValidator(toPath, "follow"), createWriteValidator(toPath, "follow", 1));
}

/** Copies the second argument, so that the call sees the options that were validated. */
export function copyOptions(args: unknown[]): PropertyBag | undefined {
  if (args.length < 2 || !isObject(args[1]) || typeof args[1] === "function") return undefined;
  args[1] = { __proto__: null, ...args[1] };
  return args[1] as PropertyBag;
}

/** Replaces the second argument with the result of `validate`. */
export function createSecondArgumentValidator(validate: (value: unknown) => unknown): ArgumentValidator {
  return (args) => {
    if (args.length > 1) args[1] = validate(args[1]);
  };
}

/** A hard link counts as a move, since a write to it modifies its source. */
export function createMoveValidator(
  toPath: PathConverter,
  validateSource: ArgumentValidator = createWriteValidator(toPath, "remove"),
): ArgumentValidator {
  const validateBoth = combineValidators(validateSource, createWriteValidator(toPath, "remove", 1));
  return (args) => {
    validateBoth(args);
    if (typeof args[0] === "string" && args.length > 1 && typeof args[1] === "string") validateMove(args[0], args[1]);
  };
}

/** `reportError` delivers a validation error in the method's own style: by throwing, rejecting or calling back. */
export function guardCall(
  owner: object,
  key: PropertyKey,
  validate: ArgumentValidator,
  reportError: (error: unknown, args: unknown[]) => unknown,
): void {
  if (typeof (owner as PropertyBag)[key] !== "function") return;
  const effect = findFileEffect(key);
  guardMethod(owner, key, (original, self, args) => {
    try {
      validate(args);
    } catch (error) {
      return reportError(error, args);
    }
    refreshFileSizeLimit();
    if (effect && getJournalPath() !== undefined) return applyTracked(effect, key as string, original, self, args);
    return apply(original, self, args);
  });
}

export function throwError(error: unknown): never {
  throw error;
}

export function rejectWithError(error: unknown): Promise<never> {
  return reject(error);
}

/** Hides the native base class of `original`, which a script could otherwise construct without validation. */
export function hideNativeBase(original: Callable): void {
  redefineProperty(getPrototypeOf(original.prototype) as object, "constructor", { value: Object });
  setPrototypeOf(original, Function.prototype);
}
