import type { BenchmarkCase } from "../harness/types.ts";
import { createAgentCli, createAgentSocket, emptyNode } from "../implementations/agent.ts";
import { small } from "./small.ts";

const THREAD_COUNT = 200;

/** The small script through the Agent's CLI, one run at a time. */
export const cli: BenchmarkCase = { ...small, name: "cli", inFlight: 1, implementations: [createAgentCli(1)] };

/** A no-op script, which shows how much of the CLI's latency is Node's startup. */
export const cliStart: BenchmarkCase = {
  name: "cli-start",
  files: {},
  createTask: (index) => ({ script: `void ${index};`, stdout: "", exitCode: 0 }),
  inFlight: 1,
  implementations: [createAgentCli(1), emptyNode],
};

/** The small script, with one run in flight in each of many Threads. */
export const manyThreads: BenchmarkCase = {
  ...small,
  name: "threads",
  inFlight: THREAD_COUNT,
  // Each interval of the CLI starts at least THREAD_COUNT Node processes.
  intervalCount: 3,
  implementations: [createAgentCli(THREAD_COUNT), createAgentSocket(THREAD_COUNT)],
};
