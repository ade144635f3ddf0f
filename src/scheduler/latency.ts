import type { Percentiles, Stats } from "../core/stats.ts";

export type LatencySample = [ageMs: number, waitMs: number, runMs: number];
export type Latency = Pick<Stats, "waitMs" | "runMs" | "recent">;

const RECENT_WINDOW_MS = 5000;

/** A ring buffer of the latest runs' latencies. It needs no timer, and recording a run costs three stores. */
export class LatencySamples {
  readonly #endTimes: number[] = [];
  readonly #waitDurations: number[] = [];
  readonly #runDurations: number[] = [];
  readonly #capacity: number;
  #sampleCount = 0;

  constructor(capacity = 8192) {
    this.#capacity = capacity;
  }

  add(waitMs: number, runMs: number, now: number): void {
    const index = this.#sampleCount++ % this.#capacity;
    this.#endTimes[index] = now;
    this.#waitDurations[index] = waitMs;
    this.#runDurations[index] = runMs;
  }

  getSamples(now: number): LatencySample[] {
    return this.#endTimes.map((endTime, index) => [
      now - endTime,
      this.#waitDurations[index] as number,
      this.#runDurations[index] as number,
    ]);
  }
}

export function computeLatencyPercentiles(samples: LatencySample[]): Latency {
  return { ...computeWaitAndRunPercentiles(samples), ...computeRecentPercentiles(samples) };
}

function computeRecentPercentiles(samples: LatencySample[]): Pick<Stats, "recent"> {
  const recent = samples.filter(([ageMs]) => ageMs < RECENT_WINDOW_MS);
  return recent.length === 0 ? {} : { recent: computeWaitAndRunPercentiles(recent) };
}

function computeWaitAndRunPercentiles(samples: LatencySample[]): Pick<Stats, "waitMs" | "runMs"> {
  return { waitMs: computePercentiles(samples, 1), runMs: computePercentiles(samples, 2) };
}

function computePercentiles(samples: LatencySample[], column: 1 | 2): Percentiles {
  const values = Float64Array.from(samples.map((sample) => sample[column])).sort();
  const getPercentile = (percent: number): number => values[Math.ceil((values.length * percent) / 100) - 1] ?? 0;
  return { p50: getPercentile(50), p90: getPercentile(90), p99: getPercentile(99), max: getPercentile(100) };
}
