import { availableParallelism, cpus } from "node:os";
import type { Measurement } from "./measure.ts";

export interface Column {
  title: string;
  width: number;
  isNumeric?: boolean;
}

/** Widths are fixed, so that each case can be printed as soon as it is measured. */
const COLUMNS: Column[] = [
  { title: "Case", width: 12 },
  { title: "Implementation", width: 26 },
  { title: "In flight", width: 9, isNumeric: true },
  { title: "Runs per second", width: 15, isNumeric: true },
  { title: "p50 ms", width: 8, isNumeric: true },
  { title: "p99 ms", width: 8, isNumeric: true },
  { title: "Ratio", width: 6, isNumeric: true },
  { title: "Note", width: 4 },
];

export const describeMachine = (): string =>
  `${availableParallelism()} cores, ${cpus()[0]?.model}, Node ${process.versions.node}`;

/** Rounds `value` to about three significant digits, keeping all integer digits. */
export const formatNumber = (value: number): string =>
  value.toLocaleString("en-US", { maximumFractionDigits: value < 10 ? 2 : value < 100 ? 1 : 0 });

export function printHeader(columns: Column[] = COLUMNS): void {
  console.log(`${describeMachine()}\n`);
  printCells(
    columns.map(({ title }) => title),
    columns,
  );
  printCells(
    columns.map(({ width, isNumeric }) => (isNumeric ? ":" : "").padStart(width, "-")),
    columns,
  );
}

export function printMeasurements(name: string, measurements: Measurement[]): void {
  for (const { implementation, inFlight, runsPerSecond, p50Ms, p99Ms, ratio, note = "" } of measurements) {
    printCells([name, implementation, ...[inFlight, runsPerSecond, p50Ms, p99Ms, ratio].map(formatNumber), note]);
  }
}

export function printCells(cells: string[], columns: Column[] = COLUMNS): void {
  const padded = columns.map(({ width, isNumeric }, index) => cells[index]?.[isNumeric ? "padStart" : "padEnd"](width));
  console.log(`| ${padded.join(" | ")} |`);
}
