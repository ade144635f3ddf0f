import { readdirSync, readFileSync } from "node:fs";

/** Linux reports CPU time in units of `USER_HZ`, which is 100. */
const TICK_MS = 10;
/** Indexes in /proc/PID/stat, counted from the field after the command name. */
const PARENT_PID_INDEX = 1;
const CPU_TIME_INDEXES = [11, 12, 13, 14];

function readStatFields(pid: string): number[] {
  try {
    const stat = readFileSync(`/proc/${pid}/stat`, "utf8");
    return stat
      .slice(stat.lastIndexOf(")") + 2)
      .split(" ")
      .map(Number);
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    if (code === "ENOENT" || code === "ESRCH") return []; // The process exited after it was listed.
    throw error;
  }
}

/** Returns the CPU time of this process and its descendants, including reaped ones. It is NaN except on Linux. */
export function readTreeCpuMs(): number {
  if (process.platform !== "linux") return Number.NaN;
  const pids = readdirSync("/proc").filter((name) => /^\d+$/.test(name));
  const fieldsByPid = new Map(pids.map((pid) => [Number(pid), readStatFields(pid)]));
  const childrenByPid = Map.groupBy(fieldsByPid.keys(), (pid) => fieldsByPid.get(pid)?.[PARENT_PID_INDEX]);
  const countTicks = (pid: number): number =>
    [
      ...CPU_TIME_INDEXES.map((index) => fieldsByPid.get(pid)?.[index] ?? 0),
      ...(childrenByPid.get(pid) ?? []).map(countTicks),
    ].reduce((sum, ticks) => sum + ticks);
  return countTicks(process.pid) * TICK_MS;
}
