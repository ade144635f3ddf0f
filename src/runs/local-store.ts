import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { AbortRegistry } from "../core/abort-registry.ts";
import { createRuntimeClosedError, PedelecError } from "../core/errors.ts";
import type { Capacity, Executor } from "../core/executor.ts";
import type { Job, RunHooks, RunOutcome, RunRecord } from "../core/run.ts";
import {
  hasEnded,
  type Retention,
  type RunList,
  type RunQuery,
  type RunStore,
  type RunStoreRole,
  type StoredRun,
  type Submission,
  type SubmissionExecutor,
  type UsageEntry,
  type UsageQuery,
} from "../core/run-store.ts";
import type { Stats, StatsOptions } from "../core/stats.ts";
import { toRunError } from "../scheduler/errors.ts";
import { ActiveRun } from "./active-run.ts";
import { DatabaseClient } from "./database-client.ts";
import { createUnrecordedRunError } from "./errors.ts";
import { RunRecorder } from "./recorder.ts";
import { toRunInfo, toStoredOutcome } from "./snapshot.ts";
import { SubmittedRuns } from "./submitted-runs.ts";

export interface LocalRunStoreOptions {
  /** The real path of the state directory. */
  home: string;
  capacity: Capacity;
  retention?: Retention;
}

const RUN_STORE_DIRECTORY = "runs-v1";
/** How soon a process sees what another did: a change of state, a cancellation, or its death. */
const SYNC_INTERVAL_MS = 250;

/** The run store in the state directory. It decorates the local Executor, in order to record and cancel its runs. */
export class LocalRunStore implements RunStore, Executor {
  readonly #executor: Executor;
  readonly #database: DatabaseClient;
  readonly #recorder: RunRecorder;
  readonly #submittedRuns: SubmittedRuns;
  readonly #callerSignals = new AbortRegistry<ActiveRun>(abortRuns);
  /** The functions that end a wait of `getRun`, by the signal that triggers them. */
  readonly #waitSignals = new AbortRegistry<() => void>((callbacks) => {
    for (const callback of callbacks) callback();
  });
  readonly #pendingSubmissions = new Set<Promise<unknown>>();
  #role: RunStoreRole = "client";
  #adoptsRuns = false;
  #syncTimer: NodeJS.Timeout | undefined;
  #syncPromise: Promise<void> | undefined;
  #prunePromise: Promise<void> | undefined;
  #initialSync: Promise<void> | undefined;
  #closePromise: Promise<void> | undefined;

  constructor(executor: Executor, { home, capacity, retention }: LocalRunStoreOptions) {
    const settings = { directory: join(home, RUN_STORE_DIRECTORY), ownerId: randomUUID() };
    const database = new DatabaseClient(settings);
    const recorder = new RunRecorder(database);
    this.#executor = executor;
    this.#database = database;
    this.#recorder = recorder;
    this.#submittedRuns = new SubmittedRuns({ ...settings, database, recorder, capacity, retention });
    executor.onRun((record) => {
      const run = recorder.activeRuns.get(record.runId);
      if (run) run.record = record;
    });
  }

  setSubmissionExecutor(execute: SubmissionExecutor): void {
    this.#submittedRuns.execute = execute;
  }

  /** For a service, rejects if the store is unusable for any reason but a full disk. */
  async setRole(role: RunStoreRole, onError?: (error: PedelecError) => void): Promise<void> {
    this.#role = role;
    this.#recorder.onError = onError;
    if (role !== "service") return;
    this.#submittedRuns.isService = true;
    await this.#submittedRuns.register().catch((error: PedelecError) => {
      if (!error.details?.diskFull) throw error;
      onError?.(error);
    });
    this.#adoptsRuns = true;
    this.#startSyncTimer();
  }

  execute(job: Job, hooks: RunHooks): Promise<RunOutcome> {
    if (hooks.onDispatch) return this.#executor.execute(job, hooks);
    if (this.#closePromise) return Promise.reject(createRuntimeClosedError());
    if (this.#role !== "service") return this.#executor.execute(job, hooks);
    const recordingError = this.#recorder.getRecordingError();
    return recordingError ? Promise.reject(recordingError) : this.#executeAndRecord(job, hooks);
  }

  onRun(listener: (record: RunRecord) => void): () => void {
    return this.#executor.onRun((record) => {
      const run = this.#closePromise && this.#recorder.activeRuns.get(record.runId);
      if (!run || !this.#submittedRuns.isWithdrawn(run, record.errorCode)) listener(record);
    });
  }

  getStats(options: StatsOptions): Promise<Stats> {
    return this.#executor.getStats(options);
  }

  async submit(submission: Submission): Promise<string> {
    // After the first synchronization, so that it queues behind the runs that were submitted before a restart.
    const runId = this.#open(true).then(() => this.#submittedRuns.submit(submission));
    this.#pendingSubmissions.add(runId);
    return runId.finally(() => this.#pendingSubmissions.delete(runId));
  }

  async getRun(runId: string, waitMs: number, signal?: AbortSignal): Promise<StoredRun | undefined> {
    const deadline = performance.now() + waitMs;
    await this.#open(true);
    for (;;) {
      const remainingMs = deadline - performance.now();
      const isLastAttempt = remainingMs <= 0 || signal?.aborted;
      const activeRun = this.#recorder.activeRuns.get(runId);
      if (!activeRun) {
        const run = await this.#database.read("readRun", runId);
        if (!run || hasEnded(run) || isLastAttempt) return run;
      } else if (isLastAttempt || activeRun.isSettled) return this.#readActiveRun(activeRun);
      if (signal?.aborted) continue;
      await this.#waitForChange(activeRun, activeRun ? remainingMs : Math.min(remainingMs, SYNC_INTERVAL_MS), signal);
    }
  }

  async listRuns(query: RunQuery): Promise<RunList> {
    await this.#open(false);
    await this.#recorder.saveChanges();
    return this.#database.read("listRuns", query);
  }

  async cancelRun(runId: string): Promise<void> {
    await this.#open(false);
    const run = this.#recorder.activeRuns.get(runId);
    if (run) return run.cancel();
    await this.#database.write("requestCancellation", runId);
  }

  async getUsage(query: UsageQuery): Promise<UsageEntry[]> {
    await this.#open(false);
    if (this.#recorder.writeError) await this.#recorder.saveChanges();
    // The totals would omit the runs that are not written yet.
    if (this.#recorder.writeError) throw this.#recorder.writeError;
    return this.#database.read("readUsage", query);
  }

  close(drainMs: number): Promise<void> {
    this.#submittedRuns.isClosing = true;
    // A client that has not used the store closes its Executor synchronously.
    this.#closePromise ??= this.#syncTimer
      ? Promise.resolve().then(() => this.#drainAndClose(drainMs))
      : this.#executor.close(drainMs).finally(() => this.#database.close());
    return this.#closePromise;
  }

  async #executeAndRecord(job: Job, hooks: RunHooks): Promise<RunOutcome> {
    const run = new ActiveRun(job, false);
    const { signal } = hooks;
    if (signal?.aborted) run.controller.abort(signal.reason);
    else if (signal) this.#callerSignals.add(signal, run);
    const onStart = (): void => {
      this.#recorder.recordStart(run, true);
      hooks.onStart?.();
    };
    this.#recorder.addRun(run);
    const outcome = run.end(
      await this.#executor.execute(job, { ...hooks, signal: run.controller.signal, onStart }).catch(toRunError),
    );
    await this.#recorder.recordEnd(run);
    const { unsavedRuns } = this.#recorder;
    if (unsavedRuns.has(run)) await this.#waitForCommitRetry(run);
    if (signal) this.#callerSignals.delete(signal, run);
    if (outcome instanceof PedelecError) throw outcome;
    // A caller that has a result relies on the run being counted after a crash.
    if (unsavedRuns.has(run)) throw createUnrecordedRunError(outcome, this.#recorder.writeError as PedelecError);
    return outcome;
  }

  /** Waits until a retry has committed the end of `run`, for at most its `timeoutMs`. */
  async #waitForCommitRetry(run: ActiveRun): Promise<void> {
    const deadline = performance.now() + run.job.timeoutMs;
    while (this.#recorder.unsavedRuns.has(run) && performance.now() < deadline) {
      if (run.controller.signal.aborted || this.#database.terminalError) return;
      await sleep(SYNC_INTERVAL_MS);
    }
  }

  /** It is answered from memory, so that a result is available even if it cannot be written. */
  async #readActiveRun(run: ActiveRun): Promise<StoredRun> {
    if (run.hasEnded) await run.waitUntilSettled();
    return { ...toRunInfo(run.snapshot), ...toStoredOutcome(run.snapshot) };
  }

  #waitForChange(run: ActiveRun | undefined, timeoutMs: number, signal: AbortSignal | undefined): Promise<void> {
    return new Promise((resolve) => {
      const stopWaiting = (): void => {
        clearTimeout(timer);
        run?.waiters.delete(stopWaiting);
        if (signal) this.#waitSignals.delete(signal, stopWaiting);
        resolve();
      };
      const timer = setTimeout(stopWaiting, Math.ceil(timeoutMs));
      run?.waiters.add(stopWaiting);
      if (signal) this.#waitSignals.add(signal, stopWaiting);
    });
  }

  /** Resolves once the runs of dead processes have been recovered, and adopted if `adoptsRuns`. */
  #open(adoptsRuns: boolean): Promise<void> {
    if (this.#closePromise) return Promise.reject(createRuntimeClosedError());
    if (adoptsRuns && !this.#adoptsRuns && this.#role === "client") {
      this.#adoptsRuns = true;
      this.#initialSync = undefined;
    }
    this.#startSyncTimer();
    // One that is in progress may have begun without `#adoptsRuns`.
    this.#initialSync ??= Promise.resolve(this.#syncPromise).then(() => this.#synchronize());
    return this.#initialSync;
  }

  #startSyncTimer(): void {
    this.#syncTimer ??= setInterval(() => void this.#synchronize(), SYNC_INTERVAL_MS).unref();
  }

  /** It never rejects. A step that fails is repeated by the next call, and requests report the cause themselves. */
  #synchronize(): Promise<void> {
    const ignoreError = (): void => {};
    const synchronize = async (): Promise<void> => {
      await this.#repeatWrite("recoverRuns").catch(ignoreError);
      if (this.#adoptsRuns) await this.#submittedRuns.adoptRuns().catch(ignoreError);
      // Not awaited, because pruning can take long after a limit was lowered.
      if (this.#adoptsRuns)
        this.#prunePromise ??= this.#repeatWrite("pruneRuns")
          .catch(ignoreError)
          .finally(() => {
            this.#prunePromise = undefined;
          });
      await this.#recorder.saveChanges();
      if (this.#recorder.activeRuns.size === 0) return;
      const runIds = await this.#database.read("listCancellationRequests", undefined).catch(() => []);
      for (const runId of runIds) this.#recorder.activeRuns.get(runId)?.cancel();
    };
    this.#syncPromise ??= synchronize().finally(() => {
      this.#syncPromise = undefined;
    });
    return this.#syncPromise;
  }

  /** Repeats an operation that does a bounded part of its work each time. */
  async #repeatWrite(name: "recoverRuns" | "pruneRuns" | "unregister"): Promise<void> {
    while (await this.#database.write(name, undefined));
  }

  async #drainAndClose(drainMs: number): Promise<void> {
    const { activeRuns } = this.#recorder;
    await Promise.allSettled([...this.#pendingSubmissions, this.#initialSync, this.#syncPromise]);
    // A service leaves its queue to its successor, so that a restart interrupts no run that it could have left queued.
    if (this.#role === "service") {
      const queuedRuns = activeRuns.values().filter(({ snapshot }) => snapshot.isDetached && !snapshot.startedAtMs);
      abortRuns([...queuedRuns], undefined);
    }
    await this.#executor.close(drainMs);
    clearInterval(this.#syncTimer);
    await Promise.all([this.#syncPromise, ...activeRuns.values().map((run) => run.waitUntilSettled())]);
    await this.#recorder.saveChanges();
    // If this fails, the next process recovers the runs as it would after a crash.
    if (await this.#submittedRuns.close()) await this.#repeatWrite("unregister").catch(() => {});
    await this.#database.close();
  }
}

/** Newest first, so that no queued run starts in the slot that an earlier cancellation freed. */
function abortRuns(runs: ActiveRun[], reason: unknown): void {
  for (const run of runs.reverse()) run.controller.abort(reason);
}
