import { totalmem } from "node:os";
import { listDescendants, readPssMb } from "../support/processes.ts";
import type { Implementation, Meter } from "./types.ts";

/** The pool's documented default: a quarter of the machine's memory. */
const BUDGET_MB = Math.min(totalmem(), process.constrainedMemory() || Infinity) / 2 ** 20 / 4;

const listDescendantPids = (): number[] => listDescendants(process.pid).map(({ pid }) => pid);

/** Reports the peak PSS of the implementation's processes, sampled after each interval. Requires Linux. */
export const withMemoryMeter = (implementation: Implementation): Implementation => ({
  ...implementation,
  async open(workspace) {
    const existingPids = new Set(listDescendantPids());
    let peak = { pssMb: 0, processCount: 0 };
    const meter: Meter = {
      takeSample() {
        const pids = listDescendantPids().filter((pid) => !existingPids.has(pid));
        const pssMb = pids.reduce((sum, pid) => sum + readPssMb(pid), 0);
        if (pssMb > peak.pssMb) peak = { pssMb, processCount: pids.length };
      },
      formatNote: async () =>
        `peak ${peak.pssMb.toFixed(0)} MiB in ${peak.processCount} processes; the budget is ${BUDGET_MB.toFixed(0)} MiB`,
    };
    return { ...(await implementation.open(workspace)), startMeter: async () => meter };
  },
});
