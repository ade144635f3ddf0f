import type { Job } from "./run.ts";

/** No Thread has this id. */
const TOOL_RUNS_SCOPE = "tools";

/**
 * Returns the key under which a job is queued and shares workers in its Workspace, or `undefined` for a direct run that
 * cannot call tools. Only those may get an overflow slot, so direct runs with tools need a queue of their own.
 */
export function getScopeKey({ threadId, toolNames }: Pick<Job, "threadId" | "toolNames">): string | undefined {
  return threadId ?? (toolNames && TOOL_RUNS_SCOPE);
}
