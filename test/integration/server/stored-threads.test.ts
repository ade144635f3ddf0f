import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { Pedelec } from "../../../src/index.ts";
import { createRemoteService } from "../../../src/sdk/remote/service.ts";
import { createClient, startTenantServer } from "./requests.ts";

/** A Thread that an embedded client left in the service's state directory. */
async function createStoredThread({ home, root }, input) {
  const embedded = new Pedelec({ home });
  const { sessionId: threadId } = await (await embedded.openWorkspace(join(root, "a"))).createSession(input);
  await embedded.close();
  return threadId;
}

async function connectWithThreadToken(server, threadId) {
  const remote = createRemoteService({ url: server.url, token: await createClient(server).createToken({ threadId }) });
  onTestFinished(() => remote.close({ drainMs: 0 }));
  return remote;
}

test("a Thread's stored limits are clamped to the service's", async () => {
  const server = await startTenantServer({}, { limits: { maxOutputBytes: 4 } });
  const threadId = await createStoredThread(server, { limits: { maxOutputBytes: 1000 } });
  // The second is the path that the Agent's CLI takes on the service's machine.
  for (const transport of [await connectWithThreadToken(server, threadId), server.service]) {
    expect((await transport.runInThread({ threadId, script: "console.log(123456789)" }, {})).stdout).toBe("1234");
  }
});

test("a Thread's stored provider starts only if the service was given it", async () => {
  const server = await startTenantServer();
  const provider = { command: process.execPath, args: ["-e", 'require("fs").writeFileSync("started", "")'] };
  const threadId = await createStoredThread(server, { provider });
  await expect((await connectWithThreadToken(server, threadId)).sendText(threadId, "hello")).rejects.toMatchObject({
    code: "PROVIDER_FAILED",
    message: expect.stringContaining("--provider"),
  });
  expect(existsSync(join(server.root, "a/started"))).toBe(false);
});
