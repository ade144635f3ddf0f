import { availableParallelism } from "node:os";
import { Piscina } from "piscina";
import type { PeerRunner } from "./types.ts";

/** Runs the default export of `threads/<file>.ts` on one worker thread for each core. */
export function openThreadPool(file: string, workerData: object): PeerRunner {
  const pool = new Piscina({
    filename: import.meta.resolve(`../threads/${file}.ts`),
    workerData,
    execArgv: [],
    minThreads: availableParallelism(),
    maxThreads: availableParallelism(),
    // Tasks are pipelined, so that a worker thread never waits for the main thread.
    concurrentTasksPerWorker: 256,
    recordTiming: false,
  });
  return { run: (request) => pool.run(request), [Symbol.asyncDispose]: () => pool.destroy() };
}
