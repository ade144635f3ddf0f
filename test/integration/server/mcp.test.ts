import { existsSync } from "node:fs";
import { join } from "node:path";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { MIB } from "../../../src/core/limits.ts";
import { Pedelec, type SessionInput } from "../../../src/index.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { startTestServer } from "../../support/served.ts";
import { createModule, createTool } from "../client/agent.ts";

vi.setConfig({ testTimeout: 60_000 });
const POLL_OPTIONS = { timeout: 30_000 };
const HEADERS = { "content-type": "application/json", accept: "application/json, text/event-stream" };
const WAIT_FOR_RELEASE = `Deno.writeTextFileSync(Deno.args[0], "");
  while (!(await Deno.stat("release").catch(() => false))) await new Promise((resolve) => setTimeout(resolve, 10));
  console.log("released");`;

async function startThread(input: SessionInput = {}) {
  const server = await startTestServer({}, { allowOrigins: ["https://app.example"] });
  const pedelec = new Pedelec({ url: server.url, token: server.token });
  onTestFinished(() => pedelec.close({ drainMs: 0 }));
  const workspace = await pedelec.openWorkspace(createTempDirectory());
  const session = await workspace.createSession(input);
  const token = await pedelec.createToken({ threadId: session.sessionId });
  const postMessage = (message: unknown, headers = {}, query = "") =>
    fetch(`${server.url}/mcp${query}`, {
      method: "POST",
      headers: { ...HEADERS, authorization: `Bearer ${token}`, ...headers },
      body: typeof message === "string" ? message : JSON.stringify(message),
    });
  const waitForFile = (name: string) =>
    expect.poll(() => existsSync(join(workspace.path, name)), POLL_OPTIONS).toBe(true);
  return { server, pedelec, workspace, session, token, postMessage, waitForFile };
}

const createRunMessage = (script: string) => ({
  jsonrpc: "2.0",
  id: 1,
  method: "tools/call",
  params: { name: "run", arguments: { script } },
});

describe.for([
  ["2025-11-25", "legacy"],
  ["2026-07-28", { pin: "2026-07-28" }],
] as const)("protocol revision %s", ([version, mode]) => {
  async function connectClient({ server, token }: Awaited<ReturnType<typeof startThread>>) {
    const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode } });
    const requestInit = { headers: { authorization: `Bearer ${token}` } };
    await client.connect(new StreamableHTTPClientTransport(new URL("/mcp", server.url), { requestInit }));
    onTestFinished(() => client.close());
    expect(client.getNegotiatedProtocolVersion()).toBe(version);
    return client;
  }

  test("a Thread's token lists and calls its tools", async () => {
    const skills = {
      guidance: "g".repeat(3000),
      tools: [createTool("echo", (args) => args)],
      runtimeModules: [createModule("two", "export default 2;")],
    };
    const thread = await startThread({ skills });
    const client = await connectClient(thread);
    const instructions = client.getInstructions();
    for (const part of ["`run` tool", thread.workspace.path, "by name: two", "pedelec:tools", "no network", "ggg"])
      expect(instructions.slice(0, 2048)).toContain(part);
    expect(instructions).toContain('import "two";');
    expect(instructions).not.toMatch(/pedelec-ts-runtime|thread_/);
    expect((await client.listTools()).tools.map(({ name }) => name)).toEqual(["run", "types", "echo"]);

    const script =
      'import two from "two"; import { tools } from "pedelec:tools"; console.log("is", (await tools.echo({ two })).two);';
    expect((await client.callTool({ name: "run", arguments: { script } })).content).toEqual([
      { type: "text", text: "is 2\n" },
    ]);
    expect((await client.callTool({ name: "echo", arguments: { a: 1 } })).content).toEqual([
      { type: "text", text: '{"a":1}' },
    ]);
    await thread.session.end();
    expect(await client.callTool({ name: "run", arguments: { script } })).toMatchObject({
      isError: true,
      content: [{ text: expect.stringMatching(/^THREAD_ENDED/) }],
    });
    await expect.poll(() => thread.server.service.byteBudget.usedBytes).toBe(0);
  });

  test("a long run sends progress, and a cancellation stops only its own client's run", async () => {
    const thread = await startThread();
    const errorCodes: unknown[] = [];
    thread.session.onRun(({ errorCode }) => errorCodes.push(errorCode));
    // Both calls have the same JSON-RPC id.
    const [first, second] = [await connectClient(thread), await connectClient(thread)];
    const createCall = (name: string) => ({ name: "run", arguments: { script: WAIT_FOR_RELEASE, args: [name] } });
    const controller = new AbortController();
    const cancelled = first.callTool(createCall("first"), { signal: controller.signal });
    await thread.waitForFile("first");
    const progressValues: number[] = [];
    const completed = second.callTool(createCall("second"), {
      onprogress: ({ progress }) => progressValues.push(progress),
    });
    await thread.waitForFile("second");
    controller.abort();
    await expect(cancelled).rejects.toThrow();
    await expect.poll(() => errorCodes, POLL_OPTIONS).toEqual(["DENO_EXECUTION_CANCELLED"]);
    await expect.poll(() => progressValues.slice(0, 2), POLL_OPTIONS).toEqual([1, 2]);
    await thread.workspace.uploadFile("", "release");
    expect((await completed).content).toEqual([{ type: "text", text: "released\n" }]);
  });
});

test("it applies the service's token and origin rules", async () => {
  const { server, pedelec, workspace, session, postMessage } = await startThread();
  const other = await pedelec.createSession();
  const listMessage = { jsonrpc: "2.0", id: 1, method: "tools/list" };
  const getStatus = async (headers = {}, query = "") => (await postMessage(listMessage, headers, query)).status;
  const asService = { authorization: `Bearer ${server.token}` };
  const asWorkspace = { authorization: `Bearer ${await pedelec.createToken({ workspace: workspace.path })}` };
  const [ownQuery, otherQuery] = [session, other].map(({ sessionId }) => `?threadId=${sessionId}`);
  expect({
    thread: await getStatus(),
    wrongToken: await getStatus({ authorization: "Bearer wrong" }),
    allowedOrigin: await getStatus({ origin: "https://app.example" }),
    otherOrigin: await getStatus({ origin: "https://other.example" }),
    otherThread: await getStatus({}, otherQuery),
    workspace: [await getStatus(asWorkspace, ownQuery), await getStatus(asWorkspace, otherQuery)],
    service: [await getStatus(asService, otherQuery), await getStatus(asService)],
  }).toEqual({
    thread: 200,
    wrongToken: 401,
    allowedOrigin: 200,
    otherOrigin: 403,
    otherThread: 404,
    workspace: [200, 404],
    service: [200, 400],
  });
  const { result } = await (await postMessage(createRunMessage("console.log(1)"), {}, otherQuery)).json();
  expect(result).toMatchObject({ isError: true, content: [{ text: expect.stringMatching(/^THREAD_NOT_FOUND/) }] });
  const preflight = await fetch(`${server.url}/mcp`, { method: "OPTIONS", headers: { origin: "https://app.example" } });
  expect(preflight.headers.get("access-control-allow-headers")).toContain("mcp-protocol-version");
});

test("a read-only token cannot write, and revoking a token cancels its run", async () => {
  const { pedelec, session, token, postMessage, waitForFile } = await startThread();
  const authorization = `Bearer ${await pedelec.createToken({ threadId: session.sessionId, readOnly: true })}`;
  const denied = await postMessage(createRunMessage('Deno.writeTextFileSync("a", "")'), { authorization });
  expect(await denied.text()).toContain("NotCapable");
  const record = new Promise((resolve) => session.onRun((run) => run.errorCode && resolve(run)));
  const response = postMessage(createRunMessage('Deno.writeTextFileSync("started", ""); setInterval(() => {}, 1000);'));
  await waitForFile("started");
  await pedelec.revokeToken(token);
  expect((await response).status).toBe(401);
  expect(await record).toMatchObject({ errorCode: "DENO_EXECUTION_CANCELLED" });
});

test("an invalid request is rejected, and runs nothing", async () => {
  const { server, pedelec, token, postMessage } = await startThread();
  const message = createRunMessage("");
  const _meta = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
  };
  const statelessMessage = { ...message, params: { ...message.params, _meta } };
  const statelessHeaders = { "mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call", "mcp-name": "run" };
  for (const [body, headers, expectedStatus] of [
    ["{", {}, 400],
    [[message], {}, 400],
    [{ ...message, jsonrpc: "1.0" }, {}, 400],
    [{ ...message, id: undefined }, {}, 202],
    [message, { "content-type": "text/plain" }, 415],
    [message, { accept: "application/json" }, 406],
    [message, { "mcp-protocol-version": "2020-01-01" }, 400],
    [message, statelessHeaders, 400],
    [statelessMessage, {}, 400],
    [statelessMessage, { ...statelessHeaders, "mcp-name": "types" }, 400],
    [statelessMessage, { ...statelessHeaders, "mcp-method": "ping" }, 400],
  ] as const) {
    expect((await postMessage(body, headers)).status, JSON.stringify([body, headers])).toBe(expectedStatus);
  }
  expect(await (await postMessage({ ...message, params: { name: "run", arguments: [] } })).text()).toContain('"error"');
  expect((await fetch(`${server.url}/mcp`, { headers: { authorization: `Bearer ${token}` } })).status).toBe(405);
  expect((await pedelec.stats()).submitted).toBe(0);

  // The SDK decodes this name, so it handles the call. Its reply must equal the direct one.
  const encodedHeaders = { ...statelessHeaders, "mcp-name": `=?base64?${btoa("run")}?=` };
  const directReply = await (await postMessage(statelessMessage, statelessHeaders)).json();
  expect(directReply.result.isError).toBe(false);
  expect(await (await postMessage(statelessMessage, encodedHeaders)).json()).toEqual(directReply);
});

test("a script over 1 MiB runs, and a result over 10 MiB is truncated in the middle", async () => {
  const { postMessage } = await startThread({ limits: { maxOutputBytes: 16 * MIB } });
  const script = `console.log("start" + "\\0".repeat(${2 * MIB}) + "end"); // ${"x".repeat(MIB)}`;
  const text = await (await postMessage(createRunMessage(script))).text();
  expect(Buffer.byteLength(text)).toBeLessThan(10 * MIB);
  const output = JSON.parse(text).result.content[0].text.replaceAll("\0", "");
  expect(output).toMatch(/^start\n\[\d+ characters were omitted.*\]\nend\n$/);
});
