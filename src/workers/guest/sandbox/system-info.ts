/** Hides the machine and the user from scripts. */
import type { Bounds } from "../../wire.ts";
import type { Callable } from "../intercept.ts";
import { createTempDirectory } from "../run-context/temp-directory.ts";
import { apply, type PropertyBag } from "../runtime.ts";
import { guardMethod } from "./guard.ts";

const GIB = 2 ** 30;

/** Packages query the machine as they load, so they get fixed values that reveal nothing about it. */
const FIXED_RESULTS: Record<string, () => unknown> = {
  __proto__: null as never,
  availableParallelism: () => 1,
  cpus: () => [{ model: "unknown", speed: 0, times: { user: 0, nice: 0, sys: 0, idle: 0, irq: 0 } }],
  freemem: () => GIB,
  getPriority: () => 0,
  homedir: () => "/home/sandbox",
  hostname: () => "localhost",
  loadavg: () => [0, 0, 0],
  networkInterfaces: () => ({}),
  release: () => "0.0.0",
  tmpdir: createTempDirectory,
  totalmem: () => GIB,
  uptime: () => 0,
  userInfo: () => ({ uid: -1, gid: -1, username: "sandbox", homedir: "/home/sandbox", shell: null }),
  version: () => "0.0.0",
};

export function neutralizeOs(os: PropertyBag): void {
  for (const name in FIXED_RESULTS) {
    const getResult = FIXED_RESULTS[name] as () => unknown;
    // In Node, `${os.hostname}` calls the function.
    if (Symbol.toPrimitive in (os[name] as object)) (os[name] as PropertyBag)[Symbol.toPrimitive] = getResult;
    guardMethod(os, name, getResult);
  }
}

export function neutralizeProcess(process: object): void {
  for (const name of ["getuid", "geteuid", "getgid", "getegid"]) guardMethod(process, name, () => -1);
  guardMethod(process, "umask", (original, self, args) =>
    args[0] === undefined ? 0o022 : apply(original, self, args),
  );
}

let isInAccessCall = false;

/** `fs.access` compares a file's owner with the user's ids, which Deno returns only with the `sys` permission. */
export function exposeUserIdsToAccess(bounds: Bounds): void {
  for (const name of ["uid", "gid"] as const) {
    guardMethod(Deno, name, (original, self) => (isInAccessCall ? bounds[name] : apply(original, self, [])));
  }
}

/** Guards and returns `accessSync`, on which the asynchronous variants are then built. */
export function enableAccess(fs: PropertyBag): Callable {
  guardMethod(fs, "accessSync", (original, self, args) => {
    isInAccessCall = true;
    try {
      return apply(original, self, args);
    } finally {
      isInAccessCall = false;
    }
  });
  return fs.accessSync as Callable;
}
