import { expect, test } from "vitest";
import { MAX_FILE_BYTES, MAX_SCRIPT_BYTES } from "../../../src/core/limits.ts";
import { METHOD_NAMES } from "../../../src/core/service-methods.ts";
import { MAX_FRAME_BYTES } from "../../../src/core/websocket/frames.ts";
import { SOCKET_VERSION } from "../../../src/core/websocket/messages.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { Random } from "../../support/random.ts";
import { startTestServer } from "../../support/served.ts";
import { holdRun } from "../client/harness.ts";
import { createClient } from "../server/requests.ts";
import { createProxiedClient } from "./proxy.ts";
import { connectAuthenticated, connectRaw, createRawBatch, encodeFrames } from "./raw-client.ts";

/** A server with another client's run in flight, which `expectOtherRunCompletes` sees to its end. */
async function startServerWithOtherRun() {
  const server = await startTestServer();
  const workspace = await createClient(server).openWorkspace(createTempDirectory());
  const held = await holdRun(workspace);
  const expectOtherRunCompletes = async () => {
    held.release();
    expect((await held.result).stdout).toBe("held\nreleased\n");
  };
  return { server, workspace, expectOtherRunCompletes };
}

async function expectRejected(raw, frame, code: string, cause: string) {
  raw.socket.send(frame);
  expect(await raw.closed, cause).toBe(1008);
  expect(raw.received.at(-1)).toMatchObject({
    type: "refused",
    error: { code, message: expect.stringContaining(cause) },
  });
}

const encodeFrame = (...messages) => encodeFrames(...messages)[0];
const stats = { type: "call", id: 1, method: "stats", args: { 0: {} } };

test("no request is served before a valid handshake", async () => {
  const { server, expectOtherRunCompletes } = await startServerWithOtherRun();
  const wrong = createClient({ url: server.url, token: "wrong" });
  await expect(wrong.stats()).rejects.toMatchObject({ code: "UNAUTHORIZED" });
  await expect(wrong.createSession()).rejects.toMatchObject({ code: "UNAUTHORIZED" });
  const hello = { type: "hello", version: SOCKET_VERSION, token: server.token };
  for (const [frame, code, cause] of [
    [encodeFrame(stats), "UNAUTHORIZED", "first frame"],
    [encodeFrame({ ...hello, token: [server.token] }), "UNAUTHORIZED", "first frame"],
    [encodeFrame({ ...hello, token: "" }), "UNAUTHORIZED", "token"],
    [encodeFrame({ ...hello, version: 0 }), "INVALID_INPUT", "version"],
    [encodeFrame({ ...hello, token: "x".repeat(100_000) }), "MESSAGE_TOO_LARGE", "first frame"],
  ] as const) {
    const raw = await connectRaw(server);
    await expectRejected(raw, frame, code, cause);
    expect(raw.received).toHaveLength(1);
  }
  await expectOtherRunCompletes();
});

test("a malformed frame closes only its own connection", async () => {
  const { server, expectOtherRunCompletes } = await startServerWithOtherRun();
  for (const [frame, cause] of [
    ["[]", "it is text"],
    [Buffer.alloc(3), "shorter than its header"],
    [createRawBatch("[]", 9), "not as announced"],
    [createRawBatch("[{"), "not JSON"],
    [createRawBatch(Buffer.from('["\xff"]', "latin1")), "not JSON"],
    [createRawBatch("{}"), "not a list"],
    [createRawBatch("[null]"), "no type"],
    [createRawBatch("[]xx", 2, 2), "belong to no message"],
    [encodeFrame({ type: "dance", id: 1 }), "unknown type"],
    [encodeFrame({ ...stats, id: "1" }), "no id"],
    [encodeFrame({ ...stats, method: "close" }), "unknown method"],
    [encodeFrame({ ...stats, args: null }), "no arguments"],
    [encodeFrame({ type: "attach", id: 1, threadId: "t" }), "no list of tools"],
    [encodeFrame({ type: "watchRuns", id: 1 }, { type: "watchRuns", id: 2 }), "watched already"],
  ] as const) {
    await expectRejected(await connectAuthenticated(server), frame, "INVALID_INPUT", cause);
  }
  await expectOtherRunCompletes();
});

test("every call with random arguments gets a response, and none is an internal error", async () => {
  const { server, workspace, expectOtherRunCompletes } = await startServerWithOtherRun();
  const raw = await connectAuthenticated(server);
  const random = new Random(6);
  const fields = ["workspace", "script", "path", "threadId", "options", "modules", "hash", "code", "limits", "tools"];
  const generateValue = (depth: number) => {
    const kind = depth === 0 ? 0 : random.below(4);
    if (kind === 0) return random.pick([null, undefined, true, -1, "", "x", workspace.path, { toString: 1 }]);
    if (kind === 1) return [generateValue(depth - 1)];
    return Object.fromEntries([0, 1, 2].map(() => [random.pick(fields), generateValue(depth - 1)]));
  };
  const calls = Array.from({ length: 2000 }, (_, id) => {
    const method = random.pick(METHOD_NAMES);
    return { type: "call", id, method, args: { 0: generateValue(3), 1: generateValue(1), 2: generateValue(1) } };
  });
  raw.send(...calls);
  await expect.poll(() => raw.received.filter(({ id }) => id !== undefined).length).toBe(calls.length);
  const failures = raw.received.filter(({ error }) => error?.code === "CORE_RUNTIME_UNAVAILABLE");
  expect(failures.slice(0, 3).map(({ id, error }) => [JSON.stringify(calls[id]), error.message])).toEqual([]);
  await expectOtherRunCompletes();
});

test("an oversized batch or frame is rejected from its header", async () => {
  const { server, expectOtherRunCompletes } = await startServerWithOtherRun();
  await expectRejected(
    await connectAuthenticated(server),
    createRawBatch("", 2 ** 32 - 1, 2 ** 32 - 1),
    "MESSAGE_TOO_LARGE",
    "batch",
  );
  const unauthenticated = await connectRaw(server);
  unauthenticated.socket.send(Buffer.alloc(MAX_FRAME_BYTES + 1));
  expect(await unauthenticated.closed).toBe(1009);
  await expectOtherRunCompletes();
});

test("an oversized script or file fails only its own call, and the file is not sent", async () => {
  const { proxy, workspace } = await createProxiedClient();
  const held = await holdRun(workspace);
  const tooLarge = { code: "MESSAGE_TOO_LARGE" };
  await expect(workspace.uploadFile(new Uint8Array(MAX_FILE_BYTES + 1), "f")).rejects.toMatchObject(tooLarge);
  expect(proxy.uploadedBytes).toBeLessThan(10_000);
  await expect(workspace.run(" ".repeat(MAX_SCRIPT_BYTES + 1))).rejects.toMatchObject(tooLarge);
  held.release();
  expect((await held.result).exitCode).toBe(0);
});
