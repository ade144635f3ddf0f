import type { PedelecError } from "../core/errors.ts";
import type { ActiveRun } from "./active-run.ts";
import type { DatabaseClient } from "./database-client.ts";

/** Bounds the time that the event loop spends serializing one write. */
const MAX_SNAPSHOTS_PER_WRITE = 500;
/**
 * A commit costs far more than a row. So while this many runs are active, an ended one waits for others to share its
 * commit, for a fraction of the time that it was queued. A run that did not queue is not delayed.
 */
const MIN_ACTIVE_RUNS_TO_DELAY = 16;
const COMMIT_DELAY_RATIO = 1 / 3;
const MAX_COMMIT_DELAY_MS = 20;

/**
 * Writes the states of this process's runs to the database. An end is written at once. Other changes are written only
 * by `saveChanges`, so a short run costs one row.
 */
export class RunRecorder {
  readonly activeRuns = new Map<string, ActiveRun>();
  /** The ended runs whose commit failed. They stay in `activeRuns`. */
  readonly unsavedRuns = new Set<ActiveRun>();
  /** Why the latest commit failed, while there are `unsavedRuns`. */
  writeError: PedelecError | undefined;
  onError: ((error: PedelecError) => void) | undefined;
  readonly #database: DatabaseClient;
  readonly #changedRuns = new Set<ActiveRun>();
  #endedRuns: ActiveRun[] = [];
  #commitDeadline = Infinity;
  #commitTimer: NodeJS.Timeout | undefined;

  constructor(database: DatabaseClient) {
    this.#database = database;
  }

  /** Returns `writeError` if even a record without an outcome cannot be committed. */
  getRecordingError(): PedelecError | undefined {
    return this.writeError && this.#listUnsavedAttachedRuns(1).length > 0 ? this.writeError : undefined;
  }

  addRun(run: ActiveRun): void {
    this.activeRuns.set(run.job.runId, run);
    if (!run.snapshot.isDetached) this.#changedRuns.add(run);
  }

  /** Forgets a run without changing its row. */
  removeRun(run: ActiveRun): void {
    this.activeRuns.delete(run.job.runId);
    this.#changedRuns.delete(run);
    run.settle();
  }

  recordStart(run: ActiveRun, hasStarted: boolean): void {
    run.snapshot.startedAtMs = hasStarted
      ? Math.max(Date.now(), Math.floor(run.snapshot.queuedAtUs / 1000))
      : undefined;
    this.#changedRuns.add(run);
  }

  /** Resolves once the end is committed, or the commit has failed and is left to `saveChanges`. */
  recordEnd(run: ActiveRun): Promise<void> {
    this.#changedRuns.delete(run);
    // An outcome can be large, and gets a write of its own, which may fail alone.
    if (run.snapshot.isDetached) void this.#commitEnds([run]);
    else this.#scheduleCommit(run);
    return run.waitUntilSettled();
  }

  /** Writes the changes that precede this call, and retries the commits that failed. It never rejects. */
  async saveChanges(): Promise<void> {
    this.#flushEndedRuns();
    for (let remainingCount = this.unsavedRuns.size; remainingCount > 0;) {
      // Records first, so that an outcome which does not fit on the disk does not block them.
      const attachedRuns = this.#listUnsavedAttachedRuns(MAX_SNAPSHOTS_PER_WRITE);
      const runs = attachedRuns.length > 0 ? attachedRuns : [...this.unsavedRuns.values().take(1)];
      if (runs.length === 0 || !(await this.#commitEnds(runs))) break;
      remainingCount -= runs.length;
    }
    for (let remainingCount = this.#changedRuns.size; remainingCount > 0; remainingCount -= MAX_SNAPSHOTS_PER_WRITE) {
      const runs = [...this.#changedRuns.values().take(MAX_SNAPSHOTS_PER_WRITE)];
      if (runs.length === 0) return;
      for (const run of runs) this.#changedRuns.delete(run);
      try {
        // Copies, because a run may end before the batch is sent.
        await this.#database.write(
          "saveSnapshots",
          runs.map(({ snapshot }) => ({ ...snapshot })),
        );
      } catch {
        for (const run of runs) if (!run.hasEnded && this.activeRuns.has(run.job.runId)) this.#changedRuns.add(run);
        return;
      }
    }
  }

  #listUnsavedAttachedRuns(limit: number): ActiveRun[] {
    const attachedRuns = this.unsavedRuns.values().filter((run) => !run.snapshot.isDetached);
    return [...attachedRuns.take(limit)];
  }

  #scheduleCommit(run: ActiveRun): void {
    const delayMs = Math.min(MAX_COMMIT_DELAY_MS, (run.snapshot.record.queuedMs ?? 0) * COMMIT_DELAY_RATIO);
    const endedCount = this.#endedRuns.push(run);
    const activeCount = this.activeRuns.size - this.unsavedRuns.size;
    // Callers refill the queue only once they have their results, so most of the active runs must not be held.
    const isBatchFull = endedCount >= Math.min(MAX_SNAPSHOTS_PER_WRITE, activeCount / 4);
    if (delayMs < 1 || isBatchFull || activeCount < MIN_ACTIVE_RUNS_TO_DELAY) return this.#flushEndedRuns();
    const deadline = performance.now() + delayMs;
    if (deadline >= this.#commitDeadline) return;
    clearTimeout(this.#commitTimer);
    this.#commitDeadline = deadline;
    this.#commitTimer = setTimeout(() => this.#flushEndedRuns(), Math.floor(delayMs));
  }

  #flushEndedRuns(): void {
    clearTimeout(this.#commitTimer);
    this.#commitDeadline = Infinity;
    if (this.#endedRuns.length > 0) void this.#commitEnds(this.#endedRuns);
    this.#endedRuns = [];
  }

  /** Resolves to whether the commit succeeded. */
  async #commitEnds(runs: ActiveRun[]): Promise<boolean> {
    try {
      await this.#database.write(
        "saveSnapshots",
        runs.map(({ snapshot }) => snapshot),
      );
    } catch (error) {
      if (!this.writeError) this.onError?.(error as PedelecError);
      this.writeError = error as PedelecError;
      for (const run of runs) {
        // Moved to the end, so that the next retry begins with other runs.
        this.unsavedRuns.delete(run);
        if (this.activeRuns.has(run.job.runId)) this.unsavedRuns.add(run);
        run.settle();
      }
      return false;
    }
    for (const run of runs) {
      this.unsavedRuns.delete(run);
      if (this.activeRuns.has(run.job.runId)) run.onCommit?.();
      this.removeRun(run);
    }
    if (this.unsavedRuns.size === 0) this.writeError = undefined;
    return true;
  }
}
