import { existsSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { listDescendants, listProcesses } from "../../bench/support/processes.ts";
import { createTestClient, createTestWorkspace } from "../support/client.ts";
import { deferTimeouts } from "../support/deadlines.ts";
import { createTempDirectory } from "../support/directories.ts";
import { warmUp } from "../support/warm.ts";
import { startHost } from "./host.ts";
import { createBarrierScripts, createWaitScript } from "./rendezvous.ts";

const findSurvivors = (pids: number[]) => listProcesses().filter(({ pid }) => pids.includes(pid));

test("a timeout keeps the output, ends the process and frees the slot", async () => {
  const { workspace } = await createTestWorkspace({}, { maxConcurrentRuns: 1 });
  const pid = await warmUp(workspace);
  const options = { timeoutMs: 300, onStdout: vi.fn() };
  deferTimeouts(options.timeoutMs, () => options.onStdout.mock.calls.length > 0);
  await expect(workspace.run("console.log(Deno.pid); for (;;);", options)).rejects.toMatchObject({
    code: "DENO_EXECUTION_TIMEOUT",
    details: { stdout: `${pid}\n` },
  });
  await expect.poll(() => findSurvivors([pid])).toEqual([]);
  expect((await workspace.run("console.log('next')")).stdout).toBe("next\n");
});

test("a script that never finishes parsing fails alone", async () => {
  // Deno's parser takes exponential time on these patterns in types.
  const start = `class A { ${"[{[a in a as (".repeat(60)}`;
  const { workspace } = await createTestWorkspace({}, { maxConcurrentRuns: 1 });
  const pid = await warmUp(workspace);
  const [before, endless, after] = await Promise.allSettled([
    workspace.run("console.log(Deno.pid)"),
    workspace.run(`${start}a`, { timeoutMs: 300 }),
    workspace.run("console.log('next')"),
  ]);
  expect(before).toMatchObject({ value: { stdout: `${pid}\n` } });
  expect(endless).toMatchObject({ reason: { code: "DENO_EXECUTION_TIMEOUT" } });
  expect(after).toMatchObject({ value: { stdout: "next\n" } });
});

test.each([
  ["last line of spaces", `class A {${"\n".repeat(13)}${" ".repeat(13)}`],
  ["last line of unusual spaces", `class A {${"\n".repeat(13)}${"\x85".repeat(13)}`],
  ["enum", `enum E { a0 = "x", ${Array.from({ length: 40 }, (_, n) => `a${n + 1} = a${n} + a${n}`)} }`],
])("a script that crashes Deno's parser, with its %s, fails alone", async (_name, script) => {
  const { workspace } = await createTestWorkspace({}, { maxConcurrentRuns: 1 });
  const pid = await warmUp(workspace);
  const [before, , after] = await Promise.allSettled([
    workspace.run("console.log(Deno.pid)"),
    workspace.run(script, { timeoutMs: 300 }),
    workspace.run("console.log('next')"),
  ]);
  expect(before).toMatchObject({ value: { stdout: `${pid}\n` } });
  expect(after).toMatchObject({ value: { stdout: "next\n" } });
});

test("no worker outlives a host that is killed", async () => {
  const directory = createTempDirectory();
  const host = startHost(
    directory,
    `await Promise.all(${JSON.stringify(createBarrierScripts(3))}.map((script) => workspace.run(script)));
    await workspace.run("Deno.writeTextFileSync('spinning', ''); for (;;);");`,
  );
  await expect.poll(() => existsSync(join(directory, "spinning"))).toBe(true);
  const workers = listDescendants(host.pid).map(({ pid }) => pid);
  expect(workers.length).toBeGreaterThan(0);

  host.kill("SIGKILL");
  await expect.poll(() => findSurvivors(workers)).toEqual([]);
});

test("cancelling a queued run and then the running one lets the third run", async () => {
  const directory = createTempDirectory();
  const pedelec = createTestClient({ maxConcurrentRuns: 1 });
  const workspace = await pedelec.openWorkspace(directory);
  const ended: unknown[] = [];
  pedelec.onRun(({ errorCode, exitCode }) => ended.push(errorCode ?? exitCode));

  const [first, second] = [new AbortController(), new AbortController()];
  const running = workspace.run(`Deno.writeTextFileSync("a", ""); for (;;);`, { signal: first.signal });
  const queued = workspace.run(`Deno.writeTextFileSync("b", "");`, { signal: second.signal });
  const last = workspace.run(`Deno.writeTextFileSync("c", "");`);
  await expect.poll(() => existsSync(join(directory, "a"))).toBe(true);

  const code = "DENO_EXECUTION_CANCELLED";
  second.abort();
  await expect(queued).rejects.toMatchObject({ code });
  first.abort();
  await expect(running).rejects.toMatchObject({ code });

  expect((await last).exitCode).toBe(0);
  expect(["a", "b", "c"].filter((name) => readdirSync(directory).includes(name))).toEqual(["a", "c"]);
  await expect.poll(() => ended).toEqual([code, code, 0]);
  expect(await pedelec.stats()).toMatchObject({ submitted: 3, queued: 0, running: 0, completed: 1, failed: 2 });
});

test("time in the queue does not count towards the timeout", async () => {
  const directory = createTempDirectory();
  const pedelec = createTestClient({ maxConcurrentRuns: 1 });
  const workspace = await pedelec.openWorkspace(directory);
  const timeoutMs = 3000;
  const long = workspace.run(createWaitScript("release"));
  const short = workspace.run("await new Promise((resolve) => setTimeout(resolve, 50));", { timeoutMs });

  await expect.poll(async () => (await pedelec.stats()).oldestQueuedMs).toBeGreaterThan(timeoutMs);
  writeFileSync(join(directory, "release"), "");
  expect(await Promise.all([long, short])).toMatchObject([{ exitCode: 0 }, { exitCode: 0 }]);
  expect(await pedelec.stats()).toMatchObject({ queued: 0, running: 0, completed: 2, failed: 0 });
});

test("scripts that never yield time out, and concurrent runs succeed", async () => {
  const { workspace } = await createTestWorkspace({ "spin.ts": "for (;;);" }, { maxConcurrentRuns: 6 });
  const options = { timeoutMs: 2000, onStdout: vi.fn() };
  deferTimeouts(options.timeoutMs, () => options.onStdout.mock.calls.length >= 3);
  const blockingScripts = [
    "for (;;);",
    "const again = () => queueMicrotask(again); again();",
    `new Worker(import.meta.resolve("./spin.ts"), { type: "module" });`,
  ].map((script) => workspace.run(`console.log(Deno.pid); ${script}`, options).catch((error) => error));
  const numbers = Array.from({ length: 20 }, (_, n) => n);

  const healthy = await Promise.all(numbers.map((n) => workspace.run(`console.log(${n})`)));
  expect(healthy).toMatchObject(numbers.map((n) => ({ exitCode: 0, stdout: `${n}\n` })));

  const errors = await Promise.all(blockingScripts);
  const timedOut = { code: "DENO_EXECUTION_TIMEOUT", details: { stdout: expect.stringMatching(/^\d+\n$/) } };
  expect(errors).toMatchObject([timedOut, timedOut, timedOut]);
  await expect.poll(() => findSurvivors(errors.map((error) => Number(error.details.stdout)))).toEqual([]);
});
