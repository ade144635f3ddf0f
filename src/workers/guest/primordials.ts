/**
 * Built-ins that were captured before any script ran. Code that may run after a script or a Runtime Module uses these,
 * indexed loops instead of iterators, and objects without a prototype.
 */

/** Converts a method to a function that takes its receiver first, which no later change to a prototype affects. */
export function uncurryThis<This, Args extends unknown[], Result>(
  method: (this: This, ...args: Args) => Result,
): (self: This, ...args: Args) => Result {
  return Function.prototype.call.bind(method) as (self: This, ...args: Args) => Result;
}

/** Does the same for the getter of `prototype[key]`. */
export function uncurryGetter<This extends object, Key extends keyof This>(
  prototype: This,
  key: Key,
): (self: This) => This[Key] {
  return uncurryThis(Object.getOwnPropertyDescriptor(prototype, key)?.get as () => This[Key]);
}

export const { Error: NativeError, Promise: NativePromise, SyntaxError: NativeSyntaxError } = globalThis;
export const { RegExp: NativeRegExp, TypeError: NativeTypeError, queueMicrotask: enqueueMicrotask } = globalThis;
export const { parse: parseJson, stringify: stringifyJson } = JSON;
export const { assign, keys } = Object;

export const endsWith = uncurryThis(String.prototype.endsWith);
export const indexOf = uncurryThis(String.prototype.indexOf);
export const lastIndexOf = uncurryThis(String.prototype.lastIndexOf);
export const slice = uncurryThis(String.prototype.slice);
export const startsWith = uncurryThis(String.prototype.startsWith);
export const toLowerCase = uncurryThis(String.prototype.toLowerCase);
export const exec = uncurryThis(RegExp.prototype.exec);
export const includes: <Item>(items: readonly Item[], item: Item) => boolean = uncurryThis(Array.prototype.includes);
export const promiseThen = uncurryThis(Promise.prototype.then);
export const getWeak: <Value>(map: WeakMap<object, Value>, key: object) => Value | undefined = uncurryThis(
  WeakMap.prototype.get,
);
export const setWeak: <Value>(map: WeakMap<object, Value>, key: object, value: Value) => void = uncurryThis(
  WeakMap.prototype.set,
);

export type Dictionary<Value> = Record<string, Value | undefined>;

/** Returns an object without a prototype that has the properties of `entries`. */
export function createDictionary<Value>(entries?: Dictionary<Value>): Dictionary<Value> {
  return { __proto__: null as never, ...entries };
}

/** The built-in method would look up `Symbol.replace` on `String.prototype`. */
export function replaceAll(text: string, search: string, replacement: string): string {
  let result = "";
  let start = 0;
  for (let index = indexOf(text, search); index >= 0; index = indexOf(text, search, start)) {
    result += slice(text, start, index) + replacement;
    start = index + search.length;
  }
  return result + slice(text, start);
}

const { defineProperty } = Reflect;

/** Unlike an assignment, this calls no setter on a prototype. */
export function defineDataProperty(target: object, key: string, value: unknown): void {
  const descriptor = { __proto__: null, value, writable: true, enumerable: true, configurable: true };
  defineProperty(target, key, descriptor);
}
