import { randomUUID } from "node:crypto";
import { expect, onTestFinished } from "vitest";
import type { Capacity } from "../../../src/core/executor.ts";
import { DEFAULT_LIMITS } from "../../../src/core/limits.ts";
import type { Job, RunHooks } from "../../../src/core/run.ts";
import { Scheduler } from "../../../src/scheduler/scheduler.ts";
import { getUnsupportedReason } from "../../../src/workers/fork-server/platform.ts";
import { type PoolOptions, WorkerPool } from "../../../src/workers/pool.ts";
import { createTempDirectory } from "../../support/directories.ts";

export const PRINT_PID = "console.log(Deno.pid);";
export const HAS_CHECKPOINTS = getUnsupportedReason(Boolean(process.env.PEDELEC_CHECKPOINT)) === undefined;
export const CHECKPOINT_MODES = HAS_CHECKPOINTS ? (["on", "verify", "off"] as const) : (["off"] as const);

/** Creates a real pool, a scheduler and a Workspace, which are closed after the test. */
export function createPoolFixture(options: Partial<PoolOptions> = {}, capacity: Capacity = {}) {
  const pool = new WorkerPool({ home: createTempDirectory(), ...options });
  const scheduler = new Scheduler(pool, capacity);
  onTestFinished(() => scheduler.close(0));
  const workspace = createTempDirectory();
  const defaults = { kind: "direct", workspace, script: PRINT_PID, readOnly: false, dedicated: false } as const;
  const createJob = (fields: Partial<Job> = {}): Job => ({
    ...DEFAULT_LIMITS,
    ...defaults,
    runId: randomUUID(),
    args: [],
    ...fields,
  });
  const run = (fields: Partial<Job> = {}, hooks: RunHooks = {}) => scheduler.execute(createJob(fields), hooks);
  const getPid = async (fields: Partial<Job> = {}) => {
    const { stdout } = await run(fields);
    expect(stdout).toMatch(/^\d+\n$/);
    return Number(stdout);
  };
  /** Resolves at the run's first output. `outcome` resolves to its result or its error. */
  const startRun = async (fields: Partial<Job>, hooks: RunHooks = {}) => {
    const { promise, resolve, reject } = Promise.withResolvers<string>();
    const outcome = run(fields, { ...hooks, onOutput: (_, bytes) => resolve(String(bytes)) }).catch((error) => {
      reject(error);
      return error;
    });
    return { firstOutput: await promise, outcome };
  };
  return { pool, scheduler, createJob, run, getPid, startRun, workspace };
}

export function isAlive(pid: number) {
  try {
    return process.kill(pid, 0);
  } catch {
    return false;
  }
}
