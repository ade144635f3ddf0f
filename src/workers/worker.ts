import type { PedelecError } from "../core/errors.ts";
import type { JsonText } from "../core/json-text.ts";
import type { FileChange } from "../core/run.ts";
import { trace } from "../core/trace.ts";
import type { WorkerHandle, WorkerTask } from "../core/workers.ts";
import { getProtectedPaths } from "../workspace/protected-paths.ts";
import { getJournalName } from "./change-journal.ts";
import { InFlightRun } from "./in-flight-run.ts";
import { encodeFrame, encodeFrameHead, readMessages } from "./io/channel.ts";
import { GuestRequests } from "./io/guest-requests.ts";
import { OutputRouter } from "./io/output-router.ts";
import { ToolCalls } from "./io/tool-calls.ts";
import { FetchCommands } from "./network/fetch-commands.ts";
import type { NetworkSettings } from "./network/run-network.ts";
import type { Exit } from "./process/child.ts";
import { classifyExit, createRunLostError, createStartupError } from "./process/exit-errors.ts";
import type { GuestProcess } from "./process/guest-process.ts";
import type { WorkerSpec } from "./process/launch.ts";
import { SPAWNED_BASELINE_MB, type UsageSample, type Watched } from "./process/watchdog.ts";
import { readChanges } from "./run-files/changes.ts";
import type { WorkerDirectory } from "./run-files/worker-directory.ts";
import { DiskSpace } from "./usage/disk-space.ts";
import { UsageMonitor } from "./usage/usage-monitor.ts";
import {
  Flag,
  type GuestMessage,
  type JobMessage,
  MAX_THROWN_TEXT_LENGTH,
  RESTORE_FAILED_EXIT_CODE,
  type RunDelimiter,
} from "./wire.ts";
import { DirectoryVerifier, getHiddenDirectory } from "./workspace-directory.ts";

/**
 * - `starting`: it accepts runs, and its guest has not reported yet.
 * - `ready`: it accepts and executes runs.
 * - `draining`: it finishes the runs that have begun, and is then killed.
 * - `killed`: the signal is sent.
 * - `exited`: the process has exited, and every run is settled or requeued.
 */
type WorkerState = "starting" | "ready" | "draining" | "killed" | "exited";

const TRANSITIONS: Record<WorkerState, readonly WorkerState[]> = {
  starting: ["ready", "draining", "killed", "exited"],
  ready: ["draining", "killed", "exited"],
  draining: ["killed", "exited"],
  killed: ["exited"],
  exited: [],
};

export interface WorkerEvents {
  onReady(worker: Worker): void;
  /** `failure` is set when Deno could not start. */
  onExit(worker: Worker, reason: string, failure: PedelecError | undefined): void;
}

export interface WorkerOptions {
  /** The Workspace directory's device and inode when the process was started. */
  directoryId: string;
  home: string;
  /** Absent for the runtime's own jobs. The worker removes it when it exits. */
  workerDirectory?: WorkerDirectory;
  isTrial?: boolean;
  /** Absent for the workers that run our own scripts. */
  network?: NetworkSettings;
}

const MAX_RETAINED_MB = 32;
/** The pages that a fork has of its own before any script runs. */
const FORK_BASELINE_MB = 6;
/** Its page tables and socket buffers. */
const FORK_KERNEL_MB = 2;
const UNRESPONSIVE_TIMEOUT_MS = 2000;
/** How often a run may be sent again after a worker ended before beginning it. */
const MAX_REQUEUE_ATTEMPTS = 8;
const MAX_THROWN_ERROR_CHARACTERS = 2 ** 21;
const requeueAttempts = new WeakMap<WorkerTask, number>();

/** One Deno process, from its start to its exit. It trusts nothing that the guest sends. */
export class Worker implements WorkerHandle, Watched {
  readonly spec: WorkerSpec;
  readonly process: GuestProcess;
  readonly exited: Promise<void>;
  /** What the guest reported when it became ready. */
  runtimeInfo: Extract<GuestMessage, { type: "ready" }> | undefined;
  /** As the watchdog last saw it. */
  isComputing = true;
  readonly #directory: DirectoryVerifier;
  readonly #workerDirectory: WorkerDirectory | undefined;
  readonly #events: WorkerEvents;
  readonly #output: OutputRouter;
  readonly #usage: UsageMonitor;
  readonly #requests: GuestRequests;
  readonly #tools: ToolCalls | undefined;
  readonly #fetchCommands: FetchCommands | undefined;
  readonly #maxRetainedMb: number;
  /** Without a checkpoint, only a `reuse` instance can serve a second run. */
  readonly #isSingleRun: boolean;
  /** In the order sent, until each is settled or requeued. */
  readonly #runs: InFlightRun[] = [];
  #state: WorkerState = "starting";
  /** Why it stopped accepting runs, and whether that was the guest's fault. */
  #exitCause: { reason: string; isGuestError: boolean } | undefined;
  #sequence = 0;
  #outbox = "";
  /** Frames that have a trailer, and those before them. They precede `#outbox`. */
  readonly #outboxChunks: JsonText[] = [];
  #isFlushScheduled = false;
  #unresponsiveSince: number | undefined;

  constructor(guest: GuestProcess, spec: WorkerSpec, options: WorkerOptions, events: WorkerEvents) {
    const { workspace, readOnly, maxMemoryMb, dedicated, threadId, reuse } = spec;
    const { channel, toolAnswers, checkpoints } = guest;
    this.spec = { workspace, readOnly, maxMemoryMb, dedicated, threadId, reuse };
    this.process = guest;
    this.#directory = new DirectoryVerifier(workspace, options.directoryId, () => this.#flush());
    this.#workerDirectory = options.workerDirectory;
    this.#events = events;
    this.#maxRetainedMb = Math.min(MAX_RETAINED_MB, maxMemoryMb / 4);
    this.#isSingleRun = dedicated || (!checkpoints && !reuse);
    this.#tools = toolAnswers && new ToolCalls(toolAnswers);
    this.#fetchCommands = options.network && new FetchCommands(guest.fetchFrames, this.#runs, options.network);
    const onProtocolError = (): void => this.#handleProtocolError();
    this.#usage = new UsageMonitor(guest, readOnly ? undefined : DiskSpace.get(options.directoryId));
    this.#output = new OutputRouter(guest, this.#runs, {
      onDelimiter: () => this.#advanceRuns(),
      onUsageReport: (report, run) => this.#usage.recordReport(report, run),
      onProtocolError,
    });
    this.#requests = new GuestRequests(guest, this.#runs, onProtocolError);
    readMessages(channel, (message) => this.#handleMessage(message), onProtocolError);
    checkpoints?.onEviction(() => this.drain("checkpoint evicted"));
    this.exited = guest.exited.then((exit) => this.#handleExit(exit));
    const boot = encodeFrame({
      type: "boot",
      marker: [...this.#output.marker],
      workspace,
      readOnly,
      hidden: getHiddenDirectory(workspace, options.home),
      protectedPaths: readOnly ? [] : getProtectedPaths(workspace),
      workerDirectory: options.workerDirectory?.path,
      isSingleRun: this.#isSingleRun,
      hasTools: toolAnswers !== undefined,
      maxRetainedMb: this.#maxRetainedMb,
      verifiesRestores: checkpoints?.verifiesRestores ?? false,
      isTrial: options.isTrial,
    });
    guest.whenConnected(() => channel.write(boot));
  }

  get isOpen(): boolean {
    return this.#isAlive && !(this.#isSingleRun && this.#sequence > 0);
  }

  get isExiting(): boolean {
    return this.#state === "killed" || this.#state === "exited";
  }

  get isReady(): boolean {
    return this.#state === "ready";
  }

  get latestReplyTime(): number {
    return this.#requests.latestReplyTime;
  }

  get wasReused(): boolean {
    return this.#sequence > 1;
  }

  get wasReady(): boolean {
    return this.runtimeInfo !== undefined;
  }

  /** After its exit: it never became ready, though the host was still waiting for that. */
  get exitedBeforeReady(): boolean {
    return !this.wasReady && (this.#exitCause?.isGuestError ?? true);
  }

  /** The memory that earlier runs left in the process: dirty pages, or a `reuse` instance. */
  get retainedMb(): number {
    return Math.min(this.#output.retainedMb, this.spec.reuse ? this.spec.maxMemoryMb : this.#maxRetainedMb);
  }

  /** The memory that the process uses between runs. */
  get idleMb(): number {
    if (!this.process.checkpoints) return SPAWNED_BASELINE_MB + this.retainedMb;
    // A fork reports all of its anonymous pages.
    return Math.max(FORK_BASELINE_MB, this.retainedMb + FORK_KERNEL_MB);
  }

  get baselineMb(): number {
    if (!this.process.checkpoints) return SPAWNED_BASELINE_MB;
    return FORK_BASELINE_MB + (this.spec.reuse ? 0 : this.retainedMb);
  }

  /** The run that it is executing, as far as the host has read. */
  get currentTask(): WorkerTask | undefined {
    return this.#runs[0]?.hasStarted ? this.#runs[0].task : undefined;
  }

  get #isAlive(): boolean {
    return this.#state === "starting" || this.#state === "ready";
  }

  /** `fields` replaces the choice of a checkpoint, for the jobs that build one. */
  send(task: WorkerTask, fields?: Partial<JobMessage>): void {
    const run = new InFlightRun(task, this.#sequence + 1, this.#usage);
    const message = Object.assign(
      run.createMessage(this.#usage.isDiskLow(this.spec.workspace)),
      fields ?? this.process.checkpoints?.selectForJob(task.job),
    );
    if (!message.stdin) this.process.stdin?.end();
    const { trailer } = run;
    if (trailer) {
      this.#outboxChunks.push(this.#outbox + encodeFrameHead(message, trailer), trailer);
      this.#outbox = "";
    } else this.#outbox += encodeFrame(message);
    // Last, so that a job which cannot be encoded leaves no trace.
    this.#sequence++;
    this.#runs.push(run);
    if (this.#isFlushScheduled) return;
    this.#isFlushScheduled = true;
    process.nextTick(() => this.#flush());
  }

  revokePendingTasks(): void {
    const unstartedRuns = this.#revokeClaimTokens();
    // A requeue restarts the first run's deadline, so a guest that claims nothing needs a deadline of its own.
    const unresponsiveMs = performance.now() - (this.#unresponsiveSince ?? Infinity);
    if (unstartedRuns[0]?.hasStarted && unresponsiveMs > UNRESPONSIVE_TIMEOUT_MS) this.kill("unresponsive");
    this.#requeueRuns(unstartedRuns);
  }

  stop(task: WorkerTask, error: PedelecError): void {
    const run = this.#runs.find((other) => other.task === task);
    if (!run) return;
    run.error ??= error;
    const unstartedRuns = this.#revokeClaimTokens();
    if (this.#runs.at(-1) === run) this.#usage.recordStop(run);
    // Once a later run has begun, this one is over, and a kill would hit the wrong script.
    if (this.#runs.at(-1) === run || (unstartedRuns[0] === run && error.code === "DENO_EXECUTION_TIMEOUT")) {
      this.kill(error.code);
    }
    this.#requeueRuns(unstartedRuns);
  }

  checkUsage(sample: UsageSample): void {
    const [run] = this.#runs;
    if (run) void this.#usage.checkRun(run, sample, (error) => this.stop(run.task, error));
  }

  /** Stops the run that the process is really executing, which may be ahead of what the host has read. */
  stopLatest(error: PedelecError): void {
    const unstartedRuns = this.#revokeClaimTokens();
    const latest = this.#runs.at(-1);
    if (latest) {
      latest.error ??= error;
      this.#usage.recordStop(latest);
    }
    this.kill(error.code);
    this.#requeueRuns(unstartedRuns);
  }

  /** A run in progress gets `RUN_LOST`, unless it was stopped first. */
  kill(reason: string): void {
    this.#transition("killed", reason);
  }

  /** Kills it for something that it did. Before it is ready, that is a failed start, which a retry would repeat. */
  killWithError(reason: string): void {
    this.#transition("killed", reason, true);
  }

  /** Accepts no more runs. `createError` is for a run that has been requeued too often. */
  drain(
    reason: string,
    createError = (): PedelecError => createRunLostError(`no worker could begin it (${reason})`),
  ): void {
    if (!this.#isAlive) return;
    const unstartedRuns = this.#revokeClaimTokens();
    this.#recordRequeueAttempt(unstartedRuns, createError);
    this.#transition("draining", reason);
    this.#requeueRuns(unstartedRuns);
  }

  /** The only place where the state changes. A transition that the table does not list is ignored. */
  #transition(state: WorkerState, reason?: string, isGuestError = false): void {
    if (!TRANSITIONS[this.#state].includes(state)) return;
    trace?.("worker %d: %s -> %s %s", this.process.pid, this.#state, state, reason ?? "");
    this.#state = state;
    if (reason !== undefined) this.#exitCause ??= { reason, isGuestError };
    if (state === "ready") {
      this.#events.onReady(this);
      this.#flush();
    } else if (state === "draining") this.#killIfDrained();
    else if (state === "killed") this.process.kill();
  }

  #killIfDrained(): void {
    if (this.#state === "draining" && this.#runs.length === 0) this.#transition("killed");
  }

  /** Sends a tick's jobs in one write, after one check of the Workspace directory. */
  #flush(): void {
    this.#isFlushScheduled = false;
    if (!(this.#outbox || this.#outboxChunks.length) || !(this.process.checkpoints ? this.isReady : this.#isAlive))
      return;
    const isUnchanged = this.#directory.isUnchanged(this.#sequence);
    if (isUnchanged === undefined) return;
    if (!isUnchanged) return this.drain("Workspace replaced");
    try {
      this.process.claimTokens.issue(this.#sequence);
    } catch (error) {
      return this.drain("no claim tokens", () => createStartupError({ failure: (error as Error).message }, ""));
    }
    if (this.#outboxChunks.length > 0)
      for (const chunk of this.#outboxChunks.splice(0)) this.process.channel.write(chunk);
    if (this.#outbox) this.process.channel.write(this.#outbox);
    this.#outbox = "";
    // The scheduler never revokes a run that is alone, which would wait here until its timeout.
    if (this.#unresponsiveSince !== undefined) {
      const revokeIfUnresponsive = (): unknown => this.#unresponsiveSince !== undefined && this.revokePendingTasks();
      setTimeout(revokeIfUnresponsive, 1.1 * UNRESPONSIVE_TIMEOUT_MS).unref();
    }
    this.#advanceRuns();
  }

  /** Removes and returns the runs that the guest has not claimed. */
  #revokeClaimTokens(): InFlightRun[] {
    if (this.#state === "exited") return [];
    const claimedSequence = this.process.claimTokens.revoke(this.#sequence);
    this.#outboxChunks.length = 0;
    this.#outbox = "";
    const firstIndex = this.#runs.findIndex((run) => run.sequence > claimedSequence);
    const unstartedRuns = firstIndex < 0 ? [] : this.#runs.splice(firstIndex);
    if (unstartedRuns[0]?.hasStarted) this.#unresponsiveSince ??= performance.now();
    return unstartedRuns;
  }

  /** Keeps a run from starting workers forever. One that waited behind a started run is not the cause. */
  #recordRequeueAttempt([first]: InFlightRun[], createError: () => PedelecError): void {
    if (!first || this.#runs.length > 0) return;
    const attemptCount = (requeueAttempts.get(first.task) ?? 0) + 1;
    requeueAttempts.set(first.task, attemptCount);
    if (attemptCount > MAX_REQUEUE_ATTEMPTS) first.error ??= createError();
  }

  #requeueRuns(unstartedRuns: InFlightRun[]): void {
    for (const run of unstartedRuns.reverse()) {
      if (run.error) run.task.onEnd(run.createResult(run.error));
      else run.task.onRequeue();
    }
  }

  #handleMessage(message: GuestMessage): void {
    if (message.type === "ready" && !this.wasReady) {
      this.runtimeInfo = message;
      this.#transition("ready");
    } else if (message.type === "retiring") {
      if (typeof message.reason !== "string") return this.#handleProtocolError();
      this.#transition("draining", message.reason.slice(0, 80));
    } else if (message.type === "returned" || message.type === "threw") {
      const run = this.#runs.find(({ sequence }) => sequence === message.sequence);
      if (!run || !(typeof message.text === "string" || message.text instanceof Uint8Array))
        return this.#handleProtocolError();
      if (message.type === "returned") run.value = message.text;
      else {
        run.thrown = message.text.slice(0, MAX_THROWN_TEXT_LENGTH);
        const { error } = message;
        if (typeof error === "string" && error.length <= MAX_THROWN_ERROR_CHARACTERS) run.thrownError = error;
      }
    } else if (message.type === "tool") {
      const task = this.#runs.find(({ sequence }) => sequence === message.sequence)?.task;
      if (!this.#tools?.accept(message, task)) return this.#handleProtocolError();
    } else if (message.type === "fetch") {
      if (!this.#fetchCommands?.accept(message)) return this.#handleProtocolError();
    } else void this.#requests.handleRequest(message);
    this.#advanceRuns();
  }

  #handleProtocolError(): void {
    this.killWithError("broke the protocol");
  }

  /** Reports the start of the first run, and the end of each that is complete. */
  #advanceRuns(): void {
    for (let run = this.#runs[0]; run && this.wasReady; run = this.#runs[0]) {
      if (!run.hasStarted) {
        run.hasStarted = true;
        run.task.onStart();
      } else if (run.isComplete) {
        this.#runs.shift();
        this.#killIfDrained();
        this.#unresponsiveSince = undefined;
        const { exitCode, flags } = run.delimiters.stdout as RunDelimiter;
        const hasTempDirectory = (flags & Flag.HasTempDirectory) !== 0;
        const removal = hasTempDirectory ? this.#workerDirectory?.consumeEntry(`${run.sequence}`) : undefined;
        this.#endRun(run, exitCode, this.#collectChanges(run), removal);
      } else return;
    }
  }

  #collectChanges({ task: { job }, sequence }: InFlightRun): Promise<FileChange[] | undefined> | undefined {
    if (!job.trackChanges) return undefined;
    return this.#workerDirectory?.consumeEntry(getJournalName(sequence), (path) => readChanges(path, job.workspace));
  }

  /** The slot is free at once. Only the run's caller waits for `changes`, and for the `removal` of its temporary files. */
  #endRun(
    run: InFlightRun,
    exitStatus: number | PedelecError,
    changes: Promise<FileChange[] | undefined> | undefined,
    removal: Promise<unknown> | undefined,
  ): void {
    const result = run.createResult(exitStatus);
    if (changes || removal) result.finalization = Promise.resolve(changes).finally(() => removal);
    run.task.onEnd(result);
  }

  /** Returns the removal of the worker's directory, if that is still in progress. */
  #handleExit(exit: Exit): Promise<void> | undefined {
    const stderrTail = this.#output.end();
    const unstartedRuns = this.#revokeClaimTokens();
    const wasKilled = !this.#isAlive || exit.signal === "SIGKILL";
    this.#transition("exited");
    this.process.claimTokens.close();
    const { reason, isGuestError = false } = this.#exitCause ?? {};
    const createStartError = (): PedelecError =>
      createStartupError(isGuestError ? { failure: `it ${reason}` } : exit, stderrTail);
    this.#recordRequeueAttempt(unstartedRuns, createStartError);
    // A fork that fails says nothing of whether Deno can start, so its runs are sent again.
    const hasFailed = !this.wasReady && !this.process.checkpoints && (!wasKilled || isGuestError);
    const failure = hasFailed ? createStartError() : undefined;
    if (failure) for (const run of unstartedRuns) run.error ??= failure;
    trace?.("worker %d exited with %j %s", this.process.pid, exit, stderrTail);
    this.#events.onExit(this, reason ?? (failure ? "failed to start" : describeExit(exit, this.#runs.length)), failure);
    this.#requeueRuns(unstartedRuns);
    const startedRuns = this.#runs.splice(0);
    const changes = startedRuns.map((run) => this.#collectChanges(run));
    const removal = this.#workerDirectory?.remove();
    for (const [index, run] of startedRuns.entries()) {
      const exitStatus = run.applyProvisionalEnd() ?? classifyExit(exit, stderrTail, this.spec.maxMemoryMb);
      this.#endRun(run, exitStatus, changes[index], removal);
    }
    return removal;
  }
}

function describeExit({ signal, exitCode }: Exit, runCount: number): string {
  return signal ?? (exitCode === RESTORE_FAILED_EXIT_CODE && runCount === 0 ? "restore failed" : "exited");
}
