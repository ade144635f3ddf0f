import { type Action, compileFilter, Errno, type Rule, SECCOMP_SET_MODE_FILTER } from "./bpf.ts";
import { type Libc, PR_SET_NO_NEW_PRIVS, toWord } from "./libc.ts";

export { type ArgumentCondition, Errno, type Rule } from "./bpf.ts";

const SECCOMP_FILTER_FLAG_TSYNC = 1;
/** Without this flag, some kernels enable a slow speculation mitigation for every filtered process. */
const SECCOMP_FILTER_FLAG_SPEC_ALLOW = 4;

/** Adds a seccomp filter to every thread, or throws. Where filters disagree, the kernel takes the strictest action. */
export function installFilter(libc: Libc, rules: readonly Rule[], defaultAction: Action): void {
  installProgram(libc, compileFilter(rules, defaultAction, Deno.build.arch));
}

/** As `installFilter`, for a result of `compileFilter`. */
export function installProgram(libc: Libc, program: Uint32Array): void {
  const install = (flags: number): number => {
    const header = new BigUint64Array([BigInt(program.length / 2), toWord(program)]);
    return libc.call("seccomp", SECCOMP_SET_MODE_FILTER, flags, header);
  };
  libc.callOrThrow("prctl", PR_SET_NO_NEW_PRIVS, 1);
  let result = install(SECCOMP_FILTER_FLAG_TSYNC | SECCOMP_FILTER_FLAG_SPEC_ALLOW);
  // gVisor and Linux before 4.17 do not know the second flag.
  if (result < 0 && libc.lastErrno === Errno.EINVAL) result = install(SECCOMP_FILTER_FLAG_TSYNC);
  if (result === 0) return;
  const cause = result < 0 ? libc.describeLastError() : `thread ${result} has a conflicting filter`;
  throw new Error(`Could not install the seccomp filter: ${cause}`);
}
