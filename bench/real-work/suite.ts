import { execaNode } from "execa";
import type { Measurement } from "../harness/measure.ts";
import { type Column, formatNumber, printCells, printHeader } from "../harness/report.ts";
import { WORKLOADS } from "./workloads.ts";

const PREFIX = "real-work:";
const COLUMNS: Column[] = [
  { title: "Workload", width: 15 },
  { title: "deno run ms", width: 11, isNumeric: true },
  { title: "Default ms", width: 10, isNumeric: true },
  { title: "Ratio", width: 6, isNumeric: true },
  { title: "Reuse ms", width: 8, isNumeric: true },
  { title: "Ratio", width: 6, isNumeric: true },
  { title: "Note", width: 4 },
];

type WorkloadResult = [baseline: Measurement, fresh: Measurement, reused: Measurement];

export const WORKLOAD_CASE_NAMES: string[] = WORKLOADS.map(({ name }) => PREFIX + name);

/** Wall-clock time divided by calls, with all cores in use: the inverse of throughput, not a latency. */
const formatMsPerCall = ({ runsPerSecond }: Measurement): string => (1000 / runsPerSecond).toPrecision(3);
const formatResult = (result: Measurement): string[] => [formatMsPerCall(result), formatNumber(result.ratio)];
export const computeGeometricMean = (values: number[]): number =>
  Math.exp(values.reduce((sum, value) => sum + Math.log(value), 0) / values.length);

/** Measures each of `caseNames` in a process of its own, and prints a Markdown table. */
export async function runRealWork(caseNames: string[]): Promise<void> {
  printHeader(COLUMNS);
  const results: WorkloadResult[] = [];
  for (const name of caseNames.map((caseName) => caseName.slice(PREFIX.length))) {
    const child = await execaNode(new URL("child.ts", import.meta.url), [name], { stdio: "inherit", reject: false });
    if (child.failed) {
      console.error(`The workload ${name} failed.`);
      process.exitCode = 1;
      continue;
    }
    const result = child.ipcOutput[0] as WorkloadResult;
    results.push(result);
    const [baseline, fresh, reused] = result;
    const notes = result.flatMap(({ implementation, note }) => (note ? [`${implementation}: ${note}`] : []));
    printCells(
      [name, formatMsPerCall(baseline), ...formatResult(fresh), ...formatResult(reused), notes.join(". ")],
      COLUMNS,
    );
  }
  // A summary that omitted a failed workload would look better than it is.
  if (results.length < 2 || results.length < caseNames.length) return;
  printSummary("Geometric mean", results, computeGeometricMean);
  printSummary("Worst", results, (ratios) => Math.min(...ratios));
}

function printSummary(title: string, results: WorkloadResult[], aggregate: (ratios: number[]) => number): void {
  const formatColumn = (index: 1 | 2): string => formatNumber(aggregate(results.map((result) => result[index].ratio)));
  printCells([title, "", "", formatColumn(1), "", formatColumn(2), ""], COLUMNS);
}
