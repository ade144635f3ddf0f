import { randomBytes } from "node:crypto";
import type { Socket } from "node:net";
import { lowerPriority } from "../../core/priority.ts";
import type { Job } from "../../core/run.ts";
import { trace } from "../../core/trace.ts";
import type { TaskResult } from "../../core/workers.ts";
import { appendStderrTail } from "../process/exit-errors.ts";
import type { GuestProcess, SpawnedProcess } from "../process/guest-process.ts";
import { type LaunchSettings, launchForkServer } from "../process/launch.ts";
import { Watchdog } from "../process/watchdog.ts";
import { type BuildOrder, BuildReport, FORK_SOCKET_FDS, ForkServerCommand, type RegExpUse } from "../wire.ts";
import { CheckpointAccess } from "./checkpoint-access.ts";
import { type BuildRequest, type Checkpoint, type CheckpointBuilder, CheckpointCache } from "./checkpoint-cache.ts";
import { ForkServerClient } from "./client.ts";
import { Fork } from "./fork.ts";
import { type InternalJob, type InternalJobOptions, runInternalJobs } from "./internal-jobs.ts";
import { parseRegExpReport } from "./regexp-report.ts";
import { createWarmUpDirectory, findSelfTestFailure, SELF_TEST_JOBS, WARM_UP_JOBS } from "./scripts.ts";

/** What all forks of one server have in common. */
export interface ForkServerSpec {
  /** V8's heap limit is fixed when a process starts. */
  maxMemoryMb: number;
  /** A fork's Workspace path replaces a placeholder of this length, so it can be no longer. */
  maxPathBytes: number;
  /** The state directory, if the forks' Workspaces contain it. */
  hidden: string | undefined;
  locale?: string;
  checkpointBudgetMb: number;
}

/** Reports why a server gave no fork. Unless that `isPersistent`, another server may well do better. */
export type FailureListener = (reason: string, isPersistent: boolean) => void;

interface ForkOptions {
  address: Promise<string | undefined>;
  hasTools?: boolean;
  outputFd?: number;
  verifies?: boolean;
  /** Keeps the host's priority. The build of a shared checkpoint competes with all the slow runs that it would speed up. */
  isUrgent?: boolean;
}

type BuildPlan = BuildOrder & { stepCount: number };

const SELF_TEST_TIMEOUT_MS = 10_000;
/** CPU time, so that a loaded machine builds what an idle one does. A stopped trial keeps the steps that it passed. */
const TRIAL_CPU_TIMEOUT_MS = 5000;
/** A profile that is stopped keeps what it has reported. */
const PROFILE_TIMEOUT_MS = 1000;
const BUILD_CPU_TIMEOUT_MS = 20_000;
const BUILD_TIMEOUT_MS = 120_000;

/** A Deno process that forks workers, and holds their checkpoints. */
export class ForkServer implements CheckpointBuilder {
  readonly exited: Promise<void>;
  /** Where forks' sockets connect, once the self-test has passed. Absent if it failed. */
  readonly address: Promise<string | undefined>;
  readonly #settings: LaunchSettings;
  readonly #spec: ForkServerSpec;
  readonly #process: SpawnedProcess;
  readonly #client: ForkServerClient;
  readonly #cache: CheckpointCache;
  readonly #watchdog = new Watchdog();
  readonly #onFailure: FailureListener;
  #stderrTail: Buffer = Buffer.alloc(0);
  #forkCount = 0;
  #latestCheckpointId = 0;
  /** Sockets are matched to forks by their order, so after one is lost no match can be trusted. */
  #isHealthy = true;

  /** `onFailure` is called at most once, and before any fork that waits on this server gives up. */
  constructor(settings: LaunchSettings, spec: ForkServerSpec, onFailure: FailureListener) {
    const placeholder = `/${randomBytes(spec.maxPathBytes).toString("hex")}`.slice(0, spec.maxPathBytes);
    this.#settings = settings;
    this.#spec = spec;
    this.#process = launchForkServer(settings, spec, placeholder);
    this.#onFailure = onFailure;
    this.#client = new ForkServerClient(this.#process, () => this.#fail("the fork server did not answer", true));
    this.#cache = new CheckpointCache(this, spec.checkpointBudgetMb);
    this.#process.stdout.resume();
    this.#process.stderr.on("data", (chunk: Buffer) => {
      this.#stderrTail = appendStderrTail(this.#stderrTail, chunk);
    });
    this.exited = this.#process.exited.then((exit) => trace?.("fork server exited with %j %s", exit, this.#stderrTail));
    this.address = this.#runSelfTest();
  }

  get isUsable(): boolean {
    return this.#client.isAlive && this.#isHealthy;
  }

  get checkpointsMb(): number {
    return this.#cache.sizeMb;
  }

  /** Its forks end with it. */
  get hasForks(): boolean {
    return this.#forkCount > 0;
  }

  /** Forks once there is an address. Until then the process has no ID, and its sockets are not connected. */
  fork(hasTools: boolean): GuestProcess {
    return this.#fork({ hasTools, address: this.address }).process;
  }

  kill(): void {
    this.#isHealthy = false;
    this.#process.kill();
  }

  async build(request: BuildRequest): Promise<Checkpoint | "later" | undefined> {
    const { kind, job, imports, requiresImage } = request;
    const checkpointId = ++this.#latestCheckpointId;
    const directoryPath = kind === "script" ? job.workspace.replace(/\/?$/, "/") : "";
    const plan = await this.#planBuild(request, { checkpointId, kind, imports, directoryPath, requiresImage });
    if (typeof plan !== "object") return plan;
    const [fd = -1] = (await this.#client.sendCommand(ForkServerCommand.CreateFile)) ?? [];
    if (fd < 0) return "later";
    const { result, access } = await this.#runBuilder(request, plan, fd);
    const isBuilt = result && !result.error && result.exitCode === 0 && !result.output.stdoutTruncated;
    const [report, stepsCpuTimeMs, ...envDependencies] = isBuilt ? result.output.stdout.split("=") : [];
    const [sizeKb = -1] = (await this.#client.sendCommand(ForkServerCommand.SealFile, fd)) ?? [];
    const base = access.latestSelected;
    const image = report === BuildReport.Overlay ? (base?.image ?? base ?? BASE_CHECKPOINT) : undefined;
    const checkpoint = {
      id: checkpointId,
      kind,
      fd,
      sizeMb: sizeKb / 1024,
      stepCount: plan.stepCount,
      stepsCpuTimeMs: Number(stepsCpuTimeMs),
      envDependencies: new Set(envDependencies),
      image,
      evictionListeners: new Set<() => void>(),
      lastUsedAt: performance.now(),
      isEvicted: false,
    };
    if (sizeKb < 0 || (!image && report !== BuildReport.Image)) return void this.closeFile(checkpoint);
    trace?.("checkpoint %d (%s) has %d steps and %d KiB", checkpointId, kind, plan.stepCount, sizeKb);
    if (kind === "warm") await this.#client.sendCommand(ForkServerCommand.Restore, checkpointId, fd);
    return checkpoint;
  }

  closeFile({ fd }: Checkpoint): void {
    void this.#client.sendCommand(ForkServerCommand.CloseFile, fd);
  }

  /** Completes `order` with what its trials and its profiling run show. Otherwise resolves as `build` does. */
  async #planBuild(request: BuildRequest, order: BuildOrder): Promise<BuildPlan | "later" | undefined> {
    const { kind, job, parent } = request;
    if (kind === "warm") return { ...order, stepCount: 0 };
    const runTrial = async (deferral: BuildOrder["deferral"]): Promise<number | undefined> =>
      countPassedSteps((await this.#runBuilder(request, { ...order, deferral })).result);
    const { result, access } = await this.#runBuilder(request, order);
    if (access.isParentPending) return "later";
    const canDefer = kind === "script" && access.hasImpureImports && (await runTrial("probe")) === 1;
    const deferral = canDefer ? "apply" : undefined;
    const stepCount = canDefer ? await runTrial(deferral) : countPassedSteps(result);
    if (stepCount === undefined) return undefined;
    const regExps = kind === "script" ? await this.#profileRegExps(job, parent) : undefined;
    return { ...order, deferral, stepCount, regExps };
  }

  /** Without an `outputFd` the builder is a trial. */
  async #runBuilder(
    { kind, job, parent }: BuildRequest,
    order: BuildOrder,
    outputFd = -1,
  ): Promise<{ result: TaskResult | undefined; access: CheckpointAccess }> {
    // A checkpoint that Workspaces share must not be built in a process that has seen one's script or input.
    const { script, file, format, modules } = job;
    const input = job.input === undefined ? undefined : "";
    const contents = kind === "script" ? { script, file, format, input, modules } : kind === "warm" ? {} : { modules };
    const writableDirectory = kind === "warm" ? await this.#createWarmUpDirectory() : undefined;
    const { process, access } = this.#fork({ address: this.address, outputFd, isUrgent: kind !== "script" });
    const isTrial = outputFd < 0;
    const cpuTimeoutMs = isTrial ? TRIAL_CPU_TIMEOUT_MS : BUILD_CPU_TIMEOUT_MS;
    const jobs = [
      { job: { ...contents, cpuTimeoutMs }, fields: { checkpointId: access.select(parent), build: order } },
    ];
    const options = { timeoutMs: BUILD_TIMEOUT_MS, isTrial, writableDirectory };
    const results = await this.#runJobs(process, kind === "warm" ? [...WARM_UP_JOBS, ...jobs] : jobs, options);
    const { stdout, stderr } = results.at(-1)?.output ?? {};
    trace?.("checkpoint %d (%s) %s: %j", order.checkpointId, kind, isTrial ? "trial" : "build", { stdout, stderr });
    return { result: results.at(-1), access };
  }

  /** Returns `undefined` if this server's forks cannot be granted the directory. */
  async #createWarmUpDirectory(): Promise<string | undefined> {
    const directory = this.#spec.hidden ? undefined : await createWarmUpDirectory(this.#settings.home);
    return directory && Buffer.byteLength(directory) <= this.#spec.maxPathBytes ? directory : undefined;
  }

  /** Repeats a job where it can affect nothing: with no Workspace, tools, network or environment. */
  async #profileRegExps(job: Job, parent: Checkpoint | undefined): Promise<RegExpUse[]> {
    const { script, file, format, input, modules } = job;
    const { process, access } = this.#fork({ address: this.address });
    const fields = { checkpointId: access.select(parent), isProfiling: true };
    const jobs = [{ job: { script, file, format, input, modules }, fields }];
    const [result] = await this.#runJobs(process, jobs, { timeoutMs: PROFILE_TIMEOUT_MS });
    return parseRegExpReport(result?.output.stdout ?? "");
  }

  #fork(options: ForkOptions): { process: GuestProcess; access: CheckpointAccess } {
    const { address, hasTools = false, outputFd = -1, verifies = this.#settings.checkpoint === "verify" } = options;
    let fileSocket = -1;
    const access = new CheckpointAccess(this.#cache, verifies, async (fd) => {
      return (await this.#client.sendCommand(ForkServerCommand.SendFile, fileSocket, fd))?.[0] === 0;
    });
    const parent = {
      address,
      start: async (path: string, sockets: Socket[]): Promise<number | undefined> => {
        const reply = await this.#startFork(path, sockets, outputFd);
        fileSocket = reply?.[1] ?? -1;
        if (!options.isUrgent) lowerPriority(reply?.[0]);
        return reply?.[0];
      },
      kill: (pid: number): void => this.#client.sendSignal(pid, "SIGKILL"),
      reap: async (pid: number): Promise<number | undefined> => {
        const replied = this.#client.sendCommand(ForkServerCommand.Reap, pid, fileSocket);
        // The descriptor number may now go to another fork's socket.
        fileSocket = -1;
        access.close();
        const reply = await replied;
        this.#releaseFork();
        return reply?.[0];
      },
    };
    return { process: new Fork(hasTools, parent, access), access };
  }

  #runJobs(
    fork: GuestProcess,
    jobs: InternalJob[],
    options: Pick<InternalJobOptions, "timeoutMs" | "isTrial" | "writableDirectory">,
  ): Promise<(TaskResult | undefined)[]> {
    const { home } = this.#settings;
    return runInternalJobs(fork, jobs, {
      ...options,
      home,
      maxMemoryMb: this.#spec.maxMemoryMb,
      watchdog: this.#watchdog,
    });
  }

  async #runSelfTest(): Promise<string | undefined> {
    const [fd] = (await this.#client.readNextReply()) ?? [];
    if (fd === undefined) {
      const error = String(this.#stderrTail)
        .match(/^error: .*/gm)
        ?.at(-1);
      return this.#fail(`the fork server did not start${error ? ` (${error})` : ""}`, false);
    }
    const address = `/proc/${this.#process.pid}/fd/${fd}`;
    const { process } = this.#fork({ address: Promise.resolve(address), verifies: true });
    const startedAt = performance.now();
    const results = await this.#runJobs(process, SELF_TEST_JOBS, { timeoutMs: SELF_TEST_TIMEOUT_MS });
    const failure = findSelfTestFailure(
      results.map((result) => (result && !result.error && result.exitCode === 0 ? result.output.stdout : undefined)),
    );
    trace?.("self-test: %j", results);
    if (failure === undefined) return address;
    const hasTimedOut = performance.now() - startedAt >= SELF_TEST_TIMEOUT_MS;
    return this.#fail(hasTimedOut ? "a fork hung in the self-test" : failure, hasTimedOut);
  }

  #fail(reason: string, isPersistent: boolean): undefined {
    this.#markUnhealthy(reason, isPersistent);
    this.kill();
  }

  /** It makes no more forks, and exits with the last that it has. */
  #markUnhealthy(reason: string, isPersistent: boolean): void {
    if (this.#isHealthy) this.#onFailure(reason, isPersistent);
    this.#isHealthy = false;
  }

  /** A local socket connects at once, so the server finds them all waiting. */
  async #startFork(address: string, sockets: Socket[], outputFd: number): Promise<[number, number] | undefined> {
    if (!this.isUsable) return undefined;
    this.#forkCount++;
    for (const socket of sockets) {
      socket.connect(address).on("error", (error: NodeJS.ErrnoException) => {
        // Otherwise it is a broken pipe, which says less than the exit that follows it.
        if (error.syscall === "connect") this.#markUnhealthy(`its socket gave ${error.code}`, false);
      });
    }
    const hasTools = sockets.length === FORK_SOCKET_FDS.length;
    const reply = await this.#client.sendCommand(ForkServerCommand.Fork, Number(hasTools), outputFd);
    if (!reply || reply[0] < 0) {
      // It may have left some of the sockets waiting, for the next fork to take.
      this.#markUnhealthy("the fork server could not fork", false);
      return this.#releaseFork();
    }
    if (!this.#isHealthy) for (const socket of sockets) socket.destroy();
    return reply;
  }

  #releaseFork(): undefined {
    if (--this.#forkCount === 0 && !this.#isHealthy) this.kill();
  }
}

/** Returns `undefined` if the trial did not start. */
function countPassedSteps(trial: TaskResult | undefined): number | undefined {
  const report = trial?.output.stdout;
  return report?.startsWith(BuildReport.TrialStarted) ? report.length - BuildReport.TrialStarted.length : undefined;
}

/** Stands for the image that every fork has attached. */
const BASE_CHECKPOINT: Checkpoint = {
  id: 0,
  kind: "base",
  fd: -1,
  sizeMb: 0,
  stepCount: 0,
  stepsCpuTimeMs: 0,
  envDependencies: new Set(),
  image: undefined,
  evictionListeners: new Set(),
  lastUsedAt: 0,
  isEvicted: true,
};
