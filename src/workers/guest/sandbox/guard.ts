/**
 * Interception that a script cannot undo. A plain Proxy leaks its target: to `new`, as `prototype.constructor`, and to
 * the getters that `inspect` calls on it. So these proxies target an empty function instead of the original.
 */
import {
  type Callable,
  createFunctionProxy,
  getProxyTarget,
  type Interceptor,
  redefineProperty,
} from "../intercept.ts";
import {
  apply,
  construct,
  core,
  getOwnPropertyDescriptor,
  getPrototypeOf,
  hasOwn,
  ownKeys,
  type PropertyBag,
  setPrototypeOf,
  uncurryThis,
} from "../runtime.ts";

export const PROMISIFY_CUSTOM: symbol = Symbol.for("nodejs.util.promisify.custom");
const originals = new WeakMap<object, object>();
const getOriginal = uncurryThis(originals.get);
const setOriginal = uncurryThis(originals.set);

/** Returns the function whose source text represents an intercepted one. It must never reach a script. */
export function getOriginalFunction(value: object): object {
  const target = getProxyTarget(value);
  return getOriginal(originals, target) ?? target;
}

export function createGuardedFunction(original: Callable, interceptor: Interceptor): Callable {
  const target = createProxyTarget(original, false);
  const guarded = createFunctionProxy(target, { apply: (_, self, args) => interceptor(original, self, args) });
  // A function made by `promisify` refers to itself under this key.
  if (hasOwn(target, PROMISIFY_CUSTOM)) redefineProperty(target, PROMISIFY_CUSTOM, { value: guarded });
  return guarded;
}

/** Replaces the method `owner[key]` with one that calls `interceptor`. */
export function guardMethod(owner: object, key: PropertyKey, interceptor: Interceptor): void {
  redefineProperty(owner, key, { value: createGuardedFunction((owner as PropertyBag)[key] as Callable, interceptor) });
}

/** Calls `validate` before each call of a method. It may modify the arguments, or throw. */
export function guardBefore(owner: object, key: PropertyKey, validate: (args: unknown[]) => void): void {
  guardMethod(owner, key, (original, self, args) => {
    validate(args);
    return apply(original, self, args);
  });
}

/** For a class that is not exported: passes its prototype to `guardPrototype` when the method first returns an instance. */
export function guardFirstResult(
  owner: object,
  key: PropertyKey,
  guardPrototype: (prototype: PropertyBag) => void,
): void {
  let isGuarded = false;
  guardMethod(owner, key, (original, self, args) => {
    const result = apply(original, self, args) as object;
    if (!isGuarded) guardPrototype(getPrototypeOf(result) as PropertyBag);
    isGuarded = true;
    return result;
  });
}

/** Returns a class whose arguments pass through `adapt`, and whose instances do not expose the unguarded class. */
export function createGuardedClass(original: Callable, adapt: (args: unknown[]) => unknown[]): Callable {
  return createGuardedConstructor(original, (args, target) => construct(original, adapt(args), target));
}

export function createGuardedConstructor(
  original: Callable,
  createInstance: (args: unknown[], target: Callable) => object,
): Callable {
  const guarded = createFunctionProxy(createProxyTarget(original, true), {
    // Throws the class's own error for a call without `new`.
    apply: () => apply(original, undefined, []),
    construct: (_, args, target) => createInstance(args, target as Callable),
  });
  redefineProperty(original.prototype, "constructor", { value: guarded });
  return guarded;
}

function createProxyTarget(original: Callable, isClass: boolean): Callable {
  const unwrapped = getProxyTarget(original);
  if (getOriginal(originals, unwrapped)) return unwrapped as Callable;
  // biome-ignore lint/complexity/useArrowFunction: an arrow function is no constructor
  const target = isClass ? function () {} : core.isAsyncFunction(unwrapped) ? async () => {} : () => {};
  const keys = ownKeys(unwrapped);
  for (let index = 0; index < keys.length; index++) {
    const key = keys[index] as PropertyKey;
    if (isClass || key !== "prototype")
      redefineProperty(target, key, getOwnPropertyDescriptor(unwrapped, key) as PropertyDescriptor);
  }
  setPrototypeOf(target, getPrototypeOf(unwrapped));
  setOriginal(originals, target, unwrapped);
  return target;
}
