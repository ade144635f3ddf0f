/** Reads the kernel's counters for a worker's process, which the worker cannot falsify. */
import { readPsFields } from "../process/child.ts";
import { listThreadIds, readProcFile } from "../process/process-status.ts";
import { COUNTER_WRITE_BYTES } from "../wire.ts";

export interface ProcessCounters {
  /** Of all threads so far, and of the children that have been waited for. */
  totalCpuTimeMs: number;
  /** To any descriptor. It is 0 where the kernel does not count. */
  totalWrittenBytes: number;
}

/** `USER_HZ` is 100 on every architecture that Deno runs on. */
const CLOCK_TICK_MS = 10;

/** For Linux. Returns `undefined` once the process has exited. */
export function readProcCounters(pid: number): ProcessCounters | undefined {
  const stat = readProcFile(`/proc/${pid}/stat`);
  if (!stat) return undefined;
  // These start with the third field, since the second is a name that may contain spaces.
  const fields = stat.slice(stat.lastIndexOf(")") + 2).split(" ", 15);
  const tickCount = fields.slice(11, 15).reduce((sum, field) => sum + Number(field), 0);
  const [, byteCount = 0, writeCount = 0] = /wchar: (\d+).*syscw: (\d+)/s.exec(readProcFile(`/proc/${pid}/io`)) ?? [];
  return {
    totalCpuTimeMs: tickCount * CLOCK_TICK_MS,
    totalWrittenBytes: Number(byteCount) - COUNTER_WRITE_BYTES * Number(writeCount),
  };
}

/** For other systems, whose `ps` prints CPU time as `minutes:seconds.hundredths`. */
export async function readPsCounters(pid: number): Promise<ProcessCounters | undefined> {
  const stdout = await readPsFields(pid, "time=");
  if (stdout === undefined) return undefined;
  const seconds = stdout.split(":").reduce((sum, part) => sum * 60 + Number(part), 0);
  return { totalCpuTimeMs: seconds * 1000, totalWrittenBytes: 0 };
}

/** Deno names the thread of each Web Worker and `node:worker_threads` Worker, at any depth, `worker-<id>`. */
export function countWebWorkers(pid: number): number {
  return listThreadIds(pid).filter((id) => readProcFile(`/proc/${pid}/task/${id}/comm`).startsWith("worker-")).length;
}
