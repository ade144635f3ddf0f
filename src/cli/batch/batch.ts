import { setMaxListeners } from "node:events";
import { PedelecError } from "../../core/errors.ts";
import { createIntegerValidator } from "../../core/validators.ts";
import { RunSubmitter } from "../../sdk/run-submitter.ts";
import { createEmbeddedMounter } from "../../service/embedded/service.ts";
import type { Config } from "../config.ts";
import { withService } from "../connect.ts";
import type { RunFlags } from "../run.ts";
import { getRunSettings } from "../run-settings.ts";
import { toPedelecError } from "../terminal/output.ts";
import { cancelOnSignal, getOutputStream } from "../terminal/process.ts";
import { InFlightWindow } from "./in-flight-window.ts";
import { type InvalidJob, type Job, parseJob } from "./job.ts";
import { ResultWriter } from "./results.ts";
import { StartedJobs } from "./resume.ts";
import { JobRunner } from "./runner.ts";
import { JobSource } from "./source.ts";

export interface BatchFlags extends Partial<RunFlags> {
  reuse?: boolean;
  strict?: boolean;
  inFlight?: number;
  resume?: string;
}

const DEFAULT_IN_FLIGHT = 256;
const RESUME_ADVICE = "--resume with the file of results runs the jobs that never started.";

/** Resolves to the exit code. */
export async function runBatch(target: string, flags: BatchFlags, config: Config): Promise<number> {
  const { workspace = ".", module: runtimeModules, check, readOnly, reuse, strict } = flags;
  const inFlight = flags.inFlight ?? Math.max(DEFAULT_IN_FLIGHT, 2 * (config.maxConcurrentRuns ?? 0));
  const controller = new AbortController();
  const { signal } = controller;
  setMaxListeners(0, signal);
  const stdout = getOutputStream("stdout");
  const window = new InFlightWindow(createIntegerValidator(1)(inFlight, "--in-flight"), stdout, signal);
  const results = new ResultWriter(stdout);
  const source = new JobSource(target);
  const startedJobs = flags.resume === undefined ? new StartedJobs() : await StartedJobs.load(flags.resume);
  stdout.on("error", (error) => controller.abort(`its results cannot be written (${error.message})`));

  // The window already bounds an embedded pool's queue.
  const { maxQueuedRuns, maxQueuedRunsPerWorkspace, ...serviceConfig } = config;
  const runtimeError = await withService(serviceConfig, async (service) => {
    const defaults = {
      workspace,
      runtimeModules,
      reuse,
      options: { ...config.limits, ...getRunSettings(flags, config), check, readOnly },
    };
    const submitter = new RunSubmitter(service, createEmbeddedMounter({ home: config.home }));
    const runner = new JobRunner(service, submitter, defaults, signal);
    // A wrong URL, token or Workspace fails once, instead of once for each line.
    await (flags.workspace === undefined ? service.stats({}) : runner.openWorkspace("."));
    const stopProgress = await startProgress(results, source);
    const dispatcher = new JobDispatcher(runner, window, results, signal);
    const cancel = (): void => controller.abort("it was interrupted");
    await cancelOnSignal(cancel, () => dispatcher.runAll(source, startedJobs)).finally(stopProgress);
    return dispatcher.runtimeError;
  });

  await results.finish();
  const { resultCount, failedCount } = results;
  if (signal.aborted) {
    const message = `The batch stopped after ${resultCount} results, because ${signal.reason}. ${RESUME_ADVICE}`;
    throw new PedelecError("DENO_EXECUTION_CANCELLED", message);
  }
  if (failedCount > 0) process.stderr.write(`pedelec: ${failedCount} of ${resultCount} jobs failed.\n`);
  if (startedJobs.failedCount > 0) process.stderr.write(`pedelec: ${startedJobs.failedCount} earlier jobs failed.\n`);
  if (runtimeError) {
    const message = `The runtime was unavailable for some jobs. ${runtimeError.message} ${RESUME_ADVICE}`;
    throw new PedelecError(runtimeError.code, message);
  }
  return strict && failedCount + startedJobs.failedCount > 0 ? 1 : 0;
}

/** Submits jobs in input order while the window has capacity, and writes their results. */
class JobDispatcher {
  /** The first error that was the runtime's fault and not the job's. */
  runtimeError: PedelecError | undefined;
  readonly #runner: JobRunner;
  readonly #window: InFlightWindow;
  readonly #results: ResultWriter;
  readonly #signal: AbortSignal;

  constructor(runner: JobRunner, window: InFlightWindow, results: ResultWriter, signal: AbortSignal) {
    this.#runner = runner;
    this.#window = window;
    this.#results = results;
    this.#signal = signal;
  }

  /** Skips the jobs in `startedJobs`. One that matches only by id is decided last, when all exact matches are known. */
  async runAll(source: JobSource, startedJobs: StartedJobs): Promise<void> {
    const deferredJobs: [Job | InvalidJob, length: number][] = [];
    try {
      for await (const lines of source.read(this.#signal)) {
        for (const line of lines) {
          if (this.#signal.aborted) return;
          const [job, length] = [parseJob(line), line.text?.length ?? 0];
          if (startedJobs.takeExactMatch(job.label)) source.skippedCount++;
          else if (startedJobs.hasIdMatch(job.label)) deferredJobs.push([job, length]);
          else await this.#submit(job, length);
        }
      }
      for (const [job, length] of deferredJobs) {
        if (startedJobs.takeIdMatch(job.label)) source.skippedCount++;
        else await this.#submit(job, length);
      }
    } finally {
      await this.#window.waitUntilEmpty();
    }
  }

  /** Resolves once the job is submitted, so that jobs keep their order and their files are read one at a time. */
  async #submit(job: Job | InvalidJob, lineLength: number): Promise<void> {
    await this.#window.waitForCapacity();
    if (this.#signal.aborted) return;
    let hasStarted = false;
    const fail = (error: unknown): void => this.#reportError(job, toPedelecError(error), hasStarted);
    if ("error" in job) return fail(job.error);
    const request = await this.#runner.createRequest(job).catch(fail);
    if (!request) return;
    const completion = this.#runner
      .run(request, () => (hasStarted = true), job.runtimeModules)
      .then((outcome) => this.#results.writeOutcome(job.label, outcome))
      .catch(fail);
    void this.#window.track(lineLength + (request.file ? request.script.length : 0), completion);
  }

  #reportError({ label }: Job | InvalidJob, error: PedelecError, hasStarted: boolean): void {
    // A lost run may have started without a start event reaching this process.
    const started = hasStarted || error.code === "RUN_LOST";
    // An interrupted batch leaves a queued job without a result, like the lines that it never read.
    if (this.#signal.aborted && !started && error.code === "DENO_EXECUTION_CANCELLED") return;
    // The batch cancels only through its signal, so any other cancellation is a service that is shutting down.
    const isShutdown = error.code === "DENO_EXECUTION_CANCELLED" && !this.#signal.aborted;
    if (isShutdown || isRuntimeUnavailable(error) || isRuntimeUnavailable(error.cause)) this.runtimeError ??= error;
    this.#results.writeError(label, error, started);
  }
}

function isRuntimeUnavailable(error: unknown): boolean {
  return error instanceof PedelecError && ["CORE_RUNTIME_UNAVAILABLE", "DENO_RUNTIME_UNAVAILABLE"].includes(error.code);
}

async function startProgress(results: ResultWriter, source: JobSource): Promise<() => void> {
  if (!process.stderr.isTTY) return () => {};
  return (await import("./progress.ts")).showProgress(results, source.createProgressEstimator());
}
