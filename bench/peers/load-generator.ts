import { availableParallelism } from "node:os";
import { computeTiming, type Interval, measureInterval } from "../harness/load.ts";
import type { Runner, Task } from "../harness/types.ts";
import { readTreeCpuMs } from "./cpu-time.ts";
import type { Throughput } from "./types.ts";

const TRIAL_MS = 60;
const INTERVAL_MS = 150;
/** An interval ends when its calls have finished, so a longer queue than this would only lengthen the benchmark. */
const MAX_QUEUE_MS = 150;

/** Applies load to one runner, and checks every output. */
export class LoadGenerator {
  readonly #run: Runner["run"];
  readonly #createTask: (index: number) => Task;
  readonly #candidates: number[];
  readonly #intervals: Interval[] = [];
  #inFlight: number;
  #taskCount = 0;
  #initialCpuMs = 0;

  constructor(run: Runner["run"], createTask: (index: number) => Task, inFlightPerCore: number[]) {
    this.#run = run;
    this.#createTask = createTask;
    this.#candidates = inFlightPerCore.map((count) => count * availableParallelism());
    this.#inFlight = Math.min(...this.#candidates);
  }

  /** Makes one call on each core, which includes the runner's lazy initialization. */
  async verify(): Promise<void> {
    await this.#applyLoad(this.#inFlight, 0);
  }

  /** Applies load until both minimums are reached, with as many calls in flight as finish within `MAX_QUEUE_MS`. */
  async warmUp(durationMs: number, callCount: number): Promise<void> {
    const deadline = performance.now() + durationMs;
    do {
      const interval = await this.#applyLoad(this.#inFlight, Math.min(INTERVAL_MS, durationMs));
      const maxInFlight = (interval.latencies.length / interval.durationMs) * MAX_QUEUE_MS;
      this.#inFlight = this.#candidates.findLast((count) => count <= maxInFlight) ?? Math.min(...this.#candidates);
    } while (performance.now() < deadline || this.#taskCount < callCount);
  }

  async recordInterval(): Promise<void> {
    if (this.#intervals.length === 0) this.#initialCpuMs = readTreeCpuMs();
    this.#intervals.push(await this.#applyLoad(this.#inFlight, INTERVAL_MS));
  }

  getThroughput(): Throughput {
    const callCount = this.#intervals.reduce((sum, interval) => sum + interval.latencies.length, 0);
    const { inFlight, runsPerSecond } = computeTiming(this.#inFlight, this.#intervals);
    return { runsPerSecond, cpuMsPerCall: (readTreeCpuMs() - this.#initialCpuMs) / callCount, inFlight };
  }

  /** Selects the faster of the two highest numbers of calls in flight that the warm-up's rate allows. */
  async selectInFlight(): Promise<void> {
    const candidates = this.#candidates.filter((count) => count <= 2 * this.#inFlight).slice(-2);
    if (candidates.length < 2) return;
    const trials = candidates.map((inFlight) => ({ inFlight, intervals: [] as Interval[] }));
    // The order is mirrored, so that continuing JIT compilation favours no candidate.
    for (const { inFlight, intervals } of [...trials, ...trials.toReversed()]) {
      intervals.push(await this.#applyLoad(inFlight, TRIAL_MS));
    }
    const timings = trials.map(({ inFlight, intervals }) => computeTiming(inFlight, intervals));
    this.#inFlight = timings.reduce((a, b) => (b.runsPerSecond > a.runsPerSecond ? b : a)).inFlight;
  }

  #applyLoad(inFlight: number, durationMs: number): Promise<Interval> {
    const deadline = performance.now() + durationMs;
    const minTaskCount = this.#taskCount + inFlight;
    return measureInterval(this.#run, inFlight, () =>
      this.#taskCount < minTaskCount || performance.now() < deadline ? this.#createTask(this.#taskCount++) : undefined,
    );
  }
}
