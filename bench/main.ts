import { execaNode } from "execa";
import { BENCHMARK_CASES } from "./cases/index.ts";
import { measureCase } from "./harness/measure.ts";
import { printHeader, printMeasurements } from "./harness/report.ts";
import { runNoisyNeighbour } from "./noisy-neighbour/report.ts";
import { runRealWork, WORKLOAD_CASE_NAMES } from "./real-work/suite.ts";

const requestedNames = process.argv.slice(2);
const knownNames = [
  ...BENCHMARK_CASES.map(({ name }) => name),
  "noisy-neighbour",
  "real-work",
  "redis-work",
  ...WORKLOAD_CASE_NAMES,
];
const unknownNames = requestedNames.filter((name) => !knownNames.includes(name));
const isSelected = (name: string): boolean => requestedNames.length === 0 || requestedNames.includes(name);
const selectedCases = BENCHMARK_CASES.filter(({ name }) => isSelected(name) || isSelected(name.replace(/:.*/, "")));

if (unknownNames.length > 0) {
  console.error(`Unknown benchmark case ${unknownNames.join(", ")}. Expected any of: ${knownNames.join(", ")}.`);
  process.exitCode = 2;
} else if (process.env.BENCH_CASE_PROCESS) {
  for (const benchmarkCase of selectedCases) printMeasurements(benchmarkCase.name, await measureCase(benchmarkCase));
} else {
  if (selectedCases.length > 0) printHeader();
  // Each case gets a child process, so that it inherits no heap or JIT state from another.
  const options = { stdio: "inherit", ipc: false, reject: false, env: { BENCH_CASE_PROCESS: "1" } } as const;
  for (const { name } of selectedCases) {
    const { failed } = await execaNode(new URL(import.meta.url), [name], options);
    if (failed) {
      console.error(`The benchmark case ${name} failed.`);
      process.exitCode = 1;
    }
  }
  const workloadNames = WORKLOAD_CASE_NAMES.filter((name) => isSelected("real-work") || isSelected(name));
  if (workloadNames.length > 0) await runRealWork(workloadNames);
  // Only on request, because it needs the right to create a cgroup.
  if (requestedNames.includes("noisy-neighbour") && !(await runNoisyNeighbour())) process.exitCode = 1;
}
