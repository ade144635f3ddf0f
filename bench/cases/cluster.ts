import { type CustomCase, type Measurement, measureCase } from "../harness/measure.ts";
import type { BenchmarkCase } from "../harness/types.ts";
import { createCluster, startCluster } from "../implementations/cluster.ts";
import { createCallRunner, createWorkloadCase } from "../real-work/case.ts";
import { WORKLOADS } from "../real-work/workloads.ts";
import { createFairnessCase } from "./service.ts";
import { small } from "./small.ts";

const SLOTS_PER_NODE = 8;
const SLEEP_MS = 100;

/** The small script, from the SDK through Redis to one node. */
export const redis: BenchmarkCase = { ...small, name: "redis", implementations: [createCluster(1)] };

export const redisFairness: CustomCase = createFairnessCase("redis-fairness", startCluster);

/** Each real workload through one node. It is compared with the embedded client. */
export const redisWorkloads: CustomCase[] = WORKLOADS.map((workload) => ({
  name: `redis-work:${workload.name}`,
  async measure() {
    const workloadCase = await createWorkloadCase(workload);
    const cluster = createCluster(1, [], createCallRunner(workload, false));
    const implementations = [...workloadCase.implementations.slice(0, 1), cluster];
    const [, embedded, clustered] = (await measureCase({ ...workloadCase, implementations })) as [
      Measurement,
      Measurement,
      Measurement,
    ];
    const percent = ((100 * clustered.runsPerSecond) / embedded.runsPerSecond).toFixed(0);
    return [embedded, { ...clustered, note: `${percent}% of the embedded rate. ${clustered.note}` }];
  },
}));

/** The scripts sleep, so that throughput is limited by each node's slots and not by the cores that the nodes share. */
export const nodes: CustomCase = {
  name: "nodes",
  async measure() {
    const [baseline, oneNode, twoNodes] = (await measureCase({
      name: "nodes",
      files: {},
      createTask: (index) => ({
        script: `await new Promise((resolve) => setTimeout(resolve, ${SLEEP_MS}));\nconsole.log(${index});`,
        stdout: `${index}\n`,
        exitCode: 0,
      }),
      inFlight: 4 * SLOTS_PER_NODE,
      implementations: [1, 2].map((nodeCount) =>
        createCluster(nodeCount, ["--max-concurrent-runs", String(SLOTS_PER_NODE)]),
      ),
    })) as [Measurement, Measurement, Measurement];
    const speedup = (twoNodes.runsPerSecond / oneNode.runsPerSecond).toFixed(2);
    return [
      baseline,
      { ...oneNode, note: `${SLOTS_PER_NODE} slots per node` },
      { ...twoNodes, note: `${speedup}x the throughput of one node` },
    ];
  },
};
