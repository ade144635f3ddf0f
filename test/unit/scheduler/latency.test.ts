import { expect, test } from "vitest";
import { RunCounters } from "../../../src/scheduler/counters.ts";
import { computeLatencyPercentiles, LatencySamples } from "../../../src/scheduler/latency.ts";

test("recent latency covers the last five seconds alone", () => {
  const samples = new LatencySamples();
  expect(computeLatencyPercentiles(samples.getSamples(0)).recent).toBeUndefined();
  samples.add(9000, 9000, 0);
  for (let n = 100; n > 0; n--) samples.add(n, n * 10, 3000);
  expect(computeLatencyPercentiles(samples.getSamples(4999)).recent?.runMs.max).toBe(9000);
  expect(computeLatencyPercentiles(samples.getSamples(5000)).recent).toEqual({
    waitMs: { p50: 50, p90: 90, p99: 99, max: 100 },
    runMs: { p50: 500, p90: 900, p99: 990, max: 1000 },
  });
  expect(computeLatencyPercentiles(samples.getSamples(8000)).recent).toBeUndefined();
});

test("beyond its capacity, only the latest samples are retained", () => {
  const samples = new LatencySamples();
  for (let n = 20_000; n > 0; n--) samples.add(n, n, 0);
  expect(computeLatencyPercentiles(samples.getSamples(0)).recent?.runMs).toMatchObject({ p50: 4096, max: 8192 });
});

test("the counters' percentiles exclude evicted samples", () => {
  const counters = new RunCounters(10);
  const run = (ms) =>
    counters.recordResult({ runId: "run", kind: "direct", workspace: "/", queuedMs: ms, durationMs: ms });
  for (let n = 0; n < 1000; n++) run(500);
  for (let n = 0; n < 10; n++) run(2);
  expect(counters.getStats({})).toMatchObject({ waitMs: { p50: 2, max: 2 }, runMs: { p50: 2, max: 2 } });
});
