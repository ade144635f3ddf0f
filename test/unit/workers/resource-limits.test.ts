import { describe, expect, test } from "vitest";
import { getHostMemoryBytes } from "../../../src/core/host-memory.ts";
import { classifyExit, createMemoryLimitError } from "../../../src/workers/process/exit-errors.ts";
import { createMemorySource, getMaxWorkerCount } from "../../../src/workers/process/resource-limits.ts";
import { createTempDirectory } from "../../support/directories.ts";

const MIB = 2 ** 20;
const formatLimits = (processes: number | string, openFiles: number) =>
  `Limit  Soft Limit  Hard Limit\nMax processes   ${processes}  unlimited\nMax open files   ${openFiles}  ${openFiles}\n`;

describe.runIf(process.platform === "linux")("createMemorySource", () => {
  test("uses the tightest cgroup v2 ancestor, and counts its page cache as available", () => {
    const root = createTempDirectory({
      "proc/self/cgroup": "0::/service/host\n",
      "sys/fs/cgroup/service/host/memory.max": "max\n",
      "sys/fs/cgroup/service/memory.max": `${200 * MIB}\n`,
      "sys/fs/cgroup/service/memory.current": `${190 * MIB}\n`,
      "sys/fs/cgroup/service/memory.stat": `file ${99 * MIB}\ninactive_file ${20 * MIB}\nactive_file ${5 * MIB}\n`,
    });
    const memory = createMemorySource(root);
    expect([memory.totalMb, memory.getAvailableMb(), getHostMemoryBytes(root) / MIB]).toEqual([200, 35, 200]);
  });

  test("reads cgroup v1 in a container, where the cgroup is the root of the mount", () => {
    const root = createTempDirectory({
      "proc/self/cgroup": "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n",
      "sys/fs/cgroup/memory/memory.limit_in_bytes": `${100 * MIB}\n`,
      "sys/fs/cgroup/memory/memory.usage_in_bytes": `${60 * MIB}\n`,
      "sys/fs/cgroup/memory/memory.stat": `inactive_file ${MIB}\ntotal_inactive_file ${2 * MIB}\n`,
    });
    const memory = createMemorySource(root);
    expect([memory.totalMb, memory.getAvailableMb()]).toEqual([100, 42]);
  });
});

test("a memory error names the limit that stopped the run", () => {
  const maxMemoryMb = 2 ** 20;
  const heapError = classifyExit({ signal: "SIGTRAP" }, "out of memory", maxMemoryMb) as Error;
  expect(heapError.message).toMatch(
    `${Math.floor(getHostMemoryBytes() / MIB / 2)} MiB of memory. Make it hold less, or give`,
  );
  expect(createMemoryLimitError(maxMemoryMb).message).toMatch(
    `${maxMemoryMb} MiB of memory. Make it hold less, or raise`,
  );
});

test.each([
  ["no readable limit", {}, Infinity],
  ["the descriptor limit", { "proc/self/limits": formatLimits("unlimited", 512) }, 43],
  [
    "RLIMIT_NPROC, less this user's threads",
    {
      "proc/self/limits": formatLimits(256, 9999),
      "proc/loadavg": "0.1 0.1 0.1 1/900 7\n",
      "proc/1/status": "Uid:\t99999\t99999\nThreads:\t500\n",
      "proc/2/status": `Uid:\t${process.getuid?.()}\t0\nThreads:\t64\n`,
    },
    20,
  ],
  [
    "pids.max",
    { "proc/self/cgroup": "0::/a\n", "sys/fs/cgroup/a/pids.max": "128\n", "sys/fs/cgroup/a/pids.current": "16\n" },
    10,
  ],
  ["an exhausted limit", { "proc/self/limits": formatLimits("unlimited", 5) }, 1],
])("getMaxWorkerCount with %s", (_, files, expected) => {
  expect(getMaxWorkerCount(createTempDirectory(files))).toBe(expected);
});
