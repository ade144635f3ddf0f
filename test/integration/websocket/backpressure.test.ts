import { expect, onTestFinished, test, vi } from "vitest";
import { MIB } from "../../../src/core/limits.ts";
import { HEARTBEAT_INTERVAL_MS, MAX_MISSED_HEARTBEATS } from "../../../src/core/websocket/messages.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { startTestServer } from "../../support/served.ts";
import { holdRun } from "../client/harness.ts";
import { createClient } from "../server/requests.ts";
import { createProxiedClient } from "./proxy.ts";
import { connectAuthenticated } from "./raw-client.ts";

/** Fakes the heartbeat interval, and returns a function that advances it. */
function fakeHeartbeats() {
  vi.useFakeTimers({ toFake: ["setInterval", "clearInterval"] });
  onTestFinished(() => void vi.useRealTimers());
  return (count: number) => vi.advanceTimersByTime(count * HEARTBEAT_INTERVAL_MS);
}

test("backpressure pauses only the client that is not reading, and loses no response", async () => {
  const { server, proxy, workspace } = await createProxiedClient({ file: "x".repeat(MIB) });
  const reads = vi.spyOn(server.service, "readFile");
  const other = await createClient(server).openWorkspace(createTempDirectory());
  const release = proxy.pauseResponses();
  const lengths = Array.from({ length: 100 }, async () => (await workspace.readFile("file", "file")).size);
  await expect.poll(() => reads.mock.calls.length).toBeGreaterThan(4);
  const expectOtherClientProgress = async () => {
    for (let n = 0; n < 50; n++) expect(await other.call("export default (n) => n", n)).toBe(n);
  };
  await expectOtherClientProgress();
  const late = workspace.run("console.log(1)");
  await expectOtherClientProgress();
  // The kernel's buffers take some megabytes too.
  expect(reads.mock.calls.length).toBeLessThan(40);
  expect((await server.service.stats({})).submitted).toBe(100);

  release();
  expect(await Promise.all(lengths)).toEqual(Array(100).fill(MIB));
  expect((await late).stdout).toBe("1\n");
});

test("a client whose output backlog exceeds the limit is disconnected, which cancels its runs", async () => {
  const { server, proxy, workspace } = await createProxiedClient();
  proxy.pauseResponses();
  // The host retains output up to maxOutputBytes, so many short runs use less memory than one long run.
  const script = `const b = new Uint8Array(${8 * MIB}).fill(120);
    for (let offset = 0; offset < b.length; ) offset += Deno.stdout.writeSync(b.subarray(offset));`;
  const runs = Promise.allSettled(
    Array.from({ length: 200 }, () => workspace.run(script, { maxOutputBytes: 8 * MIB, onStdout() {} })),
  );
  await expect.poll(async () => (await server.service.stats({})).failed, { timeout: 50_000 }).toBeGreaterThan(100);
  expect((await createClient(server).stats()).queued).toBe(0);
  proxy.disconnect();
  expect(new Set((await runs).map((run) => run.status === "rejected" && run.reason.code))).toEqual(
    new Set(["RUN_LOST"]),
  );
});

test("a client that reads a large response slowly does not fail the heartbeat", async () => {
  const size = 64 * MIB;
  const server = await startTestServer();
  const workspace = createTempDirectory({ file: new Uint8Array(size) });
  const advanceHeartbeats = fakeHeartbeats();
  const raw = await connectAuthenticated(server);
  let unread = size;
  let frames = 0;
  // The response spans twice MAX_MISSED_HEARTBEATS intervals, and no ping overtakes it.
  const done = new Promise((resolve) => {
    raw.socket.on("message", (frame: Buffer) => {
      unread -= frame.length;
      if (++frames % 24 === 0) advanceHeartbeats(1);
      if (unread <= 0) resolve("read");
    });
  });
  raw.send({ type: "call", id: 1, method: "readFile", args: { 0: { workspace, path: "file" } } });
  expect(await Promise.race([done, raw.closed])).toBe("read");
});

test("both ends close a connection after missed heartbeats", async () => {
  const advanceHeartbeats = fakeHeartbeats();
  const { server, proxy, workspace } = await createProxiedClient();
  const { result } = await holdRun(workspace);
  const record = new Promise((resolve) => server.service.onRun(resolve));
  const { downstream, upstream } = proxy.pairs[0];
  downstream.unpipe(upstream);
  proxy.pauseResponses();
  advanceHeartbeats(MAX_MISSED_HEARTBEATS + 1);
  await expect(result).rejects.toMatchObject({ code: "RUN_LOST" });
  expect(await record).toMatchObject({ errorCode: "DENO_EXECUTION_CANCELLED" });
});
