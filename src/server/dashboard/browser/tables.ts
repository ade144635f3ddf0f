import type { Counts } from "../../../core/stats.ts";
import { createElement, setText, updateRows } from "./dom.ts";
import { formatCount, formatDateTime, formatDuration, formatElapsed } from "./format.ts";
import {
  createFailureText,
  createRunLink,
  createStateBadge,
  createStopButton,
  createWorkspaceLink,
  getRunAgeMs,
} from "./run-elements.ts";
import { computeRate, countEndedRuns, type Snapshot, sumUsage, type UsageTotals } from "./snapshot.ts";
import { DURATION } from "./units.ts";

const MAX_WORKSPACE_ROWS = 50;
/** A Workspace is marked as failing when at least this fraction of its runs in its latest hour failed. */
const FAILING_FRACTION = 0.5;

export interface WorkspaceSummary extends UsageTotals, Pick<Counts, "running" | "queued"> {
  workspace: string;
  rate: number;
  isFailing: boolean;
}

/** Returns every known Workspace: the failing ones, and then the busiest since `previous`. */
export function summarizeWorkspaces(snapshot: Snapshot, previous: Snapshot | undefined): WorkspaceSummary[] {
  const { byWorkspace = {} } = snapshot.stats;
  const usageByWorkspace = Map.groupBy(snapshot.usage ?? [], ({ workspace }) => workspace);
  const getLoad = ({ rate, running, queued }: WorkspaceSummary): number => rate + running + queued;
  return [...new Set([...Object.keys(byWorkspace), ...usageByWorkspace.keys()])]
    .map((workspace): WorkspaceSummary => {
      const { running = 0, queued = 0 } = byWorkspace[workspace] ?? {};
      const entries = usageByWorkspace.get(workspace) ?? [];
      const latest = entries.at(-1);
      const isFailing = latest !== undefined && latest.failures >= latest.runs * FAILING_FRACTION;
      const rate = computeRate(snapshot, previous, ({ stats }) => countEndedRuns(stats.byWorkspace?.[workspace])) ?? 0;
      return { workspace, running, queued, rate, isFailing, ...sumUsage(entries) };
    })
    .sort((a, b) => Number(b.isFailing) - Number(a.isFailing) || getLoad(b) - getLoad(a) || b.runs - a.runs);
}

export function showWorkspaces(summaries: readonly WorkspaceSummary[]): void {
  const rows = summaries.slice(0, MAX_WORKSPACE_ROWS).map((summary) => {
    const { workspace, rate, running, queued, runs, failures, cpuTimeMs, isFailing } = summary;
    const badge = isFailing ? [createElement("span", "badge failed", "failing")] : [];
    const cells = [
      createElement("td", "path", createWorkspaceLink(workspace), ...badge),
      ...[rate, running, queued, runs].map((value) => createElement("td", "", formatCount(value))),
      createElement("td", failures > 0 ? "error" : "", formatCount(failures)),
      createElement("td", "", formatElapsed(cpuTimeMs)),
    ];
    return [workspace, cells] as const;
  });
  updateRows("workspaces", rows);
  const omittedText = `${formatCount(rows.length)} of ${formatCount(summaries.length)}; `;
  setText("workspaces-note", `${rows.length < summaries.length ? omittedText : ""}totals of the last 24 hours`);
}

export function showActiveRuns({ activeRuns, hasMoreActiveRuns, timestamp, info }: Snapshot): void {
  const rows = activeRuns.map((run) => {
    const cells = [
      createElement("td", "text", createStateBadge(run)),
      createElement("td", "", formatElapsed(getRunAgeMs(run, timestamp))),
      createElement("td", "path", createWorkspaceLink(run.workspace)),
      createElement("td", "text", createRunLink(run.runId)),
      createElement("td", "", ...(info.token.readOnly ? [] : [createStopButton(run.runId)])),
    ];
    return [run.runId, cells] as const;
  });
  updateRows("active", rows);
  setText("active-note", hasMoreActiveRuns ? "earlier runs are omitted; filter by Workspace" : "");
}

export function showFailures({ failures, workspaceFilter, info }: Snapshot): void {
  const rows = failures.map((run) => {
    const { runId, endedAt = run.queuedAt, workspace, durationMs } = run;
    const cells = [
      createElement("td", "text", formatDateTime(endedAt)),
      createElement("td", "message", ...createFailureText(run)),
      createElement("td", "path", createWorkspaceLink(workspace)),
      createElement("td", "text", createRunLink(runId)),
      createElement("td", "", durationMs ? formatDuration(Math.max(durationMs, DURATION.minimum)) : "–"),
    ];
    return [runId, cells] as const;
  });
  updateRows("failures", rows);
  const isLimited = info.token.scope === "service" && workspaceFilter === undefined;
  setText("failures-note", isLimited ? "the latest of each Workspace; filter to see more" : "");
}
