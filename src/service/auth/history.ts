import type { Executor } from "../../core/executor.ts";
import type { Job, RunHooks, RunKind, RunOutcome, RunRecord } from "../../core/run.ts";
import type { Stats } from "../../core/stats.ts";
import { applyTransition, RunCounters } from "../../scheduler/counters.ts";
import { type Grant, getGrantKey } from "../tokens.ts";
import { RunEventLog } from "./run-event-log.ts";
import { RunMetrics } from "./run-metrics.ts";

export interface FailedRun extends RunRecord {
  /** The time at which the run ended, in ISO 8601. */
  at: string;
}

interface ActiveRun {
  kind: RunKind;
  submittedAt: number;
  hasStarted: boolean;
}

interface ScopeStats {
  counters: RunCounters;
  metrics: RunMetrics;
  failures: FailedRun[];
  /** Keyed by run id. */
  activeRuns: Map<string, ActiveRun>;
}

const MAX_SCOPES = 10_000;
const MAX_FAILURES = 50;
const MAX_LATENCY_SAMPLES = 128;

/** Run statistics for each Workspace and Thread, so that a scoped token sees only its own runs. */
export class RunHistory {
  readonly eventLog: RunEventLog = new RunEventLog();
  readonly startedAt: string = new Date().toISOString();
  readonly #metrics = new RunMetrics();
  /** Keyed by Workspace path or Thread id, which cannot collide. In LRU order. */
  readonly #scopes = new Map<string, ScopeStats>();
  readonly #failures: FailedRun[] = [];
  #mostRecentKey: string | undefined;
  /** Grows while scopes with active runs cannot be evicted, so that not every insertion scans the whole map. */
  #evictionThreshold = MAX_SCOPES;

  addRecord(record: RunRecord): void {
    const failure = record.exitCode === 0 ? undefined : { ...record, at: new Date().toISOString() };
    if (failure) appendFailure(this.#failures, failure);
    this.#metrics.addRecord(record);
    recordRunEnd(this.#getOrCreateScope(record.workspace), record, failure);
    if (record.threadId !== undefined) recordRunEnd(this.#getOrCreateScope(record.threadId), record, failure);
    this.eventLog.append(record);
  }

  /** Returns the failures that `grant` may see, newest first. */
  getFailures(grant: Grant): FailedRun[] {
    const key = getGrantKey(grant);
    return [...(key === undefined ? this.#failures : this.#getOrCreateScope(key).failures)].reverse();
  }

  getMetrics(grant: Grant): RunMetrics {
    const key = getGrantKey(grant);
    return key === undefined ? this.#metrics : this.#getOrCreateScope(key).metrics;
  }

  /** Counts a run as queued or running until it ends. */
  trackRun(job: Job, hooks: RunHooks, executor: Executor): Promise<RunOutcome> {
    const activeRun: ActiveRun = { kind: job.kind, submittedAt: performance.now(), hasStarted: false };
    const workspaceRuns = this.#getOrCreateScope(job.workspace).activeRuns.set(job.runId, activeRun);
    const threadRuns =
      job.threadId === undefined
        ? undefined
        : this.#getOrCreateScope(job.threadId).activeRuns.set(job.runId, activeRun);
    const onStart = (): void => {
      activeRun.hasStarted = true;
      hooks.onStart?.();
    };
    const onCheck = (isChecking: boolean): void => {
      activeRun.hasStarted = isChecking;
    };
    const untrackRun = (): void => {
      workspaceRuns.delete(job.runId);
      threadRuns?.delete(job.runId);
    };
    const outcome = executor.execute(job, job.check ? { ...hooks, onStart, onCheck } : { ...hooks, onStart });
    // A closing Executor rejects a run without emitting a record.
    outcome.catch(untrackRun);
    return outcome;
  }

  /** Worker counts are zero, because workers are shared between scopes. */
  getStats(key: string): Stats {
    const { counters, activeRuns } = this.#getOrCreateScope(key);
    const stats = counters.getStats({});
    let oldestQueuedMs = 0;
    for (const { kind, submittedAt, hasStarted } of activeRuns.values()) {
      for (const counts of [stats, stats.byKind[kind]])
        applyTransition(counts, undefined, hasStarted ? "running" : "queued");
      if (!hasStarted) oldestQueuedMs ||= performance.now() - submittedAt;
    }
    return { ...stats, oldestQueuedMs, workers: { total: 0, idle: 0, started: 0, retired: {} } };
  }

  #getOrCreateScope(key: string): ScopeStats {
    const scope = this.#scopes.get(key) ?? createScopeStats();
    if (key === this.#mostRecentKey) return scope;
    this.#mostRecentKey = key;
    this.#scopes.delete(key);
    if (this.#scopes.size >= this.#evictionThreshold) this.#evictIdleScopes();
    this.#scopes.set(key, scope);
    return scope;
  }

  #evictIdleScopes(): void {
    for (const [key, { activeRuns }] of this.#scopes) {
      if (activeRuns.size === 0) this.#scopes.delete(key);
      if (this.#scopes.size < MAX_SCOPES * 0.9) break;
    }
    this.#evictionThreshold = Math.max(MAX_SCOPES, this.#scopes.size * 1.1);
  }
}

function createScopeStats(): ScopeStats {
  return {
    counters: new RunCounters(MAX_LATENCY_SAMPLES),
    metrics: new RunMetrics(),
    failures: [],
    activeRuns: new Map(),
  };
}

/** Synchronous, so that `getStats` never counts a run as both active and ended. */
function recordRunEnd(
  { counters, metrics, failures, activeRuns }: ScopeStats,
  record: RunRecord,
  failure?: FailedRun,
): void {
  activeRuns.delete(record.runId);
  counters.recordTransition(record, undefined, record.errorCode ? "failed" : "completed");
  counters.recordResult(record);
  metrics.addRecord(record);
  if (failure) appendFailure(failures, failure);
}

function appendFailure(failures: FailedRun[], failure: FailedRun): void {
  if (failures.push(failure) > MAX_FAILURES) failures.shift();
}
