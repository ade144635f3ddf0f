import { join } from "node:path";
import { getDenoPath } from "../../src/workers/process/deno-binary.ts";
import type { Implementation } from "../harness/types.ts";
import { withLauncher } from "../launcher/launcher.ts";
import { runProcess } from "../launcher/run-process.ts";
import { createTempDirectory } from "../support/temp-directory.ts";

export const RUN_ARGS = [
  "run",
  "--ignore-env",
  "--no-config",
  "--no-prompt",
  "--no-remote",
  "--no-npm",
  "--no-lock",
  // No script is repeated, so the code cache would only add a write to the baseline.
  "--no-code-cache",
  "--allow-read=.",
  "--allow-write=.",
  "-",
];

/** Spawns a Deno process for each script. All of them share one `DENO_DIR`. */
const createImplementation = (launch: typeof runProcess, name: string, args: string[]): Implementation => ({
  name,
  async open(workspace) {
    const binary = getDenoPath();
    const cache = createTempDirectory();
    const env = { DENO_DIR: cache.path, DENO_NO_UPDATE_CHECK: "1" };
    return {
      run: (stdin, directory = "") => launch({ binary, args, cwd: join(workspace, directory), env, stdin }),
      [Symbol.asyncDispose]: async () => cache[Symbol.dispose](),
    };
  },
});

export const createDenoRun = (name: string, args: string[]): Implementation =>
  withLauncher((launch) => createImplementation(launch, name, args));

/** Enables the code cache, for cases whose scripts import the same files repeatedly. */
export const createCachingDenoRun = (...flags: string[]): Implementation =>
  createDenoRun("deno run", ["run", ...flags, ...RUN_ARGS.slice(1).filter((arg) => arg !== "--no-code-cache")]);

/** `deno run -`: the performance baseline. */
export const denoRun: Implementation = createDenoRun("deno run", RUN_ARGS);

/** `deno run -` without a launcher: the reference for differential tests, which measure no time. */
export const denoReference: Implementation = createImplementation(runProcess, "deno run", RUN_ARGS);
