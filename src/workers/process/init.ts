import { getDenoPath } from "./deno-binary.ts";
import { DENO_ENV } from "./environment.ts";
import { resolveGuestEntry, STANDALONE_FLAGS } from "./launch.ts";

/** Keeps variables such as `NODE_OPTIONS` from configuring the init process, and `DENO_ENV` from reaching the command. */
const ENV_PREFIX = "COMMAND_";

/**
 * Replaces this process with an init process, which runs the same command line as its child. Node.js is unsuitable as
 * PID 1: it never reaps the orphans that it inherits, and the kernel discards the signals that it has no handler for.
 */
export function restartUnderInit(): void {
  const denoPath = getDenoPath();
  const flags = [...STANDALONE_FLAGS, "--allow-env", "--allow-ffi", "--allow-run"];
  const command = [process.execPath, ...process.execArgv, ...process.argv.slice(1)];
  const envEntries = Object.entries(process.env).map(([name, value]) => [ENV_PREFIX + name, value]);
  process.execve?.(denoPath, [denoPath, "run", ...flags, resolveGuestEntry("init"), ENV_PREFIX, ...command], {
    ...DENO_ENV,
    ...Object.fromEntries(envEntries),
  });
}
