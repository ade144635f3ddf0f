/** The parts of Deno that the guest uses, captured before any script can change them. */

export { uncurryThis } from "./primordials.ts";

interface Core {
  ops: { op_set_exit_code(code: number): void };
  print(text: string, toStderr: boolean): void;
  encode(text: string): Uint8Array;
  decode(bytes: Uint8Array): string;
  byteLength(text: string): number;
  writeSync(rid: number, bytes: Uint8Array): number;
  runMicrotasks(): void;
  setPromiseHooks(onCreate: () => void): void;
  /** For an error without stack frames, the only frame is the position at which V8 reported it. */
  destructureError(error: unknown): {
    exceptionMessage: string;
    frames: { fileName: string | null; lineNumber: number; columnNumber: number }[];
  };
  /** The first element is 0 while the promise is pending. */
  getPromiseDetails(promise: Promise<unknown>): [state: number, result: unknown];
  kRefed: symbol;
  createSystemTimer(callback: () => void, delayMs: number, isReferenced: boolean): object;
  refTimer(timer: object): void;
  unrefTimer(timer: object): void;
  /** Replaces the array whose first element counts the timers that keep the event loop alive. */
  __setTimerInfo(info: Int32Array): void;
  refOpPromise(promise: Promise<unknown>): void;
  unrefOpPromise(promise: Promise<unknown>): void;
  eventLoopHasMoreWork(): boolean;
  memoryUsage(): { physicalTotal: number; heapTotal: number; heapUsed: number; external: number };
  setUnhandledPromiseRejectionHandler(handler: (promise: Promise<unknown>, reason: unknown) => boolean): void;
  immediateQueue: { head: object | null };
  isAsyncFunction(value: unknown): boolean;
  isMap(value: unknown): boolean;
  isSet(value: unknown): boolean;
  isProxy(value: unknown): boolean;
  isPromise(value: unknown): boolean;
  isTypedArray(value: unknown): boolean;
  isNativeError(value: unknown): boolean;
}

interface Internals {
  core: Core;
  pathFromURL(value: unknown): unknown;
  Console: new (print: (text: string, level: number) => void) => Console;
  /** Deno calls this when the event loop has drained and nothing cancelled `beforeunload`. True runs it again. */
  dispatchProcessBeforeExitEvent(): boolean;
  /** The last JavaScript that Deno runs, after `unload`. */
  dispatchProcessExitEvent(): void;
  nodeProcessUnhandledRejectionCallback?(event: PromiseRejectionEvent): void;
}

/** An object whose properties are accessed by key. */
export type PropertyBag = Record<PropertyKey, unknown>;

const deno = Deno as unknown as Record<symbol, Internals> & { internal: symbol };
export const internals: Internals = deno[deno.internal] as Internals;
export const core: Core = internals.core;
// Scripts could otherwise reach every resource and hook through it.
delete deno[deno.internal];

export const { apply, construct, defineProperty, deleteProperty, getOwnPropertyDescriptor, ownKeys } = Reflect;
export const { getPrototypeOf, isExtensible, setPrototypeOf } = Reflect;
export const { getOwnPropertySymbols, hasOwn, is } = Object;
export const { decodeURIComponent: decodeUriComponent, encodeURIComponent: encodeUriComponent } = globalThis;
export const nodeProcess: NodeJS.Process = loadProcess();
export const loadBuiltin = process.getBuiltinModule as (name: string) => PropertyBag | undefined;

/**
 * Deno defines `process.pid` as a constant, which a fork must change. A property that exists already stays
 * configurable, so this creates it at an earlier assignment to the new object.
 */
function loadProcess(): NodeJS.Process {
  defineProperty(Object.prototype, "chdir", {
    configurable: true,
    set(value) {
      deleteProperty(Object.prototype, "chdir");
      this.chdir = value;
      defineProperty(this, "pid", { configurable: true });
    },
  });
  const loaded = process;
  deleteProperty(Object.prototype, "chdir");
  return loaded;
}

export function isObject(value: unknown): value is PropertyBag {
  return typeof value === "function" || (typeof value === "object" && value !== null);
}

const { setImmediate } = loadBuiltin("timers") as unknown as typeof globalThis;

/** Calls `callback` in the next iteration of the event loop. */
export function scheduleImmediate(callback: () => void): void {
  // Deno would spread the empty argument list, with the array iterator that a script can replace.
  (setImmediate(callback) as unknown as PropertyBag)._argv = undefined;
}
