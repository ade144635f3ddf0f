import type { PedelecError } from "../../../core/errors.ts";
import { HOUR_MS, type RunInfo, type RunList, type UsageEntry } from "../../../core/run-store.ts";
import type { ServiceInfo } from "../../../core/service-info.ts";
import type { Counts, Stats } from "../../../core/stats.ts";
import type { ServiceApi } from "./api.ts";

export const USAGE_HOUR_COUNT = 24;

/** The largest page. Runs are listed newest first, so a smaller one would omit a hung run. */
const MAX_RUNNING_RUNS = 1000;
const MAX_QUEUED_RUNS = 50;
const MAX_FAILURES = 50;
const MAX_FAILURES_PER_WORKSPACE = 3;
const MAX_FAILING_WORKSPACES = 20;

/** The result of one poll. The lists of runs are restricted to `workspaceFilter`. */
export interface Snapshot {
  /** The service's clock, in milliseconds since the epoch. */
  timestamp: number;
  info: ServiceInfo;
  stats: Stats;
  workspaceFilter: string | undefined;
  /** Running runs and then queued ones, each oldest first. */
  activeRuns: RunInfo[];
  hasMoreActiveRuns: boolean;
  /** Newest first. */
  failures: RunInfo[];
  /** The last `USAGE_HOUR_COUNT` hours of every Workspace. A Thread's token has no access to usage. */
  usage: UsageEntry[] | undefined;
}

export type UsageTotals = Pick<UsageEntry, "runs" | "failures" | "cpuTimeMs">;

/** Polls the service, and fetches again only the usage and the failures that may have changed. */
export class SnapshotLoader {
  readonly #api: ServiceApi;
  #usage: UsageEntry[] = [];
  #usageTimestamp = 0;
  #failuresByWorkspace = new Map<string, { failureCount: number; runs: RunInfo[] }>();

  constructor(api: ServiceApi) {
    this.#api = api;
  }

  async loadSnapshot(workspace: string | undefined): Promise<Snapshot> {
    const info = await this.#api.fetchResult<ServiceInfo>("v1/info");
    const timestamp = Date.parse(info.time);
    const [stats, running, queued, latestFailures, usage] = await Promise.all([
      this.#api.fetchJson<Stats>("v1/stats", { byWorkspace: true }),
      this.#listRuns({ workspace, state: "running", limit: MAX_RUNNING_RUNS }),
      this.#listRuns({ workspace, state: "queued", limit: MAX_QUEUED_RUNS }),
      this.#listRuns({ workspace, onlyFailures: true, limit: MAX_FAILURES }),
      info.token.scope === "thread" ? undefined : this.#loadUsage(timestamp),
    ]);
    const hasManyWorkspaces = info.token.scope === "service" && workspace === undefined;
    // A run that started between the two requests is in both lists.
    const runningIds = new Set(running.runs.map(({ runId }) => runId));
    const queuedRuns = queued.runs.filter(({ runId }) => !runningIds.has(runId));
    return {
      timestamp,
      info,
      stats,
      workspaceFilter: workspace,
      activeRuns: [...running.runs.toReversed(), ...queuedRuns.toReversed()],
      hasMoreActiveRuns: (running.nextCursor ?? queued.nextCursor) !== undefined,
      failures: hasManyWorkspaces ? await this.#loadFailuresOfEachWorkspace(latestFailures) : latestFailures.runs,
      usage,
    };
  }

  #listRuns(query: Record<string, string | number | boolean | undefined>): Promise<RunList> {
    return this.#api.fetchResult<RunList>("v1/runs", query);
  }

  async #loadUsage(timestamp: number): Promise<UsageEntry[]> {
    const firstHour = getHourStart(timestamp - (USAGE_HOUR_COUNT - 1) * HOUR_MS);
    // The hour before the last poll is included, because its last runs may have been stored late.
    const from = [firstHour, getHourStart(this.#usageTimestamp - HOUR_MS)].sort().at(-1) as string;
    const entries = await this.#api.fetchResult<UsageEntry[]>("v1/usage", { from });
    this.#usage = [...this.#usage.filter(({ hour }) => hour >= firstHour && hour < from), ...entries];
    this.#usageTimestamp = timestamp;
    return this.#usage;
  }

  /** Keeps a few failures for each Workspace, so that one that fails often cannot hide the others. */
  async #loadFailuresOfEachWorkspace({ runs, nextCursor }: RunList): Promise<RunInfo[]> {
    const runsByWorkspace = Map.groupBy(runs, ({ workspace }) => workspace);
    const failingUsage = nextCursor === undefined ? [] : this.#usage.filter(({ failures }) => failures > 0).reverse();
    const truncatedWorkspaces = [...Map.groupBy(failingUsage, ({ workspace }) => workspace)]
      .filter(([workspace]) => (runsByWorkspace.get(workspace)?.length ?? 0) < MAX_FAILURES_PER_WORKSPACE)
      .slice(0, MAX_FAILING_WORKSPACES);
    const loading = truncatedWorkspaces.map(async ([workspace, entries]) => {
      const failureCount = sumUsage(entries).failures;
      const cached = this.#failuresByWorkspace.get(workspace);
      if (cached?.failureCount === failureCount) return [workspace, cached] as const;
      const query = { workspace, onlyFailures: true, limit: MAX_FAILURES_PER_WORKSPACE };
      // In a cluster, usage may name a Workspace that is outside this service's roots.
      const list = await this.#listRuns(query).catch((error: PedelecError) =>
        error.code === "WORKSPACE_ACCESS_DENIED"
          ? { runs: runsByWorkspace.get(workspace) ?? [] }
          : Promise.reject(error),
      );
      return [workspace, { failureCount, runs: list.runs }] as const;
    });
    this.#failuresByWorkspace = new Map(await Promise.all(loading));
    for (const [workspace, cached] of this.#failuresByWorkspace) runsByWorkspace.set(workspace, cached.runs);
    return [...runsByWorkspace.values()]
      .flatMap((workspaceRuns) => workspaceRuns.slice(0, MAX_FAILURES_PER_WORKSPACE))
      .sort((a, b) => (b.endedAt ?? "").localeCompare(a.endedAt ?? ""));
  }
}

/** Returns the start of the hour that contains `timestamp`, in the form of `UsageEntry.hour`. */
export function getHourStart(timestamp: number): string {
  return new Date(Math.floor(timestamp / HOUR_MS) * HOUR_MS).toISOString();
}

export function sumUsage(entries: readonly UsageEntry[]): UsageTotals {
  const totals = { runs: 0, failures: 0, cpuTimeMs: 0 };
  for (const { runs, failures, cpuTimeMs } of entries) {
    totals.runs += runs;
    totals.failures += failures;
    totals.cpuTimeMs += cpuTimeMs;
  }
  return totals;
}

/** Returns the counter's increase per second since `previous`, or null without one. */
export function computeRate(
  snapshot: Snapshot,
  previous: Snapshot | undefined,
  getCounter: (snapshot: Snapshot) => number,
): number | null {
  if (!previous || snapshot.timestamp <= previous.timestamp) return null;
  return (Math.max(0, getCounter(snapshot) - getCounter(previous)) * 1000) / (snapshot.timestamp - previous.timestamp);
}

export function countEndedRuns(counts: Counts | undefined): number {
  return counts ? counts.completed + counts.failed : 0;
}
