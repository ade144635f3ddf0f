// The process of the contender whose label is the first argument. The main process calls `functions` over IPC.
import assert from "node:assert/strict";
import { createBirpc } from "birpc";
import type { Task } from "../harness/types.ts";
import { createTempDirectory } from "../support/temp-directory.ts";
import { CONTENDERS } from "./contenders.ts";
import { LoadGenerator } from "./load-generator.ts";
import type { Job, Throughput } from "./types.ts";

export interface ParentFunctions {
  normalizeStdout(stdout: string): Promise<string>;
}

export type ChildFunctions = typeof functions;

const contender = CONTENDERS.find(({ label }) => label === process.argv[2]);
assert(contender, `No contender has the label ${process.argv[2]}.`);
let resources = new AsyncDisposableStack();
let generator: LoadGenerator;

async function createTaskFactory({ calls }: Job): Promise<(index: number) => Task> {
  if (!calls) return (await import("../cases/small.ts")).small.createTask;
  const normalizeStdout = calls.isNormalized ? parent.normalizeStdout : undefined;
  const tasks = calls.tasks.map((task) => ({ ...task, normalizeStdout }));
  return (index) => tasks[index % tasks.length] as Task;
}

const functions = {
  /** Opens a setup and checks its first outputs. Returns the error message if it cannot run `job`. */
  async open(job: Job, setupName: string): Promise<string | undefined> {
    const setup = contender.setups.find(({ name }) => name === setupName);
    assert(setup, `${contender.label} has no setup named ${setupName}.`);
    resources = new AsyncDisposableStack();
    try {
      const workspace = resources.use(createTempDirectory(job.files));
      const implementation = await setup.createImplementation(job);
      const runner = resources.use(await implementation.open(workspace.path));
      generator = new LoadGenerator(runner.run, await createTaskFactory(job), contender.inFlightPerCore);
      await generator.verify();
      return undefined;
    } catch (error) {
      await resources.disposeAsync();
      return error instanceof Error ? error.message : String(error);
    }
  },
  warmUp: (durationMs: number, callCount: number): Promise<void> => generator.warmUp(durationMs, callCount),
  selectInFlight: (): Promise<void> => generator.selectInFlight(),
  recordInterval: (): Promise<void> => generator.recordInterval(),
  getThroughput: (): Throughput => generator.getThroughput(),
  close: (): Promise<void> => resources.disposeAsync(),
};

const parent = createBirpc<ParentFunctions, ChildFunctions>(functions, {
  post: (message) => process.send?.(message),
  on: (listener) => process.on("message", listener),
});

process.on("disconnect", () => void resources.disposeAsync().finally(() => process.exit()));
