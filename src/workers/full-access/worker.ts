import type { Socket } from "node:net";
import type { PedelecError } from "../../core/errors.ts";
import type { WorkerHandle, WorkerTask } from "../../core/workers.ts";
import { InFlightRun } from "../in-flight-run.ts";
import { readMessages } from "../io/channel.ts";
import { writeStdin } from "../io/stdin.ts";
import { ToolCalls } from "../io/tool-calls.ts";
import type { Exit } from "../process/child.ts";
import { appendStderrTail, classifyExit, createStartupError } from "../process/exit-errors.ts";
import type { SpawnedProcess } from "../process/guest-process.ts";
import { SPAWNED_BASELINE_MB, type UsageSample, type Watched } from "../process/watchdog.ts";
import { UsageMonitor } from "../usage/usage-monitor.ts";
import { createDelimiter, MAX_THROWN_TEXT_LENGTH } from "../wire.ts";

/** The worker of one Full Access run. Its process is spawned with the job, so it never accepts or requeues another. */
export class FullAccessWorker implements WorkerHandle, Watched {
  readonly process: SpawnedProcess;
  readonly spec: { maxMemoryMb: number };
  readonly exited: Promise<void>;
  readonly wasReady = true;
  readonly baselineMb = SPAWNED_BASELINE_MB;
  readonly idleMb = SPAWNED_BASELINE_MB;
  isOpen = true;
  isComputing = true;
  readonly #usage: UsageMonitor;
  #run: InFlightRun | undefined;
  #stderrTail: Buffer = Buffer.alloc(0);

  constructor(process: SpawnedProcess, maxMemoryMb: number, onExit: () => void) {
    this.process = process;
    this.spec = { maxMemoryMb };
    this.#usage = new UsageMonitor(process, undefined);
    const tools = new ToolCalls(process.toolAnswers as Socket);
    const handleProtocolError = (): void => this.kill();
    readMessages(
      process.channel,
      (message) => {
        if (message.type === "returned" || message.type === "threw") this.#recordAnswer(message.type, message.text);
        else if (message.type !== "tool" || !tools.accept(message, this.#run?.task)) handleProtocolError();
      },
      handleProtocolError,
    );
    process.stdout.on("data", (bytes: Buffer) => this.#run?.write("stdout", bytes));
    process.stderr.on("data", (bytes: Buffer) => {
      this.#stderrTail = appendStderrTail(this.#stderrTail, bytes);
      this.#run?.write("stderr", bytes);
    });
    this.exited = process.exited.then((exit) => {
      this.isOpen = false;
      onExit();
      this.#handleExit(exit);
    });
  }

  get currentTask(): WorkerTask | undefined {
    return this.#run?.task;
  }

  send(task: WorkerTask): void {
    this.#run = new InFlightRun(task, 1, this.#usage);
    if (this.process.stdin) writeStdin(task, this.process.stdin);
    if (this.process.pid) process.nextTick(() => task.onStart());
  }

  revokePendingTasks(): void {}

  stop(_task: WorkerTask, error: PedelecError): void {
    this.stopLatest(error);
  }

  checkUsage(sample: UsageSample): void {
    if (this.#run) void this.#usage.checkRun(this.#run, sample, (error) => this.stopLatest(error));
  }

  stopLatest(error: PedelecError): void {
    if (this.#run && this.isOpen) this.#usage.recordStop(this.#run);
    if (this.#run) this.#run.error ??= error;
    this.kill();
  }

  kill(): void {
    this.isOpen = false;
    this.process.kill();
  }

  #recordAnswer(type: "returned" | "threw", text: unknown): void {
    if (!this.#run || typeof text !== "string") return this.kill();
    if (type === "returned") this.#run.value = text;
    else this.#run.thrown = text.slice(0, MAX_THROWN_TEXT_LENGTH);
  }

  #handleExit(exit: Exit): void {
    const run = this.#run;
    if (!run) return;
    this.#run = undefined;
    // The process exited normally, so a timeout that fired afterwards is spurious.
    if (exit.exitCode !== undefined) {
      const delimiter = createDelimiter(run.sequence, 0, exit.exitCode, 0);
      Object.assign(run.delimiters, { stdout: delimiter, stderr: delimiter });
    }
    const { maxMemoryMb } = this.spec;
    const exitStatus = exit.failure
      ? createStartupError(exit, "")
      : classifyExit(exit, this.#stderrTail.toString(), maxMemoryMb);
    run.task.onEnd(run.createResult(exitStatus));
  }
}
