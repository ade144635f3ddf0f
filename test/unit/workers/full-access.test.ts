import { existsSync, mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { execa } from "execa";
import { afterEach, expect, onTestFinished, test, vi } from "vitest";
import type { Job, RunHooks } from "../../../src/core/run.ts";
import type { PoolOptions } from "../../../src/workers/pool.ts";
import { deferTimeouts } from "../../support/deadlines.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { createPoolFixture, PRINT_PID } from "./fixture.ts";

const AGENT = { kind: "agent", threadId: "t", fullAccess: true } as const;
const createSpawnScript = (options = "") => `
  import { spawn } from "node:child_process";
  const child = spawn("sleep", ["60"], { stdio: "inherit", ${options} });
  child.unref();
  console.log(child.pid);`;

function createFullAccessFixture(options: Partial<PoolOptions> = {}) {
  const home = join(createTempDirectory(), "a, b#c");
  const fixture = createPoolFixture({ home, ...options });
  const runWithFullAccess = (script: string, fields: Partial<Job> = {}, hooks: RunHooks = {}) =>
    fixture.run({ ...AGENT, script, ...fields }, hooks);
  return { ...fixture, runWithFullAccess, runsDirectory: join(home, "full-access", "runs") };
}

afterEach(() => void vi.unstubAllEnvs());

async function startServer(getBody: (path?: string) => string | Uint8Array) {
  const server = createServer(({ url }, response) =>
    response.setHeader("content-type", "text/javascript").end(getBody(url)),
  );
  await new Promise<void>((resolve) => server.listen(0, "127.0.0.1", resolve));
  onTestFinished(() => void server.close());
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

/** An orphan may stay a zombie, where nothing reaps it. */
async function isRunning(pid: string) {
  expect(pid).toMatch(/^\d+\s*$/);
  return /^[^Z]/.test((await execa("ps", ["-o", "state=", "-p", pid.trim()], { reject: false })).stdout);
}

test("a run has the host's files and environment, but not its token, and reads no project settings", async () => {
  vi.stubEnv("PEDELEC_TOKEN", "secret").stubEnv("GREETING", "hello");
  const { runWithFullAccess, workspace } = createFullAccessFixture();
  for (const name of ["deno.json", "deno.lock", "package.json"]) writeFileSync(join(workspace, name), "{ broken");
  const outside = join(createTempDirectory({ file: "outside" }), "file");
  const script = `const text: string = Deno.readTextFileSync(Deno.args[1]);
    console.log(JSON.stringify([text, Deno.cwd(), Deno.args, Deno.env.get("GREETING"), Deno.env.has("PEDELEC_TOKEN")]));
    Deno.exitCode = 3;`;
  const args = ["--", outside, "--help", ""];
  const { stdout, ...rest } = await runWithFullAccess(script, { args });
  expect(rest).toMatchObject({ exitCode: 3, stderr: "" });
  expect(JSON.parse(stdout)).toEqual(["outside", workspace, args, "hello", false]);
  expect(readdirSync(workspace)).toHaveLength(3);
});

test("a file runs with its Runtime Modules and a remote import, and nothing is left in the state directory", async () => {
  const origin = await startServer(() => "export default 3");
  const { runWithFullAccess, workspace, runsDirectory } = createFullAccessFixture();
  mkdirSync(join(runsDirectory, "1-left-by-a-killed-host"), { recursive: true });
  const script = `import a from "@scope/a"; import b from "./b.ts";
    import c from "${origin}/c.js"; console.log(a, b, c, Deno.args);`;
  const file = join(workspace, "main.ts");
  writeFileSync(file, script);
  writeFileSync(join(workspace, "b.ts"), "export default 2;");
  const modules = [{ name: "@scope/a", hash: "a".repeat(64), code: "export default 1;" }];
  expect(await runWithFullAccess(script, { file, modules, args: ["--", "x"] })).toMatchObject({
    stdout: '1 2 3 [ "--", "x" ]\n',
    stderr: "",
  });
  expect(await runWithFullAccess('import "@scope/a";')).toMatchObject({
    exitCode: 1,
    stderr: expect.stringContaining("@scope/a"),
  });
  expect(readdirSync(runsDirectory)).toEqual([]);
});

test("a package comes from the host's registry, and puts nothing in the Workspace", async () => {
  const directory = createTempDirectory({
    "package/package.json": '{"name":"a","version":"1.0.0"}',
    "package/index.js": "exports.n = 7",
  });
  const { stdout: tarball } = await execa("tar", ["cz", "package"], {
    cwd: directory,
    encoding: "buffer",
    stripFinalNewline: false,
  });
  const registry: string = await startServer((path) => {
    const version = { name: "a", version: "1.0.0", dist: { tarball: `${registry}/a.tgz` } };
    return path === "/a.tgz"
      ? tarball
      : JSON.stringify({ name: "a", "dist-tags": { latest: "1.0.0" }, versions: { "1.0.0": version } });
  });
  vi.stubEnv("NPM_CONFIG_REGISTRY", registry);
  const { runWithFullAccess, workspace } = createFullAccessFixture();
  writeFileSync(join(workspace, "package.json"), "{}");
  expect(await runWithFullAccess('import { n } from "npm:a@1.0.0"; console.log(n);')).toMatchObject({
    stdout: "7\n",
    stderr: "",
  });
  expect(readdirSync(workspace)).toEqual(["package.json"]);
});

test("each run has a process of its own and is counted, and the Thread's sandboxed runs stay confined", async () => {
  const { runWithFullAccess, scheduler } = createFullAccessFixture();
  const pids = await Promise.all([1, 2, 3].map(async () => (await runWithFullAccess(PRINT_PID)).stdout));
  expect(new Set(pids).size).toBe(3);
  expect(await scheduler.getStats({})).toMatchObject({
    byKind: { agent: { completed: 3 } },
    workers: { total: 0, started: 3, retired: { "Full Access": 3 } },
  });
  expect((await runWithFullAccess('new Deno.Command("true").outputSync();', { fullAccess: false })).exitCode).toBe(1);
});

test("output is streamed and truncated", async () => {
  let streamed = 0;
  const result = await createFullAccessFixture().runWithFullAccess(
    'console.log("x".repeat(999_999)); console.error("e");',
    { maxOutputBytes: 10 },
    { onOutput: (_, bytes) => (streamed += bytes.length) },
  );
  expect(result).toMatchObject({ stdout: "x".repeat(10), stdoutTruncated: true, stdoutBytes: 1e6, stderr: "e\n" });
  expect(streamed).toBe(12);
});

test.each([
  ["ok", "", {}],
  ["DENO_EXECUTION_TIMEOUT", "for (;;);", { timeoutMs: 300 }],
  ["DENO_EXECUTION_CANCELLED", "for (;;);", {}],
  [
    "DENO_EXECUTION_MEMORY_LIMIT",
    "const a = new Uint8Array(2 ** 28).fill(1); setInterval(() => a, 9);",
    { maxMemoryMb: 64 },
  ],
  ["RUN_LOST", 'Deno.kill(Deno.pid, "SIGKILL");', {}],
])("children end with a run that ends as %s", async (code, rest, fields) => {
  const { runWithFullAccess, runsDirectory } = createFullAccessFixture();
  const abort = new AbortController();
  let pid = "";
  deferTimeouts(300, () => pid !== "");
  const onOutput = (_: string, bytes: Uint8Array) => {
    pid += bytes;
    if (code.endsWith("CANCELLED")) abort.abort();
  };
  const outcome = runWithFullAccess(createSpawnScript() + rest, fields, { signal: abort.signal, onOutput });
  expect(
    await outcome.then(
      () => "ok",
      (error) => error.code,
    ),
  ).toBe(code);
  await expect.poll(() => isRunning(pid)).toBe(false);
  expect(readdirSync(runsDirectory)).toEqual([]);
});

test("a child that leaves the group and holds the pipes does not delay the result", async () => {
  const { stdout, exitCode } = await createFullAccessFixture().runWithFullAccess(
    `${createSpawnScript("detached: true")} Deno.exit(5);`,
  );
  expect(await isRunning(stdout)).toBe(true);
  process.kill(Number(stdout), "SIGKILL");
  expect(exitCode).toBe(5);
});

test("a script can start Deno itself, and only its main thread has tools", async () => {
  const worker = `import { callTool } from "pedelec:tools"; callTool("a").catch((error) => { console.log(error.code); close(); });`;
  const script = `console.log(Deno.env.has("DENO_EXTRA_STDIO_FDS"));
    new Deno.Command(Deno.execPath(), { args: ["eval", "console.log(1)"], stdout: "inherit" }).outputSync();
    new Worker(import.meta.resolve("./worker.js"), { type: "module" });`;
  const { runWithFullAccess, workspace } = createFullAccessFixture();
  writeFileSync(join(workspace, "worker.js"), worker);
  expect(await runWithFullAccess(script)).toMatchObject({ stdout: "false\n1\nTOOL_NOT_FOUND\n", stderr: "" });
});

test("a run and its children end with a host that is killed", async () => {
  const { createJob } = createPoolFixture();
  const script = `${createSpawnScript()} ${PRINT_PID} setInterval(() => {}, 1000);`;
  const dist = new URL("../../../dist/", import.meta.url);
  const program = `import { Scheduler } from "${dist}scheduler/scheduler.js"; import { WorkerPool } from "${dist}workers/pool.js";
    const scheduler = new Scheduler(new WorkerPool({ home: ${JSON.stringify(createTempDirectory())} }), {});
    await scheduler.execute(${JSON.stringify(createJob({ ...AGENT, script }))}, { onOutput: (_, bytes) => process.stdout.write(bytes) });`;
  const host = execa(process.execPath, ["--input-type=module", "-e", program], { reject: false });
  const pids: string[] = [];
  for await (const line of host) if (pids.push(line) === 2) host.kill("SIGKILL");
  await expect.poll(() => Promise.all(pids.map(isRunning))).toEqual([false, false]);
});

test("a run that cannot start reports the cause, and leaves no files", async () => {
  const missing = createFullAccessFixture({ denoPath: join(createTempDirectory(), "deno") });
  await expect(missing.runWithFullAccess("")).rejects.toMatchObject({ code: "DENO_RUNTIME_UNAVAILABLE" });
  expect(readdirSync(missing.runsDirectory)).toEqual([]);
  const { runWithFullAccess, workspace, runsDirectory } = createFullAccessFixture();
  await expect(runWithFullAccess("", { workspace: join(workspace, "gone") })).rejects.toMatchObject({
    code: "WORKSPACE_NOT_FOUND",
  });
  await expect(runWithFullAccess("", { readOnly: true })).rejects.toMatchObject({ code: "INVALID_INPUT" });
  await expect(runWithFullAccess("", { args: ["a\0"] })).rejects.toMatchObject({ code: "INVALID_INPUT" });
  await expect(runWithFullAccess("", { args: ["a".repeat(2 ** 22)] })).rejects.toMatchObject({ code: "INVALID_INPUT" });
  expect(existsSync(runsDirectory)).toBe(false);
});
