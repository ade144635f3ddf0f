import { closeSync, openSync, readdirSync, readSync } from "node:fs";
import { readPsFields } from "./child.ts";

export interface ProcessStatus {
  /** The main thread's state: `R` is runnable, and `T` is stopped. */
  state: string;
  /** Private memory, resident or swapped. */
  residentMb: number;
  threadCount: number;
}

/** The pages of Deno's binary and of a checkpoint, which `VmRSS` includes and `RssAnon` does not. */
const SHARED_ALLOWANCE_MB = 96;
const buffer = Buffer.allocUnsafeSlow(8192);

/** Returns `undefined` if the process's memory cannot be measured, which is normal only while it exits. */
export function readProcStatus(pid: number | undefined): ProcessStatus | undefined {
  return parseProcStatus(readProcFile(`/proc/${pid}/status`));
}

export function parseProcStatus(text: string): ProcessStatus | undefined {
  const getField = (name: string): string | undefined => {
    const index = text.indexOf(`\n${name}:`);
    return index < 0 ? undefined : /\S+/.exec(text.slice(index + name.length + 2, index + 64))?.[0];
  };
  // gVisor reports only `VmRSS`.
  const privateKb = Number(getField("RssAnon") ?? Math.max(0, Number(getField("VmRSS")) - SHARED_ALLOWANCE_MB * 1024));
  const residentMb = (privateKb + Number(getField("VmSwap") ?? 0)) / 1024;
  if (Number.isNaN(residentMb)) return undefined;
  return { state: getField("State") ?? "", residentMb, threadCount: Number(getField("Threads") ?? 1) };
}

/** For systems without `/proc`. */
export async function readPsStatus(pid: number | undefined): Promise<ProcessStatus | undefined> {
  const stdout = (await readPsFields(pid, "rss=,state=")) ?? "";
  const residentMb = Number.parseInt(stdout, 10) / 1024;
  return Number.isNaN(residentMb) ? undefined : { residentMb, state: /[A-Z]/.exec(stdout)?.[0] ?? "", threadCount: 1 };
}

/** Returns nothing if the process has exited. */
export function listThreadIds(pid: number | undefined): number[] {
  try {
    return readdirSync(`/proc/${pid}/task`).map(Number);
  } catch {
    return [];
  }
}

export function countRunnableThreads(pid: number | undefined): number {
  const isRunnable = (stat: string): boolean => stat[stat.lastIndexOf(")") + 2] === "R";
  return listThreadIds(pid).filter((threadId) => isRunnable(readProcFile(`/proc/${pid}/task/${threadId}/stat`))).length;
}

/** Reads with three system calls and no allocation, unlike `readFileSync`. Returns "" on an error. */
export function readProcFile(path: string): string {
  let fd: number | undefined;
  try {
    fd = openSync(path, "r");
    return buffer.toString("latin1", 0, readSync(fd, buffer));
  } catch {
    return "";
  } finally {
    if (fd !== undefined) closeSync(fd);
  }
}
