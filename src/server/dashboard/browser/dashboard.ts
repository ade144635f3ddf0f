import { getElement, setText, updateChildren } from "./dom.ts";
import { formatCount, formatDateTime, formatElapsed } from "./format.ts";
import { Plot } from "./plot.ts";
import { computeRate, countEndedRuns, getHourStart, type Snapshot, sumUsage } from "./snapshot.ts";
import { showActiveRuns, showFailures, showWorkspaces, summarizeWorkspaces } from "./tables.ts";
import { COUNT, DURATION, type Unit } from "./units.ts";
import { showUsage } from "./usage.ts";

/** Workspaces are ranked over this many snapshots, so that bursts do not reorder the table every second. */
const RANKING_WINDOW_SIZE = 10;
const MAX_FILTER_OPTIONS = 1000;
const DATA_ELEMENT_IDS = [
  "totals",
  "restart",
  "filter",
  "active",
  "workspaces",
  "failures",
  "usage-bars",
  "usage-totals",
];

/** Renders snapshots as plots and tables. */
export class Dashboard {
  readonly #rate = createPlot("rate", COUNT, { blue: "runs/s", red: "failed/s" });
  readonly #latency = createPlot("latency", DURATION, { green: "run p50", blue: "run p99", amber: "wait p99" });
  readonly #queue = createPlot("queue", COUNT, { amber: "queued", blue: "running" });
  readonly #workers = createPlot("workers", COUNT, { blue: "processes", green: "idle", amber: "started/s" });
  readonly #plots = [this.#rate, this.#latency, this.#queue, this.#workers];
  /** The snapshots since the last gap, oldest first. */
  #recentSnapshots: Snapshot[] = [];
  #lastSnapshot: Snapshot | undefined;

  /** The time of the data on the page, if it has any. */
  get lastTimestamp(): number | undefined {
    return this.#lastSnapshot?.timestamp;
  }

  showSnapshot(snapshot: Snapshot): void {
    if (this.#lastSnapshot && haveCountersReset(snapshot, this.#lastSnapshot)) {
      this.#recentSnapshots = [];
      setText("restart", describeReset(snapshot));
    }
    this.#lastSnapshot = snapshot;
    getElement("live").dataset.scope = snapshot.info.token.scope;
    setText("totals", describeTotals(snapshot));
    this.#addPoints(snapshot, this.#recentSnapshots.at(-1));
    const { workspaceFilter } = snapshot;
    const summaries = summarizeWorkspaces(snapshot, this.#recentSnapshots[0]);
    showFilterOptions(
      summaries.slice(0, MAX_FILTER_OPTIONS).map(({ workspace }) => workspace),
      workspaceFilter,
    );
    showWorkspaces(summaries.filter(({ workspace }) => workspaceFilter === undefined || workspace === workspaceFilter));
    showActiveRuns(snapshot);
    showFailures(snapshot);
    showUsage(snapshot);
    this.#recentSnapshots = [...this.#recentSnapshots, snapshot].slice(-RANKING_WINDOW_SIZE);
  }

  /** Marks the present as having no data. */
  showGap(): void {
    this.#recentSnapshots = [];
    for (const plot of this.#plots) plot.add(Date.now(), []);
  }

  /** Removes all data, because the next token may not be allowed to see it. */
  clear(): void {
    this.#recentSnapshots = [];
    this.#lastSnapshot = undefined;
    for (const plot of this.#plots) plot.clear();
    for (const id of DATA_ELEMENT_IDS) getElement(id).replaceChildren();
  }

  /** Points use the browser's clock, because a gap has no other. */
  #addPoints(snapshot: Snapshot, previous: Snapshot | undefined): void {
    const now = Date.now();
    const { queued, running, workers } = snapshot.stats;
    const rate = computeRate(snapshot, previous, ({ stats }) => countEndedRuns(stats));
    // A scoped token's stats have no `recent`, but their percentiles already cover only its latest runs.
    const recent = snapshot.stats.recent ?? (rate ? snapshot.stats : undefined);
    const firstHour = getHourStart(previous?.timestamp ?? 0);
    this.#rate.add(now, [rate, computeRate(snapshot, previous, (sample) => countFailures(sample, firstHour))]);
    this.#latency.add(now, [recent?.runMs.p50, recent?.runMs.p99, recent?.waitMs.p99]);
    this.#queue.add(now, [queued, running]);
    const startRate = computeRate(snapshot, previous, ({ stats }) => stats.workers.started);
    this.#workers.add(now, [workers.total, workers.idle, startRate]);
  }
}

function createPlot(id: string, unit: Unit, labelsByColor: Record<string, string>): Plot {
  const lines = Object.entries(labelsByColor).map(([color, label]) => ({ color, label }));
  return new Plot(getElement(id), lines, unit);
}

/** Includes nonzero exit codes. `info` counts those of one service, so a cluster's come from the usage since `firstHour`. */
function countFailures({ stats, info, usage = [] }: Snapshot, firstHour: string): number {
  if (!stats.nodes) return stats.failed + info.nonzeroExitCount;
  return sumUsage(usage.filter(({ hour }) => hour >= firstHour)).failures;
}

/** A cluster's counters are in Redis, and several services may answer at one address. */
function haveCountersReset({ stats, info }: Snapshot, previous: Snapshot): boolean {
  return stats.submitted < previous.stats.submitted || (!stats.nodes && info.startedAt !== previous.info.startedAt);
}

function describeReset({ stats, info, timestamp }: Snapshot): string {
  if (stats.nodes) return `The cluster's counters were reset at about ${formatDateTime(timestamp)}.`;
  return `The service restarted at ${formatDateTime(info.startedAt)}, which reset the totals above. Usage and stored runs were kept.`;
}

function describeTotals(snapshot: Snapshot): string {
  const { stats, info } = snapshot;
  const runCount = formatCount(countEndedRuns(stats));
  const parts = stats.nodes
    ? [`Runs ended in the cluster: ${runCount}`, `nodes: ${formatCount(stats.nodes.length)}`]
    : [
        `Since ${formatDateTime(info.startedAt)}: ${runCount} ended, ${formatCount(countFailures(snapshot, ""))} failed`,
      ];
  if (stats.queued > 0) parts.push(`the oldest queued run has waited ${formatElapsed(stats.oldestQueuedMs)}`);
  if (info.token.readOnly) parts.push("read-only token");
  return parts.join(" · ");
}

function showFilterOptions(workspaces: string[], selectedWorkspace = ""): void {
  const select = getElement<HTMLSelectElement>("filter");
  const values = [...new Set(["", selectedWorkspace, ...workspaces])].sort();
  updateChildren(
    select,
    values.map((value) => new Option(value || "All Workspaces", value)),
  );
  if (select.value !== selectedWorkspace) select.value = selectedWorkspace;
}
