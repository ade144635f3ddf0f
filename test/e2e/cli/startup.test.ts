import { existsSync, readdirSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { killIfAlive, listDescendants } from "../../../bench/support/processes.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { MAIN, pedelec } from "./command.ts";

/** Starts `pedelec run -`, and resolves once its worker exists. The script has not been written to stdin by then. */
async function startRun(flags: string[] = []) {
  const home = createTempDirectory();
  const child = pedelec(["run", "-", ...flags], { env: { PEDELEC_HOME: home } });
  await expect.poll(() => listDescendants(child.pid), { timeout: 20_000 }).toHaveLength(1);
  return { child, home, workerPid: listDescendants(child.pid)[0]?.pid as number };
}

test.each([[[]], [["--read-only", "--max-memory-mb", "100", "--env", "LANG=de_DE"]]])(
  "the worker that starts before the script is read executes it, with the flags %j",
  async (flags) => {
    const { child, workerPid } = await startRun(flags);
    child.stdin.end("console.log(Deno.pid)");
    expect(await child).toMatchObject({ stdout: `${workerPid}\n`, exitCode: 0 });
  },
);

test("another worker executes the script if that one has died", async () => {
  const { child, workerPid } = await startRun();
  killIfAlive(workerPid);
  await expect.poll(() => listDescendants(child.pid)).toEqual([]);
  child.stdin.end("console.log(42)");
  expect(await child).toMatchObject({ stdout: "42\n", exitCode: 0 });
});

test("a command that fails before its run leaves no worker directory", async () => {
  const home = createTempDirectory();
  const { stderr } = await pedelec(["run", "missing.ts"], { env: { PEDELEC_HOME: home } });
  expect(stderr).toContain("DENO_ENTRYPOINT_INVALID");
  expect(readdirSync(join(home, "tmp"))).toEqual([]);
});

test("the compile cache is in the installation, and not in the temporary directory that a Workspace may contain", async () => {
  const tempDirectory = createTempDirectory();
  await pedelec(["--version"], { env: { TMPDIR: tempDirectory } });
  expect(readdirSync(tempDirectory)).toEqual([]);
  expect(existsSync(join(dirname(MAIN), "../.compile-cache"))).toBe(true);
});
