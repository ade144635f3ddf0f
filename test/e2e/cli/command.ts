import { fileURLToPath } from "node:url";
import { execa, type Options } from "execa";
import { onTestFinished } from "vitest";
import { createTempDirectory } from "../../support/directories.ts";

export const MAIN = fileURLToPath(new URL("../../../dist/cli/main.js", import.meta.url));

/** Starts the built `pedelec`, by default in an empty directory. It resolves whatever the exit code. */
export function pedelec(
  args: string[],
  options: Pick<Options, "cwd" | "input" | "env" | "stdio"> & { buffer?: boolean } = {},
) {
  const child = execa(process.execPath, [MAIN, ...args], {
    cwd: createTempDirectory(),
    env: { PEDELEC_HOME: createTempDirectory() },
    reject: false,
    stripFinalNewline: false,
    // Or execa would kill a process that takes over 5 s to drain.
    forceKillAfterDelay: false,
    ...options,
  });
  onTestFinished(() => void child.kill("SIGKILL"));
  return child;
}

export const formatJsonLines = (jobs: object[]) => jobs.map((job) => `${JSON.stringify(job)}\n`).join("");

/** A batch's results, by id or else as `line N`. */
export function parseResults(stdout: string) {
  const results = stdout
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line));
  return Object.fromEntries(results.map((result) => [result.id ?? `line ${result.line}`, result]));
}
