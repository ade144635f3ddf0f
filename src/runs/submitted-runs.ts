import { createRuntimeClosedError, deserializeError, PedelecError } from "../core/errors.ts";
import type { Capacity } from "../core/executor.ts";
import { getHostMemoryBytes } from "../core/host-memory.ts";
import { MIB } from "../core/limits.ts";
import { createQueueTimeoutError } from "../core/outcome.ts";
import type { RunOutcome } from "../core/run.ts";
import type { Retention, Submission, SubmissionExecutor } from "../core/run-store.ts";
import { decryptSecrets, encryptSecrets } from "../core/secret-encryption.ts";
import type { QueueLimits } from "../scheduler/admission.ts";
import { resolveQueueLimits } from "../scheduler/limits.ts";
import { ActiveRun } from "./active-run.ts";
import { SubmissionBacklog } from "./admission.ts";
import type { DatabaseSettings } from "./database/database.ts";
import type { QueuedRun } from "./database/submissions.ts";
import type { DatabaseClient } from "./database-client.ts";
import { DispatchFile, getDispatchFilePath } from "./dispatch-file.ts";
import { toStoreError } from "./errors.ts";
import type { RunRecorder } from "./recorder.ts";

/** Fits the largest input. */
const MIN_BACKLOG_BYTES = 128 * MIB;

interface Registration {
  dispatchFile: DispatchFile;
  limits: QueueLimits;
}

export interface SubmittedRunsOptions extends DatabaseSettings {
  database: DatabaseClient;
  recorder: RunRecorder;
  capacity: Capacity;
  /** If it is set, it replaces the limits that the database has. */
  retention: Retention | undefined;
}

/** Accepts, adopts and executes this process's submitted runs. */
export class SubmittedRuns {
  execute: SubmissionExecutor = () => Promise.reject(createRuntimeClosedError());
  isService = false;
  /** From then on, a run that is stopped before its dispatch stays queued in the database. */
  isClosing = false;
  readonly #options: SubmittedRunsOptions;
  readonly #backlog = new SubmissionBacklog();
  #registration: Promise<Registration> | undefined;

  constructor(options: SubmittedRunsOptions) {
    this.#options = options;
  }

  /** Makes this process an owner. It is idempotent, and is tried again after a failure. */
  register(): Promise<Registration> {
    const { database, directory, ownerId, capacity, retention } = this.#options;
    this.#registration ??= database
      .write("register", retention ?? (this.isService ? {} : undefined))
      .then((maxBytes) => {
        const limits = resolveQueueLimits(capacity);
        // Retention never deletes a queued run, so queued runs must leave space for results. They are in memory too.
        limits.bytes = Math.min(limits.bytes, maxBytes / 2, Math.max(MIN_BACKLOG_BYTES, getHostMemoryBytes() / 8));
        return { dispatchFile: new DispatchFile(getDispatchFilePath(directory, ownerId)), limits };
      })
      .catch((error) => {
        this.#registration = undefined;
        throw toStoreError(error, directory);
      });
    return this.#registration;
  }

  async submit({ job, idempotency, useServiceTools }: Submission): Promise<string> {
    const { database, recorder } = this.#options;
    const encryptedSecrets = encryptSecrets(job);
    const request = {
      job: { ...job, secrets: undefined },
      encryptedSecrets,
      useServiceTools,
      isFromService: this.isService,
    };
    const run = new ActiveRun(job, true);
    const { dispatchFile, limits } = await this.register();
    let entryIndex: number | undefined;
    let rejection: PedelecError | undefined;
    this.#backlog.update(job, 1);
    try {
      rejection = recorder.writeError ?? this.#backlog.findViolation(job, limits);
      if (!rejection) entryIndex = dispatchFile.allocateEntry();
    } catch (error) {
      rejection = toStoreError(error, this.#options.directory);
    }
    let isAccepted = false;
    try {
      if (rejection && !idempotency) throw rejection;
      const submission = { snapshot: run.snapshot, request, idempotency, rejection: rejection?.toJSON() };
      const reply = await database.write("insertSubmission", submission);
      if ("error" in reply) throw deserializeError(reply.error);
      isAccepted = reply.runId === job.runId;
      return reply.runId;
    } finally {
      this.#backlog.update(job, -1);
      if (isAccepted) void this.#executeRun(run, dispatchFile, entryIndex, () => ({ job, useServiceTools }));
      else if (entryIndex !== undefined) dispatchFile.releaseEntry(entryIndex);
    }
  }

  /** Takes over the queued runs of processes that have ended. */
  async adoptRuns(): Promise<void> {
    const { dispatchFile } = await this.register();
    while (!this.isClosing) {
      const { runs, codeByHash } = await this.#options.database.write("adoptRuns", this.isService);
      if (runs.length === 0) return;
      for (const queuedRun of runs) this.#resumeRun(queuedRun, codeByHash, dispatchFile);
    }
  }

  /** Whether closing has stopped `run` before its dispatch, so that another process will execute it. */
  isWithdrawn(run: ActiveRun, errorCode: string | undefined): boolean {
    const { isDetached, startedAtMs } = run.snapshot;
    if (!this.isClosing || !isDetached || startedAtMs !== undefined || run.isCancelRequested) return false;
    return errorCode === "DENO_EXECUTION_CANCELLED" || errorCode === "CORE_RUNTIME_UNAVAILABLE";
  }

  /** Returns whether this process was an owner. */
  async close(): Promise<boolean> {
    const registration = await this.#registration?.catch(() => undefined);
    await registration?.dispatchFile.close();
    return registration !== undefined;
  }

  #resumeRun({ snapshot, request }: QueuedRun, codeByHash: Map<string, string>, dispatchFile: DispatchFile): void {
    const { job, encryptedSecrets, useServiceTools } = request;
    for (const module of job.modules ?? []) module.code = codeByHash.get(module.hash) as string;
    const elapsedMs = Math.max(0, Date.now() - Math.floor(snapshot.queuedAtUs / 1000));
    const createSubmission = (): Submission => {
      const queueTimeoutMs = job.queueTimeoutMs && job.queueTimeoutMs - elapsedMs;
      if (queueTimeoutMs !== undefined && queueTimeoutMs <= 0) throw createQueueTimeoutError(job);
      const secrets = encryptedSecrets === undefined ? undefined : decryptSecrets(encryptedSecrets, job.runId);
      return { job: { ...job, queueTimeoutMs, secrets }, useServiceTools };
    };
    const run = new ActiveRun(job, true, snapshot.queuedAtUs);
    void this.#executeRun(run, dispatchFile, undefined, createSubmission, elapsedMs);
  }

  /** `priorQueuedMs` is the time for which the run was queued before this process adopted it. */
  async #executeRun(
    run: ActiveRun,
    dispatchFile: DispatchFile,
    allocatedIndex: number | undefined,
    createSubmission: () => Submission,
    priorQueuedMs = 0,
  ): Promise<void> {
    const { database, directory, recorder } = this.#options;
    const { job } = run;
    let isQueued = false;
    const setQueued = (value: boolean): void => {
      if (value !== isQueued) this.#backlog.update(job, value ? 1 : -1);
      isQueued = value;
    };
    let outcome: RunOutcome | PedelecError;
    recorder.addRun(run);
    setQueued(true);
    try {
      const entryIndex = allocatedIndex ?? dispatchFile.allocateEntry();
      run.onCommit = () => dispatchFile.releaseEntry(entryIndex);
      const onDispatch = (isDispatched: boolean): Promise<void> | undefined => {
        // The lock is gone, so another process may execute the run.
        if (database.terminalError) throw database.terminalError;
        dispatchFile.writeEntry(entryIndex, isDispatched ? job.runId : "");
        recorder.recordStart(run, isDispatched);
        setQueued(!isDispatched);
        // If a power failure lost the entry, the next process would execute the run again.
        if (isDispatched && job.fullAccess) dispatchFile.flushSync();
        return isDispatched && !job.fullAccess ? dispatchFile.flush() : undefined;
      };
      const onStart = (): void => recorder.recordStart(run, true);
      outcome = await this.execute(createSubmission(), { signal: run.controller.signal, onDispatch, onStart });
      outcome = { ...outcome, queuedMs: outcome.queuedMs + priorQueuedMs };
    } catch (error) {
      outcome = toStoreError(error, directory);
    }
    setQueued(false);
    if (outcome instanceof PedelecError && this.isWithdrawn(run, outcome.code)) return recorder.removeRun(run);
    run.record &&= { ...run.record, queuedMs: run.record.queuedMs + priorQueuedMs };
    run.end(outcome);
    await recorder.recordEnd(run);
  }
}
