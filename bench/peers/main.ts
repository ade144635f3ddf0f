import { readFileSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { parseArgs } from "node:util";
import { describeMachine } from "../harness/report.ts";
import { Benchmark } from "./benchmark.ts";
import { CONTENDERS } from "./contenders.ts";
import { JOB_NAMES } from "./jobs.ts";
import manifest from "./package.json" with { type: "json" };
import { drawChart } from "./report/chart.ts";
import { getThroughput, listRealWorkloads } from "./report/comparison.ts";
import { formatReport } from "./report/markdown.ts";
import type { Results } from "./types.ts";

const CHART_PATH = join(import.meta.dirname, "../../docs/chart.svg");
const CONTENDER_NAMES = [...new Set(CONTENDERS.map(({ name }) => name))];

const resolveUserPath = (path: string): string => resolve(process.env.INIT_CWD ?? ".", path);

function exitWithUsageError(message: string): never {
  console.error(message);
  process.exit(2);
}

/** Returns the elements of `names` that `filters` contains, or all of them if it contains none. */
function selectNames(names: string[], filters: string[]): string[] {
  const selected = names.filter((name) => filters.includes(name));
  return selected.length > 0 ? selected : names;
}

/** Saves the results to `outputPath` after each workload, so that an interrupted run keeps its figures. */
async function measure(filters: string[], durationScale: number, outputPath: string): Promise<Results> {
  const selectedNames = selectNames(CONTENDER_NAMES, filters);
  const contenders = CONTENDERS.filter(({ name, role }) => role !== "peer" || selectedNames.includes(name));
  const results: Results = {
    machine: describeMachine(),
    versions: manifest.dependencies,
    contenders: contenders.map(({ setups: _setups, inFlightPerCore: _inFlightPerCore, ...info }) => info),
    outcomes: {},
  };
  const saveResults = (): void => writeFileSync(outputPath, `${JSON.stringify(results, undefined, 2)}\n`);
  saveResults();
  console.error(`Saving the raw figures to ${outputPath}.`);
  await using benchmark = new Benchmark(contenders, durationScale);
  for (const name of selectNames(JOB_NAMES, filters)) {
    const startTime = performance.now();
    results.outcomes[name] = await benchmark.measureWorkload(name);
    saveResults();
    console.error(`Measured ${name} in ${Math.round((performance.now() - startTime) / 1000)} s.`);
  }
  return results;
}

/** A peer's failure is a result. A failure of pedelec or the baseline makes the means incomplete. */
const hasOwnFailure = (results: Results): boolean =>
  results.contenders.some(
    (contender) =>
      contender.role !== "peer" &&
      (contender.mode === "fresh" ? Object.keys(results.outcomes) : listRealWorkloads(results)).some(
        (workload) => !getThroughput(results, workload, contender),
      ),
  );

const isComplete = ({ contenders, outcomes }: Results): boolean =>
  contenders.length === CONTENDERS.length && JOB_NAMES.every((name) => name in outcomes);

const { values, positionals: filters } = parseArgs({
  allowPositionals: true,
  options: {
    from: { type: "string" },
    output: { type: "string", default: join(tmpdir(), `pedelec-peers-${Date.now()}.json`) },
    scale: { type: "string", default: "1" },
  },
});
const knownNames = [...CONTENDER_NAMES, ...JOB_NAMES];
const unknownNames = filters.filter((name) => !knownNames.includes(name));
if (unknownNames.length > 0) {
  exitWithUsageError(`Unknown peer or workload ${unknownNames.join(", ")}. Expected any of: ${knownNames.join(", ")}.`);
}
if (values.from && filters.length > 0) exitWithUsageError("--from cannot be combined with peer or workload names.");
const durationScale = Number(values.scale);
if (!(durationScale > 0 && Number.isFinite(durationScale))) {
  exitWithUsageError(`--scale must be a positive number, but is ${values.scale}.`);
}

const results: Results = values.from
  ? JSON.parse(readFileSync(resolveUserPath(values.from), "utf8"))
  : await measure(filters, durationScale, resolveUserPath(values.output));
console.log(formatReport(results));
if (hasOwnFailure(results)) {
  console.error("pedelec or the baseline failed a workload, so the chart is unchanged.");
  process.exitCode = 1;
} else if (isComplete(results)) {
  writeFileSync(CHART_PATH, drawChart(results));
  console.error(`Wrote ${CHART_PATH}.`);
}
