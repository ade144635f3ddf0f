import assert from "node:assert/strict";
import { createRunner, setMaxWorkers } from "run";
import { createHostFiles } from "../host-files.ts";
import { createScriptProgram } from "../script-program.ts";
import type { OpenPeer } from "./types.ts";

/** `run` has no queue: it takes a worker thread for each call in flight, and rejects calls beyond this number. */
const MAX_WORKER_COUNT = 1024;
const LIMITS = { maxSourceBytes: 2 ** 24, memoryLimitBytes: 2 ** 28 };

export const openRun: OpenPeer = async ({ workspace, bundle }) => {
  setMaxWorkers(MAX_WORKER_COUNT);
  const { readFile, writeFile } = createHostFiles(workspace);
  // The synchronous bridge is allocated for each call of a runner that has one, and only `small` needs it.
  const runner = createRunner({ limits: LIMITS, syncHostFunctions: bundle ? undefined : { files: { readFile } } });
  // The input is not part of the source, so that `run` can cache the result of its type stripping.
  const bundleSource = `return ${bundle}(await host.getInput(), host.readFile, host.writeFile);`;
  return {
    async run(request) {
      const result = await runner.run<string>(
        bundle
          ? { source: bundleSource, hostFunctions: { host: { getInput: () => request, readFile, writeFile } } }
          : { source: `return ${createScriptProgram(request)}("", files.readFile);` },
      );
      assert(result.status === "completed", `The run's status is ${result.status}.`);
      return result.value;
    },
    async [Symbol.asyncDispose]() {},
  };
};
