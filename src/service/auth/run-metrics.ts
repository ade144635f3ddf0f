import { MIB } from "../../core/limits.ts";
import type { RunRecord } from "../../core/run.ts";

const SECONDS_BOUNDS = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300];
const BYTES_BOUNDS = [1, 4, 16, 64, 128, 256, 512, 1024, 4096].map((mebibytes) => mebibytes * MIB);

/** Not prom-client's class, which hashes labels for each sample. Every Workspace and Thread has several of these. */
export class Histogram {
  /** Inclusive upper bounds, in ascending order. */
  readonly bounds: readonly number[];
  /** Not cumulative. The last one counts the values above every bound. */
  readonly bucketCounts: number[];
  sum = 0;

  constructor(bounds: readonly number[]) {
    this.bounds = bounds;
    this.bucketCounts = new Array<number>(bounds.length + 1).fill(0);
  }

  observe(value: number): void {
    let index = 0;
    while (index < this.bounds.length && value > (this.bounds[index] as number)) index++;
    (this.bucketCounts[index] as number)++;
    this.sum += value;
  }
}

/** The measurements of ended runs that `Stats` does not have. */
export class RunMetrics {
  readonly queueSeconds: Histogram = new Histogram(SECONDS_BOUNDS);
  readonly executionSeconds: Histogram = new Histogram(SECONDS_BOUNDS);
  readonly cpuSeconds: Histogram = new Histogram(SECONDS_BOUNDS);
  readonly peakMemoryBytes: Histogram = new Histogram(BYTES_BOUNDS);
  nonzeroExitCount = 0;

  addRecord({ exitCode, queuedMs, durationMs, cpuTimeMs, peakMemoryMb }: RunRecord): void {
    if (exitCode) this.nonzeroExitCount++;
    // A run that never started would add zeros, and make an overloaded service appear fast.
    if (exitCode === undefined && durationMs === 0) return;
    this.queueSeconds.observe(queuedMs / 1000);
    this.executionSeconds.observe(durationMs / 1000);
    this.cpuSeconds.observe(cpuTimeMs / 1000);
    this.peakMemoryBytes.observe(peakMemoryMb * MIB);
  }
}
