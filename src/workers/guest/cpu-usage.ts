/** Makes the CPU times that a script reads count from its own start, and not from its worker's. */
import { interceptMethod } from "./intercept.ts";
import { apply, nodeProcess } from "./runtime.ts";

/** In microseconds. */
export interface CpuTime {
  user: number;
  system: number;
}

const { max } = Math;
export const { cpuUsage: getProcessCpuTime } = Deno as unknown as { cpuUsage(): CpuTime };
let getOrigin: () => CpuTime;

/** The process's CPU time when the script started. */
export function getCpuTimeOrigin(): CpuTime {
  return getOrigin();
}

export function installCpuUsage(readOrigin: () => CpuTime): void {
  getOrigin = readOrigin;
  const getRunCpuTime = (): CpuTime => subtractCpuTime(getProcessCpuTime(), readOrigin());
  // `process.cpuUsage` calls this one.
  interceptMethod(Deno, "cpuUsage", getRunCpuTime);
  interceptMethod(nodeProcess, "resourceUsage", (original, self) => {
    const { user, system } = getRunCpuTime();
    return { ...(apply(original, self, []) as object), userCPUTime: user, systemCPUTime: system };
  });
  // Only a main thread is older than its run. Reading its clock at every start would cost a system call, so it is
  // taken to have done all of the run's work before the first call.
  if (guestThread) return;
  let threadOrigin: CpuTime | undefined;
  interceptMethod(nodeProcess, "threadCpuUsage", (original, self, args) => {
    threadOrigin ??= subtractCpuTime(apply(original, self, []) as CpuTime, getRunCpuTime());
    return subtractCpuTime(apply(original, self, args) as CpuTime, threadOrigin);
  });
}

function subtractCpuTime(time: CpuTime, origin: CpuTime): CpuTime {
  return { user: max(0, time.user - origin.user), system: max(0, time.system - origin.system) };
}
