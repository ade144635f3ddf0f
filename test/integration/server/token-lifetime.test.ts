import { once } from "node:events";
import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { request } from "node:http";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { METHOD_NAMES } from "../../../src/core/service-methods.ts";
import { createRemoteService } from "../../../src/sdk/remote/service.ts";
import { loadServiceToken } from "../../../src/service/tokens.ts";
import { pedelec } from "../../e2e/cli/command.ts";
import { createTestClient } from "../../support/client.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { startTestServer } from "../../support/served.ts";
import {
  BLOCKING_SCRIPT,
  createClient,
  createErrorResponse,
  READ_NAME,
  sendRequest,
  startTenantServer,
} from "./requests.ts";

const HOUR_MS = 3_600_000;
const FIXTURES = join(import.meta.dirname, "../../fixtures");
const UNAUTHORIZED = { code: "UNAUTHORIZED" };

const getStatus = async (url: string, token: string) => (await sendRequest({ url, token }, "/v1/stats")).status;

/** Moves the wall clock of this process, which the test server shares. */
function advanceClock(offsetMs: number): void {
  const getRealTime = Date.now;
  const spy = vi.spyOn(Date, "now").mockImplementation(() => getRealTime() + offsetMs);
  onTestFinished(() => spy.mockRestore());
}

/** A server whose token is the state directory's, so that other processes can create and revoke its scoped tokens. */
function startServerOnStateDirectory(home: string) {
  vi.stubEnv("PEDELEC_TOKEN", "");
  return startTenantServer({ home }, { token: loadServiceToken(home) });
}

test.each(["expires", "is revoked", "is revoked by another process"])(
  "a token that %s loses its open connections, and their runs are cancelled",
  async (cause) => {
    const server = await startServerOnStateDirectory(createTempDirectory());
    const admin = createClient(server);
    const token = await admin.createToken({ workspace: "a", expiresInMs: HOUR_MS });
    const target = { url: server.url, token };
    const workspace = await createClient(target).openWorkspace("a");
    const socketRun = workspace.run(BLOCKING_SCRIPT).catch((error) => error);
    const body = { workspace: "a", script: BLOCKING_SCRIPT };
    const httpRun = sendRequest(target, "/v1/run", body);
    const stream = await fetch(`${server.url}/v1/run`, {
      method: "POST",
      body: JSON.stringify(body),
      headers: { authorization: `Bearer ${token}`, accept: "text/event-stream" },
    });
    const headers = { authorization: `Bearer ${token}`, "content-length": 1000 };
    const upload = request(`${server.url}/v1/files/partial.txt?workspace=a`, { method: "PUT", headers });
    const uploadResponse = once(upload, "response");
    upload.on("error", () => {}).write("partial");
    await expect.poll(() => admin.stats()).toMatchObject({ running: 3 });

    if (cause === "expires") advanceClock(HOUR_MS);
    else if (cause === "is revoked") await admin.revokeToken(token);
    else await createTestClient({ home: server.home }).revokeToken(token);

    const message = expect.stringContaining(cause === "expires" ? "expired at" : "revoked");
    await expect(workspace.listFiles()).rejects.toMatchObject({ ...UNAUTHORIZED, message });
    expect(await socketRun).toMatchObject({ ...UNAUTHORIZED, message });
    expect(await httpRun).toMatchObject(createErrorResponse(401, "UNAUTHORIZED"));
    expect(await stream.text()).toMatch(/^event: error\ndata: .*"UNAUTHORIZED".*\n\n$/);
    expect((await uploadResponse)[0].statusCode).toBe(401);
    await expect.poll(() => admin.stats()).toMatchObject({ failedByCode: { DENO_EXECUTION_CANCELLED: 3 } });
    await expect.poll(() => server.service.byteBudget.usedBytes).toBe(0);
    await expect(workspace.listFiles()).rejects.toMatchObject(UNAUTHORIZED);
    expect(await getStatus(server.url, token)).toBe(401);
  },
);

test("a revocation covers the tokens created with that token, and no other of equal scope", async () => {
  const server = await startTenantServer();
  const admin = createClient(server);
  const connect = (token) => createClient({ url: server.url, token });
  const scope = { workspace: "a" };
  const [parent, sibling] = [await admin.createToken(scope), await admin.createToken(scope)];
  const [child, secondChild] = [await connect(parent).createToken(scope), await connect(parent).createToken(scope)];
  const grandchild = await connect(child).createToken(scope);
  const getStatuses = () =>
    Promise.all([parent, sibling, child, secondChild, grandchild].map((token) => getStatus(server.url, token)));

  for (const token of [parent, sibling, secondChild])
    await expect(connect(child).revokeToken(token)).rejects.toMatchObject(UNAUTHORIZED);
  await connect(parent).revokeToken(secondChild);
  expect(await getStatuses()).toEqual([200, 200, 200, 401, 200]);
  await connect(parent).revokeToken(parent);
  await admin.revokeToken(parent);
  expect(await getStatuses()).toEqual([401, 200, 401, 401, 401]);
  for (const token of [server.token, `${sibling}x`, undefined]) {
    const error = await admin.revokeToken(token).catch((rejection) => rejection);
    expect([error.code, error.message.includes(token)]).toEqual(["INVALID_INPUT", false]);
  }
});

test("a token cannot create one that outlives it or can write, or an unbounded chain", async () => {
  const server = await startTenantServer();
  const getInfo = async (token) => (await sendRequest({ url: server.url, token }, "/v1/info")).body.result.token;
  const createToken = (token, options = {}) =>
    createClient({ url: server.url, token }).createToken({ workspace: "a", ...options });
  let token = await createToken(server.token, { readOnly: true, expiresInMs: HOUR_MS });
  const expected = { scope: "workspace", workspace: join(server.root, "a"), readOnly: true };
  const { expiresAt } = await getInfo(token);
  for (let depth = 2; depth <= 8; depth++) {
    token = await createToken(token, depth % 2 ? {} : { readOnly: false, expiresInMs: 2 * HOUR_MS });
    expect(await getInfo(token)).toEqual({ ...expected, expiresAt });
  }
  await expect(createToken(token)).rejects.toMatchObject(UNAUTHORIZED);
  for (const options of [{ expiresInMs: 0 }, { readOnly: "yes" }, { tokenIds: [] }, { expiresAt: 1 }])
    await expect(createToken(server.token, options)).rejects.toMatchObject({ code: "INVALID_INPUT" });
  expect((await getInfo(await createToken(server.token, { expiresInMs: 1e300 }))).expiresAt).toMatch(/^2\d{3}-/);
});

test("a read-only token reads and runs, and modifies nothing", async () => {
  const server = await startTenantServer({ runtimeFullAccess: true });
  const workspace = join(server.root, "a");
  const { threadId } = await server.service.createThread({ workspace });
  const { threadId: fullAccessId } = await server.service.createThread({ workspace, runtimeFullAccess: true });
  const connect = async (scope) => {
    const token = await createClient(server).createToken({ ...scope, readOnly: true });
    const remote = createRemoteService({ url: server.url, token });
    onTestFinished(() => remote.close({ drainMs: 0 }));
    return remote;
  };
  const remote = await connect({ workspace });
  const script = `${READ_NAME}; Deno.writeTextFileSync("written", "")`;
  const denied = { exitCode: 1, stdout: "a\n", stderr: expect.stringContaining("NotCapable") };
  expect(await remote.run({ workspace, script, options: { readOnly: false } }, {})).toMatchObject(denied);
  expect(await remote.runInThread({ threadId, script }, {})).toMatchObject(denied);
  const fullAccessRun = (await connect({ threadId: fullAccessId })).runInThread({ threadId: fullAccessId, script }, {});
  await expect(fullAccessRun).rejects.toMatchObject({ code: "INVALID_INPUT" });
  expect(await remote.list({ workspace, path: "" }, "files")).toEqual(["name.txt"]);

  const deniedMethods = [];
  for (const name of METHOD_NAMES) {
    const error = await remote[name]({}, new Uint8Array()).catch((rejection) => rejection);
    if (error?.message?.includes("read-only token")) deniedMethods.push(name);
  }
  const threadMethods = ["createThread", "endThread", "resumeThread", "setThreadSecrets", "deleteThread", "sendText"];
  expect(deniedMethods).toEqual(expect.arrayContaining(["uploadFile", "deleteFile", "cancelRun", ...threadMethods]));
  const handler = { tools: ["price"], onEvent() {}, callTool: async () => "" };
  await expect(remote.attachThread(threadId, handler)).rejects.toMatchObject(UNAUTHORIZED);
});

test("the CLI creates and revokes tokens, with or without a running service", async () => {
  const home = createTempDirectory();
  const server = await startServerOnStateDirectory(home);
  const runCommand = (...args) => pedelec(["token", ...args], { env: { PEDELEC_HOME: home } });
  const flags = ["--read-only", "--expires-in-ms", String(HOUR_MS)];
  const { stdout: token } = await runCommand("--workspace", join(server.root, "a"), ...flags);
  const { body } = await sendRequest({ url: server.url, token: token.trim() }, "/v1/info");
  expect(body.result.token).toMatchObject({ readOnly: true, expiresAt: expect.any(String) });
  expect((await runCommand("--read-only")).stderr).toContain("--read-only needs --workspace");
  expect(await runCommand("--revoke", token)).toMatchObject({ exitCode: 0, stdout: "" });
  expect(await getStatus(server.url, token.trim())).toBe(401);
});

test("tokens of both versions, and revocations, are read from a stored state directory", async () => {
  vi.stubEnv("PEDELEC_TOKEN", "");
  const home = createTempDirectory();
  for (const name of ["state-v1", "tokens-v2"]) cpSync(join(FIXTURES, name, "home"), home, { recursive: true });
  const readJson = (path) => JSON.parse(readFileSync(join(FIXTURES, path), "utf8"));
  const tokens = { ...readJson("tokens-v2/tokens.json"), version1: readJson("state-v1/names.json").activeToken };
  const describeTokens = async (url) => {
    const descriptions = {};
    for (const [name, token] of Object.entries<string>(tokens)) {
      const { body } = await sendRequest({ url, token }, "/v1/info");
      descriptions[name] = body.ok ? body.result.token : /expired|revoked/.exec(body.error.message)?.[0];
    }
    return descriptions;
  };
  const expected = {
    version1: { scope: "thread", readOnly: false },
    readOnly: { scope: "thread", readOnly: true, expiresAt: expect.stringMatching(/^21/) },
    expired: "expired",
    revoked: "revoked",
    childOfRevoked: "revoked",
  };
  const server = await startTestServer({ home }, { token: loadServiceToken(home) });
  expect(await describeTokens(server.url)).toEqual(expected);
  await createClient(server).revokeToken(tokens.version1);
  await server.close(0);
  const restarted = await startTestServer({ home }, { token: loadServiceToken(home) });
  expect(await describeTokens(restarted.url)).toEqual({ ...expected, version1: "revoked" });
});

test("revocations of long-expired tokens are removed, and unreadable ones deny access", async () => {
  const server = await startTenantServer();
  const directory = join(server.home, "revoked-tokens-v1");
  mkdirSync(directory);
  const staleFile = join(directory, `${"0".repeat(32)}-1000`);
  writeFileSync(staleFile, "");
  const admin = createClient(server);
  const token = await admin.createToken({ workspace: "a" });
  await admin.revokeToken(token);
  expect([existsSync(staleFile), readdirSync(directory).length]).toEqual([false, 1]);
  rmSync(directory, { recursive: true });
  symlinkSync(directory, directory);
  expect(await getStatus(server.url, token)).toBe(503);
});
