// Fault injection: runs normal and misbehaving scripts while killing workers, and verifies the outcome of every run.
import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { Pedelec, type PedelecError, type PedelecWorkspace } from "pedelec-runtime";
import { Random } from "../test/support/random.ts";
import { assertNoGrowth } from "./support/leak-check.ts";
import { killIfAlive, listDescendants, type ProcessInfo } from "./support/processes.ts";
import { assertNoFailedRestore } from "./support/restore-check.ts";
import { createTempDirectory } from "./support/temp-directory.ts";

const WORKSPACE_COUNT = 20;
const ROUND_COUNT = 10;
const IN_FLIGHT = 32;
const RUNS_PER_KILL = 100;
const LIMITS = { maxMemoryMb: 64, maxOutputBytes: 4096, timeoutMs: 60_000 };
/** The allowed growth of each peak between the two halves. The worker count varies, and each has five descriptors. */
const GROWTH_TOLERANCE = { hostHeapMb: 4, mbPerWorker: 16, descriptors: 80 };
type Sample = typeof GROWTH_TOLERANCE;

const SCENARIOS = {
  normal: { body: "" },
  infiniteLoop: { body: "for (;;);", errorCode: "DENO_EXECUTION_TIMEOUT" },
  excessiveOutput: { body: `for (let i = 0; i < 64; i++) console.log("x".repeat(65535));` },
  unboundedAllocation: {
    body: "for (const all = []; ; ) all.push(new Uint8Array(2 ** 22).fill(1));",
    errorCode: "DENO_EXECUTION_MEMORY_LIMIT",
  },
} satisfies Record<string, { body: string; errorCode?: string }>;
type ScenarioName = keyof typeof SCENARIOS;

const [runCount = 20_000, seed = 1] = process.argv.slice(2).map(Number);
assert(
  Number.isInteger(runCount) && runCount >= ROUND_COUNT,
  `count must be an integer of at least ${ROUND_COUNT}, but got ${runCount}`,
);
assert(Number.isInteger(seed), `seed must be an integer, but got ${seed}`);

const random = new Random(seed);
const workerPids = new Set<number>();
const killedPids = new Set<number>();
const outcomeCounts: Record<string, number> = {};
const printedRuns: number[] = [];
/** Excludes the `ps` process that produced the listing, which has already exited. */
const listOwnDescendants = (): ProcessInfo[] => listDescendants(process.pid).filter(({ pid }) => isAlive(pid));

// Node's TypeScript loader may have a child process.
const initialDescendants = listOwnDescendants();
const workspaceNames = Array.from({ length: WORKSPACE_COUNT }, (_, index) => `w${index}`);
using directory = createTempDirectory(Object.fromEntries(workspaceNames.map((name) => [`${name}/name`, name])));
await using pedelec = new Pedelec({ home: join(directory.path, "home"), maxConcurrentRuns: 8 });
const workspaces = await Promise.all(workspaceNames.map((name) => pedelec.openWorkspace(join(directory.path, name))));
let recordCount = 0;
pedelec.onRun(() => recordCount++);

const samples: Sample[] = [];
let submittedCount = 0;
for (let round = 1; round <= ROUND_COUNT; round++) {
  const submitSequentially = async (): Promise<void> => {
    while (submittedCount < (runCount * round) / ROUND_COUNT) {
      const targetIndex = random.below(2 ** 16);
      if (random.below(RUNS_PER_KILL) === 0) killWorker(targetIndex);
      const scenario =
        (["infiniteLoop", "excessiveOutput", "unboundedAllocation"] as const)[random.below(200)] ?? "normal";
      await runAndVerify(submittedCount++, random.below(WORKSPACE_COUNT), scenario);
    }
  };
  await Promise.all(Array.from({ length: IN_FLIGHT }, submitSequentially));
  samples.push(takeSample());
}
const stats = await pedelec.stats();
await pedelec.close();
console.table(samples);
console.log({ seed, kills: killedPids.size, outcomeCounts, workers: stats.workers });

assert.deepEqual(
  [recordCount, stats.completed + stats.failed],
  [runCount, runCount],
  "Every run must settle exactly once",
);
assert((outcomeCounts.RUN_LOST ?? 0) <= killedPids.size, "Each kill may lose at most one run");
const loggedRuns = workspaceNames.flatMap((name) =>
  readdirSync(join(directory.path, name)).includes("log") ? readLog(name) : [],
);
const uniqueLoggedRuns = new Set(loggedRuns);
assert.equal(uniqueLoggedRuns.size, loggedRuns.length, "No script may execute twice");
assert(
  printedRuns.every((runIndex) => uniqueLoggedRuns.has(runIndex)),
  "Every script that printed must have appended to its log",
);
assertNoFailedRestore(stats);
assertNoGrowth(samples, GROWTH_TOLERANCE);
const getPids = (processes: ProcessInfo[]): number[] => processes.map(({ pid }) => pid);
assert.deepEqual(
  getPids(listOwnDescendants()),
  getPids(initialDescendants),
  "No worker process may remain after close()",
);
console.log(`${runCount} runs had the expected outcome`);

async function runAndVerify(runIndex: number, workspaceIndex: number, scenario: ScenarioName): Promise<void> {
  const { body, errorCode }: { body: string; errorCode?: string } = SCENARIOS[scenario];
  const script = `Deno.writeTextFileSync("log", "${runIndex} ", { append: true });
    console.log(Deno.pid, Deno.readTextFileSync("name"), ${runIndex}); ${body}`;
  const { outcome, stdout, stdoutBytes } = await (workspaces[workspaceIndex] as PedelecWorkspace)
    .run(script, scenario === "infiniteLoop" ? { ...LIMITS, timeoutMs: 300 } : LIMITS)
    .then(
      (result) => ({ outcome: `exit ${result.exitCode}`, stdout: result.stdout, stdoutBytes: result.stdoutBytes }),
      (error: PedelecError) => ({
        outcome: error.code,
        stdout: String(error.details?.stdout ?? ""),
        stdoutBytes: undefined,
      }),
    );
  const failureMessage = `Run ${runIndex} (${scenario}, seed ${seed}) had the outcome ${outcome} with stdout ${JSON.stringify(stdout.slice(0, 60))}`;
  const pid = Number.parseInt(stdout, 10);
  const firstLine = `${pid} ${workspaceNames[workspaceIndex]} ${runIndex}\n`;
  const expectedStdout = scenario === "excessiveOutput" ? firstLine.padEnd(LIMITS.maxOutputBytes, "x") : firstLine;
  if (outcome === "RUN_LOST") assert(!stdout || killedPids.has(pid), failureMessage);
  else assert.equal(outcome, errorCode ?? "exit 0", failureMessage);
  if (stdoutBytes === undefined) assert(expectedStdout.startsWith(stdout), failureMessage);
  else
    assert.deepEqual(
      [stdout, stdoutBytes],
      [expectedStdout, firstLine.length + (scenario === "excessiveOutput" ? 2 ** 22 : 0)],
      failureMessage,
    );
  outcomeCounts[outcome] = (outcomeCounts[outcome] ?? 0) + 1;
  if (!stdout) return;
  workerPids.add(pid);
  printedRuns.push(runIndex);
}

function killWorker(targetIndex: number): void {
  const workers = listOwnDescendants().filter(({ pid }) => workerPids.has(pid));
  const target = workers[targetIndex % workers.length];
  if (target && killIfAlive(target.pid)) killedPids.add(target.pid);
}

function readLog(name: string): number[] {
  return (readFileSync(join(directory.path, name, "log"), "utf8").match(/\d+/g) ?? []).map(Number);
}

function takeSample(): Sample {
  globalThis.gc?.();
  const workers = listOwnDescendants().filter(({ pid }) => workerPids.has(pid));
  return {
    hostHeapMb: Math.round(process.memoryUsage().heapUsed / 2 ** 20),
    mbPerWorker: Math.round(workers.reduce((sum, { residentMb }) => sum + residentMb / workers.length, 0)),
    descriptors: readdirSync("/dev/fd").length,
  };
}

function isAlive(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch {
    return false;
  }
}
