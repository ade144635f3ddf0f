import { totalmem } from "node:os";
import { join } from "node:path";
import { listCgroupDirectories, readNumber } from "./cgroups.ts";

/** The names of a cgroup's memory files and fields, in version 2 and in version 1. */
const MEMORY_INTERFACES = [
  { limit: "memory.max", usage: "memory.current", pageCache: /^(?:in)?active_file (\d+)/gm },
  { limit: "memory.limit_in_bytes", usage: "memory.usage_in_bytes", pageCache: /^total_(?:in)?active_file (\d+)/gm },
];

export interface MemoryCgroup {
  directory: string;
  names: (typeof MEMORY_INTERFACES)[number];
  limitBytes: number;
}

/** Returns the cgroups that limit this process's memory. `root` is the directory that contains `proc` and `sys`. */
export function listMemoryCgroups(root: string): MemoryCgroup[] {
  const machineBytes = totalmem();
  return listCgroupDirectories("memory", root)
    .flatMap((directory) =>
      MEMORY_INTERFACES.map((names) => ({ directory, names, limitBytes: readNumber(join(directory, names.limit)) })),
    )
    .filter(({ limitBytes }) => limitBytes < machineBytes);
}

/** The memory that this process and its children may use: the tightest cgroup's limit, or else the machine's memory. */
export function getHostMemoryBytes(root = "/"): number {
  // Node.js also reports a soft limit and other systems' limits, but not those of ancestor cgroups.
  const cgroupLimits = listMemoryCgroups(root).map(({ limitBytes }) => limitBytes);
  return Math.min(process.constrainedMemory() || Infinity, totalmem(), ...cgroupLimits);
}
