/** The life of a fork: it moves to the checkpoint that suits a job, runs the job, and restores the checkpoint. */
import {
  type BootMessage,
  CHANNEL_FD,
  CLAIM_TOKENS_FD,
  createDelimiter,
  DELIMITER_BYTES,
  Flag,
  getModulesKey,
  type JobMessage,
  RESTORE_FAILED_EXIT_CODE,
  type RunDelimiter,
} from "../../wire.ts";
import { getByteLength } from "../channel.ts";
import { attachCheckpoint, findSlot, getCheckpointId, getImageId } from "../checkpoint/format.ts";
import { cancelAlarm, getThreadCount, resetKernelState } from "../checkpoint/kernel-state.ts";
import { getAnonymousPageCount } from "../checkpoint/mappings.ts";
import {
  CONTROL_ADDRESS,
  callKernel,
  callKernelOrThrow,
  controlWords,
  exitImmediately,
  Fd,
  libc,
  MADV_DONTNEED,
  Offset,
  STASH_ADDRESS,
  STASH_BYTES,
  State,
} from "../checkpoint/native.ts";
import { confirmRestore, enableDryRun, restoreCheckpoint } from "../checkpoint/restore.ts";
import { type CpuTime, installCpuUsage } from "../cpu-usage.ts";
import { setFileSizeLimitEnabled } from "../file-size-limit.ts";
import type { Guest, WorkspaceIdentity } from "../guest.ts";
import { setPidExport } from "../linker/builtin-modules.ts";
import { dependsOnVariables } from "../run-context/env.ts";
import { setProcessId } from "../run-identity.ts";
import { abortProcess, type Lifecycle } from "../runner.ts";
import { core } from "../runtime.ts";
import type { KernelUsageMeter } from "../usage-meter.ts";
import { buildCheckpoint } from "./builder.ts";
import { receiveFile } from "./file-passing.ts";
import { startRegExpProfile } from "./regexp-profile.ts";
import { replaceStdinWithPipe } from "./stdin-pipe.ts";
import type { BuildTools } from "./trial.ts";

/** What a fork has of its fork server. */
export interface ForkOrigin extends BuildTools {
  /** Returns in the server once it runs on that checkpoint, and in each worker that restores it. */
  saveBaseCheckpoint(): void;
  /** Returns only in a new fork, which is then confined. */
  serveCommands(): BootMessage;
}

const { parse, stringify } = JSON;
const ByteArray = Uint8Array;
const PAGES_PER_MB = 256;
const MAX_UNRESTORED_MB = 8;
const POLLIN = 1;
const FIONREAD = 0x541b;
const MAX_RESIDENT_STASH_BYTES = 2 ** 16;

export class ForkLifecycle implements Lifecycle {
  readonly #guest: Guest;
  readonly #meter: KernelUsageMeter;
  readonly #createOrigin: () => ForkOrigin;
  #origin: ForkOrigin | undefined;
  #isSingleRun = false;
  /** Set once a `reuse` instance has state that a change of checkpoint would discard. */
  #hasState = false;
  /** The process's CPU time when the `reuse` instance was created. */
  #instanceCpuTime: CpuTime | undefined;
  /** What the checkpoint that this object is in was built for. */
  #contents: { modulesKey?: string; importsKey?: string; hasScript: boolean } = { hasScript: false };

  constructor(guest: Guest, meter: KernelUsageMeter, createOrigin: () => ForkOrigin) {
    installCpuUsage(() => this.#instanceCpuTime ?? meter.startCpuTime);
    this.#meter = meter;
    this.#guest = guest;
    this.#createOrigin = createOrigin;
  }

  takeJob(): JobMessage {
    const { channel } = this.#guest;
    if (!this.#origin) {
      this.#origin = this.#createOrigin();
      this.#origin.saveBaseCheckpoint();
      this.#resume();
    }
    for (;;) {
      const job = channel.readJob();
      if (!this.#selectCheckpoint(job)) continue;
      if (dependsOnVariables(job.env)) this.#switchTo(0);
      if (!channel.claimJob(job)) continue;
      if (job.isWarmUp) {
        enableDryRun();
        // On any file system, a warm-up's file calls must start no thread.
        controlWords[State.IsWorkspaceLocal] = 1;
      }
      if (job.isProfiling) startRegExpProfile();
      setFileSizeLimitEnabled(job.isDiskLow === true);
      if (!job.build) return job;
      this.#build(job);
      this.#resume();
    }
  }

  /** A checkpoint's evaluated modules must be exactly those that the script evaluates first. */
  onMainCompiled(job: JobMessage): void {
    if (!job.modules || this.#contents.hasScript || controlWords[State.ReselectedSequence] === job.sequence) return;
    const imports = this.#guest.linker.getLeadingModuleNames();
    if (getImportsKey(imports) === this.#contents.importsKey) return;
    controlWords[State.ReselectedSequence] = job.sequence;
    this.#switchTo(this.#guest.channel.sendRequest({ type: "select", sequence: job.sequence, imports }));
  }

  connectStdin({ sequence }: JobMessage): void {
    const { stdio } = (this.#origin as ForkOrigin).descriptors.runtime;
    replaceStdinWithPipe(stdio[0] as number[], (fd) =>
      this.#guest.channel.sendRequest({ type: "stdin", sequence, fd }),
    );
  }

  reportRun(delimiter: RunDelimiter): void {
    this.#hasState = true;
    this.#instanceCpuTime ??= this.#meter.startCpuTime;
    this.#writeDelimiter(delimiter);
    this.#meter.startFromLatestMeasurement();
  }

  finishRun(delimiter: RunDelimiter): void {
    if (this.#isSingleRun) this.exitProcess(delimiter);
    try {
      const hasOtherThreads = getThreadCount() > 1;
      if (hasOtherThreads) {
        delimiter.flags |= Flag.Provisional;
        this.#writeDelimiter(delimiter);
        delimiter.flags &= ~Flag.Provisional;
      }
      if (!resetKernelState(hasOtherThreads)) exitImmediately(delimiter.exitCode);
      this.#writeDelimiter(delimiter);
    } catch {
      // The stack is nearly full.
      exitImmediately(delimiter.exitCode);
    }
    const isFirstRun = !controlWords[State.HasFinishedRun];
    controlWords[State.HasFinishedRun] = 1;
    // Many Workspaces never have a second run. A restore that would free much memory is not put off.
    if (isFirstRun && delimiter.retainedMb <= MAX_UNRESTORED_MB && !controlWords[State.IsAlarmSet]) this.#waitForJob();
    this.#restore(controlWords[State.CurrentSlot] as number, false);
    // Only a dry run gets here, and takes the path that follows a real restore.
    confirmRestore();
    this.#resume();
  }

  exitProcess(delimiter: RunDelimiter): never {
    delimiter.flags |= Flag.Exiting;
    this.#writeDelimiter(delimiter);
    return abortProcess(delimiter.exitCode);
  }

  /** Reads nothing, since the memory is still the previous run's. */
  #waitForJob(): void {
    if (this.#guest.channel.hasDeferredFrames()) return;
    controlWords[Offset.Scratch >> 2] = CHANNEL_FD;
    controlWords[(Offset.Scratch >> 2) + 1] = POLLIN;
    callKernel("ppoll", CONTROL_ADDRESS + Offset.Scratch, 1);
  }

  /** Returns false if the job is revoked, and so not worth a change of checkpoint. */
  #selectCheckpoint(job: JobMessage): boolean {
    if (this.#hasState || controlWords[State.SelectedSequence] === job.sequence) return true;
    controlWords[State.SelectedSequence] = job.sequence;
    const checkpointId = job.checkpointId ?? 0;
    // What a new fork has written so far would be part of an overlay.
    const isForced = job.build !== undefined && job.build.kind !== "warm";
    if (!isForced) {
      // The host cannot know a script's imports, so a checkpoint for the same modules is as good a start as its choice.
      const { modulesKey, hasScript } = this.#contents;
      const hasSameModules =
        job.modules && !job.hasScriptCheckpoint && !hasScript && modulesKey === getModulesKey(job.modules);
      if (hasSameModules && !dependsOnVariables(job.env)) return true;
      if (checkpointId === getCheckpointId(controlWords[State.CurrentSlot] as number)) return true;
      if (isRevoked(job)) return false;
    }
    this.#switchTo(checkpointId, isForced);
    return true;
  }

  /** Returns if that checkpoint is the current one. Otherwise the current job starts again there. */
  #switchTo(checkpointId: number, isForced = false): void {
    const currentSlot = controlWords[State.CurrentSlot] as number;
    if (checkpointId === getCheckpointId(currentSlot) && !isForced) return;
    const slot = this.#attach(checkpointId);
    // The base checkpoint suits any job, and is always attached.
    const target = slot >= 0 && this.#attach(getImageId(slot)) >= 0 ? slot : 0;
    if (target !== currentSlot || isForced) this.#restore(target, true);
  }

  /** Returns the checkpoint's slot, or -1 if the host no longer has it. */
  #attach(checkpointId: number): number {
    const slot = findSlot(checkpointId);
    if (slot >= 0 || !this.#guest.channel.sendRequest({ type: "attach", checkpointId })) return slot;
    const fd = receiveFile(Fd.FileSocket);
    return fd < 0 ? -1 : attachCheckpoint(checkpointId, fd);
  }

  #restore(slot: number, repeatsJob: boolean): void {
    try {
      // A restore may write to a file.
      setFileSizeLimitEnabled(false);
      const frames = this.#guest.channel.getUnhandledFrames(repeatsJob);
      const byteCount = getByteLength(frames);
      if (byteCount > 0 && byteCount <= STASH_BYTES) libc.copyFromBuffer(STASH_ADDRESS, frames, byteCount);
      controlWords[State.StashedBytes] = byteCount;
      if (byteCount <= STASH_BYTES) return restoreCheckpoint(slot);
    } catch (error) {
      core.print(`${error}\n`, true);
    }
    exitImmediately(RESTORE_FAILED_EXIT_CODE);
  }

  /** Runs after every restore, in a worker or in the fork server. */
  #resume(): void {
    const guest = this.#guest;
    const isNewFork = !controlWords[State.IsFork];
    if (isNewFork) {
      const identity = core.encode(stringify(guest.createIdentity((this.#origin as ForkOrigin).serveCommands())));
      controlWords[State.IdentityBytes] = identity.length;
      libc.copyFromBuffer(CONTROL_ADDRESS + Offset.Identity, identity, identity.length);
    }
    cancelAlarm();
    this.#readIdentity();
    const stashedBytes = controlWords[State.StashedBytes] as number;
    const frames = new ByteArray(stashedBytes);
    if (stashedBytes > 0) libc.copyToBuffer(frames, STASH_ADDRESS, stashedBytes);
    if (stashedBytes > MAX_RESIDENT_STASH_BYTES) callKernel("madvise", STASH_ADDRESS, stashedBytes, MADV_DONTNEED);
    guest.channel.setUnhandledFrames(frames);
    this.#startMeter(isNewFork);
    if (isNewFork) guest.reportReady();
  }

  /** A restore that reused its plan has read the CPU time already, and has left the resident size as it was. */
  #startMeter(isNewFork: boolean): void {
    const hasPackedPages = controlWords[State.ExpectedPackCanary] === controlWords[State.RestoreCount];
    if (!isNewFork && !hasPackedPages && !controlWords[State.RemapStepCount] && !controlWords[State.IsVerifying]) {
      return this.#meter.startFrom(controlWords, Offset.UsageAfterRestore >> 2);
    }
    this.#meter.start();
    // Otherwise the host would count this restore's CPU time, writes and freed memory toward the next run.
    this.#writeDelimiter(createDelimiter(0, Flag.Baseline, 0, 0));
  }

  #readIdentity(): void {
    const bytes = new ByteArray(controlWords[State.IdentityBytes] as number);
    libc.copyToBuffer(bytes, CONTROL_ADDRESS + Offset.Identity, controlWords[State.IdentityBytes] as number);
    const identity: WorkspaceIdentity = parse(core.decode(bytes));
    this.#isSingleRun = identity.isSingleRun;
    this.#guest.applyIdentity(identity);
    const pid = controlWords[State.ProcessId] as number;
    setProcessId(pid);
    setPidExport(pid);
  }

  /** Returns each time that the new checkpoint is restored. */
  #build(job: JobMessage): void {
    const build = job.build as NonNullable<JobMessage["build"]>;
    buildCheckpoint(this.#guest, this.#origin as ForkOrigin, job, {
      onMainCompiled: () => this.onMainCompiled(job),
      beforeSave: () => {
        const modulesKey = job.modules && getModulesKey(job.modules);
        this.#contents = { modulesKey, importsKey: getImportsKey(build.imports), hasScript: build.kind === "script" };
      },
    });
  }

  /** The descriptors are copies that no script can close, and no lock of a killed thread guards them. */
  #writeDelimiter(delimiter: RunDelimiter): void {
    delimiter.retainedMb = getAnonymousPageCount() / PAGES_PER_MB;
    this.#meter.measure(delimiter);
    const record = this.#guest.channel.formatDelimiter(delimiter);
    for (
      let stream = delimiter.flags & (Flag.Baseline | Flag.Exiting | Flag.Provisional) ? 1 : 2;
      stream >= 1;
      stream--
    ) {
      if (libc.writeBuffer(Fd.FirstStdioCopy + stream, record, DELIMITER_BYTES) !== DELIMITER_BYTES) {
        exitImmediately(delimiter.exitCode);
      }
    }
  }
}

/** The host issues a job's claim token before it sends the job. */
function isRevoked({ sequence }: JobMessage): boolean {
  const claimedSequence = controlWords[State.ClaimedSequence] as number;
  if (claimedSequence >= sequence) return claimedSequence > sequence;
  callKernelOrThrow("ioctl", CLAIM_TOKENS_FD, FIONREAD, CONTROL_ADDRESS + Offset.Scratch);
  return controlWords[Offset.Scratch >> 2] === 0;
}

function getImportsKey(names: readonly string[]): string {
  let key = "";
  for (let index = 0; index < names.length; index++) key += `${names[index]} `;
  return key;
}
