import { small } from "../../cases/small.ts";
import { computeGeometricMean } from "../../real-work/suite.ts";
import type { ContenderInfo, Mode, Results, Throughput } from "../types.ts";

/** pedelec's results against a rival, on the real-work workloads that both can run. */
export interface Comparison {
  workloadCount: number;
  /** The geometric mean of pedelec's rate divided by the rival's. NaN if they have no workload in common. */
  ratio: number;
  /** The workloads on which the rival is faster, with its rate divided by pedelec's. */
  wins: { workload: string; ratio: number }[];
}

/** Returns calls per second, or undefined if there is no measurement. */
export type RateLookup = (workload: string) => number | undefined;

/** `small` is reported, but is not part of any mean. */
export const listRealWorkloads = ({ outcomes }: Results): string[] =>
  Object.keys(outcomes).filter((name) => name !== small.name);

export const findPedelec = ({ contenders }: Results, mode: Mode): ContenderInfo | undefined =>
  contenders.find((contender) => contender.role === "pedelec" && contender.mode === mode);

export function getThroughput(results: Results, workload: string, contender?: ContenderInfo): Throughput | undefined {
  const outcome = contender && results.outcomes[workload]?.[contender.label];
  return outcome && "runsPerSecond" in outcome ? outcome : undefined;
}

export const createRateLookup =
  (results: Results, contender?: ContenderInfo): RateLookup =>
  (workload) =>
    getThroughput(results, workload, contender)?.runsPerSecond;

export function findFastest(results: Results, workload: string, peers: ContenderInfo[]): ContenderInfo | undefined {
  const getRate = (peer: ContenderInfo): number => createRateLookup(results, peer)(workload) ?? 0;
  return peers.filter((peer) => getRate(peer) > 0).sort((a, b) => getRate(b) - getRate(a))[0];
}

/** Divides `getRate` by `getRivalRate` on each real-work workload for which both have a measurement. */
export function compareRates(results: Results, getRate: RateLookup, getRivalRate: RateLookup): Comparison {
  const ratios = listRealWorkloads(results).flatMap((workload) => {
    const [rate, rivalRate] = [getRate(workload), getRivalRate(workload)];
    return rate && rivalRate ? [{ workload, ratio: rate / rivalRate }] : [];
  });
  return {
    workloadCount: ratios.length,
    ratio: computeGeometricMean(ratios.map(({ ratio }) => ratio)),
    wins: ratios.filter(({ ratio }) => ratio < 1).map(({ workload, ratio }) => ({ workload, ratio: 1 / ratio })),
  };
}

/** Compares `rival` with pedelec in the same mode. */
export const compareWithPedelec = (results: Results, rival: ContenderInfo): Comparison =>
  compareRates(results, createRateLookup(results, findPedelec(results, rival.mode)), createRateLookup(results, rival));
