import { small } from "../../cases/small.ts";
import { computeGeometricMean } from "../../real-work/suite.ts";
import type { ContenderInfo, Mode, Results, Throughput } from "../types.ts";
import {
  type Comparison,
  compareRates,
  compareWithPedelec,
  createRateLookup,
  findFastest,
  findPedelec,
  getThroughput,
  listRealWorkloads,
} from "./comparison.ts";

const MAX_CAUSE_LENGTH = 160;
const MODE_TITLES: Record<Mode, string> = { fresh: "Fresh state", reused: "Reused state" };

const formatValue = (value: number | undefined): string =>
  value && Number.isFinite(value) ? value.toLocaleString("en-US", { maximumSignificantDigits: 3 }) : "–";
const formatLabel = ({ label, isSecurityBoundary }: ContenderInfo): string =>
  isSecurityBoundary ? label : `${label} (no security boundary)`;
const formatList = (items: string[]): string => items.join(", ") || "–";
const formatWins = ({ wins }: Comparison): string =>
  formatList(wins.map(({ workload, ratio }) => `${workload} (${formatValue(ratio)}×)`));

function formatTable(titles: string[], rows: string[][]): string {
  const escapeCell = (cell: string): string => cell.replaceAll("|", "\\|");
  const cells = [titles, ...rows].map((row) => row.map(escapeCell));
  const widths = titles.map((_, column) => Math.max(3, ...cells.map((row) => row[column]?.length ?? 0)));
  return cells
    .toSpliced(
      1,
      0,
      widths.map((width) => "-".repeat(width)),
    )
    .map((row) => `| ${row.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join(" | ")} |`)
    .join("\n");
}

function formatWorkloadTable(
  results: Results,
  contenders: ContenderInfo[],
  getValue: (throughput: Throughput) => number,
): string {
  const rows = Object.keys(results.outcomes).map((workload) => [
    workload,
    ...contenders.map((contender) => {
      const throughput = getThroughput(results, workload, contender);
      return formatValue(throughput && getValue(throughput));
    }),
  ]);
  return formatTable(["Workload", ...contenders.map(({ label }) => label)], rows);
}

function formatSummaryTable(results: Results, contenders: ContenderInfo[]): string {
  const baseline = results.contenders.find(({ role }) => role === "baseline");
  const workloads = listRealWorkloads(results);
  const rows = contenders.map((contender) => {
    const getRate = createRateLookup(results, contender);
    const comparison = compareWithPedelec(results, contender);
    const [smallRate, pedelecSmallRate] = [contender, findPedelec(results, contender.mode)].map((each) =>
      createRateLookup(results, each)(small.name),
    );
    return [
      formatLabel(contender),
      formatValue(1000 / computeGeometricMean(workloads.flatMap((workload) => getRate(workload) ?? []))),
      formatValue(compareRates(results, getRate, createRateLookup(results, baseline)).ratio),
      formatValue(comparison.ratio),
      formatValue(smallRate && pedelecSmallRate && pedelecSmallRate / smallRate),
      formatList(Object.keys(results.outcomes).filter((workload) => !getRate(workload))),
      formatWins(comparison),
    ];
  });
  const titles = ["Mean ms", "Ratio to deno run", "pedelec's ratio to it", "On small", "Cannot run", "Wins"];
  return formatTable(["Contender", ...titles], rows);
}

/** The fastest single peer is the one to which pedelec has the lowest ratio. */
function formatFastestRows(results: Results, scope: string, peers: ContenderInfo[]): string[][] {
  const formatRow = (title: string, comparison: Comparison): string[] => [
    scope,
    title,
    formatValue(comparison.ratio),
    String(comparison.workloadCount),
    formatWins(comparison),
  ];
  const [fastest] = peers
    .map((peer) => ({ peer, comparison: compareWithPedelec(results, peer) }))
    .filter(({ comparison }) => comparison.workloadCount > 0)
    .sort((a, b) => a.comparison.ratio - b.comparison.ratio);
  if (!fastest) return [];
  const bestOfEach = compareRates(results, createRateLookup(results, findPedelec(results, fastest.peer.mode)), (name) =>
    createRateLookup(results, findFastest(results, name, peers))(name),
  );
  return [
    formatRow(formatLabel(fastest.peer), fastest.comparison),
    formatRow("The fastest on each workload", bestOfEach),
  ];
}

function formatMode(results: Results, mode: Mode): string[] {
  const contenders = results.contenders.filter((contender) => contender.mode === mode);
  if (contenders.length === 0) return [];
  const peers = contenders.filter(({ role }) => role === "peer");
  const sandboxes = peers.filter(({ isSecurityBoundary }) => isSecurityBoundary);
  const fastestRows = [
    ...formatFastestRows(results, "All peers", peers),
    ...formatFastestRows(results, "Security boundaries", sandboxes),
  ];
  return [
    `## ${MODE_TITLES[mode]}`,
    "Elapsed milliseconds per call, with all cores in use:",
    formatWorkloadTable(results, contenders, ({ runsPerSecond }) => 1000 / runsPerSecond),
    "CPU milliseconds per call:",
    formatWorkloadTable(results, contenders, ({ cpuMsPerCall }) => cpuMsPerCall),
    "Geometric means over the real-work workloads that each contender can run:",
    formatSummaryTable(results, contenders),
    ...(fastestRows.length > 0
      ? [formatTable(["Among", `Fastest ${mode} peer`, "pedelec's ratio to it", "Workloads", "Wins"], fastestRows)]
      : []),
  ];
}

/** The first line of each error. The JSON file has the whole message. */
function formatFailures({ outcomes, contenders }: Results): string[] {
  const rows = contenders.flatMap(({ label }) =>
    Object.entries(outcomes).flatMap(([workload, { [label]: outcome }]) =>
      outcome && "error" in outcome
        ? [[label, workload, `\`${outcome.error.split("\n")[0]?.slice(0, MAX_CAUSE_LENGTH)}\``]]
        : [],
    ),
  );
  return rows.length > 0 ? ["## Failures", formatTable(["Contender", "Workload", "Cause"], rows)] : [];
}

export function formatReport(results: Results): string {
  const versions = Object.entries(results.versions).map(([name, version]) => `${name} ${version}`);
  return [
    `${results.machine}. ${versions.join(", ")}.`,
    ...formatMode(results, "fresh"),
    ...formatMode(results, "reused"),
    ...formatFailures(results),
  ].join("\n\n");
}
