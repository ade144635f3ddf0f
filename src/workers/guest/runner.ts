import { createDelimiter, Flag, type JobMessage, MAX_THROWN_TEXT_LENGTH, type RunDelimiter } from "../wire.ts";
import type { Channel } from "./channel.ts";
import { formatThrown } from "./errors/format.ts";
import { formatModuleFrame } from "./errors/positions.ts";
import { serializeThrown } from "./errors/serialize.ts";
import { formatErrorHeader } from "./errors/stack.ts";
import { dispatchLoad, dispatchUnload, hasGlobalListeners, installUncaughtHandlers } from "./errors/uncaught.ts";
import { hasOpenWorkers, releaseEventSources, retainEventSources } from "./event-sources.ts";
import { interceptMethod } from "./intercept.ts";
import type { Linker } from "./linker/linker.ts";
import { LoadFailure } from "./linker/load-failure.ts";
import type { Module } from "./linker/vm.ts";
import type { HostTransport } from "./network/host-transport.ts";
import { NativeError, NativeTypeError, promiseThen, slice } from "./primordials.ts";
import { finishJournal } from "./run-context/change-journal.ts";
import { applyJobContext } from "./run-context/run-context.ts";
import { isTempDirectoryReserved } from "./run-context/temp-directory.ts";
import { getProcessTime, resetClockOrigin, setMainModule } from "./run-identity.ts";
import {
  apply,
  core,
  getOwnPropertyDescriptor,
  internals,
  isObject,
  nodeProcess,
  type PropertyBag,
  scheduleImmediate,
} from "./runtime.ts";
import { hasReferencedTimers, releaseTimers, retainTimers } from "./timers.ts";
import type { ToolBridge } from "./tools/module.ts";

/** How a process gets its jobs, and what follows each: a restore in a fork, and an exit in a spawned process. */
export interface Lifecycle {
  /** Blocks until a job is claimed. */
  takeJob(): JobMessage;
  /** Comes when the script's imports are known, and before any of it has run. */
  onMainCompiled(job: JobMessage): void;
  /** Has the host write the job's input to descriptor 0. */
  connectStdin(job: JobMessage): void;
  /** Ends a `reuse` call, whose state stays in the process. */
  reportRun(delimiter: RunDelimiter): void;
  /** Ends a run, and discards its state. It returns only from a warm-up run. */
  finishRun(delimiter: RunDelimiter): void;
  /** Ends a run by ending its process. */
  exitProcess(delimiter: RunDelimiter): never;
}

/** `evaluating` until the main module, and a `call` of it, have settled; then `draining` until nothing is pending. */
type Phase = "idle" | "evaluating" | "draining";

const globalObject = globalThis as PropertyBag;
const { queueMicrotask, RangeError: NativeRangeError } = globalThis;
const { parse, stringify } = JSON;
const getExitCode = getOwnPropertyDescriptor(Deno, "exitCode")?.get as () => number;
const { exit } = Deno;
const emitProcessEvent = nodeProcess.emit;
const UNLOAD_DISPATCHED = Symbol.for("Deno.isUnloadDispatched");
/** Resets `RegExp.$1` and its relatives. */
const resetLastMatch = RegExp.prototype.exec.bind(/(?:)/, "");
const MAX_RESULT_CHARACTERS = 32 * 2 ** 20;

/** Ends the process as an uncaught error does, without the `unload` event. */
export function abortProcess(exitCode: number): never {
  globalObject[UNLOAD_DISPATCHED] = true;
  return exit(exitCode);
}

/** Whether a script could observe the events with which Deno ends a process. */
function hasExitListeners(): boolean {
  const { emit, _events: listeners } = nodeProcess as unknown as { emit: unknown; _events?: PropertyBag };
  return hasGlobalListeners() || emit !== emitProcessEvent || !!listeners?.exit || !!listeners?.beforeExit;
}

/** Runs jobs. A run ends where its process would: when the event loop drains, at an uncaught error, or at `Deno.exit`. */
export class Runner {
  readonly #channel: Channel;
  readonly #linker: Linker;
  readonly #tools: ToolBridge;
  readonly #fetchTransport: HostTransport;
  readonly #lifecycle: Lifecycle;
  #phase: Phase = "idle";
  #job: JobMessage | undefined;
  /** The main module of a `reuse` call, which the next call gets too. */
  #instance: Module | undefined;
  #startTime = 0;
  #flags = 0;
  #isLoadEventDue = false;
  readonly #connectStdin = (job: JobMessage): void => this.#lifecycle.connectStdin(job);

  constructor(
    channel: Channel,
    linker: Linker,
    tools: ToolBridge,
    fetchTransport: HostTransport,
    lifecycle: Lifecycle,
  ) {
    this.#channel = channel;
    this.#linker = linker;
    this.#tools = tools;
    this.#fetchTransport = fetchTransport;
    this.#lifecycle = lifecycle;
  }

  /** The first job is taken once the guest's own module has finished, and the event loop has drained. */
  install(): void {
    const { dispatchProcessBeforeExitEvent, dispatchProcessExitEvent } = internals;
    internals.dispatchProcessBeforeExitEvent = () => {
      if (this.#job && !this.#keepsState()) return dispatchProcessBeforeExitEvent();
      if (this.#job) this.#endRun();
      for (this.#runNextJob(); this.#canSkipEventLoop(); this.#runNextJob()) this.#endRun();
      return true;
    };
    internals.dispatchProcessExitEvent = () => {
      dispatchProcessExitEvent();
      this.#finishRun(getExitCode());
    };
    interceptMethod(Deno, "exit", (_original, _self, args) => this.#exitRun(args[0]));
    // Deno's own `close` calls its internal `exit`, which would end the process.
    interceptMethod(globalThis, "close", () =>
      queueMicrotask(() => core.createSystemTimer(() => this.#exitRun(0), 0, true)),
    );
    installUncaughtHandlers({
      onRejection: (reason) => this.#fail(`Uncaught (in promise) ${formatThrown(reason)}`, reason),
      onException: (error) => this.#fail(`Uncaught ${formatThrown(error)}`, error),
      onDrained: () => {
        if (this.#phase === "evaluating") this.#failStalledRun();
        if (this.#job && !hasExitListeners()) this.#endRun();
        // An instance that lives on is not being unloaded.
        return !this.#keepsState();
      },
    });
  }

  #keepsState(): boolean {
    return this.#job?.isWarmUp === true || this.#keepsInstance();
  }

  #keepsInstance(): boolean {
    return this.#job?.reuse === true && getExitCode() === 0 && !hasOpenWorkers();
  }

  #canSkipEventLoop(): boolean {
    if (this.#phase !== "draining" || this.#flags & Flag.Waited || this.#fetchTransport.wasUsed) return false;
    return !core.immediateQueue.head && !core.eventLoopHasMoreWork() && !hasExitListeners();
  }

  #runNextJob(): void {
    // Checkpoints are saved and resumed inside this microtask. The microtasks that a checkpoint's modules have queued
    // therefore run after the script's own evaluation, as they would without it.
    queueMicrotask(() => this.#startJob(this.#lifecycle.takeJob()));
    core.runMicrotasks();
    if (this.#phase === "evaluating") this.#isLoadEventDue = true;
    else if (this.#phase === "draining") this.#dispatchLoadOnce();
  }

  #startJob(job: JobMessage): void {
    this.#job = job;
    this.#phase = "evaluating";
    this.#flags = 0;
    this.#isLoadEventDue = false;
    this.#startTime = getProcessTime();
    this.#tools.startRun(job);
    this.#fetchTransport.startRun(job.fetchToken);
    const main = this.#instance ?? this.#linkMain(job);
    if (!main) return;
    applyJobContext(job, this.#connectStdin);
    const evaluation = this.#linker.evaluateMain();
    if (hasReferencedTimers()) this.#flags |= Flag.Waited;
    promiseThen(
      job.input === undefined ? evaluation : this.#callDefaultExport(main, evaluation, job),
      () => this.#onSettled(),
      (error) => {
        this.#onSettled();
        throw error;
      },
    );
  }

  #linkMain(job: JobMessage): Module | undefined {
    try {
      const { url, path } = this.#linker.compileMain(job);
      this.#lifecycle.onMainCompiled(job);
      setMainModule(url, path, job.args ?? []);
      const main = this.#linker.linkMain();
      resetLastMatch();
      resetClockOrigin();
      return main;
    } catch (error) {
      if (LoadFailure.isInstance(error)) this.#fail(error.toString(), error.toError());
      else this.#fail(formatThrown(error), error);
      return undefined;
    }
  }

  #onSettled(): void {
    this.#phase = "draining";
    if (this.#isLoadEventDue && hasGlobalListeners()) scheduleImmediate(() => this.#dispatchLoadOnce());
  }

  #dispatchLoadOnce(): void {
    if (!this.#instance) dispatchLoad();
  }

  async #callDefaultExport(main: Module, evaluation: Promise<void>, { sequence, input }: JobMessage): Promise<void> {
    await evaluation;
    const target = (main.namespace as { default?: unknown }).default;
    if (typeof target !== "function") throw new NativeTypeError("The script must export a function as its default.");
    const result = apply(target, undefined, input ? [parse(input)] : []);
    if (hasReferencedTimers()) this.#flags |= Flag.Waited;
    const text = stringify(await result) ?? "";
    if (text.length > MAX_RESULT_CHARACTERS) throw new NativeRangeError("The result is larger than 32 MiB of JSON.");
    this.#channel.postValue(sequence, text);
    this.#flags |= Flag.HasAnswer;
    releaseTimers();
    releaseEventSources();
  }

  #exitRun(exitCode: unknown): void {
    if (typeof exitCode === "number") core.ops.op_set_exit_code(exitCode);
    if (!globalObject[UNLOAD_DISPATCHED]) dispatchUnload();
    this.#finishRun(getExitCode());
  }

  #failStalledRun(): void {
    const message = "Top-level await promise never resolved";
    const position = this.#linker.findStalledAwait((code) => this.#channel.sendRequest({ type: "findAwaits", code }));
    this.#fail(message + formatModuleFrame(position), new NativeError(message));
  }

  #fail(report: string, thrown: unknown): void {
    const job = this.#job;
    core.print(`error: ${report}\n`, true);
    // The guest's own set-up failed, and it must never serve a run.
    if (!job) abortProcess(1);
    if ((job.input !== undefined || !job.isWarmUp) && !(this.#flags & Flag.HasAnswer)) {
      const isCall = job.input !== undefined;
      const formatText = (): string =>
        isObject(thrown) && "message" in thrown ? formatErrorHeader(thrown) : formatThrown(thrown);
      this.#channel.post({
        type: "threw",
        sequence: job.sequence,
        text: isCall ? slice(formatText(), 0, MAX_THROWN_TEXT_LENGTH) : "",
        error: serializeThrown(thrown, isCall),
      });
      this.#flags |= Flag.HasAnswer;
    }
    if (!job.isWarmUp) this.#finishRun(1);
    this.#phase = "draining";
  }

  /** Ends a run whose event loop has drained. It returns only if the run's state is kept. */
  #endRun(): void {
    const job = this.#job as JobMessage;
    const exitCode = getExitCode();
    if (this.#keepsInstance()) {
      if (job.trackChanges) finishJournal();
      this.#lifecycle.reportRun(this.#createDelimiter(exitCode));
      this.#instance = this.#linker.linkMain();
    } else {
      this.#finishRun(exitCode);
      this.#linker.reset();
    }
    if (job.input !== undefined && this.#flags & Flag.HasAnswer) retainTimers();
    retainEventSources();
    this.#job = undefined;
    this.#phase = "idle";
  }

  #finishRun(exitCode: number): void {
    if (this.#job?.trackChanges) finishJournal();
    if (isTempDirectoryReserved()) this.#flags |= Flag.HasTempDirectory;
    // An answer that is still due would reach the next run.
    if (this.#tools.hasOpenCalls()) {
      this.#channel.post({ type: "retiring", reason: "ended with a tool call pending" });
      this.#lifecycle.exitProcess(this.#createDelimiter(exitCode));
    }
    this.#lifecycle.finishRun(this.#createDelimiter(exitCode));
  }

  #createDelimiter(exitCode: number): RunDelimiter {
    const flags = this.#flags | (this.#tools.wasCalled || this.#fetchTransport.wasUsed ? Flag.Waited : 0);
    const durationMs = getProcessTime() - this.#startTime;
    return createDelimiter(this.#job?.sequence ?? 0, flags, exitCode, durationMs);
  }
}
