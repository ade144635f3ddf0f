/**
 * Decides whether Workers, message ports, broadcast channels and file watchers keep the event loop alive. Like timers,
 * they do, except once a `call` has its value: each waits for an event that may never come.
 */
import { guardBuiltin } from "./builtins.ts";
import { adaptPropertyLazily, type Callable, redefineProperty } from "./intercept.ts";
import { findSymbol } from "./network/deno-internals.ts";
import { promiseThen, uncurryGetter } from "./primordials.ts";
import {
  apply,
  construct,
  core,
  getOwnPropertySymbols,
  getPrototypeOf,
  hasOwn,
  type PropertyBag,
  uncurryThis,
} from "./runtime.ts";
import { createGuardedConstructor, guardFirstResult, guardMethod } from "./sandbox/guard.ts";

type ReferenceSetter = (isReferenced: boolean) => void;

/** Each source that is waiting for an event, by its object or by the promise of its wait. */
const sources = new Map<object, ReferenceSetter>();
/** The Workers that have not been terminated. */
const workers = new Set<object>();
const setEntry = uncurryThis(sources.set);
const deleteEntry = uncurryThis(sources.delete);
const forEachEntry = uncurryThis(sources.forEach);
const addWorker = uncurryThis(workers.add);
const deleteWorker = uncurryThis(workers.delete);
const getWorkerCount = uncurryGetter(Set.prototype, "size");
let isReleased = false;

/** Must follow the Sandbox's guards, whose classes it wraps. */
export function installEventSourceTracking(): void {
  trackMessagePorts();
  guardFirstResult(Deno, "watchFs", trackFileWatchers);
  adaptPropertyLazily<Callable>(globalThis, "BroadcastChannel", trackBroadcastChannels);
  adaptPropertyLazily<Callable>(globalThis, "Worker", (workerClass) => {
    // Deno's method for this has the prototype's only symbol without a description.
    const key = getOwnPropertySymbols(workerClass.prototype).find(({ description }) => description === undefined);
    return trackWorkers(workerClass, workerClass.prototype[key as symbol]);
  });
  guardBuiltin("worker_threads", (threads) => {
    const workerClass = threads.Worker as Callable;
    const { prototype } = workerClass;
    threads.Worker = trackWorkers(workerClass, prototype[findSymbol(prototype, "privateWorkerRef")]);
    threads.BroadcastChannel = trackBroadcastChannels(threads.BroadcastChannel as Callable);
  });
}

export function releaseEventSources(): void {
  setReleased(true);
}

/** Undoes `releaseEventSources`, for the next call on the same instance. */
export function retainEventSources(): void {
  setReleased(false);
}

/** Whether a Worker may still be running. It would use CPU time between calls, when no run's limits apply. */
export function hasOpenWorkers(): boolean {
  return getWorkerCount(workers) > 0;
}

function setReleased(value: boolean): void {
  if (value === isReleased) return;
  isReleased = value;
  forEachEntry(sources, (setReferenced) => setReferenced(!value));
}

function addSource(key: object, setReferenced: ReferenceSetter): void {
  setEntry(sources, key, setReferenced);
  if (isReleased) setReferenced(false);
}

function addSourceUntilSettled(promise: Promise<unknown>, setReferenced: ReferenceSetter): void {
  const removeSource = (): boolean => deleteEntry(sources, promise);
  promiseThen(promise, removeSource, removeSource);
  addSource(promise, setReferenced);
}

/** A port's own `unref` does not apply to its next wait, so each wait is tracked as Deno stores its promise. */
function trackMessagePorts(): void {
  guardMethod(MessagePort.prototype, "start", (original, port, args) => {
    apply(original, port, args);
    // The property exists from a port's first wait, which a closed port never has.
    const key = findSymbol(port as object, "dataPromise");
    if (!key) return;
    let currentWait: Promise<unknown> | undefined;
    const set = (promise: Promise<unknown> | undefined): void => {
      currentWait = promise;
      if (promise)
        addSourceUntilSettled(promise, (isReferenced) =>
          (isReferenced ? core.refOpPromise : core.unrefOpPromise)(promise),
        );
    };
    set((port as PropertyBag)[key] as typeof currentWait);
    redefineProperty(port as object, key, { get: () => currentWait, set, configurable: true });
  });
}

function trackFileWatchers(prototype: PropertyBag): void {
  const { ref, unref } = prototype as Record<"ref" | "unref", Callable>;
  guardMethod(prototype, "next", (original, watcher, args) => {
    const event = apply(original, watcher, args) as Promise<unknown>;
    // The event is already settled if the watcher is closed, and a watcher that has never waited has nothing to release.
    if (core.getPromiseDetails(event)[0] === 0)
      addSourceUntilSettled(event, (isReferenced) => apply(isReferenced ? ref : unref, watcher, []));
    // Tracking has marked `event` as handled, so its rejection must reach the script through another promise.
    return promiseThen(event);
  });
}

function trackBroadcastChannels(channelClass: Callable): Callable {
  const { prototype } = channelClass;
  // Node's class extends the web's.
  const webPrototype = hasOwn(prototype, "postMessage") ? prototype : getPrototypeOf(prototype);
  const setChannelReferenced = prototype[findSymbol(webPrototype, "refBroadcastChannel")];
  guardMethod(webPrototype, "close", (original, channel, args) => {
    deleteEntry(sources, channel as object);
    return apply(original, channel, args);
  });
  return trackInstances(channelClass, (channel) =>
    addSource(channel, (isReferenced) => apply(setChannelReferenced, channel, [isReferenced])),
  );
}

function trackWorkers(workerClass: Callable, setWorkerReferenced: Callable): Callable {
  guardMethod(workerClass.prototype, "terminate", (original, worker, args) => {
    deleteWorker(workers, worker as object);
    deleteEntry(sources, worker as object);
    return apply(original, worker, args);
  });
  return trackInstances(workerClass, (worker) => {
    addWorker(workers, worker);
    addSource(worker, (isReferenced) => apply(setWorkerReferenced, worker, [isReferenced]));
  });
}

function trackInstances(original: Callable, onConstruct: (instance: object) => void): Callable {
  return createGuardedConstructor(original, (args, target) => {
    const instance = construct(original, args, target);
    onConstruct(instance);
    return instance;
  });
}
