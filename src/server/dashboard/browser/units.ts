import type uPlot from "uplot";
import { formatCount, formatDuration } from "./format.ts";

/** How a plot formats and scales its values. */
export interface Unit {
  format: (value: number) => string;
  /** A smaller value is clamped to this when drawn, and labelled as less than it. */
  minimum: number;
  scale: uPlot.Scale;
  steps: uPlot.Axis;
}

/** Shorter runs end in batches, so the service cannot resolve their durations. */
const MIN_DURATION_MS = 0.1;
const POWERS_OF_TEN = Array.from({ length: 11 }, (_, exponent) => 10 ** exponent);
const DECADES = [MIN_DURATION_MS, ...POWERS_OF_TEN];

export const COUNT: Unit = {
  format: formatCount,
  minimum: 0,
  scale: { range: (_, __, maximum) => [0, Math.max(maximum * 1.15, 2)] },
  steps: { incrs: POWERS_OF_TEN.flatMap((power) => [power, 2 * power, 5 * power]) },
};

/** Logarithmic, since a wait of seconds would flatten runs of a millisecond. */
export const DURATION: Unit = {
  format: formatDuration,
  minimum: MIN_DURATION_MS,
  scale: {
    distr: 3,
    log: 10,
    range: (_, __, maximum) => [MIN_DURATION_MS, DECADES.find((power) => power >= Math.max(maximum, 100)) ?? maximum],
  },
  steps: {
    splits: (_, __, ___, maximum) => DECADES.filter((power) => power <= maximum),
    filter: (_, splits) => splits,
  },
};
