import { withMemoryMeter } from "../harness/memory-meter.ts";
import type { BenchmarkCase } from "../harness/types.ts";
import { createEmbedded, embeddedMultiWorkspace } from "../implementations/embedded.ts";
import { small } from "./small.ts";

const ROTATION_WORKSPACE_COUNT = 100;
const COLD_WORKSPACE_COUNT = 3000;

/** The small script, round-robin over `count` Workspaces. Their files differ, so the output identifies the Workspace. */
const createMultiWorkspaceCase = (count: number): BenchmarkCase => ({
  ...small,
  files: Object.fromEntries(
    Array.from({ length: count }, (_, index) => [
      `${index}/orders.json`,
      JSON.stringify([{ total: 50 }, { total: index }]),
    ]),
  ),
  createTask: (index) => ({
    ...small.createTask(index),
    directory: `${index % count}`,
    stdout: `${index + 50 + (index % count)}\n`,
  }),
});

export const rotation: BenchmarkCase = {
  ...createMultiWorkspaceCase(ROTATION_WORKSPACE_COUNT),
  name: "rotation",
  warmUpRuns: 2 * ROTATION_WORKSPACE_COUNT,
  implementations: [embeddedMultiWorkspace],
};

/** Every run is the first in its Workspace. */
export const firstRuns: BenchmarkCase = {
  ...createMultiWorkspaceCase(COLD_WORKSPACE_COUNT),
  name: "first-runs",
  intervalCount: 15,
  implementations: [{ ...withMemoryMeter(embeddedMultiWorkspace), coldRunCount: COLD_WORKSPACE_COUNT }],
};

/** The small script, with a new process for each run. */
export const dedicated: BenchmarkCase = {
  ...small,
  name: "dedicated",
  implementations: [createEmbedded(() => ({ dedicated: true }))],
};
