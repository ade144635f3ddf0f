import { once } from "node:events";
import { createServer } from "node:http";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { buffer } from "node:stream/consumers";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { createMcpHandler } from "@modelcontextprotocol/server";
import { expect, onTestFinished, test, vi } from "vitest";
import { Pedelec } from "../../../src/index.ts";
import { createTool } from "../../integration/client/agent.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { formatJsonLines, MAIN, parseResults, pedelec } from "../cli/command.ts";
import { createFixtureServer } from "./fixture-server.mjs";
import { createMemoryServer, FIXTURE_SERVER } from "./servers.ts";

vi.setConfig({ testTimeout: 90_000 });
const IMPORT = 'import { callTool, tools } from "pedelec:tools";';
const HANDLERS_MESSAGE = expect.stringContaining("options.tools needs handlers");

const writeConfig = (config: object) => join(createTempDirectory({ "c.json": JSON.stringify(config) }), "c.json");

test("pedelec mcp gives scripts the tools of each server, and restarts one that exits", async () => {
  const disabled = { command: "no-such-program", disabled: true };
  const config = writeConfig({ mcpServers: { memory: createMemoryServer(), fixture: FIXTURE_SERVER, disabled } });
  const client = new Client({ name: "test", version: "1" });
  onTestFinished(() => client.close());
  const args = [MAIN, "mcp", "--workspace", createTempDirectory(), "--config", config];
  const env = { PEDELEC_HOME: createTempDirectory() };
  await client.connect(new StdioClientTransport({ command: process.execPath, args, env, stderr: "ignore" }));
  const call = async (name: string, args) => (await client.callTool({ name, arguments: args })).content[0].text;
  const script = `${IMPORT} console.log(JSON.stringify([
    await tools.memory_read_graph(), await tools.fixture_read_graph(),
    await tools.exit().catch(({ code }) => code), await tools.text()]));`;
  expect(JSON.parse(await call("run", { script }))).toEqual([
    { entities: [], relations: [] },
    "read_graph",
    "TOOL_HANDLER_ERROR",
    "text",
  ]);
  expect(await call("types", { module: "pedelec:tools" })).toMatch(/search_nodes: \(args: \{.*query: string;/s);
});

test("pedelec run reaches a server over HTTP, with its headers", async () => {
  const handler = createMcpHandler(createFixtureServer);
  const authorizations = new Set();
  const server = createServer(async (request, response) => {
    const { method, headers } = request;
    authorizations.add(headers.authorization);
    const body = method === "POST" ? await buffer(request) : undefined;
    const reply = await handler.fetch(new Request(url, { method, headers, body }));
    response.writeHead(reply.status, Object.fromEntries(reply.headers)).end(await reply.bytes());
  }).listen(0, "127.0.0.1");
  onTestFinished(() => void server.close());
  await once(server, "listening");
  const url = `http://127.0.0.1:${server.address().port}/mcp`;
  const config = writeConfig({ mcpServers: { remote: { type: "http", url, headers: { authorization: "Bearer a" } } } });
  const result = await pedelec(["run", "-", "--config", config], {
    input: `${IMPORT} console.log(await tools.text())`,
  });
  expect(result).toMatchObject({ exitCode: 0, stdout: "text\n" });
  expect([...authorizations]).toEqual(["Bearer a"]);
});

test.each([
  [{ command: "no-such-program" }, /config\.mcpServers\.a takes an MCP server.*ENOENT/],
  [{ url: "ftp://a.test" }, /config\.mcpServers\.a\.url takes an address/],
  [{ command: "a", args: "b" }, /config\.mcpServers\.a\.args takes an array/],
])("the server %j is an error that names it", async (server, expected) => {
  const config = writeConfig({ mcpServers: { a: server, b: FIXTURE_SERVER } });
  const { exitCode, stderr } = await pedelec(["run", "-", "--config", config], { input: "" });
  expect(stderr).toMatch(expected);
  expect(exitCode).toBe(125);
});

test("pedelec serve gives its tools to runs and Threads, except a Workspace token's", async () => {
  const root = createTempDirectory();
  const token = "t".repeat(40);
  const config = writeConfig({ token, port: 0, workspaceRoot: root, mcpServers: { fixture: FIXTURE_SERVER } });
  const service = pedelec(["serve", "--config", config]);
  const [url] = await once(createInterface(service.stdout), "line");
  await using owner = new Pedelec({ url, token });
  const workspace = await owner.openWorkspace(root);
  const script = `${IMPORT} export default () => Promise.all(["text", "own"].map((name) => callTool(name).catch(({ code }) => code)));`;
  const tools = [createTool("own", () => "own")];
  expect(await workspace.call(script, null, { tools })).toEqual(["text", "own"]);
  expect(await (await workspace.createSession({ skills: { tools } })).call(script)).toEqual(["text", "own"]);
  expect((await workspace.call(script, null, { tools: [createTool("text", () => "shadowed")] }))[0]).toBe("shadowed");

  const post = async (fields: object) => {
    const body = JSON.stringify({ workspace: root, script, ...fields });
    return (
      await fetch(`${url}/v1/call`, { method: "POST", headers: { authorization: `Bearer ${token}` }, body })
    ).json();
  };
  expect((await post({})).result).toEqual(["text", "TOOL_NOT_FOUND"]);
  expect((await post({ tools })).error).toMatchObject({ code: "INVALID_INPUT", message: HANDLERS_MESSAGE });

  await using tenant = new Pedelec({ url, token: await owner.createToken({ workspace: root }) });
  const tenantWorkspace = await tenant.openWorkspace(root);
  expect(await tenantWorkspace.call(script, null, { tools })).toEqual(["TOOL_NOT_FOUND", "own"]);
  expect(await (await tenantWorkspace.createSession()).call(script)).toEqual(["TOOL_NOT_FOUND", "TOOL_NOT_FOUND"]);
  service.kill("SIGTERM");
  expect((await service).exitCode).toBe(0);
});

test("pedelec batch rejects a job that has tools", async () => {
  const { stdout } = await pedelec(["batch", "-"], { input: formatJsonLines([{ id: "a", script: "", tools: [] }]) });
  expect(parseResults(stdout).a.error).toMatchObject({ code: "INVALID_INPUT", message: HANDLERS_MESSAGE });
});
