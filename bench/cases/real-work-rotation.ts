import { type CustomCase, type Measurement, measureCase } from "../harness/measure.ts";
import { createRotationCase } from "../real-work/case.ts";
import { WORKLOADS } from "../real-work/workloads.ts";

/** A light, a medium and a heavy workload. Each needs thousands of calls to warm up its Workspaces. */
const WORKLOAD_NAMES = ["no-module", "zod", "cheerio"];

export const realWorkRotation: CustomCase = {
  name: "real-rotation",
  async measure() {
    const measurements: Measurement[] = [];
    for (const workload of WORKLOADS.filter(({ name }) => WORKLOAD_NAMES.includes(name))) {
      for (const measurement of await measureCase(await createRotationCase(workload))) {
        measurements.push({ ...measurement, implementation: `${workload.name}: ${measurement.implementation}` });
      }
    }
    return measurements;
  },
};
