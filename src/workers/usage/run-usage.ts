import { PedelecError } from "../../core/errors.ts";
import { MIB } from "../../core/limits.ts";
import type { Job, ResourceUsage } from "../../core/run.ts";
import { DELIMITER_BYTES, type UsageReport } from "../wire.ts";
import type { ProcessCounters } from "./process-counters.ts";

/** The most that the restore before a run can add to the process's counters, and so the most that a false report gains. */
const MAX_RESTORE_CPU_TIME_MS = 1000;
const MAX_RESTORE_WRITTEN_BYTES = 4 * MIB;
/** By this time after its first sample, a run's restore has been reported. */
const RESTORE_REPORT_DELAY_MS = 250;
/** Output that is still in the sockets cannot be told from data written to files. */
const MAX_UNREAD_OUTPUT_BYTES = MIB / 2;

export interface ReportSource {
  /** A worker's latest report is the baseline of the first run that has not ended. */
  readonly latestReport: UsageReport;
}

/**
 * What one run has used. The kernel counts for a whole process, and reading its counters at each start would cost the
 * host more than a small run does. So the guest reports where each run starts and ends, and the host's own samples bound
 * those reports, and stop a run that is past a limit.
 */
export class RunUsage {
  readonly #job: Job;
  readonly #worker: ReportSource;
  #endReport: UsageReport | undefined;
  #reportedWrittenBytes = 0;
  #samples: { first: ProcessCounters; latest: ProcessCounters; startedAt: number } | undefined;
  /** It is discarded if a later baseline shows that it was sampled during the restore. */
  #peak: { memoryMb: number; baseline: UsageReport } | undefined;

  constructor(job: Job, worker: ReportSource) {
    this.#job = job;
    this.#worker = worker;
  }

  /** Must come before `report` becomes the worker's latest. */
  recordEnd(report: UsageReport): void {
    this.#endReport = report;
    const { totalWrittenBytes } = this.#worker.latestReport;
    this.#reportedWrittenBytes = report.totalWrittenBytes - totalWrittenBytes - 2 * DELIMITER_BYTES;
  }

  recordSample(counters: ProcessCounters): void {
    this.#samples ??= { first: counters, latest: counters, startedAt: performance.now() };
    this.#samples.latest = counters;
  }

  recordMemory(memoryMb: number): void {
    const baseline = this.#worker.latestReport;
    if (this.#peak?.baseline !== baseline || memoryMb > this.#peak.memoryMb) this.#peak = { memoryMb, baseline };
  }

  /** `undefined` if nothing was measured. */
  getUsage(): ResourceUsage | undefined {
    if (!this.#endReport && !this.#samples) return undefined;
    const cpuTimeMs = this.#endReport?.cpuTimeMs ?? this.#getSampledCpuTimeMs();
    const sampledMb = this.#peak?.baseline === this.#worker.latestReport ? this.#peak.memoryMb : 0;
    const memoryMb = this.#endReport?.peakMemoryMb ?? sampledMb;
    return {
      cpuTimeMs: Math.round(Math.max(0, cpuTimeMs) * 1000) / 1000,
      peakMemoryMb: Math.max(1, Math.ceil(memoryMb)),
    };
  }

  /** The bytes that the run has certainly written to files. `outputBytes` is what was read of its stdout and stderr. */
  getWrittenBytes(outputBytes: number): number {
    if (this.#endReport) return this.#reportedWrittenBytes - outputBytes;
    if (!this.#samples) return 0;
    const { first, latest, startedAt } = this.#samples;
    const { totalWrittenBytes } = this.#worker.latestReport;
    const baselineBytes = Math.min(totalWrittenBytes, first.totalWrittenBytes + MAX_RESTORE_WRITTEN_BYTES);
    const mayIncludeRestore = performance.now() - startedAt < RESTORE_REPORT_DELAY_MS;
    const uncertainBytes = mayIncludeRestore ? MAX_RESTORE_WRITTEN_BYTES : MAX_UNREAD_OUTPUT_BYTES;
    return latest.totalWrittenBytes - baselineBytes - outputBytes - uncertainBytes;
  }

  findExceededLimit(outputBytes: number): PedelecError | undefined {
    const { cpuTimeoutMs = Infinity, maxWriteMb } = this.#job;
    // A restore may be freeing the previous run's memory, which takes under a millisecond for each MiB.
    const restoreMs = Math.min(this.#worker.latestReport.peakMemoryMb, MAX_RESTORE_CPU_TIME_MS);
    if ((this.#endReport?.cpuTimeMs ?? this.#getSampledCpuTimeMs() - restoreMs) > cpuTimeoutMs) {
      const message = `The script was stopped for using more than ${cpuTimeoutMs} ms of CPU time. Make it do less, or raise cpuTimeoutMs.`;
      return new PedelecError("DENO_EXECUTION_CPU_LIMIT", message, { details: { cpuTimeoutMs } });
    }
    if (this.getWrittenBytes(outputBytes) > maxWriteMb * MIB) {
      const message = `The script was stopped for writing more than ${maxWriteMb} MiB to files. Make it write less, or raise maxWriteMb.`;
      return new PedelecError("DENO_EXECUTION_WRITE_LIMIT", message, { details: { maxWriteMb } });
    }
    return undefined;
  }

  #getSampledCpuTimeMs(): number {
    if (!this.#samples) return 0;
    const { first, latest } = this.#samples;
    const { totalCpuTimeMs } = this.#worker.latestReport;
    return latest.totalCpuTimeMs - Math.min(totalCpuTimeMs, first.totalCpuTimeMs + MAX_RESTORE_CPU_TIME_MS);
  }
}
