import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { listDescendants, listProcesses } from "../../../bench/support/processes.ts";
import { Reaper } from "../../../src/workers/process/reaper.ts";
import { deferTimeouts } from "../../support/deadlines.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { createPoolFixture, isAlive, PRINT_PID } from "../../unit/workers/fixture.ts";

const getBuiltUrl = (path: string) => JSON.stringify(new URL(`../../../dist/${path}.js`, import.meta.url));
const findSurvivors = (pids: number[]) => listProcesses().filter(({ pid }) => pids.includes(pid));
const listChildren = (host?: number) =>
  listProcesses().flatMap(({ pid, parentPid }) => (parentPid === host ? [pid] : []));

describe.each(["auto", "off"] as const)("with the kernel layer %s", (kernel) => {
  function startHost(body: string) {
    const { createJob, workspace } = createPoolFixture();
    const input = `
      import { Scheduler } from ${getBuiltUrl("scheduler/scheduler")};
      import { WorkerPool } from ${getBuiltUrl("workers/pool")};
      const scheduler = new Scheduler(new WorkerPool(${JSON.stringify({ home: createTempDirectory(), kernel })}), {});
      const run = (threadId, script) => scheduler.execute({ ...${JSON.stringify(createJob())}, threadId, script }, {});
      ${body}`;
    const host = execa(process.execPath, ["--input-type=module"], { input, reject: false });
    onTestFinished(() => void host.kill("SIGKILL"));
    return { host, workspace };
  }

  test("no process outlives a host that is killed", async () => {
    const { host, workspace } = startHost(
      `await run("a", ""); await run("b", ""); await run("c", "Deno.writeTextFileSync('spinning', ''); for (;;);");`,
    );
    await expect.poll(() => existsSync(join(workspace, "spinning"))).toBe(true);
    const children = listDescendants(host.pid).map(({ pid }) => pid);
    // Three workers, and perhaps a fork server or a reaper.
    expect(children.length).toBeGreaterThanOrEqual(3);
    host.kill("SIGKILL");
    await expect.poll(() => findSurvivors(children)).toEqual([]);
  });

  test.each(["", "await scheduler.close(0);"])("a host ends by itself after its last run: %s", async (epilogue) => {
    const { host } = startHost(
      `const { stdout } = await run("a", "console.log(1)"); ${epilogue} console.log(+stdout);`,
    );
    expect(await host).toMatchObject({ exitCode: 0, stdout: "1" });
  });

  test("scripts that never yield time out and end, and concurrent runs succeed", async () => {
    const { run, workspace } = createPoolFixture({ kernel });
    writeFileSync(join(workspace, "spin.js"), "for (;;);");
    const [timeoutMs, onOutput] = [1500, vi.fn()];
    deferTimeouts(timeoutMs, () => onOutput.mock.calls.length >= 3);
    const blockingScripts = [
      "for (;;);",
      "const again = () => queueMicrotask(again); again();",
      `new Worker(import.meta.resolve("./spin.js"), { type: "module" });`,
    ].map((script) => run({ script: PRINT_PID + script, timeoutMs }, { onOutput }).catch((error) => error));
    expect((await run({ script: "console.log(1)" })).stdout).toBe("1\n");
    const errors = await Promise.all(blockingScripts);
    const timedOut = { code: "DENO_EXECUTION_TIMEOUT", details: { stdout: expect.stringMatching(/^\d+\n$/) } };
    expect(errors).toMatchObject([timedOut, timedOut, timedOut]);
    expect(findSurvivors(errors.map((error) => Number(error.details.stdout)))).toEqual([]);
  });
});

test("a reaper that dies is replaced, kills whole groups, and skips deleted groups", async () => {
  const startGroup = () => {
    const child = execa("sh", ["-c", "sleep 60 & wait"], { detached: true, reject: false, stdio: "ignore" });
    return child.pid as number;
  };
  const [registeredGroup, deletedGroup] = [startGroup(), startGroup()];
  onTestFinished(() => void process.kill(-deletedGroup, "SIGKILL"));
  const listReapers = () =>
    listChildren(process.pid).filter((pid) => pid !== registeredGroup && pid !== deletedGroup && isAlive(pid));
  await expect.poll(() => listChildren(registeredGroup)).toHaveLength(1);
  const members = [registeredGroup, ...listChildren(registeredGroup)];
  const before = listReapers();
  const listNewReapers = () => listReapers().filter((pid) => !before.includes(pid));
  const reaper = new Reaper();
  reaper.add(registeredGroup);
  reaper.add(deletedGroup);
  const [first] = listNewReapers();
  process.kill(first, "SIGKILL");
  await expect.poll(() => listNewReapers().filter((pid) => pid !== first)).toHaveLength(1);
  reaper.delete(deletedGroup);
  await reaper.close();
  await expect.poll(() => findSurvivors(members)).toEqual([]);
  expect([listNewReapers(), findSurvivors([deletedGroup]).length]).toEqual([[], 1]);
});
