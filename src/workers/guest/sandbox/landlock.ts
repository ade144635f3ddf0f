import type { Confinement } from "../../wire.ts";
import { type Libc, O_PATH, PR_SET_NO_NEW_PRIVS } from "./libc.ts";

const EXECUTE = 1n << 0n;
const WRITE_FILE = 1n << 1n;
const READ_FILE = 1n << 2n;
const READ_DIR = 1n << 3n;
const MAKE_DEVICES = (1n << 6n) | (1n << 11n);
const TCP_BIND_AND_CONNECT = 3n;
const SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS = 3n;
const RULE_PATH_BENEATH = 1;
const CREATE_RULESET_VERSION = 1;
const RESTRICT_SELF_TSYNC = 8;

/** Files that Deno opens lazily, for the time zone, its memory usage or its stack bounds. */
const RUNTIME_FILES = ["/etc/localtime", "/proc/self/maps", "/proc/self/statm", "/proc/self/stat", "/dev/urandom"];
const RUNTIME_DIRECTORIES = ["/usr/share/zoneinfo"];
/** The dynamic loader reads these when Deno is re-executed. */
const LIBRARY_DIRECTORIES = ["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/nix/store"];

/** Returns `undefined` without Landlock, and for ABI 1, which refuses every rename between directories. */
export function getLandlockVersion(libc: Libc): number | undefined {
  const abi = libc.call("landlock_create_ruleset", 0, 0, CREATE_RULESET_VERSION);
  return abi < 2 ? undefined : abi;
}

/**
 * Restricts file access to the working directory, and returns the scope of the restriction, or `undefined` without
 * Landlock. Before ABI 8 it covers only the calling thread, which is the whole process if `isSingleThreaded`.
 */
export function applyLandlock(
  libc: Libc,
  { readOnly, kernel, argv, workerDirectory }: Confinement,
  isSingleThreaded: boolean,
): "process" | "thread" | undefined {
  const abi = getLandlockVersion(libc);
  if (abi === undefined) return undefined;
  const allRights = (1n << (abi === 2 ? 14n : 15n)) - 1n;
  const attributes = new BigUint64Array([
    allRights,
    abi >= 4 ? TCP_BIND_AND_CONNECT : 0n,
    abi >= 6 ? SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS : 0n,
  ]);
  const rulesetFd = libc.callOrThrow("landlock_create_ruleset", attributes, attributes.byteLength, 0);
  // The descriptors stay open: an unreferenced /proc inode can be evicted and recreated without its rule.
  const allowPath = (path: string, rights: bigint): number => {
    const fd = libc.open(path, O_PATH);
    if (fd >= 0) libc.call("landlock_add_rule", rulesetFd, RULE_PATH_BENEATH, new BigUint64Array([rights, BigInt(fd)]));
    return fd;
  };

  const writeRights = allRights & ~(EXECUTE | MAKE_DEVICES);
  allowPath(".", readOnly ? READ_FILE | READ_DIR : writeRights);
  if (workerDirectory !== undefined) libc.call("close", allowPath(workerDirectory, writeRights));
  allowPath("/dev/null", READ_FILE | WRITE_FILE);
  for (const path of RUNTIME_FILES) allowPath(path, READ_FILE);
  for (const path of RUNTIME_DIRECTORIES) allowPath(path, READ_FILE | READ_DIR);
  const coversProcess = isSingleThreaded || (abi >= 8 && kernel !== "exec");
  if (!coversProcess) {
    for (const path of [argv[0] as string, ...LIBRARY_DIRECTORIES]) allowPath(path, READ_FILE | EXECUTE);
    for (const path of [argv.at(-1) as string, "/etc/ld.so.cache"]) allowPath(path, READ_FILE);
    // The usage meter opens these again after the re-exec.
    for (const path of ["/proc/self/io", "/proc/self/status"]) allowPath(path, READ_FILE);
  }
  libc.callOrThrow("prctl", PR_SET_NO_NEW_PRIVS, 1);
  libc.callOrThrow("landlock_restrict_self", rulesetFd, coversProcess && !isSingleThreaded ? RESTRICT_SELF_TSYNC : 0);
  libc.call("close", rulesetFd);
  return coversProcess ? "process" : "thread";
}
