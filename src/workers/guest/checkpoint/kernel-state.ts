/** Resets what a run can change outside memory: threads, signal handlers, descriptors, directory, umask and name. */
import { FETCH_FD } from "../../wire.ts";
import { createSyscallRoutine } from "./arm64-code.ts";
import { CallChain, SYSCALL_ADDRESS } from "./call-chain.ts";
import {
  CONTROL_ADDRESS,
  callKernel,
  callKernelOrThrow,
  controlBytes,
  controlWords,
  Fd,
  libc,
  Offset,
  PAGE_BYTES,
  State,
} from "./native.ts";
import { IS_X64, PROCESSOR } from "./processor.ts";

/** The descriptors that Deno uses for stdio and its event loop. */
export interface RuntimeDescriptors {
  /** For stdin, stdout and stderr: Deno keeps duplicates. */
  stdio: number[][];
  channel: number[];
  /** Deno's duplicates of `FETCH_FD`, which it closes when a run adopts that socket. */
  fetchDuplicates: number[];
  epoll: number[];
  waker: number;
  /** The `epoll_event` with which the event loop watches its waker. */
  wakerEvent: Uint8Array;
}

/** A handler's first argument is the signal's number. With `syscall` as its handler, this one calls `exit` on x64. */
const THREAD_EXIT_SIGNAL = 60;
/** In the same way, this one calls `pause`. */
const THREAD_PAUSE_SIGNAL = 34;
/** On arm64 the numbers of those calls are higher than any signal's. */
const THREAD_EXIT_HANDLER = IS_X64 ? SYSCALL_ADDRESS : createSyscallRoutine("exit");
const THREAD_PAUSE_HANDLER = IS_X64 ? SYSCALL_ADDRESS : createSyscallRoutine("ppoll");
const LINK_COUNT_INDEX = (Offset.Scratch + PROCESSOR.stat.LinkCount) >> 2;
const SIGNAL_COUNT = 64;
const SIGNAL_ACTION_BYTES = 32;
const WAKER_EVENT_OFFSET = Offset.SignalActions + (SIGNAL_COUNT + 1) * SIGNAL_ACTION_BYTES;
const PROCESS_NAME_ADDRESS = CONTROL_ADDRESS + WAKER_EVENT_OFFSET + 16;
const PR_SET_NAME = 15;
const PR_GET_NAME = 16;
const F_SETFL = 4;
const EPOLL_CTL_ADD = 1;
const ENTRIES_ADDRESS = CONTROL_ADDRESS + Offset.DirectoryEntries;
const RESET_CHAIN_CAPACITY = 64;

const resetChain = new CallChain(Offset.KernelResetChain, RESET_CHAIN_CAPACITY);

/** Records the state that `resetKernelState` restores. It must be called in a new fork, in its Workspace. */
export function recordKernelState({ stdio, fetchDuplicates, epoll, waker, wakerEvent }: RuntimeDescriptors): void {
  for (let signal = 1; signal <= SIGNAL_COUNT; signal++)
    callKernel("rt_sigaction", signal, 0, getActionAddress(signal), 8);
  const umask = callKernel("umask", 0);
  callKernel("umask", umask);
  controlBytes.set(wakerEvent, WAKER_EVENT_OFFSET);
  controlWords[State.HasCloseRange] = callKernel("close_range", 2 ** 30, 2 ** 30) === 0 ? 1 : 0;
  resetChain.stepCount = 0;
  resetChain.addErrnoReset();
  if (controlWords[State.HasCloseRange]) resetChain.addSyscall("close_range", Fd.FirstFree, 2 ** 31 - 1);
  for (const [stream, fds] of stdio.entries()) {
    callKernelOrThrow("dup3", stream, Fd.FirstStdioCopy + stream);
    for (const fd of fds) resetChain.addSyscall("dup3", Fd.FirstStdioCopy + stream, fd);
    resetChain.addSyscall("fcntl", stream, F_SETFL, 0);
  }
  for (const fd of fetchDuplicates) resetChain.addSyscall("dup3", FETCH_FD, fd);
  // A registration outlives the descriptor that made it if a duplicate is open, and points into discarded memory.
  resetChain.addSyscall("epoll_create1", 0);
  for (const fd of epoll) resetChain.addSyscall("dup3", Fd.FirstFree, fd);
  resetChain.addSyscall("epoll_ctl", Fd.FirstFree, EPOLL_CTL_ADD, waker, CONTROL_ADDRESS + WAKER_EVENT_OFFSET);
  resetChain.addSyscall("close", Fd.FirstFree);
  resetChain.addSyscall("fchdir", Fd.Workspace);
  resetChain.addSyscall("umask", umask);
  // An assignment to `process.title` sets the name.
  callKernelOrThrow("prctl", PR_GET_NAME, PROCESS_NAME_ADDRESS);
  resetChain.addSyscall("prctl", PR_SET_NAME, PROCESS_NAME_ADDRESS);
  resetChain.addErrnoCheck();
  resetChain.linkTo(Offset.ReturnContext);
  controlWords[State.KernelResetStepCount] = resetChain.stepCount;
}

/** Returns false if some state could not be reset. Afterwards only a restore makes the memory usable again. */
export function resetKernelState(hasOtherThreads: boolean): boolean {
  if (hasOtherThreads) {
    killOtherThreads();
    // Deno installs signal handlers only together with a thread that serves them.
    for (let signal = 1; signal <= SIGNAL_COUNT; signal++)
      callKernel("rt_sigaction", signal, getActionAddress(signal), 0, 8);
  }
  if (!controlWords[State.HasCloseRange]) {
    forEachNumberedEntry(Fd.FdDirectory, (fd) => fd >= Fd.FirstFree && callKernel("close", fd));
  }
  resetChain.run();
  return resetChain.findErrno(controlWords[State.KernelResetStepCount] as number) === 0;
}

export function getThreadCount(): number {
  callKernel("fstat", Fd.TaskDirectory, CONTROL_ADDRESS + Offset.Scratch);
  // `st_nlink` also counts "." and "..".
  return (controlWords[LINK_COUNT_INDEX] as number) - 2;
}

function killOtherThreads(): void {
  const pid = controlWords[State.ProcessId] as number;
  // A killed thread may leave a lock held that planning needs. The process then ends instead of hanging.
  libc.alarm(2);
  controlWords[State.IsAlarmSet] = 1;
  libc.signal(THREAD_EXIT_SIGNAL, THREAD_EXIT_HANDLER);
  libc.signal(THREAD_PAUSE_SIGNAL, THREAD_PAUSE_HANDLER);
  const signalThreads = (signal: number): void =>
    forEachNumberedEntry(Fd.TaskDirectory, (id) => id !== pid && callKernel("tgkill", pid, id, signal));
  for (let roundCount = 0; getThreadCount() > 1; roundCount++) {
    if (roundCount % 64 === 0) {
      // Threads are paused first, since one that observes another's exit would abort the process.
      signalThreads(THREAD_PAUSE_SIGNAL);
      signalThreads(THREAD_EXIT_SIGNAL);
    }
    if (roundCount < 8) callKernel("sched_yield");
    else libc.usleep(20);
  }
}

export function cancelAlarm(): void {
  if (controlWords[State.IsAlarmSet]) libc.alarm(0);
  controlWords[State.IsAlarmSet] = 0;
}

function getActionAddress(signal: number): number {
  return CONTROL_ADDRESS + Offset.SignalActions + signal * SIGNAL_ACTION_BYTES;
}

function forEachNumberedEntry(directoryFd: number, visitEntry: (entryNumber: number) => void): void {
  callKernel("lseek", directoryFd, 0, 0);
  for (;;) {
    const byteCount = callKernel("getdents64", directoryFd, ENTRIES_ADDRESS, 4 * PAGE_BYTES);
    if (byteCount <= 0) return;
    // A `linux_dirent64` has its length at byte 16, and its name at byte 19.
    for (let entry = Offset.DirectoryEntries; entry < Offset.DirectoryEntries + byteCount;) {
      let entryNumber = 0;
      for (let index = entry + 19; (controlBytes[index] as number) >= 0x30; index++) {
        entryNumber = entryNumber * 10 + (controlBytes[index] as number) - 0x30;
      }
      if (entryNumber > 0) visitEntry(entryNumber);
      entry += (controlWords[(entry + 16) >> 2] as number) & 0xffff;
    }
  }
}
