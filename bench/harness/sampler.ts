import { availableParallelism } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { denoRun } from "../implementations/deno-run.ts";
import { createTempDirectory } from "../support/temp-directory.ts";
import { computeTiming, type Interval, measureInterval, type Timing } from "./load.ts";
import type { BenchmarkCase, Implementation, Meter, Runner } from "./types.ts";

const DEFAULT_INTERVAL_COUNT = 6;
const INTERVAL_MS = 300;
/** Checkpoints are built in the background, and share the cores with the load. */
const WARM_UP_MS = 8000;
const CACHING_BASELINE_WARM_UP_MS = 1000;
/** A process for each script has only the page cache to warm up. */
const BASELINE_WARM_UP_MS = 200;
const CALIBRATION_ROUNDS = 2;
const CALIBRATION_INTERVAL_MS = 150;
/** Lets one implementation's background work, such as starting a worker, finish before the next is timed. */
const COOLDOWN_MS = 40;

export interface Result extends Timing {
  implementation: string;
  note?: string;
}

/** Load continues until both minimums are reached. */
interface LoadMinimum {
  durationMs: number;
  runCount: number;
}

export const getIntervalCount = ({ intervalCount = DEFAULT_INTERVAL_COUNT }: BenchmarkCase): number => intervalCount;

/** Warms up one implementation for one case, in a temporary Workspace, and then records timed intervals. */
export class Sampler implements AsyncDisposable {
  readonly #case: BenchmarkCase;
  readonly #implementation: Implementation;
  readonly #directory: Disposable;
  readonly #runner: Runner;
  readonly #intervals: Interval[] = [];
  #inFlight: number;
  #meter: Meter | undefined;
  #taskCount = 0;

  /** Too many processes can slow the baseline, so it uses the best of 1, 2 and 4 per core, up to the case's `inFlight`. */
  static openBaseline(benchmarkCase: BenchmarkCase): Promise<Sampler> {
    const { baseline, inFlight } = benchmarkCase;
    const candidates = new Set([1, 2, 4].map((factor) => Math.min(factor * availableParallelism(), inFlight)));
    const implementation = { ...(baseline ?? denoRun), inFlightCandidates: [...candidates] };
    const durationMs = baseline ? CACHING_BASELINE_WARM_UP_MS : BASELINE_WARM_UP_MS;
    return Sampler.open(benchmarkCase, implementation, { durationMs, runCount: 1 });
  }

  static async open(
    benchmarkCase: BenchmarkCase,
    implementation: Implementation,
    warmUp: LoadMinimum = { durationMs: benchmarkCase.warmUpMs ?? WARM_UP_MS, runCount: benchmarkCase.warmUpRuns ?? 1 },
  ): Promise<Sampler> {
    const directory = createTempDirectory(benchmarkCase.files);
    const sampler = new Sampler(benchmarkCase, implementation, directory, await implementation.open(directory.path));
    try {
      if (!implementation.coldRunCount) {
        await sampler.#applyLoad(sampler.#inFlight, warmUp);
        await sampler.#calibrateInFlight();
      }
      sampler.#meter = await sampler.#runner.startMeter?.();
      return sampler;
    } catch (error) {
      await sampler[Symbol.asyncDispose]();
      throw error;
    }
  }

  private constructor(
    benchmarkCase: BenchmarkCase,
    implementation: Implementation,
    directory: Disposable,
    runner: Runner,
  ) {
    this.#case = benchmarkCase;
    this.#implementation = implementation;
    this.#directory = directory;
    this.#runner = runner;
    this.#inFlight = implementation.inFlightCandidates?.[0] ?? benchmarkCase.inFlight;
  }

  async recordInterval(): Promise<void> {
    const { coldRunCount } = this.#implementation;
    const minimum = coldRunCount
      ? { durationMs: 0, runCount: coldRunCount / getIntervalCount(this.#case) }
      : { durationMs: INTERVAL_MS, runCount: 1 };
    this.#intervals.push(await this.#applyLoad(this.#inFlight, minimum));
    this.#meter?.takeSample?.();
    await sleep(COOLDOWN_MS);
  }

  async getResult(): Promise<Result> {
    const runCount = this.#intervals.reduce((sum, interval) => sum + interval.latencies.length, 0);
    const note = await this.#meter?.formatNote(runCount);
    return { implementation: this.#implementation.name, ...computeTiming(this.#inFlight, this.#intervals), note };
  }

  async [Symbol.asyncDispose](): Promise<void> {
    using _directory = this.#directory;
    await this.#runner[Symbol.asyncDispose]();
  }

  async #calibrateInFlight(): Promise<void> {
    const candidates = this.#implementation.inFlightCandidates ?? [];
    if (candidates.length < 2) return;
    const trials = candidates.map((inFlight) => ({ inFlight, intervals: [] as Interval[] }));
    for (let round = 0; round < CALIBRATION_ROUNDS; round++) {
      for (const { inFlight, intervals } of trials) {
        intervals.push(await this.#applyLoad(inFlight, { durationMs: CALIBRATION_INTERVAL_MS, runCount: 1 }));
      }
    }
    const timings = trials.map(({ inFlight, intervals }) => computeTiming(inFlight, intervals));
    this.#inFlight = timings.reduce((a, b) => (b.runsPerSecond > a.runsPerSecond ? b : a)).inFlight;
  }

  #applyLoad(inFlight: number, { durationMs, runCount }: LoadMinimum): Promise<Interval> {
    const deadline = performance.now() + durationMs;
    const minTaskCount = this.#taskCount + runCount;
    return measureInterval(this.#runner.run, inFlight, () =>
      this.#taskCount < minTaskCount || performance.now() < deadline
        ? this.#case.createTask(this.#taskCount++)
        : undefined,
    );
  }
}
