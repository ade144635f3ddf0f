import { AggregatorRegistry, Registry } from "prom-client";
import type { Percentiles, Stats } from "../../core/stats.ts";
import type { Histogram, RunMetrics } from "../../service/auth/run-metrics.ts";

export const METRICS_CONTENT_TYPE: string = Registry.PROMETHEUS_CONTENT_TYPE;

interface Sample {
  value: number;
  labels: Record<string, string>;
  /** Default: the name of its metric. */
  metricName?: string;
}

/** Renders a snapshot in Prometheus's text format. Label cardinality is bounded. */
export function renderMetrics(stats: Stats, runMetrics: RunMetrics): Promise<string> {
  const metrics: object[] = [];
  const addSamples = (name: string, type: string, help: string, values: Sample[]): void => {
    metrics.push({ name: `pedelec_${name}`, type, help, values, aggregator: "first" });
  };
  const addMetric = (name: string, help: string, values: number | Record<string, number>, label = ""): void =>
    addSamples(
      name,
      name.endsWith("_total") ? "counter" : label === "quantile" ? "summary" : "gauge",
      help,
      typeof values === "number"
        ? [{ value: values, labels: {} }]
        : Object.entries(values).map(([key, value]) => ({ value, labels: { [label]: key } })),
    );
  const addHistogram = (name: string, help: string, histogram: Histogram): void =>
    addSamples(name, "histogram", help, getHistogramSamples(`pedelec_${name}`, histogram));
  const { agent, direct } = stats.byKind;
  const countByKind = (name: keyof typeof agent): Record<string, number> => ({
    agent: agent[name],
    direct: direct[name],
  });
  addMetric("runs_submitted_total", "Runs submitted.", countByKind("submitted"), "kind");
  addMetric("runs_completed_total", "Runs that ended with any exit code.", countByKind("completed"), "kind");
  addMetric("runs_failed_total", "Runs that were refused, stopped or lost.", countByKind("failed"), "kind");
  addMetric("run_errors_total", "Failed runs by their error code.", stats.failedByCode, "code");
  addMetric("run_nonzero_exits_total", "Completed runs with a nonzero exit code.", runMetrics.nonzeroExitCount);
  addMetric("runs_queued", "Runs waiting for a slot.", countByKind("queued"), "kind");
  addMetric("runs_running", "Runs executing.", countByKind("running"), "kind");
  addMetric("oldest_queued_seconds", "How long the oldest queued run has waited.", stats.oldestQueuedMs / 1000);
  addMetric(
    "run_wait_seconds",
    "Time from submission to start, of the latest runs.",
    toQuantiles(stats.waitMs),
    "quantile",
  );
  addMetric(
    "run_duration_seconds",
    "Time from start to end, of the latest runs.",
    toQuantiles(stats.runMs),
    "quantile",
  );
  addHistogram("run_queue_time_seconds", "Time from submission to start.", runMetrics.queueSeconds);
  addHistogram("run_execution_time_seconds", "Time from start to end.", runMetrics.executionSeconds);
  addHistogram("run_cpu_time_seconds", "CPU time of all of a run's threads.", runMetrics.cpuSeconds);
  addHistogram("run_peak_memory_bytes", "The most memory that a run added to its worker.", runMetrics.peakMemoryBytes);
  addMetric("workers", "Worker processes alive.", stats.workers.total);
  addMetric("workers_idle", "Worker processes without a run.", stats.workers.idle);
  addMetric("workers_started_total", "Worker processes started.", stats.workers.started);
  addMetric("workers_retired_total", "Worker processes ended, by reason.", stats.workers.retired, "reason");
  if (stats.nodes) {
    const draining = stats.nodes.filter((node) => node.draining).length;
    const slots = stats.nodes.reduce((sum, node) => sum + node.slots, 0);
    addMetric("nodes", "Nodes in the cluster.", { ready: stats.nodes.length - draining, draining }, "state");
    addMetric("node_slots", "Runs that the ready nodes take at once.", slots);
  }
  // This is prom-client's way to build a registry from values, and not from observations.
  return AggregatorRegistry.aggregate([metrics]).metrics();
}

function getHistogramSamples(name: string, { bounds, bucketCounts, sum }: Histogram): Sample[] {
  let count = 0;
  const buckets = bucketCounts.map((bucketCount, index) => {
    count += bucketCount;
    return { metricName: `${name}_bucket`, labels: { le: String(bounds[index] ?? "+Inf") }, value: count };
  });
  return [
    ...buckets,
    { metricName: `${name}_sum`, labels: {}, value: sum },
    { metricName: `${name}_count`, labels: {}, value: count },
  ];
}

function toQuantiles({ p50, p90, p99, max }: Percentiles): Record<string, number> {
  return { "0.5": p50 / 1000, "0.9": p90 / 1000, "0.99": p99 / 1000, "1": max / 1000 };
}
