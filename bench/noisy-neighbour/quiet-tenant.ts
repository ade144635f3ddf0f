// A worker thread, so that the noisy tenant's client does not delay these calls or their timing.
import { parentPort, workerData } from "node:worker_threads";
import { Pedelec, type PedelecError } from "pedelec-runtime";

/** The calls that started since the previous report. */
export interface QuietReport {
  latenciesMs: number[];
  /** The code and message of each call that failed. */
  failures: string[];
}

/** Calls start at a fixed rate, whether or not earlier ones have ended, so that a stall counts in full. */
const CALL_INTERVAL_MS = 20;
const CALL_TIMEOUT_MS = 30_000;

const { url, token, path } = workerData as { url: string; token: string; path: string };
const workspace = await new Pedelec({ url, token }).openWorkspace(path);
let calls: Promise<number | string>[] = [];

/** Resolves to the latency, or to a description of the failure. */
async function makeCall(n: number): Promise<number | string> {
  const startedAt = performance.now();
  try {
    const value = await workspace.call("export default (n) => n + 1", n, { queueTimeoutMs: CALL_TIMEOUT_MS });
    return value === n + 1 ? performance.now() - startedAt : `${n} + 1 gave ${value}`;
  } catch (error) {
    return `${(error as PedelecError).code}: ${(error as PedelecError).message}`;
  }
}

for (let n = 0; n < 20; n++) await makeCall(n);
setInterval(() => calls.push(makeCall(calls.length)), CALL_INTERVAL_MS);
parentPort?.on("message", async () => {
  const startedCalls = [...calls, makeCall(0)];
  calls = [];
  const outcomes = await Promise.all(startedCalls);
  parentPort?.postMessage({
    latenciesMs: outcomes.filter((outcome) => typeof outcome === "number"),
    failures: outcomes.filter((outcome) => typeof outcome === "string"),
  } satisfies QuietReport);
});
parentPort?.postMessage("ready");
