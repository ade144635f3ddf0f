import type { Job, RunRecord } from "../core/run.ts";
import type { Counts, Stats, StatsOptions } from "../core/stats.ts";
import { computeLatencyPercentiles, LatencySamples } from "./latency.ts";

export type RunStatus = Exclude<keyof Counts, "submitted">;

/** At this size, the oldest Workspaces that have no queued or running runs are evicted. */
const MAX_WORKSPACES = 100_000;

/** Counts runs by status. Every update is a transition between statuses, so the counts always sum to `submitted`. */
export class RunCounters {
  readonly #byKind: Stats["byKind"] = { agent: createCounts(), direct: createCounts() };
  readonly #byWorkspace = new Map<string, Counts>();
  readonly #failedByCode: Stats["failedByCode"] = {};
  readonly #latencies: LatencySamples;

  /** Percentiles cover the latest `sampleCapacity` runs. */
  constructor(sampleCapacity?: number) {
    this.#latencies = new LatencySamples(sampleCapacity);
  }

  recordTransition(
    job: Pick<Job, "kind" | "workspace">,
    previousStatus: RunStatus | undefined,
    status: RunStatus,
  ): void {
    applyTransition(this.#byKind[job.kind], previousStatus, status);
    applyTransition(this.#byWorkspace.get(job.workspace) ?? this.#addWorkspace(job.workspace), previousStatus, status);
  }

  recordResult({ errorCode, queuedMs, durationMs }: RunRecord): void {
    if (errorCode) this.#failedByCode[errorCode] = (this.#failedByCode[errorCode] ?? 0) + 1;
    if (durationMs > 0) this.#latencies.add(queuedMs, durationMs, performance.now());
  }

  getStats({ byWorkspace }: StatsOptions): Omit<Stats, "workers" | "oldestQueuedMs"> {
    const { agent, direct } = this.#byKind;
    const total = createCounts();
    for (const name of Object.keys(total) as (keyof Counts)[]) total[name] = agent[name] + direct[name];
    return structuredClone({
      ...total,
      failedByCode: this.#failedByCode,
      byKind: this.#byKind,
      ...(byWorkspace && { byWorkspace: Object.fromEntries(this.#byWorkspace) }),
      ...computeLatencyPercentiles(this.#latencies.getSamples(performance.now())),
    });
  }

  #addWorkspace(workspace: string): Counts {
    if (this.#byWorkspace.size >= MAX_WORKSPACES) {
      for (const [path, counts] of this.#byWorkspace) {
        if (counts.queued + counts.running === 0) this.#byWorkspace.delete(path);
        if (this.#byWorkspace.size < MAX_WORKSPACES * 0.9) break;
      }
    }
    const counts = createCounts();
    this.#byWorkspace.set(workspace, counts);
    return counts;
  }
}

function createCounts(): Counts {
  return { submitted: 0, queued: 0, running: 0, completed: 0, failed: 0 };
}

export function applyTransition(counts: Counts, previousStatus: RunStatus | undefined, status: RunStatus): void {
  if (previousStatus) counts[previousStatus]--;
  else counts.submitted++;
  counts[status]++;
}
