import type { RunKind } from "../../core/run.ts";
import type { Counts, NodeStats, Stats, StatsOptions } from "../../core/stats.ts";
import { computeLatencyPercentiles } from "../../scheduler/latency.ts";
import type { Connection } from "../connection.ts";
import type { NodeDetails } from "../protocol.ts";

/** The result of the `getStats` command. */
interface StoredStats {
  totals: Partial<Counts> &
    Record<RunKind, Partial<Counts>> &
    Pick<Stats, "failedByCode"> & { workers: Record<string, number> };
  nodes: Record<string, { slots: number; running: number }>;
  workspaces?: Record<string, Partial<Counts>>;
  oldestQueuedMs: number;
}

/** Combines an atomic snapshot of the counters with the details of each node that responds within `timeoutMs`. */
export async function getClusterStats(
  connection: Connection,
  options: StatsOptions,
  timeoutMs: number,
): Promise<Stats> {
  await connection.call("heartbeat");
  const detailsByNode = new Map<string, NodeDetails>();
  // A node updates the counters of its workers before it responds, so they are read afterwards.
  await Promise.allSettled(
    connection.nodeIds.map(async (id) =>
      detailsByNode.set(id, await connection.request(id, { type: "stats" }, AbortSignal.timeout(timeoutMs))),
    ),
  );
  const stored: StoredStats = JSON.parse(await connection.call("getStats", options.byWorkspace === true));
  const { totals, workspaces, oldestQueuedMs } = stored;
  const nodes = Object.entries(stored.nodes).map(([id, { slots, running }]): NodeStats => {
    const { samples: _samples, ...details }: Partial<NodeDetails> = detailsByNode.get(id) ?? {};
    return { id, slots, running, draining: slots === 0, ...details };
  });
  const sumWorkers = (name: "total" | "idle"): number =>
    nodes.reduce((sum, node) => sum + (node.workers?.[name] ?? 0), 0);
  const { started = 0, ...retired } = totals.workers;
  return {
    ...toCounts(totals),
    failedByCode: totals.failedByCode,
    byKind: { agent: toCounts(totals.agent), direct: toCounts(totals.direct) },
    ...(workspaces && {
      byWorkspace: Object.fromEntries(Object.entries(workspaces).map(([path, counts]) => [path, toCounts(counts)])),
    }),
    ...computeLatencyPercentiles([...detailsByNode.values()].flatMap(({ samples }) => samples)),
    oldestQueuedMs,
    workers: { total: sumWorkers("total"), idle: sumWorkers("idle"), started, retired },
    nodes,
  };
}

function toCounts({ queued = 0, running = 0, completed = 0, failed = 0 }: Partial<Counts>): Counts {
  return { submitted: queued + running + completed + failed, queued, running, completed, failed };
}
