import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { Redis } from "ioredis";
import { expect, onTestFinished, test, vi } from "vitest";
import { defineTool, Pedelec } from "../../../src/index.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { describeWith } from "../../support/programs.ts";
import { startTestRedis } from "../../support/redis.ts";
import { spawnAgentCli } from "../agent-cli/command.ts";
import { formatJsonLines, MAIN, parseResults } from "./command.ts";
import { createCliFixture } from "./fixture.ts";

vi.setConfig({ testTimeout: 60_000 });

const POLL_OPTIONS = { timeout: 30_000 };
const READ_NAME = 'console.log(Deno.readTextFileSync("name.txt"))';
const createConfigFile = (settings) => join(createTempDirectory({ "c.json": JSON.stringify(settings) }), "c.json");

/** A CLI fixture with a Redis. Its nodes serve the Workspace `a` alone, from state directories of their own. */
async function createClusterFixture() {
  const fixture = createCliFixture();
  const { url: redis } = await startTestRedis();
  const startNode = (...flags) =>
    fixture.start(["worker", "--redis", redis, "--workspace-root", "a", ...flags], {
      PEDELEC_HOME: createTempDirectory(),
    });
  const getStats = async () => JSON.parse(await fixture.readStdout("stats", "--redis", redis));
  return { ...fixture, redis, startNode, getStats };
}

/** The lines that a command has logged so far. */
function collectLog(child) {
  let text = "";
  child.stderr.on("data", (chunk) => {
    text += chunk;
  });
  return () =>
    text
      .split("\n")
      .slice(0, -1)
      .map((line) => JSON.parse(line));
}

describeWith("redis-server", "the commands on a cluster", () => {
  test("run, batch and stats use it, by the flag or the file", async () => {
    const { cli, redis, startNode, getStats } = await createClusterFixture();
    const { child, line: id } = await startNode("--max-concurrent-runs", "3");
    const run = (workspace, ...flags) => cli(["run", "-", "--workspace", workspace, ...flags], { input: READ_NAME });
    expect(
      (await run("a", "--redis", redis, "--config", createConfigFile({ url: redis.replace("redis", "http") }))).stdout,
    ).toBe("a\n");
    expect((await run("b", "--redis", redis)).stderr).toMatch(/^WORKSPACE_ACCESS_DENIED/);

    const input = formatJsonLines([
      { id: 1, script: READ_NAME },
      { id: 2, script: "export default (n) => n + 1", input: 1 },
    ]);
    const batch = await cli(["batch", "-", "--workspace", "a", "--config", createConfigFile({ redis })], { input });
    expect(parseResults(batch.stdout)).toMatchObject({ 1: { result: { stdout: "a\n" } }, 2: { result: { value: 2 } } });
    expect(await getStats()).toMatchObject({
      completed: 3,
      nodes: [{ id, pid: child.pid, slots: 3, draining: false }],
    });
  });

  test("mcp uses it, for a new Thread and for one that no process serves", async () => {
    const { cwd, home, readStdout, redis, startNode, getStats } = await createClusterFixture();
    const [threadId] = await Promise.all([readStdout("thread", "create", "--workspace", "a"), startNode()]);
    for (const flags of [
      ["--workspace", "a"],
      ["--thread-id", threadId],
    ]) {
      const client = new Client({ name: "test", version: "1" });
      onTestFinished(() => client.close());
      const args = [MAIN, "mcp", "--redis", redis, ...flags];
      await client.connect(
        new StdioClientTransport({ command: process.execPath, args, cwd, env: { PEDELEC_HOME: home } }),
      );
      const { content } = await client.callTool({ name: "run", arguments: { script: "console.log(111 * 111)" } });
      expect(JSON.stringify(content)).toContain("12321");
    }
    expect((await getStats()).byKind.agent.completed).toBe(2);
  });

  test("serve sends an Agent's run to a node, brings its tool call back, and shows the nodes", async () => {
    const { home, readStdout, serve, redis, startNode, getStats } = await createClusterFixture();
    const [{ url, child }] = await Promise.all([serve(["--redis", redis]), startNode("--max-concurrent-runs", "3")]);
    const token = await readStdout("token");
    const client = new Pedelec({ url, token });
    onTestFinished(() => client.close({ drainMs: 0 }));
    const tools = [defineTool({ name: "twice", description: "Doubles.", argsSchema: {}, handler: ({ n }) => 2 * n })];
    const { sessionId } = await (await client.openWorkspace("a")).createSession({ skills: { tools } });

    const input = 'import { callTool } from "pedelec:tools"; console.log(await callTool("twice", { n: 21 }));';
    const args = ["--thread-id", sessionId, "run", "-"];
    const env = { PEDELEC_URL: url, PEDELEC_TOKEN: await client.createToken({ threadId: sessionId }) };
    expect((await spawnAgentCli(home, args, { input })).stdout).toBe("42\n");
    expect((await spawnAgentCli(createTempDirectory(), args, { input, env })).stdout).toBe("42\n");
    expect((await getStats()).byKind.agent.completed).toBe(2);

    expect(JSON.parse(await readStdout("stats")).nodes).toHaveLength(1);
    const fetchMetrics = async (token) =>
      (await fetch(`${url}/metrics`, { headers: { authorization: `Bearer ${token}` } })).text();
    expect((await fetchMetrics(token)).match(/^pedelec_node.*/gm)).toEqual([
      'pedelec_nodes{state="ready"} 1',
      'pedelec_nodes{state="draining"} 0',
      "pedelec_node_slots 3",
    ]);
    expect(await fetchMetrics(env.PEDELEC_TOKEN)).not.toContain("pedelec_node");
    child.kill("SIGTERM");
    expect((await child).exitCode).toBe(0);
  });

  test("a node logs the runs that were stopped, and no others", async () => {
    const { cli, redis, startNode } = await createClusterFixture();
    const { child } = await startNode();
    const run = (input, ...flags) => cli(["run", "-", "--workspace", "a", "--redis", redis, ...flags], { input });
    await Promise.all([run(READ_NAME), run("for (;;);", "--timeout-ms", "100")]);
    child.kill("SIGTERM");
    const lines = (await child).stderr.split("\n").filter((line) => line.includes("run ended"));
    expect(lines.map((line) => JSON.parse(line))).toMatchObject([{ errorCode: "DENO_EXECUTION_TIMEOUT" }]);
  });

  test("a node takes Full Access runs only with its flag", async () => {
    const { cwd, redis, startNode } = await createClusterFixture();
    const home = createTempDirectory();
    const client = new Pedelec({ redis, home, runtimeFullAccess: true });
    onTestFinished(() => client.close({ drainMs: 0 }));
    const { child } = await startNode();
    const { sessionId } = await (await client.openWorkspace(join(cwd, "a"))).createSession({ runtimeFullAccess: true });
    const input = 'console.log(Deno.readTextFileSync("../b/name.txt"))';
    const run = () => spawnAgentCli(home, ["--thread-id", sessionId, "run", "-"], { input });
    expect((await run()).stderr).toContain("--allow-full-access");
    child.kill("SIGTERM");
    await Promise.all([child, startNode("--allow-full-access")]);
    expect((await run()).stdout).toBe("b\n");
  });

  test("on SIGTERM a node finishes its run, and leaves the waiting one to the next", async () => {
    const { cwd, redis, startNode } = await createClusterFixture();
    const { child } = await startNode("--max-concurrent-runs", "1");
    const client = new Pedelec({ redis, home: createTempDirectory() });
    onTestFinished(() => client.close({ drainMs: 0 }));
    const workspace = await client.openWorkspace(join(cwd, "a"));
    const held = workspace.run(`Deno.writeTextFileSync("started", "");
      while (!(await Deno.stat("go").catch(() => false))) await new Promise((resolve) => setTimeout(resolve, 10));`);
    await expect.poll(() => existsSync(join(cwd, "a/started")), POLL_OPTIONS).toBe(true);
    const waiting = workspace.run(READ_NAME);
    child.kill("SIGTERM");
    await expect.poll(() => client.stats(), POLL_OPTIONS).toMatchObject({ queued: 1, nodes: [{ draining: true }] });
    child.kill("SIGTERM");
    await startNode();
    expect((await waiting).stdout).toBe("a\n");
    writeFileSync(join(cwd, "a/go"), "");
    expect((await held).exitCode).toBe(0);
    const { exitCode, stderr } = await child;
    expect([exitCode, stderr.match(/(?<="msg":")\w+/g).slice(-3)]).toEqual([0, ["joined", "draining", "stopped"]]);
    expect((await client.stats()).nodes).toHaveLength(1);
  });

  test("a node says why it waits for Redis, without the password, and joins or stops meanwhile", async () => {
    const { cli } = createCliFixture();
    const { url, port } = await startTestRedis();
    const admin = new Redis(url);
    onTestFinished(() => admin.disconnect());
    await admin.config("SET", "requirepass", "another");
    const config = createConfigFile({
      redis: `redis://:hunter2@127.0.0.1:${port}`,
      workspaceRoot: createTempDirectory(),
    });
    const [joiningNode, stoppedNode] = [cli(["worker", "--config", config]), cli(["worker", "--config", config])];
    const logs = [collectLog(joiningNode), collectLog(stoppedNode)];
    const waiting = {
      msg: "waiting for Redis",
      redis: `127.0.0.1:${port}`,
      reason: expect.stringContaining("WRONGPASS"),
    };
    for (const log of logs) await expect.poll(log, POLL_OPTIONS).toContainEqual(expect.objectContaining(waiting));
    stoppedNode.kill("SIGTERM");
    expect(await stoppedNode).toMatchObject({ exitCode: 0, stdout: "" });

    await admin.config("SET", "requirepass", "hunter2");
    await expect.poll(() => logs[0]().at(-1).msg, POLL_OPTIONS).toBe("joined");
    joiningNode.kill("SIGTERM");
    const { exitCode, stderr } = await joiningNode;
    expect([exitCode, stderr.includes("hunter2")]).toEqual([0, false]);
  });

  test("a command refuses what cannot work", async () => {
    const { cli, redis } = await createClusterFixture();
    for (const [args, message] of [
      [["worker", "--workspace-root", "a"], /^DENO_ARGS_INVALID: .*--redis/],
      [["worker", "--redis", redis], /^DENO_ARGS_INVALID: .*--workspace-root/],
      [["worker", "--redis", redis, "--workspace-root", "missing"], /^WORKSPACE_NOT_FOUND: .*missing/],
      [["worker", "--redis", "reds://:hunter2@host"], /^INVALID_INPUT: flags.redis(?!.*hunter2)/],
      [["stats", "--redis", redis, "--url", redis.replace("redis", "http")], /^DENO_ARGS_INVALID: .*--redis.*--url/],
    ]) {
      expect(await cli(args)).toMatchObject({ stderr: expect.stringMatching(message), exitCode: 125 });
    }
  });
});
