import { createTempDirectory } from "../support/temp-directory.ts";
import { computeTiming, type Interval } from "./load.ts";
import { getIntervalCount, type Result, Sampler } from "./sampler.ts";
import type { BenchmarkCase, LatencyCase } from "./types.ts";

export interface Measurement extends Result {
  /** `runsPerSecond` divided by the baseline's. */
  ratio: number;
}

/** A case with its own measurement procedure. */
export interface CustomCase {
  name: string;
  measure(): Promise<Measurement[]>;
}

export type AnyCase = BenchmarkCase | LatencyCase | CustomCase;

/** Measures the baseline and each implementation. Their intervals are interleaved, since machine speed drifts. */
export async function measureCase(anyCase: AnyCase): Promise<Measurement[]> {
  if ("measure" in anyCase) return anyCase.measure();
  return addRatios("createOperations" in anyCase ? await measureLatency(anyCase) : await measureThroughput(anyCase));
}

/** `results[0]` is the baseline. */
export function addRatios(results: Result[]): Measurement[] {
  const baseline = results[0] as Result;
  return results.map((result) => ({ ...result, ratio: result.runsPerSecond / baseline.runsPerSecond }));
}

async function measureLatency({ files, sampleCount, createOperations }: LatencyCase): Promise<Result[]> {
  using directory = createTempDirectory(files);
  const entries = Object.entries(createOperations(directory.path)).map(([implementation, operation]) => ({
    implementation,
    operation,
    intervals: [] as Interval[],
  }));
  for (const { operation } of entries) await operation();
  for (let sample = 0; sample < sampleCount; sample++) {
    for (const { operation, intervals } of entries) {
      const startTime = performance.now();
      await operation();
      const durationMs = performance.now() - startTime;
      intervals.push({ durationMs, latencies: [durationMs] });
    }
  }
  return entries.map(({ implementation, intervals }) => ({ implementation, ...computeTiming(1, intervals) }));
}

async function measureThroughput(benchmarkCase: BenchmarkCase): Promise<Result[]> {
  const samplers: Sampler[] = [];
  try {
    samplers.push(await Sampler.openBaseline(benchmarkCase));
    for (const implementation of benchmarkCase.implementations) {
      samplers.push(await Sampler.open(benchmarkCase, implementation));
    }
    for (let round = 0; round < getIntervalCount(benchmarkCase); round++) {
      for (const sampler of samplers) await sampler.recordInterval();
    }
    return await Promise.all(samplers.map((sampler) => sampler.getResult()));
  } finally {
    await Promise.all(samplers.map((sampler) => sampler[Symbol.asyncDispose]()));
  }
}
