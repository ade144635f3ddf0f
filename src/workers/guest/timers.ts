/** Decides whether timers keep the event loop alive. They do, except once a `call` has its value. */
import { core } from "./runtime.ts";

/** Deno references its timer handle when this count leaves zero, and releases it when the count returns there. */
const referencedCount = new Int32Array(1);
/** Subtracted from the count to keep it below zero, whichever timers are added or removed. */
const RELEASE_OFFSET = 2 ** 30;

export function installTimerCount(): void {
  core.__setTimerInfo(referencedCount);
}

export function hasReferencedTimers(): boolean {
  return (referencedCount[0] as number) > 0;
}

export function releaseTimers(): void {
  const count = referencedCount[0] as number;
  referencedCount[0] = 1;
  if (count > 0) core.unrefTimer({ __proto__: null, [core.kRefed]: true });
  referencedCount[0] = count - RELEASE_OFFSET;
  // After a timer's microtasks, Deno references its handle as the count was before them. Another timer corrects that.
  if (count > 0) core.createSystemTimer(() => {}, 1, false);
}

/** Undoes `releaseTimers`, for the next call on the same instance. */
export function retainTimers(): void {
  const count = (referencedCount[0] as number) + RELEASE_OFFSET;
  referencedCount[0] = 0;
  if (count > 0) core.refTimer({ __proto__: null });
  referencedCount[0] = count;
}
