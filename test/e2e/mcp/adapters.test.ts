import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { Client as ClientV1 } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport as StdioClientTransportV1 } from "@modelcontextprotocol/sdk/client/stdio.js";
import { execa } from "execa";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { createCodeTool } from "../../../src/adapters/ai-sdk.ts";
import { createToolsFromMcp } from "../../../src/adapters/mcp.ts";
import { createModule, createTool } from "../../integration/client/agent.ts";
import { createTestWorkspace } from "../../support/client.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { createMemoryServer, FIXTURE_SERVER } from "./servers.ts";

vi.setConfig({ testTimeout: 60_000 });
const IMPORT = 'import { tools } from "pedelec:tools";';

describe.each([
  [1, ClientV1, StdioClientTransportV1],
  [2, Client, StdioClientTransport],
])("createToolsFromMcp with a client of version %i", (_version, McpClient, Transport) => {
  async function connect(server) {
    const client = new McpClient({ name: "test", version: "1" });
    onTestFinished(() => client.close());
    await client.connect(new Transport({ ...server, stderr: "ignore" }));
    return client;
  }

  test("calls the reference server, and validates the arguments", async () => {
    const tools = await createToolsFromMcp(await connect(createMemoryServer()));
    const { workspace } = await createTestWorkspace();
    const script = `${IMPORT} export default async (entity) => [
      await tools.create_entities({ entities: [entity] }).then(() => tools.read_graph()),
      await tools.create_entities({ entities: 1 }).catch((error) => error.code)];`;
    const entity = { name: "bell", entityType: "part", observations: [] };
    expect(await workspace.call(script, entity, { tools })).toEqual([
      { entities: [entity], relations: [] },
      "TOOL_ARGS_INVALID",
    ]);
  });

  test("reads every page, converts names and results, and cancels a call", async () => {
    const tools = await createToolsFromMcp(await connect(FIXTURE_SERVER), { prefix: "x_", timeoutMs: 60_000 });
    const { workspace } = await createTestWorkspace();
    const script = `${IMPORT} export default async () => [
      await tools.x_files_read_graph(), await tools.x_image(), await tools.x_fail().catch(({ message }) => message)];`;
    expect(await workspace.call(script, null, { tools })).toEqual([
      "files/read graph",
      [{ type: "image", data: "AA==", mimeType: "image/png" }],
      'The tool "x_fail" failed: the disk is full',
    ]);
    await workspace.run(`${IMPORT} tools.x_hang(); await tools.x_text(); Deno.exit();`, { tools });
    const getAbortCount = () => workspace.call(`${IMPORT} export default tools["x_abort-count"]`, {}, { tools });
    await expect.poll(getAbortCount).toBe("1");
  });
});

test("createCodeTool describes the Session, and gives the model each outcome", async () => {
  const { workspace } = await createTestWorkspace();
  const tools = [createTool("price", () => 900, { resultSchema: { type: "number" } })];
  const runtimeModules = [createModule("greeter", "export {};")];
  const session = await workspace.createSession({ skills: { guidance: "Be brief.", tools, runtimeModules } });
  const tool = createCodeTool(session, { maxOutputBytes: 8 });
  expect(tool.description).toMatch(/Be brief\..*"greeter".*About greeter.*price: \(args\?: .*\) => Promise<number>/s);
  const execute = (script: string, abortSignal?: AbortSignal) => tool.execute({ script }, { abortSignal });
  expect(await execute(`${IMPORT} console.log(await tools.price()); Deno.exit(2);`)).toEqual({
    exitCode: 2,
    stdout: "900\n",
    stderr: "",
  });
  expect((await execute('console.log("0123456789")')).stdout).toMatch(/^01234567\n\[stdout was truncated.*89\n$/s);
  await expect(execute("", AbortSignal.abort())).rejects.toMatchObject({ code: "DENO_EXECUTION_CANCELLED" });
  await session.end();
  expect((await execute("")).error).toMatch(/^THREAD_ENDED: /);
});

test("only pedelec-runtime/ai-sdk loads an SDK", async () => {
  const program = `
    import { registerHooks } from "node:module";
    const sdks = new Set();
    registerHooks({ resolve(specifier, context, next) {
      if (/^(ai$|@modelcontextprotocol)/.test(specifier)) sdks.add(specifier);
      return next(specifier, context);
    } });
    for (const path of ["", "/mcp", "/ai-sdk"]) await import("pedelec-runtime" + path).then(() => console.log([...sdks].join() || "none"));`;
  const { stdout } = await execa(process.execPath, ["--input-type=module", "-e", program], { lines: true });
  expect(stdout).toEqual(["none", "none", "ai"]);
});

test("the code mode example", async () => {
  const { stdout } = await execa(process.execPath, ["examples/code-mode/main.ts"], {
    env: { PEDELEC_HOME: createTempDirectory() },
  });
  expect(stdout).toContain('{"exitCode":0,"stdout":"chain, saddle\\n","stderr":""}');
});
