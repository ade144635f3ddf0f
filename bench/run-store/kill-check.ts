import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { Pedelec, PedelecError, type PedelecWorkspace, type RunInfo } from "pedelec-runtime";
import { startService } from "../implementations/service.ts";
import { createTempDirectory } from "../support/temp-directory.ts";

export interface KillCheckOptions {
  runCount: number;
  killCount: number;
  /** Returns a seeded integer below `limit`. */
  getRandomInteger(limit: number): number;
}

const CONCURRENT_SUBMISSIONS = 32;
const MAX_CONCURRENT_RUNS = 4;
const MAX_KILL_DELAY_MS = 50;
const SCRIPT = `Deno.writeTextFileSync("log", Deno.args[0] + "\\n", { append: true }); console.log(Deno.args[0]);`;

/**
 * Submits runs while `pedelec serve` is killed with SIGKILL and restarted, beside a client whose calls wait for their
 * results. Throws unless each run ends once, none executes twice, and every delivered result is counted.
 */
export async function runKillCheck({ runCount, killCount, getRandomInteger }: KillCheckOptions) {
  using home = createTempDirectory();
  using root = createTempDirectory({ "submitted/log": "", "attached/log": "" });
  const runIds = new Map<number, string>();
  const deliveredRunIds: string[] = [];

  /** Each submission is repeated with its key, after a restart, until it has been acknowledged. */
  async function submitRuns(workspace: PedelecWorkspace, endIndex: number): Promise<void> {
    const indexes = Array.from({ length: endIndex }, (_, index) => index).filter((index) => !runIds.has(index));
    await forEachConcurrently(indexes, async (index) => void runIds.set(index, await submitRun(workspace, index)));
  }

  async function withService(operation: (pedelec: Pedelec, kill: () => Promise<void>) => Promise<void>): Promise<void> {
    const flags = ["--max-concurrent-runs", `${MAX_CONCURRENT_RUNS}`];
    await using service = await startService(root.path, { PEDELEC_HOME: home.path }, flags);
    await using pedelec = new Pedelec(service.address);
    await operation(pedelec, service.kill);
  }

  for (let round = 1; round <= killCount; round++) {
    await withService(async (pedelec, kill) => {
      const workspace = await pedelec.openWorkspace("submitted");
      const attached = await pedelec.openWorkspace("attached");
      // A first result shows that workers are executing.
      deliveredRunIds.push((await attached.run("")).runId);
      const runAttached = async (): Promise<never> => {
        for (;;) deliveredRunIds.push((await attached.run("")).runId);
      };
      const endIndex = Math.floor((runCount * round) / killCount);
      const killThreshold = runIds.size + getRandomInteger(endIndex - runIds.size + 1);
      const load = Promise.allSettled([submitRuns(workspace, endIndex), runAttached()]);
      let isLoadActive = true;
      void load.then(() => (isLoadActive = false));
      while (isLoadActive && runIds.size < killThreshold) await setTimeout(1);
      await setTimeout(getRandomInteger(MAX_KILL_DELAY_MS));
      await kill();
      await pedelec.close({ drainMs: 0 });
      for (const result of await load) {
        if (result.status === "fulfilled") continue;
        const expectedCodes = ["RUN_LOST", "CORE_RUNTIME_UNAVAILABLE", "DENO_EXECUTION_CANCELLED"];
        if (!(result.reason instanceof PedelecError && expectedCodes.includes(result.reason.code))) throw result.reason;
      }
    });
  }

  let lostCount = 0;
  await withService(async (pedelec) => {
    const workspace = await pedelec.openWorkspace("submitted");
    await submitRuns(workspace, runCount);
    const completedIndexes: number[] = [];
    await forEachConcurrently([...runIds], async ([index, runId]) => {
      const { state, result, error } = await pedelec.getRun(runId, { waitMs: 600_000 });
      if (state === "completed") assert.equal(result?.stdout, `${index}\n`);
      else assert.equal(error?.code, "RUN_LOST", `run ${index} is ${state}: ${error?.message}`);
      if (result) completedIndexes.push(index);
    });
    lostCount = runCount - completedIndexes.length;

    await forEachConcurrently([...runIds], async ([index, runId]) =>
      assert.equal(await submitRun(workspace, index), runId),
    );
    const records = await listAllRuns(pedelec, workspace.path);
    assert.deepEqual(records.map(({ runId }) => runId).sort(), [...runIds.values()].sort());
    const executedIndexes = readFileSync(join(workspace.path, "log"), "utf8").split("\n").slice(0, -1).map(Number);
    assert.equal(new Set(executedIndexes).size, executedIndexes.length, "a script ran twice");
    assert(new Set(completedIndexes).isSubsetOf(new Set(executedIndexes)), "a completed script never ran");
    // A kill loses the runs that hold a slot, and at most one that is being offered a slot. Queued runs survive.
    const unexecutedCount = runCount - executedIndexes.length;
    assert(unexecutedCount <= killCount * (MAX_CONCURRENT_RUNS + 1), `${unexecutedCount} scripts never ran`);
    assert.deepEqual(await sumUsage(pedelec, workspace.path), { runs: runCount, failures: lostCount });

    const attachedRecords = await listAllRuns(pedelec, "attached");
    const countedRunIds = attachedRecords.filter(({ state }) => state === "completed").map(({ runId }) => runId);
    assert(new Set(deliveredRunIds).isSubsetOf(new Set(countedRunIds)), "a delivered result was not recorded");
    assert.equal((await sumUsage(pedelec, "attached")).runs, attachedRecords.length);
  });
  return { runCount, killCount, lostCount, deliveredResultCount: deliveredRunIds.length };
}

async function submitRun(workspace: PedelecWorkspace, index: number): Promise<string> {
  return (await workspace.submit(SCRIPT, { args: [`${index}`], idempotencyKey: `key-${index}` })).runId;
}

async function forEachConcurrently<Item>(items: Item[], operation: (item: Item) => Promise<void>): Promise<void> {
  const iterator = items.values();
  const consumeItems = async (): Promise<void> => {
    for (const item of iterator) await operation(item);
  };
  await Promise.all(Array.from({ length: CONCURRENT_SUBMISSIONS }, consumeItems));
}

async function listAllRuns(pedelec: Pedelec, workspace: string): Promise<RunInfo[]> {
  const records: RunInfo[] = [];
  let cursor: string | undefined;
  do {
    const page = await pedelec.listRuns({ workspace, cursor, limit: 1000 });
    records.push(...page.runs);
    cursor = page.nextCursor;
  } while (cursor);
  return records;
}

async function sumUsage(pedelec: Pedelec, workspace: string): Promise<{ runs: number; failures: number }> {
  return (await pedelec.getUsage({ workspace })).reduce(
    (total, { runs, failures }) => ({ runs: total.runs + runs, failures: total.failures + failures }),
    { runs: 0, failures: 0 },
  );
}
