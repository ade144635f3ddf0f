import { defineDataProperty } from "./primordials.ts";
import { apply, defineProperty, getOwnPropertyDescriptor, type PropertyBag, uncurryThis } from "./runtime.ts";

export type Callable = (this: unknown, ...args: unknown[]) => unknown;
export type Interceptor = (original: Callable, self: unknown, args: unknown[]) => unknown;

const NativeProxy = Proxy;
const originals = new WeakMap<object, object>();
const getOriginal = uncurryThis(originals.get);
const setOriginal = uncurryThis(originals.set);

/** Returns the innermost function behind any proxies from `createFunctionProxy`. */
export function getProxyTarget(value: object): object {
  const original = getOriginal(originals, value);
  return original ? getProxyTarget(original) : value;
}

/** A Proxy keeps the function's name, length, properties and source text. */
export function createFunctionProxy(original: Callable, handler: ProxyHandler<Callable>): Callable {
  // No prototype, or a script could add traps through `Object.prototype` and receive the original.
  const proxy = new NativeProxy(original, { __proto__: null, ...handler } as ProxyHandler<Callable>);
  setOriginal(originals, proxy, original);
  return proxy;
}

/** Changes a property's value or accessors, and keeps its attributes. */
export function redefineProperty(owner: object, key: PropertyKey, changes: PropertyDescriptor): void {
  defineProperty(owner, key, { __proto__: null, ...changes } as PropertyDescriptor);
}

/** Replaces the method `owner[key]` with one that calls `interceptor`. */
export function interceptMethod(owner: object, key: PropertyKey, interceptor: Interceptor): void {
  redefineProperty(owner, key, {
    value: createFunctionProxy((owner as PropertyBag)[key] as Callable, { apply: interceptor }),
  });
}

/** Replaces a property's value with the result of `adapt` when it is first read, since Deno loads many lazily. */
export function adaptPropertyLazily<Value>(owner: object, key: string, adapt: (value: Value) => Value): void {
  const { get, value } = getOwnPropertyDescriptor(owner, key) as PropertyDescriptor;
  let adapted: Value | undefined;
  redefineProperty(owner, key, {
    get(): Value {
      adapted ??= adapt(get ? apply(get, owner, []) : value);
      return adapted;
    },
    // An assignment to an object that inherits from `owner` creates a property of that object.
    set(replacement) {
      if (this === owner) redefineProperty(owner, key, { value: replacement, writable: true });
      else defineDataProperty(this, key, replacement);
    },
  });
}
