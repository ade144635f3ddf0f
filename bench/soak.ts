// Soak test: sends mixed runs to `pedelec serve` while killing workers. Fails on a lost or repeated run, or a leak.
import assert from "node:assert/strict";
import { Pedelec } from "pedelec-runtime";
import { RUN_EVENT_CAPACITY } from "../src/service/auth/run-event-log.ts";
import { Random } from "../test/support/random.ts";
import { RunAccounting } from "./soak/accounting.ts";
import { FaultInjector } from "./soak/fault-injector.ts";
import { startMockApi } from "./soak/mock-api.ts";
import { selectScenario } from "./soak/scenarios.ts";
import { GROWTH_TOLERANCE, type Sample, startMonitoredService } from "./soak/service.ts";
import { openTenants } from "./soak/tenants.ts";
import { assertNoGrowth } from "./support/leak-check.ts";
import { assertNoFailedRestore } from "./support/restore-check.ts";
import { createTempDirectory } from "./support/temp-directory.ts";

const WORKSPACE_COUNT = 20;
const ROUND_COUNT = 20;
const IN_FLIGHT = 256;
const RUNS_PER_KILL = 1000;
const RECORD_BYTES = 256;
/** Longer than a run's default `timeoutMs`, so that only a hung run can reach it. */
const STALL_TIMEOUT_MS = 120_000;

const [runCount = 1_000_000, seed = 1] = process.argv.slice(2).map(Number);
assert(
  Number.isInteger(runCount) && runCount >= ROUND_COUNT,
  `count must be an integer of at least ${ROUND_COUNT}, but got ${runCount}`,
);
assert(Number.isInteger(seed), `seed must be an integer, but got ${seed}`);

const random = new Random(seed);
using root = createTempDirectory();
await using mockApi = await startMockApi();
await using service = await startMonitoredService(root.path, mockApi.host);
await using pedelec = new Pedelec(service.address);
const tenants = await openTenants(pedelec, service.address, mockApi.host, root.path, WORKSPACE_COUNT);
await using tenantConnections = new AsyncDisposableStack();
for (const tenant of tenants) tenantConnections.use(tenant);
const faultInjector = new FaultInjector(service.pid);
const accounting = new RunAccounting(runCount, faultInjector);
let recordCount = 0;
pedelec.onRun(() => recordCount++);

const samples: Sample[] = [];
const startTime = performance.now();
const getElapsedSeconds = (): number => Math.round((performance.now() - startTime) / 1000);
let submittedCount = 0;
for (let round = 1; round <= ROUND_COUNT; round++) {
  const submitSequentially = async (): Promise<void> => {
    while (submittedCount < (runCount * round) / ROUND_COUNT) {
      if (submittedCount % RUNS_PER_KILL === RUNS_PER_KILL - 1) faultInjector.killRandomProcess(random);
      const runIndex = submittedCount++;
      await accounting.runAndVerify(runIndex, ...selectScenario(runIndex, random, tenants));
      stallTimer.refresh();
    }
  };
  const { promise: stalled, timer: stallTimer } = startStallTimeout(STALL_TIMEOUT_MS);
  await Promise.race([Promise.all(Array.from({ length: IN_FLIGHT }, submitSequentially)), stalled]).finally(() =>
    clearTimeout(stallTimer),
  );
  accounting.verifyLogs(tenants);
  samples.push(await service.takeSample());
  console.error(`${submittedCount} runs in ${getElapsedSeconds()} s`);
}
const stats = await pedelec.stats();
console.table(samples);
console.log({
  seed,
  seconds: getElapsedSeconds(),
  kills: faultInjector.killCounts,
  scenarios: accounting.scenarioCounts,
  outcomes: accounting.outcomeCounts,
  workers: stats.workers,
});

accounting.assertStatsMatch(stats);
assertNoFailedRestore(stats);
assert.equal(recordCount, runCount, "onRun must report every run exactly once");
// The service keeps its latest records in memory, so its heap grows until it has that many.
const fillingCount = Math.max(0, Math.min(runCount, RUN_EVENT_CAPACITY) - runCount / 2);
const serviceHeapMb = GROWTH_TOLERANCE.serviceHeapMb + (fillingCount * RECORD_BYTES) / 2 ** 20;
assertNoGrowth(samples, { ...GROWTH_TOLERANCE, serviceHeapMb });
console.log(`${runCount} runs had the expected outcome`);

function startStallTimeout(timeoutMs: number): { promise: Promise<never>; timer: NodeJS.Timeout } {
  let timer!: NodeJS.Timeout;
  const promise = new Promise<never>((_, reject) => {
    timer = setTimeout(() => reject(new Error(`No run has settled for ${timeoutMs} ms`)), timeoutMs);
  });
  return { promise, timer };
}
