import { once } from "node:events";
import { mkdirSync, renameSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { WebSocket } from "ws";
import { FrameReader, FrameWriter, MAX_FRAME_BYTES } from "../../../src/core/websocket/frames.ts";
import { SOCKET_VERSION } from "../../../src/core/websocket/messages.ts";
import { createRemoteService } from "../../../src/sdk/remote/service.ts";
import { loadServiceToken } from "../../../src/service/tokens.ts";
import { deferTimeouts } from "../../support/deadlines.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { startTestServer } from "../../support/served.ts";
import { createClient, createErrorResponse, READ_NAME, sendRequest, startTenantServer } from "./requests.ts";

const AGENT = { connection: "Upgrade", upgrade: "pedelec-agent" };

async function openSocket(url, headers = {}) {
  const socket = new WebSocket(`${url}/v1/ws`, { headers });
  await once(socket, "open");
  return socket;
}

/** Returns "ready", or the error code of the rejection. */
async function sendHandshake({ url, token }, headers = {}) {
  const socket = await openSocket(url, headers);
  const writer = new FrameWriter((frame) => socket.send(frame), queueMicrotask);
  writer.send({ type: "hello", version: SOCKET_VERSION, token });
  const [reply] = new FrameReader().read((await once(socket, "message"))[0]);
  socket.terminate();
  return reply.error?.code ?? reply.type;
}

test("all but /healthz and the page's files needs the token", async () => {
  const server = await startTenantServer();
  const { url } = server;
  expect(new URL(url).hostname).toBe("127.0.0.1");
  for (const path of ["/healthz", "/", "/page.js", "/page.css"])
    expect((await sendRequest({ url }, path)).status).toBe(200);
  for (const token of [undefined, "wrong", `${server.token}x`, server.token.slice(0, -1), "pdl1.e30."]) {
    const denied = createErrorResponse(401, "UNAUTHORIZED");
    for (const path of ["/v1/stats", "/v1/failures", "/metrics", "/v1/ws", "/none", "/healthz/x"]) {
      expect(await sendRequest({ url, token }, path), path).toMatchObject(denied);
    }
    for (const path of ["/v1/run", "/v1/call", "/"]) {
      expect(await sendRequest({ url, token }, path, { workspace: "a", script: "" }), path).toMatchObject(denied);
    }
    expect(await sendRequest({ url, token }, "/v1/agent", undefined, { headers: AGENT })).toMatchObject(denied);
    expect(await sendHandshake({ url, token })).toBe("UNAUTHORIZED");
  }
  expect((await server.service.stats({})).submitted).toBe(0);
});

test("a socket is closed at a frame that is too large, before any token", async () => {
  const socket = await openSocket((await startTenantServer()).url);
  socket.send(Buffer.alloc(MAX_FRAME_BYTES + 1));
  expect((await once(socket, "close"))[0]).toBe(1009);
});

test("Origin and Host are validated on every transport", async () => {
  const server = await startTenantServer({}, { allowOrigins: ["https://app.test"] });
  const { port } = new URL(server.url);
  const probeTransports = async (headers) => [
    (await sendRequest(server, "/v1/stats", undefined, { headers })).status,
    (await sendRequest(server, "/v1/agent", undefined, { headers: { ...headers, ...AGENT } })).status,
    await sendHandshake(server, headers),
  ];
  for (const headers of [{}, { origin: server.url }, { origin: "https://app.test" }, { host: `localhost:${port}` }]) {
    expect(await probeTransports(headers), JSON.stringify(headers)).toEqual([200, 101, "ready"]);
  }
  for (const headers of [
    ...["null", "http://app.test", "https://app.test.other.test", "http://127.0.0.1:1"].map((origin) => ({ origin })),
    { host: "localhost.other.test" },
    { host: `other.test:${port}`, origin: `http://other.test:${port}` },
  ]) {
    expect(await probeTransports(headers), JSON.stringify(headers)).toEqual([403, 403, "UNAUTHORIZED"]);
  }
  const sendPreflight = async (origin) => {
    const { headers } = await sendRequest({ url: server.url }, "/v1/run", undefined, {
      method: "OPTIONS",
      headers: { origin },
    });
    return headers["access-control-allow-origin"];
  };
  expect(await sendPreflight("https://app.test")).toBe("https://app.test");
  expect(await sendPreflight("https://other.test")).toBeUndefined();
});

test("Workspaces must be under the roots, with symlinks resolved", async () => {
  const parentDirectory = createTempDirectory({
    "root/a/name.txt": "a",
    "root2/name.txt": "outside",
    "second/name.txt": "second",
  });
  symlinkSync(join(parentDirectory, "root"), join(parentDirectory, "alias"));
  symlinkSync(join(parentDirectory, "root2"), join(parentDirectory, "root/out"));
  symlinkSync(join(parentDirectory, "root/a"), join(parentDirectory, "root/in"));
  const server = await startTestServer(
    {},
    { workspaceRoots: [join(parentDirectory, "alias"), join(parentDirectory, "second")] },
  );
  const run = (workspace) => sendRequest(server, "/v1/run", { workspace, script: READ_NAME });
  for (const workspace of ["a", "in", join(parentDirectory, "alias/a")]) {
    expect((await run(workspace)).body.result.stdout).toBe("a\n");
  }
  expect((await run(join(parentDirectory, "second"))).body.result.stdout).toBe("second\n");
  for (const workspace of [
    "out",
    "..",
    "../root2",
    "a/../../root2",
    "../missing",
    join(parentDirectory, "root2"),
    server.home,
  ]) {
    expect(await run(workspace), workspace).toMatchObject(createErrorResponse(403, "WORKSPACE_ACCESS_DENIED"));
  }

  const opened = await createClient(server).openWorkspace("a");
  renameSync(join(parentDirectory, "root/a"), join(parentDirectory, "root/moved"));
  symlinkSync(join(parentDirectory, "root2"), join(parentDirectory, "root/a"));
  await expect(opened.run(READ_NAME)).rejects.toMatchObject({ code: "WORKSPACE_ACCESS_DENIED" });
  await expect(opened.readFile("name.txt", "text")).rejects.toMatchObject({ code: "WORKSPACE_ACCESS_DENIED" });
});

test("a state directory under a root does not expose its token", async () => {
  const root = createTempDirectory();
  const home = join(root, "local/state");
  mkdirSync(home, { recursive: true });
  const server = await startTestServer({ home }, { workspaceRoots: [root], token: loadServiceToken(home) });
  const client = createClient(server);
  await expect(client.openWorkspace("local/state")).rejects.toMatchObject({ code: "WORKSPACE_ACCESS_DENIED" });
  const workspace = await client.openWorkspace(".");
  await expect(workspace.readFile("local/state/token-v1", "text")).rejects.toMatchObject({
    code: "WORKSPACE_ACCESS_DENIED",
  });
  for (const script of [
    'console.log(Deno.readTextFileSync("local/state/token-v1"))',
    'Deno.renameSync("local", "moved"); console.log(Deno.readTextFileSync("moved/state/token-v1"))',
  ]) {
    expect(await workspace.run(script)).toMatchObject({ exitCode: 1, stdout: "" });
  }
});

test("a client cannot raise a limit past the service's own", async () => {
  const limits = { timeoutMs: 500, maxOutputBytes: 4, maxMemoryMb: 128 };
  const server = await startTenantServer({ limits }, { limits });
  const higher = { timeoutMs: 3_600_000, maxOutputBytes: 1000, maxMemoryMb: 4096 };
  const run = async (script, options = higher) =>
    (await sendRequest(server, "/v1/run", { workspace: "a", script, ...options })).body;
  let spinning = false;
  deferTimeouts(limits.timeoutMs, () => spinning);
  const print = "console.log(123456789)";
  expect((await run(print)).result.stdout).toBe("1234");
  expect((await run(print, { maxOutputBytes: 2 })).result.stdout).toBe("12");
  const { sessionId: threadId } = await createClient(server).createSession({ limits: higher });
  expect((await server.service.runInThread({ threadId, script: print }, {})).stdout).toBe("1234");
  spinning = true;
  expect((await run("for (;;);")).error.code).toBe("DENO_EXECUTION_TIMEOUT");

  const defaultTimeoutServer = await startTenantServer({}, { limits: { maxMemoryMb: 128 } });
  const script = "const all = new Uint8Array(400e6).fill(1); setInterval(() => all[0]++, 10)";
  const { body } = await sendRequest(defaultTimeoutServer, "/v1/run", { workspace: "a", script, maxMemoryMb: 4096 });
  expect(body.error.code).toBe("DENO_EXECUTION_MEMORY_LIMIT");
});

test("a client names only the providers that the service was given, and gets Full Access only if allowed", async () => {
  // The Service itself would allow all of these.
  const server = await startTenantServer(
    { runtimeFullAccess: true },
    { providers: ["claude"], allowFullAccess: false },
  );
  const remote = createRemoteService({ url: server.url, token: server.token, runtimeFullAccess: true });
  for (const [request, words] of [
    [{ provider: { command: "claude" } }, "--provider"],
    [{ provider: "codex" }, "--provider"],
    [{ runtimeFullAccess: true }, "--allow-full-access"],
  ]) {
    const message = expect.stringContaining(words);
    await expect(remote.createThread(request)).rejects.toMatchObject({ code: "INVALID_INPUT", message });
  }
  const { threadId } = await remote.createThread({ provider: "claude" });
  expect(await remote.listThreads()).toMatchObject([{ threadId }]);
  await remote.close({});
});
