import { HOUR_MS } from "../../../core/run-store.ts";
import { createElement, getElement, updateChildren } from "./dom.ts";
import { formatCount, formatDateTime, formatElapsed, formatTime } from "./format.ts";
import { getHourStart, type Snapshot, sumUsage, USAGE_HOUR_COUNT } from "./snapshot.ts";

const HOURS_PER_LABEL = 6;

/** Shows the totals, and a bar for each hour whose height is its number of runs. */
export function showUsage({ usage = [], workspaceFilter, timestamp }: Snapshot): void {
  const entries = usage.filter(({ workspace }) => workspaceFilter === undefined || workspace === workspaceFilter);
  const entriesByHour = Map.groupBy(entries, ({ hour }) => hour);
  const hours = Array.from({ length: USAGE_HOUR_COUNT }, (_, index) => {
    const hour = getHourStart(timestamp - (USAGE_HOUR_COUNT - 1 - index) * HOUR_MS);
    return { hour, ...sumUsage(entriesByHour.get(hour) ?? []) };
  });
  const maxRunCount = Math.max(1, ...hours.map(({ runs }) => runs));
  const bars = hours.map(({ hour, runs, failures, cpuTimeMs }, index) => {
    const bar = createElement(
      "div",
      "bar",
      createSegment("failed", failures / maxRunCount),
      createSegment("completed", (runs - failures) / maxRunCount),
    );
    const counts = `${formatCount(runs)} runs, ${formatCount(failures)} failed, ${formatElapsed(cpuTimeMs)} of CPU time`;
    bar.title = `${formatDateTime(hour)}: ${counts}`;
    if ((index + 1) % HOURS_PER_LABEL === 0) bar.dataset.label = formatTime(hour).slice(0, "00:00".length);
    return bar;
  });
  updateChildren(getElement("usage-bars"), bars);

  const { runs, failures, cpuTimeMs } = sumUsage(entries);
  updateChildren(getElement("usage-totals"), [
    createFigure(formatCount(runs), "runs"),
    createFigure(formatCount(failures), "failed", failures > 0 ? "error" : ""),
    createFigure(formatElapsed(cpuTimeMs), "CPU time"),
  ]);
}

function createSegment(className: string, fraction: number): HTMLElement {
  const segment = createElement("div", className);
  if (fraction > 0) segment.style.height = `max(2px, ${fraction * 100}%)`;
  return segment;
}

function createFigure(value: string, label: string, className = ""): HTMLElement {
  return createElement("p", "", createElement("b", className, value), createElement("span", "", label));
}
