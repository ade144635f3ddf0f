import { Pedelec } from "pedelec-runtime";
import { computeTiming } from "../harness/load.ts";
import { addRatios, type CustomCase } from "../harness/measure.ts";
import { formatNumber } from "../harness/report.ts";
import { createTempDirectory } from "../support/temp-directory.ts";

const TARGET_MS = 100;
const TOLERANCE = 0.2;
const SAMPLE_COUNT = 9;
const CALIBRATION_CHUNK_COUNT = 2000;

/**
 * Prints the median wall time of its chunks. A chunk is much shorter than a time slice, so that is the time on an idle
 * core even when the machine is busy.
 */
const createLoop = (chunkCount: number): string => `
function computeChunk(state: number): number {
  for (let index = 0; index < 2 ** 17; index++) state = Math.imul(state ^ (state >>> 15), 0x2c1b3c6d) + 1 | 0;
  return state;
}
const times = new Float64Array(${chunkCount});
let state = 1;
for (let index = 0; index < times.length; index++) {
  const startTime = performance.now();
  state = computeChunk(state);
  times[index] = performance.now() - startTime;
}
console.log(times.sort()[times.length >> 1], state);`;

/** The `cpuTimeMs` of a loop that takes 100 ms of wall time on an idle core, alone and among eight others. */
export const cpuTime: CustomCase = {
  name: "cpu-time",
  async measure() {
    using directory = createTempDirectory();
    using stateDirectory = createTempDirectory();
    await using pedelec = new Pedelec({ home: stateDirectory.path, maxConcurrentRuns: 9 });
    const workspace = await pedelec.openWorkspace(directory.path);
    const chunkMs = Number.parseFloat((await workspace.run(createLoop(CALIBRATION_CHUNK_COUNT))).stdout);
    const script = createLoop(Math.round(TARGET_MS / chunkMs));

    const measureAt = async (implementation: string, inFlight: number) => {
      const cpuTimes: number[] = [];
      const intervals = [];
      for (let sample = 0; sample < SAMPLE_COUNT; sample++) {
        const startTime = performance.now();
        // Dedicated runs all start at once, instead of taking turns on the cores.
        const runs = Array.from({ length: inFlight }, () => workspace.run(script, { dedicated: inFlight > 1 }));
        const results = await Promise.all(runs);
        cpuTimes.push(...results.map(({ cpuTimeMs }) => cpuTimeMs));
        intervals.push({
          durationMs: performance.now() - startTime,
          latencies: results.map(({ durationMs }) => durationMs),
        });
      }
      const range = [Math.min(...cpuTimes), Math.max(...cpuTimes)];
      const isAccurate = range.every((ms) => Math.abs(ms - TARGET_MS) <= TARGET_MS * TOLERANCE);
      const note = `cpuTimeMs ${range.map(formatNumber).join(" to ")}: ${isAccurate ? "" : "NOT "}within a fifth of ${TARGET_MS}`;
      return { implementation, ...computeTiming(inFlight, intervals), note };
    };
    return addRatios([await measureAt("alone", 1), await measureAt("among eight others", 9)]);
  },
};
