import { availableParallelism } from "node:os";
import { setImmediate } from "node:timers/promises";
import { PedelecError } from "../../core/errors.ts";
import type { InFlightRun } from "../in-flight-run.ts";
import type { SpawnedProcess } from "../process/guest-process.ts";
import type { UsageSample } from "../process/watchdog.ts";
import type { UsageReport } from "../wire.ts";
import { createDiskFullError, type DiskSpace } from "./disk-space.ts";
import { countWebWorkers, type ProcessCounters, readProcCounters, readPsCounters } from "./process-counters.ts";

/** A script may start one for each of `navigator.hardwareConcurrency`. */
export const MAX_WEB_WORKERS: number = Math.max(16, availableParallelism());
/** The thread of a terminated Web Worker lives on briefly, so an excess must last this long. */
const WEB_WORKER_GRACE_MS = 250;
const IS_LINUX = process.platform === "linux";
const NO_REPORT: UsageReport = { cpuTimeMs: 0, peakMemoryMb: 0, totalCpuTimeMs: 0, totalWrittenBytes: 0 };

/** Enforces the limits on CPU time, writes and Web Workers for the runs of one process. */
export class UsageMonitor {
  latestReport: UsageReport = NO_REPORT;
  readonly #process: SpawnedProcess;
  readonly #disk: DiskSpace | undefined;
  /** The Web Workers at the latest count, with the process's threads then, and when they became too many. */
  #webWorkers: { threadCount: number; exceededAt: number | undefined } | undefined;
  #writeProgress: { run: InFlightRun; fileBytes: number } | undefined;

  /** `disk` is the Workspace's file system, if the process may write to it and to no other. */
  constructor(process: SpawnedProcess, disk: DiskSpace | undefined) {
    this.#process = process;
    this.#disk = disk;
  }

  isDiskLow(workspace: string): boolean {
    if (!this.#disk?.isLow) return false;
    // Space may have been freed since.
    void this.#disk.refresh(workspace);
    return true;
  }

  /** `run` is the one whose end `report` marks. A report without one is a baseline. */
  recordReport(report: UsageReport, run: InFlightRun | undefined): void {
    run?.usage.recordEnd(report);
    this.latestReport = report;
    if (run && run.usage.getWrittenBytes(run.outputBytes) > 0) void this.#disk?.refresh(run.task.job.workspace);
  }

  /** Takes a last sample of a run whose process is about to be killed. */
  recordStop(run: InFlightRun): void {
    const { pid } = this.#process;
    if (IS_LINUX && pid) this.#recordSample(run, readProcCounters(pid));
  }

  /** Samples the process, and calls `stop` if `run` is past a limit. */
  async checkRun(
    run: InFlightRun,
    { memoryMb, threadCount }: UsageSample,
    stop: (error: PedelecError) => void,
  ): Promise<void> {
    const { pid } = this.#process;
    if (!pid) return;
    // A run that is past its memory limit is killed before this method resumes.
    run.usage.recordMemory(memoryMb);
    const counters = IS_LINUX ? readProcCounters(pid) : await readPsCounters(pid);
    // The sample may include later runs, unless the output that came before it shows no end of this one.
    await setImmediate();
    if (!counters || run.hasEnded || run.error) return;
    this.#recordSample(run, counters);
    const error =
      run.usage.findExceededLimit(run.outputBytes) ??
      this.#checkWebWorkers(run, pid, threadCount) ??
      (await this.#checkDiskSpace(run, counters));
    if (error && !run.hasEnded) stop(error);
  }

  #recordSample(run: InFlightRun, counters: ProcessCounters | undefined): void {
    if (!counters) return;
    // As in the guest's reports, messages on the channel are excluded.
    counters.totalWrittenBytes -= this.#process.channel.bytesRead;
    run.usage.recordSample(counters);
  }

  #checkWebWorkers(run: InFlightRun, pid: number, threadCount: number): PedelecError | undefined {
    if (threadCount <= MAX_WEB_WORKERS || run.task.job.fullAccess) {
      this.#webWorkers = undefined;
      return undefined;
    }
    const now = performance.now();
    const { exceededAt = now } = this.#webWorkers ?? {};
    const isGraceOver = now - exceededAt > WEB_WORKER_GRACE_MS;
    if (threadCount === this.#webWorkers?.threadCount && !isGraceOver) return undefined;
    const isExceeded = countWebWorkers(pid) > MAX_WEB_WORKERS;
    this.#webWorkers = { threadCount, exceededAt: isExceeded ? exceededAt : undefined };
    if (!isExceeded || !isGraceOver) return undefined;
    const message = `The script was stopped for running more than ${MAX_WEB_WORKERS} Web Workers at once. Reuse them, or terminate each before starting another.`;
    return new PedelecError("DENO_EXECUTION_CPU_LIMIT", message, { details: { maxWebWorkers: MAX_WEB_WORKERS } });
  }

  /** Only a run that is writing is stopped, so that others can still read and delete. */
  async #checkDiskSpace(run: InFlightRun, { totalWrittenBytes }: ProcessCounters): Promise<PedelecError | undefined> {
    const previous = this.#writeProgress;
    const fileBytes = totalWrittenBytes - run.outputBytes;
    this.#writeProgress = { run, fileBytes };
    const isWriting = previous?.run !== run || fileBytes > previous.fileBytes;
    if (!this.#disk || !isWriting || run.usage.getWrittenBytes(run.outputBytes) <= 0) return undefined;
    await this.#disk.refresh(run.task.job.workspace);
    return this.#disk.isExhausted ? createDiskFullError() : undefined;
  }
}
