import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { expect, onTestFinished, test, vi } from "vitest";
import { defineRuntimeModule, defineTool, Pedelec } from "../../../src/index.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { pedelec } from "../cli/command.ts";

vi.setConfig({ testTimeout: 60_000 });
const MAIN = fileURLToPath(new URL("../../../dist/cli/main.js", import.meta.url));
const POLL_OPTIONS = { timeout: 30_000 };

async function connect(home: string, ...flags: string[]) {
  const client = new Client({ name: "test", version: "1" });
  const args = [MAIN, "mcp", ...flags];
  const transport = new StdioClientTransport({ command: process.execPath, args, env: { PEDELEC_HOME: home } });
  await client.connect(transport);
  onTestFinished(() => client.close());
  const call = async (name: string, args: Record<string, unknown>, signal?: AbortSignal) => {
    const { content, isError } = await client.callTool({ name, arguments: args }, { signal });
    return `${isError ? "error: " : ""}${(content as { text: string }[]).map(({ text }) => text).join("|")}`;
  };
  return { client, transport, call };
}

function createApplication(home: string) {
  const app = new Pedelec({ home });
  onTestFinished(() => app.close({ drainMs: 0 }));
  return app;
}

const add = defineTool({
  name: "add",
  description: "Adds two numbers.",
  argsSchema: { type: "object", properties: { a: { type: "number" }, b: { type: "number" } }, required: ["a", "b"] },
  handler: ({ a, b }: { a: number; b: number }) => a + b,
});

test("--workspace runs scripts and files, and explains each failure", async () => {
  const workspace = createTempDirectory({ "echo.ts": "console.log(Deno.args.join())" });
  const { client, call } = await connect(createTempDirectory(), "--workspace", workspace);
  expect(client.getInstructions()).toContain(workspace);
  expect((await client.listTools()).tools.map(({ name }) => name)).toEqual(["run", "types"]);
  expect(await call("run", { script: "console.log(Deno.cwd() as string)" })).toBe(`${workspace}\n`);
  expect(await call("run", { path: "echo.ts", args: ["a", "b"] })).toBe("a,b\n");
  expect(await call("run", { script: "" })).toContain("printed nothing");
  expect(await call("run", { script: "console.log(1); console.error(2); Deno.exit(3)" })).toBe(
    "error: The script exited with code 3.|1\n|stderr:\n2\n",
  );
  expect(await call("run", { script: "console.log('x'.repeat(2e6) + 'END')" })).toMatch(/truncated.*xEND\n$/s);
  const mistypedScript = "const count: number = 'a'; console.log(count)";
  expect(await call("run", { script: mistypedScript, check: true })).toMatch(/^error: TYPE_CHECK_FAILED.*TS2322/s);
  expect(await call("run", { script: mistypedScript, check: false })).toBe("a\n");
  expect(await call("run", { path: "gone.ts" })).toMatch(/^error: DENO_ENTRYPOINT_INVALID/);
  expect(await call("run", { code: "1" })).toMatch(/^error: INVALID_INPUT.*code/);
  expect(await call("run", {})).toMatch(/^error: .*script/);
  expect(await call("types", { module: "nothing" })).toMatch(/^error: .*nothing/);
  expect(await call("other", {})).toMatch(/^error: TOOL_NOT_FOUND.*run, types/);
});

test.for(["close", "SIGTERM"])("--workspace deletes its Thread at %s, in the middle of a run", async (how) => {
  const [home, workspace] = [createTempDirectory(), createTempDirectory()];
  const { client, transport, call } = await connect(home, "--workspace", workspace);
  const threadId = readdirSync(join(home, "threads"))[0];
  const running = call("run", { script: "Deno.writeTextFileSync('began', ''); for (;;);" }).catch(() => {});
  await expect.poll(() => existsSync(`${workspace}/began`), POLL_OPTIONS).toBe(true);
  const closed = new Promise<void>((resolve) => Object.assign(client, { onclose: resolve }));
  if (how === "close") await client.close();
  else process.kill(transport.pid as number, "SIGTERM");
  await Promise.all([closed, running]);
  await expect(createApplication(home).resumeSession(threadId)).rejects.toMatchObject({ code: "THREAD_NOT_FOUND" });
  expect(existsSync(`${workspace}/began`)).toBe(true);
});

test("--thread-id reaches the application's tools and modules, and cancels runs", async () => {
  const [home, directory] = [
    createTempDirectory(),
    createTempDirectory({ "half.ts": "export const half = (n: number) => n / 2;" }),
  ];
  const half = defineRuntimeModule({
    name: "half",
    entry: `${directory}/half.ts`,
    description: "Halves.",
    usage: "half(2)",
  });
  const collidingTool = defineTool({ name: "run", description: "Jogs.", argsSchema: {}, handler: () => "jogged" });
  const workspace = await createApplication(home).openWorkspace(directory);
  const session = await workspace.createSession({ skills: { tools: [add, collidingTool], runtimeModules: [half] } });
  const { client, call } = await connect(home, "--thread-id", session.sessionId);
  expect(client.getInstructions()).toContain("## half\n\nHalves.");
  expect((await client.listTools()).tools.map(({ name }) => name)).toEqual(["run", "types", "add", "tool_run"]);
  expect(await call("add", { a: 1, b: 2 })).toBe("3");
  expect(await call("add", { a: 1 })).toMatch(/^error: TOOL_ARGS_INVALID/);
  expect(await call("tool_run", {})).toBe('"jogged"');
  expect(await call("types", { module: "half" })).toContain("(n: number) => number");

  const codes: unknown[] = [];
  session.onRun(({ errorCode }) => codes.push(errorCode));
  const cancel = new AbortController();
  const running = call("run", { script: "Deno.writeTextFileSync('began', ''); for (;;);" }, cancel.signal);
  await expect.poll(() => existsSync(`${directory}/began`), POLL_OPTIONS).toBe(true);
  cancel.abort();
  await expect(running).rejects.toThrow();
  await expect.poll(() => codes, POLL_OPTIONS).toEqual(["DENO_EXECUTION_CANCELLED"]);
  await session.end();
  expect(await call("run", { script: "" })).toMatch(/^error: THREAD_ENDED/);
});

test("tools with schemas that MCP cannot list as they are still work", async () => {
  const home = createTempDirectory();
  const echo = (name: string, argsSchema: Record<string, unknown>) =>
    defineTool({ name, description: "Echoes.", argsSchema, handler: (args) => args });
  const tools = [
    echo("list", { type: "array" }),
    echo("loose", { properties: { any: true, none: false } }),
    echo("union", { anyOf: [{ $ref: "#/$defs/n" }, { type: "string" }], $defs: { n: { type: "number" } } }),
  ];
  const session = await createApplication(home).createSession({ skills: { tools } });
  const { client, call } = await connect(home, "--thread-id", session.sessionId);
  expect((await client.listTools()).tools.slice(2).map(({ inputSchema }) => inputSchema.properties)).toMatchObject([
    { value: { type: "array" } },
    { any: {}, none: { not: {} } },
    { value: { anyOf: expect.any(Array) } },
  ]);
  expect(await call("list", { value: [1] })).toBe("[1]");
  expect(await call("union", { value: 1 })).toBe("1");
  expect(await call("loose", { any: 1 })).toBe('{"any":1}');
});

test("a long tool call sends progress, and its result over 10 MiB leaves the connection open", async () => {
  const home = createTempDirectory();
  const { promise, resolve } = Promise.withResolvers<string>();
  const tools = [defineTool({ name: "large", description: "Waits.", argsSchema: {}, handler: () => promise })];
  const session = await createApplication(home).createSession({ skills: { tools } });
  const { client, call } = await connect(home, "--thread-id", session.sessionId);
  const { content } = await client.callTool({ name: "large" }, { onprogress: () => resolve("é".repeat(6_000_000)) });
  expect(JSON.stringify(content).includes("characters were omitted")).toBe(true);
  expect(await call("types", { module: "pedelec:tools" })).toContain("large");
});

test("--thread-id serves a stored Thread itself, until its application is back", async () => {
  const home = createTempDirectory();
  const first = createApplication(home);
  const { sessionId } = await first.createSession({ skills: { tools: [add] }, limits: { timeoutMs: 3000 } });
  await first.close();
  const { client, call } = await connect(home, "--thread-id", sessionId);
  expect(await call("run", { script: "console.log('so far'); for (;;);" })).toMatch(
    /^error: DENO_EXECUTION_TIMEOUT.*\|so far\n$/s,
  );
  expect(await call("add", { a: 1, b: 2 })).toMatch(/^error: /);
  await createApplication(home).resumeSession(sessionId, { tools: [add] });
  expect(await call("add", { a: 1, b: 2 })).toBe("3");
  await client.close();
  expect((await createApplication(home).resumeSession(sessionId)).getStatus()).toBe("idle");
});

test.for([
  [[], "DENO_ARGS_INVALID"],
  [["--thread-id", "a", "--workspace", "."], "DENO_ARGS_INVALID"],
  [["--thread-id", "unknown"], "THREAD_NOT_FOUND"],
  [["--workspace", "missing"], "WORKSPACE_NOT_FOUND"],
] as const)("mcp %j is refused", async ([flags, code]) => {
  expect(await pedelec(["mcp", ...flags])).toMatchObject({
    exitCode: 125,
    stdout: "",
    stderr: expect.stringContaining(code),
  });
});

test("--thread-id cancels its own run when another process ends the Thread", async () => {
  const env = { PEDELEC_HOME: createTempDirectory() };
  const workspace = createTempDirectory();
  const threadId = (await pedelec(["thread", "create", "--workspace", workspace], { env })).stdout.trim();
  const client = new Client({ name: "test", version: "1" });
  onTestFinished(() => client.close());
  const args = [MAIN, "mcp", "--thread-id", threadId];
  await client.connect(new StdioClientTransport({ command: process.execPath, args, env }));
  const script = 'Deno.writeTextFileSync("started", ""); setInterval(() => {}, 1000);';
  const result = client.callTool({ name: "run", arguments: { script } });
  await expect.poll(() => existsSync(join(workspace, "started")), POLL_OPTIONS).toBe(true);
  await pedelec(["thread", "end", threadId], { env });
  expect(JSON.stringify(await result)).toContain("DENO_EXECUTION_CANCELLED");
});
