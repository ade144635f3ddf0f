/** Dispatches uncaught errors and lifecycle events to a script's global listeners, as Deno does. */
import { uncurryGetter, uncurryThis } from "../primordials.ts";
import { core, getOwnPropertySymbols, internals, isObject, type PropertyBag } from "../runtime.ts";
import { captureCallSites, getStackFrames } from "./stack.ts";

const globalObject = globalThis;
const { ErrorEvent, Event, PromiseRejectionEvent } = globalThis;
const dispatchEvent = uncurryThis(EventTarget.prototype.dispatchEvent);
const preventDefault = uncurryThis(Event.prototype.preventDefault);
const isDefaultPrevented = uncurryGetter(Event.prototype, "defaultPrevented");
const stopImmediatePropagation = uncurryThis(Event.prototype.stopImmediatePropagation);
const getEventError = uncurryGetter(ErrorEvent.prototype, "error");
const getEventMessage = uncurryGetter(ErrorEvent.prototype, "message");
const listenersByType = getOwnPropertySymbols(globalThis)
  .map((key) => (globalThis as PropertyBag)[key] as { listeners?: Record<string, unknown[]> })
  .find((data) => data?.listeners)?.listeners as Record<string, unknown[]>;
let guestListenerCount = 0;

export interface UncaughtHandlers {
  /** A rejection that nothing handled. No microtask is pending. */
  onRejection(reason: unknown): void;
  /** An exception that nothing handled, in the middle of some callback. */
  onException(error: unknown): void;
  /** The event loop has drained. Returns whether the script's `beforeunload` listeners are to be called. */
  onDrained(): boolean;
}

/** Offers errors to the script's listeners, and reports those that would end Deno's process. */
export function installUncaughtHandlers(handlers: UncaughtHandlers): void {
  core.setUnhandledPromiseRejectionHandler((promise, reason) => {
    const init = { __proto__: null, cancelable: true, promise, reason };
    const event = new PromiseRejectionEvent("unhandledrejection", init);
    if (dispatchEvent(globalObject, event)) internals.nodeProcessUnhandledRejectionCallback?.(event);
    if (!isDefaultPrevented(event)) handlers.onRejection(reason);
    return true;
  });

  // Only the last listener could know whether the error was handled, so this first one dispatches it again.
  addCapturingListener("error", (event) => {
    if (!isDispatchedByDeno()) return;
    stopImmediatePropagation(event);
    preventDefault(event);
    const error = getEventError(event as ErrorEvent);
    const position = isObject(error) ? getStackFrames(error)[0]?.position : undefined;
    const init = {
      __proto__: null,
      cancelable: true,
      error,
      message: getEventMessage(event as ErrorEvent),
      filename: position?.url,
      lineno: position?.line,
      colno: position?.column,
    };
    if (dispatchEvent(globalObject, new ErrorEvent("error", init))) handlers.onException(error);
  });
  addCapturingListener("beforeunload", (event) => {
    if (!handlers.onDrained()) stopImmediatePropagation(event);
  });
}

export function hasGlobalListeners(): boolean {
  let listenerCount = 0;
  for (const type in listenersByType) listenerCount += listenersByType[type]?.length ?? 0;
  return listenerCount > guestListenerCount;
}

export function dispatchLoad(): void {
  if (listenersByType.load?.length) dispatchEvent(globalObject, new Event("load"));
}

export function dispatchUnload(): void {
  dispatchEvent(globalObject, new Event("unload"));
}

/** Whether the current `error` event reports an exception, rather than being one that a script has dispatched. */
function isDispatchedByDeno(): boolean {
  const callSites = captureCallSites();
  for (let index = 0; index + 1 < callSites.length; index++) {
    if (callSites[index]?.getFunctionName() !== "dispatchEvent") continue;
    return callSites[index + 1]?.getFunctionName() === "reportException";
  }
  return false;
}

function addCapturingListener(type: string, listener: (event: Event) => void): void {
  globalThis.addEventListener(type, listener, true);
  guestListenerCount++;
}
