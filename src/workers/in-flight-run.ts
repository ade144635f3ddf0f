import { randomUUID } from "node:crypto";
import type { Readable, Writable } from "node:stream";
import type { PedelecError } from "../core/errors.ts";
import { decodeJsonText, type JsonText } from "../core/json-text.ts";
import { MAX_INLINE_JSON_LENGTH } from "../core/limits.ts";
import type { OutputStream } from "../core/run.ts";
import type { TaskResult, WorkerTask } from "../core/workers.ts";
import { collectOutput, OutputCapture } from "./io/output-capture.ts";
import { getStdinMode } from "./io/stdin.ts";
import type { RunNetwork } from "./network/run-network.ts";
import { type ReportSource, RunUsage } from "./usage/run-usage.ts";
import { DELIMITER_BYTES, Flag, type JobMessage, type RunDelimiter } from "./wire.ts";

/** A task that was sent to a worker. Its result arrives on up to three descriptors, in any order. */
export class InFlightRun {
  readonly task: WorkerTask;
  readonly sequence: number;
  readonly delimiters: Partial<Record<OutputStream, RunDelimiter>> = { stdout: undefined, stderr: undefined };
  readonly usage: RunUsage;
  readonly fetchToken: string | undefined;
  /** Present once the script has called `fetch`. */
  network: RunNetwork | undefined;
  hasStarted = false;
  /** Present once the guest has requested the run's input. */
  stdin: Writable | undefined;
  /** Read so far from stdout and stderr. */
  outputBytes = 0;
  value: JsonText | undefined;
  thrown: string | undefined;
  thrownError: string | undefined;
  #stdout: OutputCapture | undefined;
  #stderr: OutputCapture | undefined;
  #error: PedelecError | undefined;
  #provisionalEnd: RunDelimiter | undefined;
  #isSettled = false;
  #pausedSources: Set<Readable> | undefined;

  constructor(task: WorkerTask, sequence: number, reports: ReportSource) {
    this.usage = new RunUsage(task.job, reports);
    this.task = task;
    this.sequence = sequence;
    this.fetchToken = task.job.allowNet?.length ? `#${randomUUID()}` : undefined;
  }

  /** The error that it was stopped with. */
  get error(): PedelecError | undefined {
    return this.#error;
  }

  /** A stopped run must not wait for its reader: its worker's exit is seen only once the output has been read. */
  set error(error: PedelecError) {
    this.#error = error;
    this.#resumeOutput();
  }

  /** A large input, which `createMessage` omits. */
  get trailer(): JsonText | undefined {
    const { input } = this.task.job;
    return input !== undefined && input.length > MAX_INLINE_JSON_LENGTH ? input : undefined;
  }

  createMessage(isDiskLow: boolean): JobMessage {
    const { script, file, args, input, reuse, format, env, trackChanges } = this.task.job;
    const modules = this.task.job.modules?.length
      ? this.task.job.modules.map(({ name, hash }) => ({ name, hash }))
      : undefined;
    return {
      type: "job",
      sequence: this.sequence,
      script,
      file,
      args: args.length > 0 ? args : undefined,
      input: input === undefined || this.trailer ? undefined : decodeJsonText(input),
      format,
      env,
      stdin: getStdinMode(this.task),
      trackChanges,
      reuse,
      isDiskLow: isDiskLow || undefined,
      fetchToken: this.fetchToken,
      modules,
      toolNames: this.task.job.toolNames,
    };
  }

  recordProvisionalEnd(delimiter: RunDelimiter): void {
    // Only one is expected, and its bytes are not a write to a file.
    if (!this.#provisionalEnd) this.outputBytes += DELIMITER_BYTES;
    this.#provisionalEnd = delimiter;
  }

  /** For a run whose process has exited. Returns its exit code, if the script had finished before that. */
  applyProvisionalEnd(): number | undefined {
    if (this.#provisionalEnd && !this.delimiters.stdout) this.usage.recordEnd(this.#provisionalEnd);
    return this.#provisionalEnd?.exitCode;
  }

  /** Some part of its end has arrived. */
  get hasEnded(): boolean {
    return this.#isSettled || this.delimiters.stdout !== undefined || this.delimiters.stderr !== undefined;
  }

  get isComplete(): boolean {
    const { stdout, stderr } = this.delimiters;
    if (!stdout || !stderr) return false;
    return !(stdout.flags & Flag.HasAnswer) || this.value !== undefined || this.thrown !== undefined;
  }

  /** Pauses `source` while the run's `onOutput` applies backpressure. */
  write(stream: OutputStream, bytes: Buffer, source?: Readable): void {
    this.outputBytes += bytes.length;
    if (stream === "stdout") this.#stdout ??= this.#createCapture(stream);
    else this.#stderr ??= this.#createCapture(stream);
    const drained = (stream === "stdout" ? this.#stdout : this.#stderr)?.push(bytes);
    if (!(drained instanceof Promise) || !source || this.#error) return;
    this.#pausedSources ??= new Set();
    this.#pausedSources.add(source.pause());
    void drained.then(() => this.#pausedSources?.delete(source) && source.resume());
  }

  #resumeOutput(): void {
    for (const source of this.#pausedSources ?? []) source.resume();
    this.#pausedSources = undefined;
  }

  /** `exitStatus` is the exit code, or the error for a run that has none. */
  createResult(exitStatus: number | PedelecError): TaskResult {
    this.#resumeOutput();
    this.#isSettled = true;
    this.network?.close();
    this.stdin?.destroy();
    const output = collectOutput(this.#stdout, this.#stderr);
    const usage = this.usage.getUsage();
    // The timer can fire after the script has finished, but before the host has read the delimiters.
    const isSpuriousTimeout = this.isComplete && this.error?.code === "DENO_EXECUTION_TIMEOUT";
    if (this.error && !isSpuriousTimeout) return { output, usage, error: this.error };
    if (typeof exitStatus !== "number") return { output, usage, error: exitStatus };
    const limitError = this.usage.findExceededLimit(this.outputBytes);
    if (limitError) return { output, usage, error: limitError };
    const waited = ((this.delimiters.stdout?.flags ?? 0) & Flag.Waited) !== 0;
    return {
      output,
      usage,
      exitCode: exitStatus,
      value: this.value,
      thrown: this.thrown,
      thrownError: this.thrownError,
      waited,
      durationMs: this.delimiters.stdout?.durationMs,
    };
  }

  #createCapture(stream: OutputStream): OutputCapture {
    return new OutputCapture(stream, this.task.job.maxOutputBytes, this.task.hooks.onOutput, this.task.job.passthrough);
  }
}
