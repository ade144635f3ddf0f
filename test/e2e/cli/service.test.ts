import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { openWithAgent } from "../../integration/client/agent.ts";
import { createTestClient } from "../../support/client.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { formatJsonLines, parseResults } from "./command.ts";
import { createCliFixture } from "./fixture.ts";

test.each([false, true])("a Thread's lifecycle, with a service running: %s", { timeout: 60_000 }, async (served) => {
  const { cwd, cli, readStdout, serve } = createCliFixture();
  if (served) await serve();
  const config = join(createTempDirectory({ "c.json": '{"skills":{"guidance":"Count twice."}}' }), "c.json");
  const id = await readStdout("thread", "create", "--workspace", "a", "--config", config);
  expect(await readStdout("thread", "context", id)).toContain("Count twice.");
  await readStdout("thread", "end", id);
  expect((await readStdout("thread", "list")).split("\t")).toEqual([id, "ended", expect.any(String), join(cwd, "a")]);
  await readStdout("thread", "resume", id);
  expect(JSON.parse(await readStdout("thread", "list", "--json"))).toMatchObject([{ threadId: id, status: "idle" }]);
  await readStdout("thread", "delete", id);
  expect((await cli(["thread", "context", id])).stderr).toMatch(/^THREAD_NOT_FOUND/);
});

test("tokens made before the service starts open what they name, and no more", { timeout: 60_000 }, async () => {
  const { cli, readStdout, serve } = createCliFixture();
  const [serviceToken, scopedToken] = [await readStdout("token"), await readStdout("token", "--workspace", "a")];
  const { url } = await serve();
  const input = 'console.log(Deno.readTextFileSync("name.txt"))';
  const run = (workspace: string, token: string) =>
    cli(["run", "-", "--url", url, "--workspace", workspace], {
      input,
      env: { PEDELEC_TOKEN: token, PEDELEC_HOME: createTempDirectory() },
    });
  expect((await run("b", serviceToken)).stdout).toBe("b\n");
  expect((await run("a", scopedToken)).stdout).toBe("a\n");
  expect((await run("b", scopedToken)).stderr).toMatch(/^(UNAUTHORIZED|WORKSPACE_ACCESS_DENIED)/);
  expect((await run("a", "")).stderr).toMatch(/^UNAUTHORIZED: .*needs its token/);
  expect(JSON.parse(await readStdout("stats"))).toMatchObject({ completed: 2 });
});

test("serve takes its token from the config file", async () => {
  const { readStdout, serve } = createCliFixture();
  const token = "a-token-from-the-config-file-0123456789";
  const config = join(createTempDirectory({ "c.json": JSON.stringify({ token }) }), "c.json");
  const { url } = await serve(["--config", config]);
  expect(await readStdout("token", "--config", config)).toBe(token);
  expect((await fetch(`${url}/v1/stats`, { headers: { authorization: `Bearer ${token}` } })).status).toBe(200);
});

test("a batch retries on a service's full queue", async () => {
  const { cli, serve } = createCliFixture();
  const { url } = await serve(["--max-concurrent-runs", "1", "--max-queued-runs", "2"]);
  const input = formatJsonLines(Array.from({ length: 12 }, (_, id) => ({ id, script: "" })));
  const { stdout, exitCode } = await cli(["batch", "-", "--url", url, "--strict"], { input });
  expect([Object.keys(parseResults(stdout)).length, exitCode]).toEqual([12, 0]);
});

test("stats says that no service runs, also after one was killed", async () => {
  const { cli, serve } = createCliFixture();
  const none = { stderr: expect.stringMatching(/^CORE_RUNTIME_UNAVAILABLE: No service is running/), exitCode: 125 };
  expect(await cli(["stats"])).toMatchObject(none);
  const { child } = await serve();
  child.kill("SIGKILL");
  await child;
  expect(await cli(["stats"])).toMatchObject(none);
});

test.each([
  ["second", "SIGTERM"],
  ["second", "SIGKILL"],
  ["first", "SIGTERM"],
] as const)("the other service is found after the %s gets %s", { timeout: 60_000 }, async (stopped, signal) => {
  const { cli, readStdout, serve } = createCliFixture();
  const services = [await serve(), await serve()];
  for (const { url } of services) expect((await cli(["run", "-", "--url", url], { input: "" })).exitCode).toBe(0);
  const [{ child }, survivor] = stopped === "first" ? services : services.toReversed();
  await cli(["run", "-", "--url", survivor.url], { input: "" });
  child.kill(signal);
  await child;
  expect(JSON.parse(await readStdout("stats"))).toMatchObject({ completed: 2 });
});

test.each([
  ["end", false],
  ["end", true],
  ["delete", false],
])("thread %s cancels an embedded client's run, with a service: %s", { timeout: 60_000 }, async (command, isServed) => {
  const fixture = createCliFixture();
  // The Workspace is outside the service's roots.
  const { workspace, cli } = await openWithAgent(createTestClient, {}, { home: fixture.home });
  const session = await workspace.createSession();
  if (isServed) await fixture.serve();
  const run = cli(session, ["run", "-"], 'Deno.writeTextFileSync("started", ""); setInterval(() => {}, 1000);');
  await expect.poll(() => existsSync(join(workspace.path, "started"))).toBe(true);
  await fixture.readStdout("thread", command, session.sessionId);
  expect(session.getStatus()).toBe("ended");
  expect(await run).toMatchObject({ exitCode: 125, stderr: expect.stringMatching(/^DENO_EXECUTION_CANCELLED/) });
});

test("thread list fails if it has to omit an unreadable record", async () => {
  const { home, cli, readStdout } = createCliFixture();
  const [readableId, corruptId] = [await readStdout("thread", "create"), await readStdout("thread", "create")];
  const recordPath = join(home, "threads", corruptId, "thread.json");
  writeFileSync(recordPath, readFileSync(recordPath).subarray(0, 10));
  expect(await cli(["thread", "list"])).toMatchObject({
    stdout: expect.stringContaining(readableId),
    stderr: expect.stringContaining(corruptId),
    exitCode: 125,
  });
});

test("token does not print one that the running service would refuse", async () => {
  const { cli, serve } = createCliFixture();
  await serve([], { PEDELEC_TOKEN: "given-to-the-service-alone" });
  expect(await cli(["token"])).toMatchObject({ stdout: "", stderr: expect.stringMatching(/^UNAUTHORIZED/) });
});

test.each([
  [["--workspace-root", "missing"], {}, /^WORKSPACE_NOT_FOUND: .*missing/],
  [["--allow-origin", "*"], {}, /^INVALID_INPUT: allowOrigin/],
  [["--provider", "nobody"], {}, /^PROVIDER_FAILED: .*nobody/],
  [[], { PEDELEC_LOG: "loud" }, /^INVALID_INPUT: \$PEDELEC_LOG/],
  [[], { PEDELEC_TOKEN: "two words, which are long enough" }, /^INVALID_INPUT: \$PEDELEC_TOKEN/],
  [[], { PEDELEC_TOKEN: "fifteen-letters" }, /^INVALID_INPUT: \$PEDELEC_TOKEN .* 16 /],
])("serve does not start with %j %j", async (flags, env, message) => {
  const { stderr, exitCode } = await createCliFixture().cli(["serve", "--port", "0", ...flags], { env });
  expect([stderr, exitCode]).toEqual([expect.stringMatching(message), 125]);
});
