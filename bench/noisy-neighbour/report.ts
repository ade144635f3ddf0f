import { runScenarios, type ScenarioResult } from "./benchmark.ts";
import { createMemoryCgroup, type MemoryCgroup } from "./cgroup.ts";

const MEMORY_LIMIT_BYTES = 2 ** 30;

/** Prints a Markdown table. Resolves to whether the service survived and no call of the quiet tenant failed. */
export async function runNoisyNeighbour(): Promise<boolean> {
  let createdCgroup: MemoryCgroup;
  try {
    createdCgroup = createMemoryCgroup(MEMORY_LIMIT_BYTES);
  } catch (error) {
    console.error((error as Error).message);
    return false;
  }
  await using cgroup = createdCgroup;
  // The cgroup and the mount would outlive a process that a signal terminates.
  const controller = new AbortController();
  for (const name of ["SIGINT", "SIGTERM"]) process.on(name, () => controller.abort());
  console.log("\n| The noisy tenant tries | It gets | Quiet tenant's calls | Failed | p99 ms | Max ms | Service MiB |");
  console.log("| --- | --- | --: | --: | --: | --: | --: |");
  const results: ScenarioResult[] = [];
  for await (const result of runScenarios({ scale: 1, cgroup, mountsDisk: true, signal: controller.signal })) {
    results.push(result);
    printRow(result.name, formatCounts(result.outcomes), [result]);
  }
  printRow("**All**", "", results);
  const failures = results.flatMap((result) => result.failures);
  const fatalResult = results.find(({ isServiceAlive }) => !isServiceAlive);
  console.log(fatalResult ? `\nThe service died during "${fatalResult.name}".` : "\nThe service survived.");
  console.log(`The kernel killed ${cgroup.readOomKillCount()} processes in its 1 GiB cgroup.`);
  if (failures.length > 0) console.log(`The quiet tenant's failures: ${formatCounts(failures)}`);
  return !fatalResult && failures.length === 0;
}

function printRow(name: string, outcomes: string, results: ScenarioResult[]): void {
  const latenciesMs = results.flatMap((result) => result.latenciesMs).sort((a, b) => a - b);
  const failureCount = results.flatMap((result) => result.failures).length;
  const percentiles = [0.99, 1].map((rank) => latenciesMs[Math.ceil(rank * latenciesMs.length) - 1]?.toFixed(1) ?? "");
  console.log(
    `| ${[name, outcomes, latenciesMs.length + failureCount, failureCount, ...percentiles, Math.max(...results.map(({ servicePeakMb }) => servicePeakMb))].join(" | ")} |`,
  );
}

function formatCounts(values: string[]): string {
  return [...Map.groupBy(values, (value) => value)].map(([value, { length }]) => `${length} × ${value}`).join(", ");
}
