/** The runtime's own jobs, which run in forks with no Workspace: the self-test, and the builds of checkpoints. */
import { DEFAULT_LIMITS } from "../../core/limits.ts";
import type { Job } from "../../core/run.ts";
import type { TaskResult } from "../../core/workers.ts";
import type { GuestProcess } from "../process/guest-process.ts";
import { getGuestDirectory } from "../process/launch.ts";
import type { Watchdog } from "../process/watchdog.ts";
import type { JobMessage } from "../wire.ts";
import { Worker } from "../worker.ts";
import { getDirectoryId } from "../workspace-directory.ts";

export interface InternalJob {
  job: Partial<Job>;
  fields: Partial<JobMessage>;
}

export interface InternalJobOptions {
  home: string;
  maxMemoryMb: number;
  timeoutMs: number;
  watchdog: Watchdog;
  isTrial?: boolean;
  /** A directory that the jobs may write to. By default they have a read-only one that holds nothing of a tenant's. */
  writableDirectory?: string;
}

/** Well under the number of claim tokens that a fork's pipe holds. */
const BATCH_SIZE = 128;

/** Runs the jobs in order and kills the fork. A job that never started has no result. */
export async function runInternalJobs(
  fork: GuestProcess,
  jobs: InternalJob[],
  { home, maxMemoryMb, timeoutMs, watchdog, isTrial, writableDirectory }: InternalJobOptions,
): Promise<(TaskResult | undefined)[]> {
  const workspace = writableDirectory ?? getGuestDirectory();
  const spec = { workspace, maxMemoryMb, readOnly: !writableDirectory, dedicated: false };
  const options = { directoryId: getDirectoryId(workspace) ?? "", home, isTrial };
  const worker = new Worker(fork, spec, options, { onReady: () => {}, onExit: () => {} });
  const deadline = setTimeout(() => worker.kill("timeout"), timeoutMs).unref();
  watchdog.watch(worker);
  const send = ({ job, fields }: InternalJob): Promise<TaskResult | undefined> => {
    const { promise, resolve } = Promise.withResolvers<TaskResult | undefined>();
    const task = {
      job: { ...DEFAULT_LIMITS, runId: "internal", kind: "direct" as const, script: "", args: [], ...job, ...spec },
      hooks: {},
      onStart: () => {},
      callTool: () => Promise.reject(new Error("An internal job has no tools")),
      onRequeue: () => resolve(undefined),
      onEnd: resolve,
    };
    if (worker.isOpen) worker.send(task, fields);
    else resolve(undefined);
    return promise;
  };
  const results: (TaskResult | undefined)[] = [];
  for (let start = 0; start < jobs.length; start += BATCH_SIZE) {
    results.push(...(await Promise.all(jobs.slice(start, start + BATCH_SIZE).map(send))));
  }
  worker.kill("finished");
  await worker.exited;
  clearTimeout(deadline);
  watchdog.unwatch(worker);
  return results;
}
