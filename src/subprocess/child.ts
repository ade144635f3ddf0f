import { writeFileSync } from "node:fs";
import { Worker } from "node:worker_threads";

export type ChildMessage<Output> = { type: "ready" } | { type: "output"; output: Output };

const WATCHDOG_INTERVAL_MS = 50;

/** A thread, because a task blocks the main one. V8's heap limit alone would miss native memory. */
const WATCHDOG_SOURCE = `
const { hostPid, maxBytes } = require("node:worker_threads").workerData;
setInterval(() => {
  if (process.ppid !== hostPid || process.memoryUsage.rss() > maxBytes) process.kill(process.pid, "SIGKILL");
}, ${WATCHDOG_INTERVAL_MS});`;

/** The main function of a `Subprocess`. It reports that it is ready after `warmUp`, and then handles each input. */
export function serveTasks<Input, Output>(handle: (input: Input) => Output, warmUp: () => void): void {
  const [hostPid, maxBytes] = process.argv.slice(2, 4).map(Number);
  new Worker(WATCHDOG_SOURCE, { eval: true, execArgv: [], env: {}, workerData: { hostPid, maxBytes } }).unref();
  try {
    writeFileSync("/proc/self/oom_score_adj", "1000");
  } catch {
    // Only Linux has an OOM killer, which must select this process before the host or a worker.
  }
  const send = (message: ChildMessage<Output>): unknown => process.send?.(message);
  warmUp();
  process.on("message", (input) => send({ type: "output", output: handle(input as Input) }));
  send({ type: "ready" });
}
