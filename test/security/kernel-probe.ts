/** A Deno program that confines itself as a worker does, makes system calls, and prints the errno of each (0 for success). */
import { confineSpawnedWorker } from "../../src/workers/guest/sandbox/kernel.ts";
import { AT_FDCWD, Libc, type SyscallArgument, toWord } from "../../src/workers/guest/sandbox/libc.ts";
import { Errno, installFilter } from "../../src/workers/guest/sandbox/seccomp.ts";
import { createWorkerRules } from "../../src/workers/guest/sandbox/syscall-allowlist.ts";
import { getSyscallNumber, type SyscallName } from "../../src/workers/guest/sandbox/syscall-numbers.ts";

/** Calls that the product never names, as `[x86_64, aarch64]`. */
const OTHER_SYSCALLS = {
  shutdown: [48, 210],
  ptrace: [101, 117],
  sched_setaffinity: [203, 122],
  unshare: [272, 97],
  process_vm_readv: [310, 270],
  io_uring_setup: [425, 425],
  pidfd_open: [434, 434],
};

const { scenario, otherPid, outsidePath, ...options } = JSON.parse(Deno.args[0]);
const libc = new Libc();
const { symbols } = Deno.dlopen("libc.so.6", {
  syscall: { parameters: ["i64", "u64", "u64", "u64", "u64", "u64", "u64"], result: "i64" },
  __errno_location: { parameters: [], result: "pointer" },
  openInThread: { name: "open", parameters: ["buffer", "i32"], result: "i32", nonblocking: true },
  socketInThread: { name: "socket", parameters: ["i32", "i32", "i32"], result: "i32", nonblocking: true },
});
const errno = new Int32Array(Deno.UnsafePointerView.getArrayBuffer(symbols.__errno_location(), 4));
const buffer = new Uint8Array(1024);
const socketFds = new Int32Array(2);
const canOpenInThread = async (path: string): Promise<boolean> =>
  (await symbols.openInThread(new TextEncoder().encode(`${path}\0`), 0)) >= 0;

function getErrno(name: SyscallName | keyof typeof OTHER_SYSCALLS, ...args: SyscallArgument[]): number {
  const number = OTHER_SYSCALLS[name]?.[Deno.build.arch === "aarch64" ? 1 : 0] ?? getSyscallNumber(name);
  const words = Array.from({ length: 6 }, (_, index) => toWord(args[index] ?? 0));
  return symbols.syscall(BigInt(number), ...words) === -1n ? errno[0] : 0;
}

// Starts a pool thread that predates the confinement.
await canOpenInThread("file");
if (scenario === "install-failure") installFilter(libc, [{ name: "seccomp", action: Errno.EPERM }], "allow");
confineSpawnedWorker({ scenario, otherPid, outsidePath, ...options });
if (scenario === "second-filter") {
  installFilter(libc, createWorkerRules(Deno.pid, false), "kill-process");
  console.log("installed");
  getErrno("socket", 1, 1);
}

const fileFd = libc.open("file", 0);
const allowed = {
  socketpair: getErrno("socketpair", 1, 1, 0, socketFds),
  killSelf: getErrno("kill", Deno.pid, 0),
  tgkillSelf: getErrno("tgkill", Deno.pid, Deno.pid, 0),
  getOwnLimit: getErrno("prlimit64", 0, 4, 0, buffer),
  getOwnClock: getErrno("clock_gettime", 2, buffer),
  duplicateFd: getErrno("fcntl", fileFd, 0, 100),
  getThreadName: getErrno("prctl", 16, buffer),
  countUnreadBytes: getErrno("ioctl", fileFd, 0x541b, buffer),
};
buffer.fill(0);
// Each call is harmless if it succeeds, or has arguments that the kernel rejects with a different errno.
const refused = {
  socket: getErrno("socket", 1, 1),
  datagramPair: getErrno("socketpair", 1, 2, 0, new Int32Array(2)),
  shutdown: getErrno("shutdown", socketFds[0], 1),
  execve: getErrno("execve", "missing"),
  cloneProcess: getErrno("clone", 0x800),
  cloneNamespace: getErrno("clone", 0x3_0f00),
  unshare: getErrno("unshare", 0),
  ptrace: getErrno("ptrace", 2, otherPid),
  readMemory: getErrno("process_vm_readv", otherPid),
  pidfd: getErrno("pidfd_open", otherPid),
  setLimit: getErrno("prlimit64", 0, 4, buffer),
  getOtherLimit: getErrno("prlimit64", otherPid, 4, 0, buffer),
  getOtherAffinity: getErrno("sched_getaffinity", otherPid, buffer.length, buffer),
  setOtherAffinity: getErrno("sched_setaffinity", otherPid, 0, buffer),
  getOtherClock: getErrno("clock_gettime", (~otherPid << 3) | 2, buffer),
  killOther: getErrno("kill", otherPid, 0),
  tgkillOther: getErrno("tgkill", otherPid, otherPid, 0),
  setOwner: getErrno("fcntl", socketFds[0], 8, otherPid),
  setOwnerByIoctl: getErrno("ioctl", socketFds[0], 0x8901, new Int32Array([otherPid])),
  clearDeathSignal: getErrno("prctl", 1, 0),
};
const report = {
  allowed,
  refused,
  // A container's own filter may refuse these too, so they have no positive control.
  newer: { clone3: getErrno("clone3"), ioUring: getErrno("io_uring_setup") },
  metadata: [getErrno("fchmod", fileFd, 0o600), getErrno("utimensat", AT_FDCWD, "file")],
  otherThread: {
    opensInside: await canOpenInThread("file"),
    opensOutside: await canOpenInThread(outsidePath),
    createsSocket: (await symbols.socketInThread(1, 1, 0)) >= 0,
  },
};
console.log(JSON.stringify(report));
