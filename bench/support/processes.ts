import { readFileSync } from "node:fs";
import { execaSync } from "execa";

export interface ProcessInfo {
  pid: number;
  parentPid: number;
  residentMb: number;
}

/** Lists the machine's processes, except zombies. */
export function listProcesses(): ProcessInfo[] {
  const { stdout } = execaSync("ps", ["-A", "-o", "pid=,ppid=,rss=,stat="], { lines: true });
  return stdout
    .map((line) => line.trim().split(/\s+/))
    .filter(([, , , state]) => !state?.startsWith("Z"))
    .map(([pid, ppid, rssKb]) => ({ pid: Number(pid), parentPid: Number(ppid), residentMb: Number(rssKb) / 1024 }));
}

/** Lists descendants at any depth, since a forked worker is a child of its fork server. */
export function listDescendants(ancestorPid: number | undefined): ProcessInfo[] {
  const processes = listProcesses();
  const collectSubtree = (pid: number | undefined): ProcessInfo[] =>
    processes.filter(({ parentPid }) => parentPid === pid).flatMap((child) => [child, ...collectSubtree(child.pid)]);
  return collectSubtree(ancestorPid);
}

/** Returns false if `pid` no longer exists: a fork server may reap a worker at any time. */
export function killIfAlive(pid: number): boolean {
  try {
    return process.kill(pid, "SIGKILL");
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ESRCH") return false;
    throw error;
  }
}

/** Reads the proportional set size from /proc. RSS would count the pages of Deno's binary once for each worker. */
export function readPssMb(pid: number): number {
  try {
    return Number(/^Pss:\s+(\d+)/m.exec(readFileSync(`/proc/${pid}/smaps_rollup`, "utf8"))?.[1] ?? 0) / 1024;
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    if (code === "ENOENT" || code === "ESRCH") return 0; // The process exited after it was listed.
    throw error;
  }
}
