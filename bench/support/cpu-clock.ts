import { readdirSync } from "node:fs";
import { readText } from "../../src/core/cgroups.ts";

const CLOCK_TICK_MS = 10;

/**
 * Returns the CPU time in milliseconds of a process's threads and of its descendants, including those that have been
 * reaped. Unlike elapsed time, it depends little on the machine's load. Requires Linux.
 */
export function readTreeCpuMs(pid: number = process.pid): number {
  const [, statFields = ""] = readText(`/proc/${pid}/stat`).split(/\) (?!.*\))/);
  const [reapedUserTicks = 0, reapedSystemTicks = 0] = statFields.split(" ").slice(13, 15).map(Number);
  let totalMs = (reapedUserTicks + reapedSystemTicks) * CLOCK_TICK_MS;
  for (const threadPath of listThreadPaths(pid)) {
    totalMs += (Number.parseInt(readText(`${threadPath}/schedstat`), 10) || 0) / 1e6;
    for (const childPid of readText(`${threadPath}/children`).match(/\d+/g) ?? []) totalMs += readTreeCpuMs(+childPid);
  }
  return totalMs;
}

function listThreadPaths(pid: number): string[] {
  try {
    return readdirSync(`/proc/${pid}/task`).map((threadId) => `/proc/${pid}/task/${threadId}`);
  } catch {
    // The process has exited.
    return [];
  }
}
