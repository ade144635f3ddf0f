import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { Ajv } from "ajv";
import { expect, onTestFinished, test } from "vitest";
import { loadConfig } from "../../../src/cli/config.ts";
import { createConfigJsonSchema } from "../../../src/cli/config-schema.ts";
import { Pedelec } from "../../../src/index.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { MAIN, pedelec } from "./command.ts";
import { createCliFixture } from "./fixture.ts";

const readJson = (path: string) => JSON.parse(readFileSync(new URL(path, import.meta.url), "utf8"));
const schema = readJson("../../../schema/config.json");
const matchesSchema = new Ajv().compile(schema);
const createConfigFile = (content: string | Uint8Array) => join(createTempDirectory({ "c.json": content }), "c.json");

test("the published schema is what `npm run schema` generates, and accepts the example", () => {
  expect(schema).toEqual(createConfigJsonSchema());
  expect(matchesSchema(readJson("../../../examples/fleet/pedelec.json"))).toBe(true);
  expect(readJson("../../../package.json").files).toContain("schema");
});

test("paths resolve from the file, and flags override it", async () => {
  const settings = {
    home: "state",
    port: 1,
    workspaceRoot: "a",
    allowOrigin: ["http://a.test"],
    provider: [{ command: "./agent" }, { command: "agent" }],
    limits: { timeoutMs: 1, maxMemoryMb: 99 },
  };
  expect(matchesSchema(settings)).toBe(true);
  const config = createConfigFile(JSON.stringify(settings));
  expect(await loadConfig({ config, port: 0, timeoutMs: 2, allowOrigin: ["http://b.test"] })).toMatchObject({
    home: join(config, "../state"),
    port: 0,
    workspaceRoot: [join(config, "../a")],
    allowOrigin: ["http://b.test"],
    provider: [{ command: join(config, "../agent") }, { command: "agent" }],
    limits: { timeoutMs: 2, maxMemoryMb: 99 },
  });
});

test.each(["utf8", "utf16le"] as const)("reads %s with a BOM and CRLF", async (encoding) => {
  const config = createConfigFile(Buffer.from('\uFEFF{\r\n"skills": {"guidance": "é"}\r\n}\r\n', encoding));
  expect((await loadConfig({ config })).skills).toEqual({ guidance: "é" });
});

test.each([
  [{ prot: 1 }, "config.prot"],
  [{ port: 65536 }, "config.port"],
  [{ url: "localhost:1" }, "config.url"],
  [{ redis: "localhost:1" }, "config.redis"],
  [{ limits: { timeoutMs: "5" } }, "config.limits.timeoutMs"],
  [{ limits: { timeoutMs: 1.5 } }, "config.limits.timeoutMs"],
  [{ limits: { timeout: 1 } }, "config.limits.timeout"],
  [{ provider: 1 }, "config.provider"],
  [{ provider: { args: [] } }, "config.provider.command"],
  [{ provider: ["claude", { command: "a", env: { A: 1 } }] }, "config.provider[1].env.A"],
  [{ skills: { tools: [{ name: "a b", description: "a", argsSchema: {} }] } }, "config.skills.tools[0].name"],
  [{ workspaceRoot: ["a", 1] }, "config.workspaceRoot[1]"],
  [
    { skills: { runtimeModules: [{ name: "a", entry: "a", usage: "a" }] } },
    "config.skills.runtimeModules[0].description",
  ],
])("refuses %j by its field, as the schema does", async (settings, field) => {
  const config = createConfigFile(JSON.stringify(settings));
  const message = expect.stringContaining(config);
  await expect(loadConfig({ config })).rejects.toMatchObject({ code: "INVALID_INPUT", details: { field }, message });
  expect(matchesSchema(settings)).toBe(false);
});

const MODULE = { name: "a", entry: "a", description: "a", usage: "a" };

test.each([
  [{ port: "80" }, 'config.port takes a port from 0 to 65535, but got "80".'],
  [{ port: 1e6 }, "config.port takes a port from 0 to 65535, but got 1000000."],
  [{ host: " " }, 'config.host takes a string that is not blank, but got " ".'],
  [
    { limits: { timeout: 1 } },
    'no option "timeout". Its settings are timeoutMs, maxOutputBytes, maxMemoryMb, cpuTimeoutMs, maxWriteMb.',
  ],
  [{ redis: "user:secret@host" }, 'but got "…@host".'],
  [{ skills: { runtimeModules: [MODULE, MODULE] } }, 'config.skills.runtimeModules has the name "a" twice.'],
  [[], "config takes an object, but got an array."],
])("explains why %j is invalid", async (settings, message) => {
  await expect(loadConfig({ config: createConfigFile(JSON.stringify(settings)) })).rejects.toThrow(message);
});

test("a service rejects an upload over its own config file", async () => {
  const { cwd, readStdout, serve } = createCliFixture();
  writeFileSync(join(cwd, "a/config.json"), "{}");
  const { url } = await serve(["--config", "a/config.json"]);
  await using client = new Pedelec({ url, token: await readStdout("token") });
  const workspace = await client.openWorkspace("a");
  await expect(workspace.uploadFile("", "config.json")).rejects.toMatchObject({ code: "WORKSPACE_ACCESS_DENIED" });
});

test.each([
  ['\n{\r\n"port": 1,\r\n}', /is not JSON: .* at line 4$/],
  ['{\n"port": NaN\n}', /^.*is not JSON: .*NaN.*$/],
])("says on one line where %j stops being JSON", async (text, message) => {
  await expect(loadConfig({ config: createConfigFile(text) })).rejects.toThrow(message);
});

test("applies when named by the flag or the variable, and is never searched for", async () => {
  const cwd = createTempDirectory({ "pedelec.json": '{"limits":{"maxOutputBytes":2}}' });
  const run = async (args: string[], variables = {}) => {
    const env = { PEDELEC_HOME: createTempDirectory(), ...variables };
    return (await pedelec(["run", "-", ...args], { cwd, env, input: "console.log(12345)" })).stdout;
  };
  expect(await run([])).toBe("12345\n");
  expect(await run([], { PEDELEC_CONFIG: "pedelec.json" })).toBe("12");
  expect(await run(["--config", "pedelec.json", "--max-output-bytes", "3"], { PEDELEC_CONFIG: "none" })).toBe("123");
});

test.each(["run -", "batch -", "serve", "worker", "token", "stats", "doctor", "mcp", "thread list", "thread end x"])(
  "%s reports a config file that is missing",
  async (command) => {
    const { stderr, exitCode } = await pedelec([...command.split(" "), "--config", "none.json"], { input: "" });
    expect([stderr, exitCode]).toEqual([expect.stringMatching(/^INVALID_INPUT: .*none\.json.*cannot be read/), 125]);
  },
);

test("mcp gives a new Thread the file's skills and limits", async () => {
  const config = createConfigFile('{"home":"state","skills":{"guidance":"Count twice."},"limits":{"timeoutMs":50}}');
  const client = new Client({ name: "test", version: "1" });
  onTestFinished(() => client.close());
  const args = [MAIN, "mcp", "--workspace", createTempDirectory(), "--config", config];
  await client.connect(new StdioClientTransport({ command: process.execPath, args }));
  expect(client.getInstructions()).toContain("Count twice.");
  const { content } = await client.callTool({ name: "run", arguments: { script: "for (;;);" } });
  expect(JSON.stringify(content)).toContain("DENO_EXECUTION_TIMEOUT");
});
