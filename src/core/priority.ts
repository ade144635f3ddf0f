import { getPriority, setPriority } from "node:os";

const MAX_NICENESS = 19;
/** A third of the host's scheduling weight, so that one tenant's processes cannot starve the event loop that serves all. */
const CHILD_NICENESS_OFFSET = 5;

/** Lowers the priority of a process or thread below the host's, and `extraSteps` below that of other children. */
export function lowerPriority(id: number | undefined, extraSteps = 0): void {
  try {
    if (id) setPriority(id, Math.min(MAX_NICENESS, getPriority() + CHILD_NICENESS_OFFSET + extraSteps));
  } catch {
    // ESRCH: it has exited.
  }
}
