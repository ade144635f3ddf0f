/** The ways of running in which each script has a newly spawned Deno. */
import { join } from "node:path";
import { type CustomCase, type Measurement, measureCase } from "../harness/measure.ts";
import type { BenchmarkCase, Implementation } from "../harness/types.ts";
import { CLI_PATH } from "../implementations/command.ts";
import { embedded } from "../implementations/embedded.ts";
import { withLauncher } from "../launcher/launcher.ts";
import { createWorkloadCase } from "../real-work/case.ts";
import { WORKLOADS } from "../real-work/workloads.ts";
import { createTempDirectory } from "../support/temp-directory.ts";
import { serial, small } from "./small.ts";

/** A light, a medium and a heavy workload. */
const WORKLOAD_NAMES = ["no-module", "zod", "cheerio"];
/** Few enough that an interval is not mostly the draining of its queue. */
const IN_FLIGHT = 8;

const pedelecRun: Implementation = withLauncher((launch) => ({
  name: "pedelec run",
  async open(cwd) {
    const stateDirectory = createTempDirectory();
    const env = { PEDELEC_HOME: join(stateDirectory.path, "home") };
    return {
      run: (stdin) => launch({ binary: process.execPath, args: [CLI_PATH, "run", "-"], cwd, env, stdin }),
      [Symbol.asyncDispose]: async () => stateDirectory[Symbol.dispose](),
    };
  },
}));

/** A pool reads the variable when it starts its first worker. Each case has a process of its own. */
const withoutCheckpoints = (implementation: Implementation): Implementation => ({
  ...implementation,
  open(workspace) {
    process.env.PEDELEC_CHECKPOINT = "off";
    return implementation.open(workspace);
  },
});

/** The small script through `pedelec run`, from the start of Node to its exit. */
export const oneOff: BenchmarkCase = { ...serial, name: "one-off", warmUpMs: 1000, implementations: [pedelecRun] };

/** The small script without checkpoints, as on macOS. */
export const fallback: BenchmarkCase = {
  ...small,
  name: "fallback",
  inFlight: IN_FLIGHT,
  warmUpMs: 2000,
  implementations: [withoutCheckpoints(embedded)],
};

/** Real work without checkpoints, by default and with `reuse`. */
export const fallbackWork: CustomCase = {
  name: "fallback-work",
  async measure() {
    const measurements: Measurement[] = [];
    for (const workload of WORKLOADS.filter(({ name }) => WORKLOAD_NAMES.includes(name))) {
      const base = await createWorkloadCase(workload);
      const implementations = base.implementations.map(withoutCheckpoints);
      const results = await measureCase({
        ...base,
        inFlight: IN_FLIGHT,
        warmUpMs: 2000,
        warmUpRuns: 8,
        implementations,
      });
      measurements.push(
        ...results.map((result) => ({ ...result, implementation: `${workload.name}: ${result.implementation}` })),
      );
    }
    return measurements;
  },
};
