/**
 * Deno runs each asynchronous file call on a thread, which a run must start and a restore must kill. For a small
 * regular file on a local disk that costs far more than the call. So such a call is made at once, and resolves in a
 * later turn of the event loop, as if the thread had been quick. Any other call, and any that fails, goes to Deno.
 */
import { guardBuiltin } from "../builtins.ts";
import { getByteLength } from "../channel.ts";
import type { Callable } from "../intercept.ts";
import { apply, core, loadBuiltin, type PropertyBag } from "../runtime.ts";
import { guardMethod } from "../sandbox/guard.ts";
import { getSmallFileSize, isWorkspaceLocal, MAX_SMALL_FILE_BYTES, OTHER_FILE } from "./local-files.ts";

/** Decides from a call's arguments, of which the first is a path. */
type Predicate = (args: unknown[]) => boolean;

const { setImmediate } = loadBuiltin("timers") as unknown as typeof globalThis;
const NativePromise = Promise;
let pendingResolvers: (() => void)[] = [];

/** Options that are an object may hold a signal, or ask to append, which could not be repeated after a failure. */
const hasNoOptionsAt = (args: unknown[], index: number): boolean =>
  args.length <= index || args[index] === undefined || typeof args[index] === "string";
const isSmallRead: Predicate = (args) => hasNoOptionsAt(args, 1) && getSmallFileSize(args[0] as string) >= 0;
const isSmallWrite: Predicate = (args) =>
  args.length > 1 &&
  hasNoOptionsAt(args, 2) &&
  isSmallData(args[1]) &&
  getSmallFileSize(args[0] as string) !== OTHER_FILE;
const isMetadataCall: Predicate = (args) => hasNoOptionsAt(args, 1);
const isAnyCall: Predicate = () => true;

const COMMON_CALLS = { readFile: isSmallRead, writeFile: isSmallWrite, stat: isMetadataCall, lstat: isMetadataCall };
const DENO_CALLS = { ...COMMON_CALLS, readTextFile: isSmallRead, writeTextFile: isSmallWrite, mkdir: isAnyCall };

export function inlineFileCalls(): void {
  inlineCalls(Deno as unknown as PropertyBag, Deno as unknown as PropertyBag, DENO_CALLS);
  guardBuiltin("fs", (fs) => inlineCalls(fs.promises as PropertyBag, fs, COMMON_CALLS));
}

/** Both owners' functions are guarded already. */
function inlineCalls(asyncOwner: PropertyBag, syncOwner: PropertyBag, predicates: Record<string, Predicate>): void {
  const ownPredicates: Record<string, Predicate> = { __proto__: null as never, ...predicates };
  for (const name in ownPredicates) {
    const canInline = ownPredicates[name] as Predicate;
    const callSync = syncOwner[`${name}Sync`] as Callable;
    guardMethod(asyncOwner, name, (original, self, args) => {
      if (isWorkspaceLocal() && args.length > 0 && typeof args[0] === "string" && canInline(args)) {
        try {
          return resolveLater(apply(callSync, syncOwner, args));
        } catch {
          // The asynchronous call fails in the same way, with its own stack.
        }
      }
      return apply(original, self, args);
    });
  }
}

function isSmallData(data: unknown): boolean {
  if (typeof data === "string") return data.length <= MAX_SMALL_FILE_BYTES;
  return core.isTypedArray(data) && getByteLength(data as Uint8Array) <= MAX_SMALL_FILE_BYTES;
}

/** Waits for two turns, since in Deno an immediate that is set after the call still comes first. */
function resolveLater(value: unknown): Promise<unknown> {
  return new NativePromise((resolve) => {
    if (pendingResolvers.length === 0) setImmediate(scheduleResolvers);
    pendingResolvers[pendingResolvers.length] = () => resolve(value);
  });
}

function scheduleResolvers(): void {
  const resolvers = pendingResolvers;
  pendingResolvers = [];
  setImmediate(() => {
    for (let index = 0; index < resolvers.length; index++) resolvers[index]?.();
  });
}
