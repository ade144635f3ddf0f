import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, readFileSync, rmdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { setTimeout } from "node:timers/promises";

export interface MemoryCgroup extends AsyncDisposable {
  /** A process joins by writing its id to this file. */
  procsPath: string;
  /** The number of processes that the kernel has killed for lack of memory. */
  readOomKillCount(): number;
}

const CGROUP_ROOT = "/sys/fs/cgroup";
const REMOVAL_ATTEMPTS = 100;

/** Creates a cgroup v1 or v2 with `limitBytes` of memory and no swap. Throws an `Error` that says why it cannot. */
export function createMemoryCgroup(limitBytes: number): MemoryCgroup {
  let directory: string | undefined;
  try {
    const { parent, isV1 } = findParentCgroup();
    const path = join(parent, `pedelec-bench-${randomUUID()}`);
    mkdirSync(path);
    directory = path;
    writeFileSync(join(path, isV1 ? "memory.limit_in_bytes" : "memory.max"), `${limitBytes}`);
    const swapPath = join(path, isV1 ? "memory.memsw.limit_in_bytes" : "memory.swap.max");
    if (existsSync(swapPath)) writeFileSync(swapPath, `${isV1 ? limitBytes : 0}`);
    const eventsPath = join(path, isV1 ? "memory.oom_control" : "memory.events");
    return {
      procsPath: join(path, "cgroup.procs"),
      readOomKillCount: () => Number(/^oom_kill (\d+)/m.exec(readFileSync(eventsPath, "utf8"))?.[1]),
      [Symbol.asyncDispose]: () => removeCgroup(path),
    };
  } catch (cause) {
    if (directory) rmdirSync(directory);
    const advice = "It needs Linux, and root or a delegated cgroup, as under `systemd-run --user --scope`.";
    throw new Error(`The benchmark cannot create a memory cgroup (${(cause as Error).message}). ${advice}`, { cause });
  }
}

function findParentCgroup(): { parent: string; isV1: boolean } {
  const memberships = readFileSync("/proc/self/cgroup", "utf8");
  const v1Path = /^\d+:(?:[^:]*,)?memory(?:,[^:]*)?:(.*)$/m.exec(memberships)?.[1];
  if (v1Path !== undefined) return { parent: join(CGROUP_ROOT, "memory", v1Path), isV1: true };
  const own = join(CGROUP_ROOT, /^0::(.*)$/m.exec(memberships)?.[1] ?? "");
  // In v2, a cgroup that has processes cannot pass controllers to children, unless it is the root.
  const parent = [own, dirname(own)].find((path) => {
    const controlPath = join(path, "cgroup.subtree_control");
    return existsSync(controlPath) && readFileSync(controlPath, "utf8").includes("memory");
  });
  if (parent === undefined) throw new Error(`neither ${own} nor its parent enables the memory controller`);
  return { parent, isV1: false };
}

/** Only the service and its descendants are in the cgroup. Those of a service that was killed may still be exiting. */
async function removeCgroup(path: string): Promise<void> {
  for (let attempt = 1; ; attempt++) {
    try {
      return rmdirSync(path);
    } catch (error) {
      if (attempt === REMOVAL_ATTEMPTS) throw error;
      await setTimeout(100);
    }
  }
}
