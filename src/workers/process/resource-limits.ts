/** Reads the limits that the operating system puts on this process and its workers. */
import { closeSync, openSync, readdirSync } from "node:fs";
import { devNull, freemem } from "node:os";
import { join } from "node:path";
import { listCgroupDirectories, readNumber, readText } from "../../core/cgroups.ts";
import { getHostMemoryBytes, listMemoryCgroups, type MemoryCgroup } from "../../core/host-memory.ts";
import { MIB } from "../../core/limits.ts";

const IS_LINUX = process.platform === "linux";
/** Five sockets, and the two ends of its claim tokens. */
const DESCRIPTORS_PER_WORKER = 7;
/** The rest is for the host's connections and files. */
const WORKER_SHARE_OF_DESCRIPTORS = 0.6;
/** Process limits count threads: V8's, and those that perform asynchronous file calls. */
const THREADS_PER_WORKER = 8;
/** For fork servers, builders and the host's own helper processes. */
const RESERVED_THREAD_COUNT = 32;

export interface MemorySource {
  readonly totalMb: number;
  /** The memory that can be allocated before the kernel's OOM killer runs. Reclaimable page cache counts as available. */
  getAvailableMb(): number;
}

/** `root` is the directory that contains `proc` and `sys`. */
export function createMemorySource(root = "/"): MemorySource {
  const cgroups = listMemoryCgroups(root);
  const getCgroupAvailableBytes = ({ directory, names, limitBytes }: MemoryCgroup): number => {
    let availableBytes = limitBytes - (readNumber(join(directory, names.usage)) || 0);
    for (const [, bytes] of readText(join(directory, "memory.stat")).matchAll(names.pageCache)) {
      availableBytes += Number(bytes);
    }
    return availableBytes;
  };
  return {
    totalMb: getHostMemoryBytes(root) / MIB,
    // On other systems `freemem` excludes reclaimable memory, and is always low.
    getAvailableMb: () => (IS_LINUX ? Math.min(freemem(), ...cgroups.map(getCgroupAvailableBytes)) / MIB : Infinity),
  };
}

/** Returns how many workers fit in the descriptor limit, `RLIMIT_NPROC` and the cgroup's `pids.max`. At least 1. */
export function getMaxWorkerCount(root = "/"): number {
  const limits = readText(join(root, "proc/self/limits"));
  const getSoftLimit = (name: string): number =>
    Number(new RegExp(`^Max ${name} +(\\d+)`, "m").exec(limits)?.[1] ?? Infinity);
  const freeThreadCounts = listCgroupDirectories("pids", root)
    .map((directory) => readNumber(join(directory, "pids.max")) - readNumber(join(directory, "pids.current")))
    .filter((count) => !Number.isNaN(count));
  const freeThreadCount = Math.min(getFreeUserThreadCount(getSoftLimit("processes"), root), ...freeThreadCounts);
  const byThreads = (freeThreadCount - RESERVED_THREAD_COUNT) / THREADS_PER_WORKER;
  const byDescriptors = (getSoftLimit("open files") * WORKER_SHARE_OF_DESCRIPTORS) / DESCRIPTORS_PER_WORKER;
  return Math.max(1, Math.floor(Math.min(byThreads, byDescriptors)));
}

/** Whether a worker could start now. The application that embeds the runtime may have used up the descriptors. */
export function hasFreeDescriptors(): boolean {
  const descriptors: number[] = [];
  try {
    while (descriptors.length < 2 * DESCRIPTORS_PER_WORKER) descriptors.push(openSync(devNull, "r"));
    return true;
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    return code !== "EMFILE" && code !== "ENFILE";
  } finally {
    for (const fd of descriptors) closeSync(fd);
  }
}

/** `RLIMIT_NPROC` counts the threads of all of the user's processes. */
function getFreeUserThreadCount(limit: number, root: string): number {
  if (limit === Infinity) return limit;
  // The machine's total is an upper bound, which avoids reading every process if the limit is far above it.
  const totalCount = Number(/\/(\d+)/.exec(readText(join(root, "proc/loadavg")))?.[1]);
  if (totalCount < limit / 2) return limit - totalCount;
  let usedCount = 0;
  for (const pid of readdirSync(join(root, "proc")).filter((name) => /^\d+$/.test(name))) {
    const status = readText(join(root, "proc", pid, "status"));
    if (Number(/^Uid:\s*(\d+)/m.exec(status)?.[1]) !== process.getuid?.()) continue;
    usedCount += Number(/^Threads:\s*(\d+)/m.exec(status)?.[1] ?? 1);
  }
  return limit - usedCount;
}
