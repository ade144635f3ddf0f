/** The system calls that a worker may make. Landlock decides which files the path-based ones may open. */
import { Errno, type Rule, SECCOMP_SET_MODE_FILTER } from "./bpf.ts";
import type { SyscallName } from "./syscall-numbers.ts";

// biome-ignore format: one line for each group
const UNCONDITIONAL_SYSCALLS: SyscallName[] = [
  // Memory
  "brk", "membarrier", "mincore", "mmap", "mprotect", "mremap", "msync", "munmap",
  "pkey_alloc", "pkey_free", "pkey_mprotect",
  // Threads
  "exit", "exit_group", "futex", "rseq", "sched_yield", "set_robust_list",
  // Signals and time
  "alarm", "gettimeofday", "nanosleep", "pause", "restart_syscall", "setitimer", "sigaltstack", "time",
  "rt_sigaction", "rt_sigpending", "rt_sigprocmask", "rt_sigreturn", "rt_sigtimedwait",
  // Queries about this process and the machine
  "getcpu", "getegid", "geteuid", "getgid", "getgroups", "getpid", "getppid", "getrandom", "getrlimit", "getrusage",
  "gettid", "getuid", "sysinfo", "uname",
  // Open file descriptors
  "close", "close_range", "copy_file_range", "dup", "dup2", "dup3", "fadvise64", "fallocate", "fchdir", "fdatasync",
  "flock", "fstat", "fstatfs", "fsync", "ftruncate", "getdents64", "lseek", "pread64", "preadv", "pwrite64", "pwritev",
  "read", "readv", "sendfile", "splice", "write", "writev",
  // Event loops
  "epoll_create1", "epoll_ctl", "epoll_pwait", "epoll_pwait2", "epoll_wait", "eventfd2", "pipe", "pipe2", "poll",
  "ppoll", "pselect6", "inotify_add_watch", "inotify_init1", "inotify_rm_watch",
  // Connected stream sockets, on which `sendto` cannot name another peer
  "getpeername", "getsockname", "getsockopt", "recvfrom", "recvmsg", "sendto",
  // Paths
  "access", "chdir", "faccessat", "faccessat2", "getcwd", "link", "linkat", "lstat", "mkdir", "mkdirat", "newfstatat",
  "open", "openat", "readlink", "readlinkat", "rename", "renameat", "renameat2", "rmdir", "stat", "statfs", "statx",
  "symlink", "symlinkat", "umask", "unlink", "unlinkat",
];

/** Landlock does not cover a file's mode, owner and timestamps, nor `truncate` before ABI 3. */
// biome-ignore format: a plain list
const METADATA_SYSCALLS: SyscallName[] = [
  "chmod", "chown", "fchmod", "fchmodat", "fchmodat2", "fchown", "fchownat", "lchown", "truncate", "utimensat",
];

/** Excludes `F_SETOWN`, `F_SETSIG`, `F_SETLEASE` and `F_NOTIFY`, which signal or block other processes. */
const FCNTL_COMMANDS = {
  F_DUPFD: 0,
  F_GETFD: 1,
  F_SETFD: 2,
  F_GETFL: 3,
  F_SETFL: 4,
  F_GETLK: 5,
  F_SETLK: 6,
  F_SETLKW: 7,
  F_DUPFD_CLOEXEC: 1030,
};
const IOCTL_REQUESTS = { FIONREAD: 0x541b, FIONBIO: 0x5421, FIONCLEX: 0x5450, FIOCLEX: 0x5451 };
/** Excludes `PR_SET_PDEATHSIG`, so a worker cannot outlive its parent. */
const PRCTL_OPTIONS = { PR_SET_NAME: 15, PR_GET_NAME: 16, PR_SET_NO_NEW_PRIVS: 38, PR_SET_VMA: 0x5356_4d41 };
const GUARD_PAGE_ADVICE = { MADV_GUARD_INSTALL: 102, MADV_GUARD_REMOVE: 103 };

/** `CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD` */
const REQUIRED_CLONE_FLAGS = 0x0001_0f00;
/** `CLONE_SYSVSEM | CLONE_SETTLS | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID | CLONE_DETACHED | CLONE_CHILD_SETTID` */
const OPTIONAL_CLONE_FLAGS = 0x017c_0000;
const AF_UNIX = 1;
const SOCK_STREAM = 1;
const SOCK_TYPE_MASK = 0xf;
const SECCOMP_FILTER_FLAG_NEW_LISTENER = 8;
const CPUCLOCK_PERTHREAD_MASK = 4;
const PRIO_PROCESS = 0;
const RLIMIT_FSIZE = 1;

/**
 * Returns the rules for the worker whose process id is `pid`. Install them with the default action ENOSYS, at which
 * glibc and Rust fall back from a newer call to an older one. That includes `clone3`, whose flags a filter cannot read.
 */
export function createWorkerRules(pid: number, readOnly: boolean): Rule[] {
  // The kernel runs the program only for calls that have conditions, so those come first.
  // biome-ignore format: one line for each rule
  return [
    // Advice from 32 up includes `MADV_HWPOISON`, with which root can disable physical memory.
    { name: "madvise", args: [{ index: 2, value: 0, mask: ~31 }] },
    ...allowValues("madvise", 2, GUARD_PAGE_ADVICE, Errno.EINVAL),
    ...allowValues("fcntl", 1, FCNTL_COMMANDS, Errno.EINVAL),
    // A worker has no terminal, so ENOTTY is also the kernel's own result for terminal requests.
    ...allowValues("ioctl", 1, IOCTL_REQUESTS, Errno.ENOTTY),
    ...allowValues("prctl", 0, PRCTL_OPTIONS, Errno.EINVAL),
    ...allowValues("kill", 0, { pid }, Errno.EPERM),
    ...allowValues("tgkill", 0, { pid }, Errno.EPERM),
    ...(["clock_gettime", "clock_getres", "clock_nanosleep"] as const).flatMap(allowOwnClocks),
    { name: "clone", args: [{ index: 0, value: REQUIRED_CLONE_FLAGS, mask: ~OPTIONAL_CLONE_FLAGS }] },
    // Deno's signal handling needs a pair. A datagram socket could send to any address.
    { name: "socketpair", args: [{ index: 0, value: AF_UNIX }, { index: 1, value: SOCK_STREAM, mask: SOCK_TYPE_MASK }] },
    { name: "seccomp", args: [{ index: 0, value: SECCOMP_SET_MODE_FILTER }, { index: 1, value: 0, mask: SECCOMP_FILTER_FLAG_NEW_LISTENER }] },
    // Limits can be read. Only the one on file size can be set, which the guest lowers when disk space is low.
    { name: "prlimit64", args: [{ index: 0, value: 0 }, { index: 2, value: 0n }] },
    ...(readOnly ? [] : [{ name: "prlimit64", args: [{ index: 0, value: 0 }, { index: 1, value: RLIMIT_FSIZE }] } satisfies Rule]),
    { name: "getpriority", args: [{ index: 0, value: PRIO_PROCESS }, { index: 1, value: 0 }] },
    // A filter cannot tell this process's thread ids from others. `pthread_getattr_np` accepts ENOSYS.
    ...allowValues("sched_getaffinity", 0, { callingThread: 0, pid }, Errno.ENOSYS),
    // V8's mutexes log an error if these fail for a thread id. Zero reads as the default policy and priority.
    { name: "sched_getparam", action: 0 },
    { name: "sched_getscheduler", action: 0 },
    ...UNCONDITIONAL_SYSCALLS,
    ...METADATA_SYSCALLS.map((name): Rule => (readOnly ? { name, action: Errno.EPERM } : name)),
  ];
}

/** Allows a call if its argument at `index` is one of `values`, and otherwise fails it with `errno`. */
function allowValues(name: SyscallName, index: number, values: Record<string, number>, errno: number): Rule[] {
  return [...Object.values(values).map((value) => ({ name, args: [{ index, value }] })), { name, action: errno }];
}

/** A negative clock id can name another process's CPU clock. The kernel limits per-thread ids to this process. */
function allowOwnClocks(name: SyscallName): Rule[] {
  return [
    { name, args: [{ index: 0, value: 0, mask: 1 << 31 }] },
    { name, args: [{ index: 0, value: CPUCLOCK_PERTHREAD_MASK, mask: CPUCLOCK_PERTHREAD_MASK }] },
  ];
}
