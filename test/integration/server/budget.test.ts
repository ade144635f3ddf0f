import { once } from "node:events";
import { connect } from "node:net";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { MIB } from "../../../src/core/limits.ts";
import { defineTool } from "../../../src/index.ts";
import { AgentConnection } from "../../../src/server/agent-socket/connection.ts";
import { connectAuthenticated } from "../websocket/raw-client.ts";
import { createClient, createErrorResponse, sendRequest, startTenantServer } from "./requests.ts";

const ECHO = "export default (input) => input";
const withCode = (code: string) => ({ code });

/** A server with a budget of 256 MiB, and a token and a client for each of its two Workspaces. */
async function startTenants() {
  const memory = vi.spyOn(process, "constrainedMemory").mockReturnValue(1024 * MIB);
  onTestFinished(() => memory.mockRestore());
  const server = await startTenantServer();
  const openTenant = async (name: string) => {
    const target = { url: server.url, token: await createClient(server).createToken({ workspace: name }) };
    const client = createClient(target);
    return { ...target, client, path: join(server.root, name), workspace: await client.openWorkspace(name) };
  };
  return { server, budget: server.service.byteBudget, a: await openTenant("a"), b: await openTenant("b") };
}

test("a large input and value pass through every transport without being parsed by the host", async () => {
  const { server, budget, a } = await startTenants();
  const input = Array.from({ length: 300_000 }, (_, index) => ({ [`é\t${index % 7}`]: '"😀' }));
  const inputJson = JSON.stringify(input);
  const parse = vi.spyOn(JSON, "parse");
  onTestFinished(() => parse.mockRestore());
  const body = `{"input": ${inputJson}, "workspace": "a", "script": "${ECHO}"}`;
  const headers = { authorization: `Bearer ${a.token}` };
  for (const sent of [body, new Blob([body]).stream()]) {
    const response = await fetch(`${a.url}/v1/call`, { method: "POST", headers, body: sent, duplex: "half" });
    expect((await response.text()) === `{"ok":true,"result":${inputJson}}\n`).toBe(true);
  }
  const countLargeParses = () => parse.mock.calls.filter(([text]) => text.length > MIB).length;
  expect(countLargeParses()).toBe(0);
  expect(JSON.stringify(await a.workspace.call(ECHO, input)) === inputJson).toBe(true);
  // The client's own, of the value.
  expect(countLargeParses()).toBe(1);

  // A client that did not ask for `binaryValues` gets text.
  const raw = await connectAuthenticated(server);
  raw.send({ type: "call", id: 1, method: "run", args: { 0: { workspace: a.path, script: ECHO, input: inputJson } } });
  await expect.poll(() => raw.received.find(({ id }) => id === 1)?.value.value === inputJson).toBe(true);
  await expect.poll(() => budget.usedBytes).toBe(0);
});

test("a tool's arguments and result are forwarded as text, and limited", async () => {
  const { budget, a } = await startTenants();
  const tool = defineTool({
    name: "repeat",
    description: "Repeats a list.",
    argsSchema: { type: "object" },
    handler: ({ list, count }) => Array(count).fill(list),
  });
  const { sessionId } = await a.workspace.createSession({ skills: { tools: [tool] } });
  const agent = new AgentConnection(sessionId, a);
  const list = Array(300_000).fill({});
  expect(((await agent.callTool("repeat", { list, count: 2 })) as unknown[]).flat()).toHaveLength(600_000);
  await expect(agent.callTool("repeat", { list: "x".repeat(MIB), count: 33 })).rejects.toMatchObject({
    code: "TOOL_HANDLER_ERROR",
    message: expect.stringContaining("at most 32 MiB"),
  });
  await expect.poll(() => budget.usedBytes).toBe(0);
});

test("past its share, only that tenant's requests are refused, on every transport", async () => {
  const { budget, a, b } = await startTenants();
  const { sessionId } = await a.workspace.createSession();
  const threadToken = await a.client.createToken({ threadId: sessionId });
  const agent = new AgentConnection(sessionId, { url: a.url, token: threadToken });
  const lease = budget.createLease(a.path);
  lease.reserve(127 * MIB);
  const large = "x".repeat(2 * MIB);
  const response = await sendRequest(a, "/v1/call", { workspace: "a", script: ECHO, input: large });
  expect(response).toMatchObject({ ...createErrorResponse(429, "QUEUE_FULL"), headers: { "retry-after": "1" } });
  const outcomes = await Promise.allSettled([
    a.workspace.call(ECHO, 1),
    a.workspace.call(ECHO, large),
    a.workspace.run(`//${large}`),
    a.workspace.uploadFile("file", large),
    agent.run({ script: `//${large}` }),
    a.workspace.call(ECHO, 2),
  ]);
  expect(outcomes.map((outcome) => (outcome.status === "fulfilled" ? outcome.value : outcome.reason.code))).toEqual([
    1,
    ...Array(4).fill("QUEUE_FULL"),
    2,
  ]);
  expect((await b.workspace.call(ECHO, large)) === large).toBe(true);
  lease.release();
  expect((await a.workspace.call(ECHO, large)) === large).toBe(true);
  await expect.poll(() => budget.usedBytes).toBe(0);
});

test("unread replies fill only their tenant's share, until their connections close", async () => {
  const { server, budget, a, b } = await startTenants();
  const body = JSON.stringify({ workspace: "a", script: `export default () => "x".repeat(${30 * MIB})` });
  const head = `POST /v1/call HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer ${a.token}\r\n`;
  // Pipelined, since Node.js does not close a response that is still waiting for its socket.
  const socket = connect(Number(new URL(a.url).port), "127.0.0.1").pause();
  await once(socket, "connect");
  socket.write(`${head}Content-Length: ${body.length}\r\n\r\n${body}`.repeat(8));
  await expect.poll(async () => (await server.service.stats({})).completed).toBe(8);
  expect(Math.round(budget.usedBytes / MIB)).toBe(150);
  expect(await sendRequest(a, "/v1/call", body)).toMatchObject(createErrorResponse(429, "QUEUE_FULL"));
  expect(await b.workspace.call(ECHO, 1)).toBe(1);
  socket.destroy();
  await expect.poll(() => budget.usedBytes).toBe(0);
});

test("a reply that does not fit is RUN_LOST, and the connection continues", async () => {
  const { budget, a } = await startTenants();
  const lease = budget.createLease(a.path);
  const script = `console.log("started"); export default async () => { await new Promise((on) => setTimeout(on, 500)); return "x".repeat(${MIB}); }`;
  const call = a.workspace.call(script, undefined, { onStdout: () => lease.setUnsentBytes(200 * MIB) });
  await expect(call).rejects.toMatchObject({ code: "RUN_LOST", message: expect.stringContaining("was discarded") });
  lease.release();
  expect(await a.workspace.call(ECHO, 1)).toBe(1);
});

test("an oversized field or structure fails only its own request", async () => {
  const { budget, a } = await startTenants();
  const long = "\u0001".repeat(MIB + 1);
  const description = "x".repeat(MIB);
  const createTools = (count: number, fields: object) =>
    Array.from({ length: count }, (_, index) =>
      defineTool({ name: `t${index}`, description: "d", argsSchema: {}, handler() {}, ...fields }),
    );
  const requests = [
    () => a.workspace.run("", { args: [long] }),
    () => a.workspace.run("", { args: Array(5).fill(description) }),
    () => a.workspace.run("", { args: Array(200_001).fill("") }),
    () => a.workspace.run("", { args: Array(300_000).fill({}) }),
    () => a.workspace.run("", { unknown: "x".repeat(49 * MIB) } as object),
    () => a.workspace.readFile(long),
    () => a.client.openWorkspace(long),
    () => a.workspace.createSession({ skills: { tools: createTools(5, { description }) } }),
  ];
  for (const request of requests) await expect(request()).rejects.toMatchObject(withCode("MESSAGE_TOO_LARGE"));
  const body = { workspace: "a", script: "", unknown: Array(300_000).fill({}) };
  expect(await sendRequest(a, "/v1/run", body)).toMatchObject(createErrorResponse(413, "MESSAGE_TOO_LARGE"));
  expect(await a.workspace.call(ECHO, 1)).toBe(1);
  await expect.poll(() => budget.usedBytes).toBe(0);
});
