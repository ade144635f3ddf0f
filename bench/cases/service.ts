import { Pedelec, type PedelecOptions } from "pedelec-runtime";
import { applyLoad } from "../harness/load.ts";
import { type CustomCase, type Measurement, measureCase } from "../harness/measure.ts";
import type { BenchmarkCase, Runner } from "../harness/types.ts";
import { overHttp, overWebSocket, startService } from "../implementations/service.ts";
import { createTempDirectory, writeFiles } from "../support/temp-directory.ts";
import { small } from "./small.ts";

const BACKLOG_SIZE = 50_000;
/** Exceeds BACKLOG_SIZE by enough to cover the runs that are executing or in transit. */
const BACKGROUND_IN_FLIGHT = BACKLOG_SIZE + 2000;
const NEW_WORKSPACE_COUNT = 10;
const WARM_RUN_COUNT = 100;

/** The small script, from the SDK to `pedelec serve` in a child process. */
export const service: BenchmarkCase = { ...small, name: "service", implementations: [overWebSocket] };

/** The small script, through the HTTP API. */
export const http: BenchmarkCase = { ...small, name: "http", implementations: [overHttp] };

/** The latency of sequential runs, while another client keeps 50,000 runs queued in another Workspace. */
export const createFairnessCase = (
  name: string,
  startServer: (root: string) => Promise<AsyncDisposable & { address: PedelecOptions }>,
): CustomCase => ({
  name,
  async measure() {
    const [baseline] = (await measureCase({ ...small, inFlight: 1, implementations: [] })) as [Measurement];
    using root = createTempDirectory();
    await using server = await startServer(root.path);
    await using backgroundClient = new Pedelec(server.address);
    await using measuredClient = new Pedelec(server.address);
    let taskCount = 0;
    let workspaceCount = 0;
    let isLoadActive = true;

    const openNewWorkspace = async (pedelec: Pedelec): Promise<Runner["run"]> => {
      const path = `${root.path}/${workspaceCount++}`;
      writeFiles(path, small.files);
      const workspace = await pedelec.openWorkspace(path);
      return (script) => workspace.run(script);
    };
    const openNewWorkspaces = (): Promise<Runner["run"][]> =>
      Promise.all(Array.from({ length: NEW_WORKSPACE_COUNT }, () => openNewWorkspace(measuredClient)));
    const measureRuns = async (implementation: string, runs: Runner["run"][]): Promise<Measurement> => {
      const timing = await applyLoad(
        (script) => (runs.pop() as Runner["run"])(script),
        1,
        () => (runs.length > 0 ? small.createTask(taskCount++) : undefined),
      );
      const note = `${(await measuredClient.stats()).queued} runs queued in another Workspace`;
      return { implementation, ...timing, ratio: timing.runsPerSecond / baseline.runsPerSecond, note };
    };
    const measureUnderLoad = async (): Promise<Measurement[]> => {
      const newWorkspaces = await openNewWorkspaces();
      while (isLoadActive && (await measuredClient.stats()).queued < BACKLOG_SIZE);
      const cold = await measureRuns("new Workspace", [...newWorkspaces]);
      return [cold, await measureRuns("warm Workspace", Array(WARM_RUN_COUNT).fill(newWorkspaces[0]))];
    };
    const stopLoad = (): void => {
      isLoadActive = false;
    };

    // The control: a Workspace's first run waits for a worker to start, even without background load.
    const withoutLoad = await measureRuns("new, idle service", await openNewWorkspaces());
    const backgroundLoad = applyLoad(await openNewWorkspace(backgroundClient), BACKGROUND_IN_FLIGHT, () =>
      isLoadActive ? small.createTask(taskCount++) : undefined,
    );
    const [underLoad] = await Promise.all([measureUnderLoad().finally(stopLoad), backgroundLoad.finally(stopLoad)]);
    return [baseline, withoutLoad, ...underLoad];
  },
});

export const fairness: CustomCase = createFairnessCase("fairness", startService);
