/**
 * A fork server (zygote) is a guest that is set up, and never sees a Workspace or a tenant's code. It saves the base
 * checkpoint, forks workers, and holds the checkpoint files that they may ask for.
 */
import {
  type BootMessage,
  CHANNEL_FD,
  type Confinement,
  DELIMITER_BYTES,
  FORK_SOCKET_FDS,
  ForkServerCommand,
} from "../../wire.ts";
import { Channel } from "../channel.ts";
import { attachCheckpoint } from "../checkpoint/format.ts";
import { recordKernelState } from "../checkpoint/kernel-state.ts";
import { controlBytes, controlNumbers, controlWords, Fd, Offset, PAGE_BYTES, State } from "../checkpoint/native.ts";
import { NativeState } from "../checkpoint/native-state.ts";
import { PurityObserver } from "../checkpoint/purity.ts";
import { restoreAndDiscard, restoreCheckpoint } from "../checkpoint/restore.ts";
import { saveCheckpoint } from "../checkpoint/save.ts";
import { enableVerification } from "../checkpoint/verify.ts";
import { installFileSizeLimit } from "../file-size-limit.ts";
import { Guest } from "../guest.ts";
import { setProcessId } from "../run-identity.ts";
import { abortProcess } from "../runner.ts";
import { core } from "../runtime.ts";
import { confineFork, initializeForkServer, type KernelLayers } from "../sandbox/kernel.ts";
import { AT_FDCWD, Libc, O_PATH } from "../sandbox/libc.ts";
import { listProcEntries } from "../sandbox/proc.ts";
import { KernelUsageMeter } from "../usage-meter.ts";
import { Descriptors, O_NONBLOCK, USAGE_FDS } from "./descriptors.ts";
import { sendFile } from "./file-passing.ts";
import { prepareOldSpace } from "./image-heaps.ts";
import { inlineFileCalls } from "./inline-file-calls.ts";
import { ForkLifecycle, type ForkOrigin } from "./lifecycle.ts";
import { detectLocalFileSystem } from "./local-files.ts";
import { avoidTruncation } from "./overwrite.ts";
import {
  clearDontForkFlags,
  deferWasmCompilation,
  disableAddressHints,
  findNativeHeap,
  findProgramVariables,
  fixHeapAndStack,
  parkThreads,
  postponeInspectorTimer,
  yieldEventLoop,
} from "./prepare.ts";

const AF_UNIX = 1;
const SOCK_STREAM = 1;
const BACKLOG = 4096;
const SIGKILL = 9;
const MFD_ALLOW_SEALING = 2;
const F_ADD_SEALS = 1033;
const ALL_SEALS = 15;
const RLIMIT_FSIZE = 1;
const MAX_CHECKPOINT_BYTES = 2n ** 30n;
/** Each command dirties pages, which every later fork would inherit. */
const COMMAND_COUNT_BETWEEN_RESTORES = 64;
const { cwd, permissions } = Deno;

export function startForkServer(confinement: Confinement): void {
  const layers = initializeForkServer(confinement);
  const libc = new Libc();
  disableAddressHints(libc);
  postponeInspectorTimer(libc);
  yieldEventLoop();
  deferWasmCompilation();
  const channelState = {
    claimedSequence: controlWords.subarray(State.ClaimedSequence, State.ClaimedSequence + 1),
    record: controlBytes.subarray(Offset.Delimiter, Offset.Delimiter + DELIMITER_BYTES),
    postedBytes: controlNumbers.subarray(Offset.PostedBytes / 8),
  };
  const guest = new Guest(new Channel(channelState, () => abortProcess(0)), layers, confinement.hidden);
  avoidTruncation();
  inlineFileCalls();
  installFileSizeLimit();
  const meter = new KernelUsageMeter(USAGE_FDS, controlBytes.subarray(Offset.UsageMeter));
  // The rest waits for the event loop to drain, since the checkpoint must hold no pending work.
  guest.start(new ForkLifecycle(guest, meter, () => new ForkServer(libc, guest, confinement, layers)));
}

class ForkServer implements ForkOrigin {
  readonly libc: Libc;
  readonly nativeState: NativeState;
  readonly purityObserver: PurityObserver;
  readonly descriptors: Descriptors;
  readonly #guest: Guest;
  readonly #confinement: Confinement;
  readonly #layers: KernelLayers;
  readonly #listener: { fd: number; pathFd: number };

  constructor(libc: Libc, guest: Guest, confinement: Confinement, layers: KernelLayers) {
    this.libc = libc;
    this.#guest = guest;
    this.#confinement = { ...confinement, hostPid: libc.functions.getpid() };
    this.#layers = layers;
    postponeInspectorTimer(libc);
    parkThreads(libc);
    const variables = findProgramVariables(libc);
    this.nativeState = new NativeState(findNativeHeap(libc), variables, confinement.placeholder as string);
    this.purityObserver = new PurityObserver(variables, this.nativeState);
    this.#listener = this.#listen();
    this.descriptors = new Descriptors(libc);
    clearDontForkFlags(libc);
    fixHeapAndStack(libc);
    permissions.revokeSync({ name: "ffi" });
    controlWords[State.MaxPlannedPageCount] = 2 ** 30;
  }

  saveBaseCheckpoint(): void {
    this.descriptors.moveTo(this.#createFile(), [Fd.Output]);
    prepareOldSpace();
    if (saveCheckpoint(0, false)) return;
    const fd = this.libc.callOrThrow("dup", Fd.Output);
    this.descriptors.moveTo(this.libc.callOrThrow("openat", AT_FDCWD, "/dev/null", O_PATH), [Fd.Output]);
    this.libc.callOrThrow("fcntl", fd, F_ADD_SEALS, ALL_SEALS);
    this.#reply(this.#listener.pathFd);
    // A fork copies no page table of a file mapping that is unwritten.
    restoreCheckpoint(attachCheckpoint(0, fd));
  }

  serveCommands(): BootMessage {
    const { libc } = this;
    const words = new Int32Array(3);
    for (let commandCount = 0; ; commandCount++) {
      if (commandCount === COMMAND_COUNT_BETWEEN_RESTORES) restoreAndDiscard();
      if (libc.call("read", CHANNEL_FD, words, words.byteLength) !== words.byteLength) abortProcess(0);
      const [command, first = 0, second = 0] = words;
      if (command === ForkServerCommand.Fork) {
        if (this.#fork(first === 1, second)) return this.#enterWorkspace(second >= 0);
      } else if (command === ForkServerCommand.Reap) this.#reply(this.#reap(first, second));
      else if (command === ForkServerCommand.CreateFile) this.#reply(this.#createFile());
      else if (command === ForkServerCommand.SealFile) this.#reply(this.#sealFile(first));
      else if (command === ForkServerCommand.CloseFile) this.#reply(libc.call("close", first));
      else if (command === ForkServerCommand.SendFile) this.#reply(sendFile(first, second) ? 0 : -1);
      else if (command === ForkServerCommand.Restore) {
        this.#reply(0);
        restoreCheckpoint(attachCheckpoint(first, libc.callOrThrow("dup", second)));
      }
    }
  }

  /** Returns true in the fork, which has the host's sockets under the server's descriptor numbers. */
  #fork(hasTools: boolean, outputFd: number): boolean {
    const { libc, descriptors } = this;
    // The host has connected already, so none of these blocks.
    const sockets = FORK_SOCKET_FDS.slice(0, hasTools ? undefined : -1).map(() =>
      libc.call("accept4", this.#listener.fd, 0, 0, 0),
    );
    const fileSockets = Int32Array.of(-1, -1);
    const isReady = libc.call("socketpair", AF_UNIX, SOCK_STREAM, 0, fileSockets) === 0 && !sockets.includes(-1);
    const [serverSocket = -1, forkSocket = -1] = fileSockets;
    const pid = isReady ? libc.functions.fork() : -1;
    if (pid !== 0) {
      for (const fd of [...sockets, forkSocket, ...(pid < 0 ? [serverSocket] : [])]) libc.call("close", fd);
      this.#reply(pid, serverSocket);
      return false;
    }
    descriptors.replaceAll(sockets);
    descriptors.moveTo(forkSocket, [Fd.FileSocket]);
    descriptors.moveTo(libc.callOrThrow("memfd_create", "packed", 0), [Fd.PackedPages]);
    if (outputFd >= 0) descriptors.moveTo(outputFd, [Fd.Output]);
    // The rest are other forks' sockets, and other tenants' checkpoints.
    if (libc.call("close_range", Fd.FirstFree, 2 ** 31 - 1, 0) < 0) {
      for (const fd of listProcEntries(libc, "fd")) if (fd >= Fd.FirstFree) libc.call("close", fd);
    }
    return true;
  }

  /** Confines a new fork to one Workspace, like a process that was spawned there. */
  #enterWorkspace(hasOutput: boolean): BootMessage {
    const { libc } = this;
    const boot = this.#guest.channel.readBootMessage();
    const { workspace, readOnly, workerDirectory } = boot;
    controlWords[State.IsFork] = 1;
    controlWords[State.ProcessId] = libc.functions.getpid();
    controlWords[State.MaxPlannedPageCount] = (boot.maxRetainedMb * 2 ** 20) / PAGE_BYTES;
    // The server's plans do not hold here.
    (controlWords[State.MappingEpoch] as number)++;
    setProcessId(libc.functions.getpid());
    if (boot.verifiesRestores) enableVerification();
    libc.callOrThrow("chdir", workspace);
    if (cwd() !== workspace) throw new Error(`The path of the Workspace ${workspace} now contains a symlink`);
    this.descriptors.moveTo(libc.callOrThrow("openat", AT_FDCWD, ".", O_PATH), [Fd.Workspace]);
    detectLocalFileSystem();
    this.nativeState.grantDirectory(workspace, readOnly);
    const isGranted = (path: string): boolean => permissions.querySync({ name: "read", path }).state === "granted";
    if (!isGranted(workspace) || isGranted(`${workspace}-`))
      throw new Error("The fork was not granted its Workspace alone");
    if (hasOutput) libc.callOrThrow("prlimit64", 0, RLIMIT_FSIZE, new BigUint64Array(2).fill(MAX_CHECKPOINT_BYTES));
    confineFork(libc, { ...this.#confinement, readOnly, workerDirectory }, this.#layers, boot.isTrial === true);
    // Landlock's rules for files in /proc last only while those are open, and a run's end closes this range.
    for (let fd = Fd.FirstFree, target = Fd.FirstRuleFile; target < Fd.Pagemap; fd++, target++) {
      if (libc.call("dup3", fd, target, 0) >= 0) libc.call("close", fd);
    }
    recordKernelState(this.descriptors.runtime);
    return boot;
  }

  /** The socket has no name, so nothing is left behind. The host reaches it through the descriptor `pathFd`. */
  #listen(): { fd: number; pathFd: number } {
    const { libc } = this;
    const name = `forks${this.#confinement.placeholder?.slice(1, 33)}`;
    const fd = libc.callOrThrow("socket", AF_UNIX, SOCK_STREAM | O_NONBLOCK, 0);
    const address = new Uint8Array([AF_UNIX, 0, ...core.encode(name), 0]);
    libc.callOrThrow("bind", fd, address, address.length);
    const pathFd = libc.open(name, O_PATH);
    libc.callOrThrow("unlinkat", AT_FDCWD, name, 0);
    libc.callOrThrow("listen", fd, BACKLOG);
    return { fd, pathFd };
  }

  /** A fork is reaped only on command, so that a process ID which the host holds is never another process's. */
  #reap(pid: number, fileSocket: number): number {
    const status = new Int32Array(1);
    this.libc.call("close", fileSocket);
    this.libc.call("kill", pid, SIGKILL);
    this.libc.callOrThrow("wait4", pid, status, 0, 0);
    return status[0] as number;
  }

  #createFile(): number {
    return this.libc.call("memfd_create", "checkpoint", MFD_ALLOW_SEALING);
  }

  /** Returns the file's size in KiB, or -1. */
  #sealFile(fd: number): number {
    const stat = new BigInt64Array(18);
    if (this.libc.call("fcntl", fd, F_ADD_SEALS, ALL_SEALS) < 0 || this.libc.call("fstat", fd, stat) < 0) return -1;
    return Number(stat[8]) / 2;
  }

  #reply(first: number, second = 0): void {
    this.libc.callOrThrow("write", CHANNEL_FD, Int32Array.of(first, second), 8);
  }
}
