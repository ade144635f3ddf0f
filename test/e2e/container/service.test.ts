import { once } from "node:events";
import { chmodSync, existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { execa } from "execa";
import { describe, expect, onTestFinished, test } from "vitest";
import { listDescendants } from "../../../bench/support/processes.ts";
import { Pedelec } from "../../../src/index.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { warmUp } from "../../support/warm.ts";
import { HAS_CHECKPOINTS } from "../../unit/workers/fixture.ts";
import { startContainer } from "./container.ts";

const TOKEN = "container-test-token";
const CLI_PATH = "dist/cli/main.js";
const BLOCKED_SCRIPT = `
  await Deno.writeTextFile("started", "");
  while (!(await Deno.stat("release").catch(() => false))) await new Promise((resolve) => setTimeout(resolve, 10));
  console.log("drained");`;

/** Returns the last value of a field in /proc/PID/status. For `NSpid`, that is the ID inside the container. */
function readStatusField(pid: number, field: string): string {
  return new RegExp(`^${field}:.*\\s(\\S+)$`, "m").exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1];
}

async function startService() {
  const dataDirectory = createTempDirectory();
  const workspacePath = join(dataDirectory, "north");
  mkdirSync(workspacePath);
  chmodSync(workspacePath, 0o777);
  const args = [CLI_PATH, "serve", "--port", "0", "--workspace-root", dataDirectory];
  const container = startContainer(args, dataDirectory, { PEDELEC_TOKEN: TOKEN });
  let log = "";
  container.stderr.on("data", (chunk) => {
    log += chunk;
  });
  const [url] = await Promise.race([once(createInterface(container.stdout), "line"), container.then(() => [])]);
  expect(url, log).toBeDefined();
  const client = new Pedelec({ url, token: TOKEN });
  onTestFinished(() => client.close());
  const workspace = await client.openWorkspace("north");
  const findProcess = (containerPid: number) =>
    listDescendants(container.pid).find(({ pid }) => {
      try {
        return readStatusField(pid, "NSpid") === String(containerPid);
      } catch {
        // A checkpoint builder exited after it was listed.
        return false;
      }
    });

  /** Sends `signal` to PID 1 during a run, which continues until the file `release` exists. */
  const signalDuringRun = async (signal: NodeJS.Signals) => {
    const outcome = workspace.run(BLOCKED_SCRIPT).catch((error) => error);
    await expect.poll(() => existsSync(join(workspacePath, "started"))).toBe(true);
    process.kill(findProcess(1).pid, signal);
    await expect.poll(() => log).toContain('"draining"');
    return { outcome };
  };
  return { container, dataDirectory, workspace, workspacePath, findProcess, signalDuringRun };
}

describe.runIf(HAS_CHECKPOINTS)("under a container's restrictions", () => {
  test("the launcher gives PID 1, an unprivileged user, no capabilities and the seccomp profile", async () => {
    const script = `
      console.log(fs.readFileSync("/proc/self/status", "utf8"));
      child_process.spawnSync("unshare", ["--user", "true"], { stdio: "inherit" });`;
    const { stdout, stderr } = await startContainer(["-e", script], createTempDirectory());
    expect(stdout, stderr).toMatch(/^Pid:\t1$/m);
    expect(stdout).toMatch(/^Uid:(\t[1-9]\d*){4}$/m);
    expect(stdout.match(/^Cap\w+:\t0+$/gm)).toHaveLength(5);
    expect(stderr).toContain("unshare failed: Operation not permitted");
  });

  test("runs are confined and restore checkpoints, orphans are reaped, and SIGTERM drains", async () => {
    const { container, dataDirectory, workspace, workspacePath, findProcess, signalDuringRun } = await startService();
    const workerPid = await warmUp(workspace);
    const countCalls = "export default () => [Deno.pid, (globalThis.callCount = (globalThis.callCount ?? 0) + 1)]";
    for (let index = 0; index < 3; index++) expect(await workspace.call(countCalls)).toEqual([workerPid, 1]);

    const outsidePath = join(dataDirectory, "outside.txt");
    writeFileSync(outsidePath, "outside");
    const readOutside = "export default (path) => Deno.readTextFile(path).catch((error) => error.name)";
    expect(await workspace.call(readOutside, outsidePath)).toBe("NotCapable");
    const worker = findProcess(await warmUp(workspace));
    const countFilters = (pid: number) => Number(readStatusField(pid, "Seccomp_filters"));
    expect(countFilters(worker.pid)).toBeGreaterThan(countFilters(findProcess(1).pid));

    // The worker is orphaned when its fork server dies. A zombie would keep its entry in /proc.
    process.kill(worker.parentPid, "SIGKILL");
    await expect.poll(() => existsSync(`/proc/${worker.pid}`), { timeout: 15_000 }).toBe(false);
    expect(await warmUp(workspace)).not.toBe(workerPid);

    const { outcome } = await signalDuringRun("SIGTERM");
    writeFileSync(join(workspacePath, "release"), "");
    expect(await outcome).toMatchObject({ exitCode: 0, stdout: "drained\n" });
    expect((await container).exitCode).toBe(0);
  });

  test("a second SIGINT ends the drain", async () => {
    const { container, findProcess, signalDuringRun } = await startService();
    const { outcome } = await signalDuringRun("SIGINT");
    process.kill(findProcess(1).pid, "SIGINT");
    expect(await outcome).toMatchObject({ code: "RUN_LOST" });
    expect((await container).exitCode).toBe(130);
  });

  test("doctor reports the same confinement and workers as outside", async () => {
    const env = { PEDELEC_HOME: createTempDirectory() };
    const reports = await Promise.all([
      startContainer([CLI_PATH, "doctor"], createTempDirectory()),
      execa(process.execPath, [CLI_PATH, "doctor"], { env }),
    ]);
    const [insideRows, outsideRows] = reports.map(({ stdout }) => stdout.match(/^(Confinement|Workers) .*/gm));
    expect(insideRows).toEqual(outsideRows);
    expect(insideRows[1]).toContain("restored from a checkpoint");
  });
});
