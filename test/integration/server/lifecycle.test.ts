import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { spawnAgentCli } from "../../e2e/agent-cli/command.ts";
import { createCliFixture } from "../../e2e/cli/fixture.ts";
import { createTempDirectory } from "../../support/directories.ts";
import {
  BLOCKING_SCRIPT,
  createClient,
  createErrorResponse,
  READ_NAME,
  sendRequest,
  startTenantServer,
  waitUntilStarted,
} from "./requests.ts";

const token = "the-token-of-this-service";
const env = { PEDELEC_TOKEN: token };

/** A service that has received a signal, with one run executing and one queued. */
async function startDrainingService(signal) {
  const { cwd, serve } = createCliFixture();
  const { child, url } = await serve(["--max-concurrent-runs", "1"], env);
  const target = { url, token };
  const running = sendRequest(target, "/v1/run", { workspace: "a", script: BLOCKING_SCRIPT });
  await waitUntilStarted(cwd, "a");
  const client = createClient(target);
  const workspace = await client.openWorkspace("b");
  const queued = workspace.run(READ_NAME).catch((error) => error);
  await expect.poll(() => client.stats()).toMatchObject({ queued: 1 });
  process.kill(child.pid, signal);
  await expect
    .poll(() => sendRequest(target, "/healthz", undefined, { agent: false }).catch(() => "closed"))
    .toBe("closed");
  return { cwd, child, workspace, running, queued };
}

test("SIGTERM rejects new runs, and drains accepted ones", async () => {
  const { cwd, child, workspace, running, queued } = await startDrainingService("SIGTERM");
  process.kill(child.pid, "SIGTERM");
  await expect(workspace.run("")).rejects.toMatchObject({ code: "CORE_RUNTIME_UNAVAILABLE" });
  writeFileSync(join(cwd, "a/go"), "");
  expect([(await running).body.result.stdout, (await queued).stdout]).toEqual(["finished\n", "b\n"]);
  const { exitCode, stderr } = await child;
  const log = stderr.trimEnd().split("\n");
  expect([exitCode, ...log.map((line) => JSON.parse(line).msg)]).toEqual([0, "listening", "draining", "stopped"]);
  expect(stderr).not.toContain(token);
});

test("a second Ctrl-C does not wait for the drain", async () => {
  const { child, running, queued } = await startDrainingService("SIGINT");
  process.kill(child.pid, "SIGINT");
  await expect(running).rejects.toMatchObject({ code: "ECONNRESET" });
  expect([(await queued).code, (await child).signal]).toEqual(["RUN_LOST", "SIGINT"]);
});

test("a run that exceeds the drain timeout is reported as cancelled", async () => {
  const server = await startTenantServer();
  const running = sendRequest(server, "/v1/run", { workspace: "a", script: BLOCKING_SCRIPT });
  await waitUntilStarted(server.root, "a");
  await server.close(1);
  expect(await running).toMatchObject(createErrorResponse(500, "DENO_EXECUTION_CANCELLED"));
});

test("after kill -9 and a restart, every Thread is there for the Agent's CLI", { timeout: 120_000 }, async () => {
  const { home, readStdout, serve } = createCliFixture();
  const runtimeModules = [{ name: "n", entry: "./n.ts", description: "A number.", usage: 'import n from "n"' }];
  const directory = createTempDirectory({
    "n.ts": "export default 7",
    "c.json": JSON.stringify({ skills: { runtimeModules } }),
  });
  const { child } = await serve();
  const inA = await readStdout("thread", "create", "--workspace", "a", "--config", join(directory, "c.json"));
  const [managed, ended] = [await readStdout("thread", "create"), await readStdout("thread", "create")];
  await readStdout("thread", "end", ended);
  const scopedToken = await readStdout("token", "--thread-id", inA);
  const before = await readStdout("thread", "list");
  child.kill("SIGKILL");
  await child;
  const run = (threadId, input, env = {}, stateDirectory = home) =>
    spawnAgentCli(stateDirectory, ["--thread-id", threadId, "run", "-"], { input, env });
  expect((await run(inA, "")).stderr).toMatch(/^CORE_RUNTIME_UNAVAILABLE/);

  const { url } = await serve();
  expect(await readStdout("thread", "list")).toBe(before);
  const script = `import n from "n"; console.log(n); ${READ_NAME}`;
  expect((await run(inA, script)).stdout).toBe("7\na\n");
  expect((await run(managed, "console.log(1)")).stdout).toBe("1\n");
  expect((await run(ended, "")).stderr).toMatch(/^THREAD_ENDED/);
  const runRemotely = (threadId, token) =>
    run(threadId, script, { PEDELEC_URL: url, PEDELEC_TOKEN: token }, createTempDirectory());
  expect((await runRemotely(inA, scopedToken)).stdout).toBe("7\na\n");
  expect((await runRemotely(managed, scopedToken)).stderr).toMatch(/^THREAD_NOT_FOUND/);
  expect((await runRemotely(inA, "wrong")).stderr).toMatch(/^UNAUTHORIZED/);
});

test("a provider does not inherit the service's token", async () => {
  const { cwd, serve } = createCliFixture();
  const dump = 'require("node:fs").writeFileSync("env.json", JSON.stringify(process.env))';
  const settings = { token, provider: { command: process.execPath, args: ["-e", dump] } };
  const { url } = await serve([
    "--config",
    join(createTempDirectory({ "c.json": JSON.stringify(settings) }), "c.json"),
  ]);
  const session = await (await createClient({ url, token }).openWorkspace("a")).createSession();
  await expect(session.sendText("hello")).rejects.toMatchObject({ code: "PROVIDER_FAILED" });
  expect(Object.values(JSON.parse(readFileSync(join(cwd, "a/env.json"), "utf8")))).not.toContain(token);
});
