import { PedelecError } from "../core/errors.ts";
import { createCancelledError, createRunRecord, describeFailure } from "../core/outcome.ts";
import type { Job, RunOutcome, RunRecord } from "../core/run.ts";
import { CANCEL_REASON } from "../core/run-store.ts";
import type { RunSnapshot } from "./snapshot.ts";

let lastQueuedAtUs = 0;

/** A run that this process owns, until its end is committed. */
export class ActiveRun {
  readonly job: Job;
  readonly snapshot: RunSnapshot;
  readonly controller = new AbortController();
  /** What the Executor reported. */
  record: RunRecord | undefined;
  isCancelRequested = false;
  /** Whether its end has been committed, the first attempt at that has failed, or it was left to another process. */
  isSettled = false;
  /** Called when it becomes settled. */
  readonly waiters = new Set<() => void>();
  /** Called once the run's end is committed. */
  onCommit: (() => void) | undefined;

  /** `queuedAtUs` is given for a run that another process accepted. */
  constructor(job: Job, isDetached: boolean, queuedAtUs: number = getNextQueuedAtUs()) {
    const { runId, kind, workspace, threadId, labels, scopedToken } = job;
    this.job = job;
    this.snapshot = {
      record: {
        runId,
        kind,
        workspace,
        ...(threadId && { threadId }),
        ...(labels && { labels }),
        ...(scopedToken && { scopedToken }),
      },
      isDetached,
      queuedAtUs,
    };
  }

  get hasEnded(): boolean {
    return this.snapshot.endedAtMs !== undefined;
  }

  settle(): void {
    this.isSettled = true;
    for (const waiter of this.waiters) waiter();
    this.waiters.clear();
  }

  async waitUntilSettled(): Promise<void> {
    if (!this.isSettled) await new Promise<void>((resolve) => this.waiters.add(resolve));
  }

  cancel(): void {
    if (this.controller.signal.aborted) return;
    this.isCancelRequested = true;
    this.controller.abort();
  }

  /** Completes the snapshot. Returns `outcome`, or an error that gives the real cause of a cancellation. */
  end(outcome: RunOutcome | PedelecError): RunOutcome | PedelecError {
    const { snapshot } = this;
    const endedAtMs = Math.max(Date.now(), Math.floor(snapshot.queuedAtUs / 1000));
    let record = this.record;
    if (outcome instanceof PedelecError) {
      if (this.isCancelRequested && outcome.code === "DENO_EXECUTION_CANCELLED") {
        outcome = new PedelecError(outcome.code, createCancelledError(CANCEL_REASON).message, {
          details: outcome.details,
        });
        record &&= { ...record, failure: describeFailure(outcome) };
      }
      // The Executor reports nothing for a run that it never admitted, nor for a failure after the script's end.
      if (record?.errorCode !== outcome.code) {
        const { queuedMs = Math.max(0, endedAtMs - snapshot.queuedAtUs / 1000), durationMs = 0 } = record ?? {};
        record = createRunRecord(this.job, outcome, { queuedMs, durationMs });
      }
    }
    snapshot.record = record ?? createRunRecord(this.job, outcome, { queuedMs: 0, durationMs: 0 });
    snapshot.endedAtMs = endedAtMs;
    if (snapshot.isDetached)
      snapshot.outcome = outcome instanceof PedelecError ? { error: outcome.toJSON() } : { result: outcome };
    return outcome;
  }
}

function getNextQueuedAtUs(): number {
  lastQueuedAtUs = Math.max(lastQueuedAtUs + 1, Date.now() * 1000);
  return lastQueuedAtUs;
}
