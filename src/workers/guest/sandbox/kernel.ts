/** The confinement that Linux enforces on this process, whatever a script does to the JavaScript guards. */
import type { Confinement } from "../../wire.ts";
import { compileFilter, type Rule } from "./bpf.ts";
import { applyLandlock, getLandlockVersion } from "./landlock.ts";
import { createCStringArray, Libc, O_WRONLY } from "./libc.ts";
import { Errno, installProgram } from "./seccomp.ts";
import { createWorkerRules } from "./syscall-allowlist.ts";

export interface KernelLayers {
  /** The display name of each active layer. */
  names: string[];
  /** Landlock refuses to write, create or remove any file outside the Workspace. */
  hasLandlock: boolean;
  /** Landlock also refuses to read such a file. After a re-exec it does not: system libraries stay readable. */
  guardsContents: boolean;
}

const PR_SET_PDEATHSIG = 1;
const PR_SET_DUMPABLE = 4;
const SIGKILL = 9;
const RLIMIT_CORE = 4;
const F_SETFD = 2;
/** Larger than any process id, and equal to no other word of a compiled allowlist. */
const PID_PLACEHOLDER = 0x7fed_cba9;
const { exit } = Deno;
/** By `readOnly`. A fork server compiles both in advance, which saves each fork a few milliseconds. */
const compiledAllowlists = new Map<boolean, Uint32Array>();

/** Confines a spawned worker. It needs the FFI permission, and must run first, since on older kernels it re-executes Deno. */
export function confineSpawnedWorker(confinement: Confinement): KernelLayers {
  if (Deno.build.os !== "linux" || confinement.kernel === "off") {
    return { names: [], hasLandlock: false, guardsContents: false };
  }
  const libc = new Libc();
  initializeWorker(libc, confinement);
  const scope = confinement.kernel === "inherited" ? "inherited" : applyLandlock(libc, confinement, false);
  if (scope === "thread") reexecUnderLandlock(libc, confinement);
  installWorkerAllowlist(libc, confinement);
  libc.close();
  return createKernelLayers(scope !== undefined, scope === "process");
}

/** Ties a fork server's lifetime to the host's, and returns the layers that `confineFork` will apply to its forks. */
export function initializeForkServer(confinement: Confinement): KernelLayers {
  const libc = new Libc();
  initializeProcess(libc, confinement);
  for (const readOnly of [false, true]) getCompiledAllowlist(readOnly);
  const hasLandlock = getLandlockVersion(libc) !== undefined;
  libc.close();
  return createKernelLayers(hasLandlock, hasLandlock);
}

/** Confines a new fork, which must have a single thread and the Workspace as its working directory. */
export function confineFork(
  libc: Libc,
  confinement: Confinement,
  { hasLandlock }: KernelLayers,
  isTrial: boolean,
): void {
  initializeWorker(libc, confinement);
  if (hasLandlock && !applyLandlock(libc, confinement, true)) {
    throw new Error("Landlock was available in the fork server, but is not in its fork");
  }
  if (!isTrial) return installWorkerAllowlist(libc, confinement);
  // No other worker may call `disableCoreDumps`, which also hides the process's counters from the host.
  const rule: Rule = { name: "prctl", args: [{ index: 0, value: PR_SET_DUMPABLE }] };
  const rules = [rule, ...createWorkerRules(libc.functions.getpid(), confinement.readOnly)];
  installProgram(libc, compileFilter(rules, Errno.ENOSYS, Deno.build.arch));
}

/**
 * Keeps the kernel from invoking a core dump handler, which ignores `RLIMIT_CORE`. A host without `CAP_SYS_PTRACE` can
 * then no longer open this process's claim token pipe in `/proc`, so the job must have been claimed already.
 */
export function disableCoreDumps(libc: Libc): void {
  libc.callOrThrow("prctl", PR_SET_DUMPABLE, 0);
}

function createKernelLayers(hasLandlock: boolean, guardsContents: boolean): KernelLayers {
  const names = ["Parent-death signal", "Seccomp allowlist", ...(hasLandlock ? ["Landlock"] : [])];
  return { names, hasLandlock, guardsContents };
}

function initializeProcess(libc: Libc, { hostPid }: Confinement): void {
  libc.callOrThrow("prctl", PR_SET_PDEATHSIG, SIGKILL);
  // The parent may have exited before the signal was set.
  if (Deno.ppid !== hostPid) exit(1);
  // A crash must leave no core dump in the Workspace.
  libc.call("prlimit64", 0, RLIMIT_CORE, new BigUint64Array(2));
}

function initializeWorker(libc: Libc, confinement: Confinement): void {
  initializeProcess(libc, confinement);
  // The OOM killer must choose a worker before the host.
  const fd = libc.open("/proc/self/oom_score_adj", O_WRONLY);
  libc.call("write", fd, "1000", 4);
  libc.call("close", fd);
}

function installWorkerAllowlist(libc: Libc, { readOnly }: Confinement): void {
  const pid = libc.functions.getpid();
  const program = getCompiledAllowlist(readOnly).map((word) => (word === PID_PLACEHOLDER ? pid : word));
  installProgram(libc, program);
}

function getCompiledAllowlist(readOnly: boolean): Uint32Array {
  return compiledAllowlists.getOrInsertComputed(readOnly, () =>
    compileFilter(createWorkerRules(PID_PLACEHOLDER, readOnly), Errno.ENOSYS, Deno.build.arch),
  );
}

/** `execve` keeps only the calling thread, so every thread of the new program inherits its Landlock domain. */
function reexecUnderLandlock(libc: Libc, confinement: Confinement): never {
  const { argv, env } = confinement;
  for (const fd of env.DENO_EXTRA_STDIO_FDS?.split(",") ?? []) libc.call("fcntl", Number(fd), F_SETFD, 0);
  const args = createCStringArray([...argv, JSON.stringify({ ...confinement, kernel: "inherited" })]);
  const variables = createCStringArray(Object.entries(env).map(([name, value]) => `${name}=${value}`));
  libc.call("execve", argv[0] as string, args, variables);
  throw new Error(`Could not re-execute ${argv[0]} under Landlock: ${libc.describeLastError()}`);
}
