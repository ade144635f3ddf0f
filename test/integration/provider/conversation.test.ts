import { rmSync } from "node:fs";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { Pedelec, type PedelecOptions, type PedelecSession, type ProviderCommand } from "../../../src/index.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { createRemoteClient, startTestServer } from "../../support/served.ts";
import { stubPreset, testAgent } from "./test-agent.ts";

function createClient(options: PedelecOptions = {}): Pedelec {
  const pedelec = new Pedelec(options.url ? options : { home: createTempDirectory(), ...options });
  onTestFinished(() => pedelec.close());
  return pedelec;
}

function createPersistentAgent(): ProviderCommand & { env: { HISTORY_FILE: string } } {
  return { ...testAgent, env: { HISTORY_FILE: `${createTempDirectory()}/history.json` } };
}

/** Runs a turn, and returns its chat deltas as one text. */
async function getReply(session: PedelecSession, text: string): Promise<string> {
  const deltas: string[] = [];
  const removeListener = session.onChatDelta((delta) => deltas.push(delta));
  await session.sendText(text).finally(removeListener);
  return deltas.join("");
}

async function getReceivedTexts(session: PedelecSession): Promise<string[]> {
  return JSON.parse(await getReply(session, "report")).receivedTexts;
}

describe.for([
  ["embedded", createClient],
  ["remote", createRemoteClient],
] as const)("%s", ([, connect]) => {
  test("stop() interrupts a turn and its runs, and keeps the conversation", async () => {
    const session = await (await connect({ provider: testAgent })).createSession();
    const errors: unknown[] = [];
    session.onError((error) => errors.push(error));
    await session.stop();
    const unstartedTurn = session.sendText("say never").catch((error) => error);
    await session.stop();
    expect(await unstartedTurn).toMatchObject({ code: "TURN_INTERRUPTED" });

    await session.sendText("say first");
    const hasStarted = new Promise((resolve) => session.onChatDelta(resolve));
    const turn = session.sendText("wait").catch((error) => error);
    await hasStarted;
    const run = session.run("setInterval(() => {}, 1000);").catch((error) => error);
    await expect(session.prepare()).rejects.toMatchObject({ code: "SESSION_BUSY" });
    await Promise.all([session.stop(), session.stop()]);
    expect(session.getStatus()).toBe("idle");
    expect(await turn).toMatchObject({ code: "TURN_INTERRUPTED" });
    expect(await run).toMatchObject({ code: "DENO_EXECUTION_CANCELLED" });
    expect(await getReceivedTexts(session)).toEqual([session.hostContextText, "say first", "wait", "report"]);
    expect(errors).toEqual([]);
    await session.end();
    await expect(session.stop()).rejects.toMatchObject({ code: "THREAD_ENDED" });
  });

  test("prepare() applies model and effort without a prompt, and usage adds up", async () => {
    const pedelec = await connect({ provider: testAgent });
    const session = await pedelec.createSession({ model: " large ", effort: "max" });
    await Promise.all([session.prepare(), session.prepare()]);
    expect([session.getStatus(), session.usage]).toEqual(["idle", {}]);
    expect(JSON.parse(await getReply(session, "setup"))).toEqual({ model: "large", thought_level: "max" });
    expect(await getReceivedTexts(session)).toEqual([session.hostContextText, "setup", "report"]);
    expect(session.usage).toEqual({ totalTokens: 20 });

    const rejected = await pedelec.createSession({ model: "unknown" });
    await expect(rejected.prepare()).rejects.toThrow('rejected model "unknown"');
    expect(rejected.getStatus()).toBe("error");
    await expect(pedelec.createSession({ model: " " })).rejects.toMatchObject({ details: { field: "session.model" } });
    await expect(pedelec.createSession({ effort: "huge" as never })).rejects.toThrow("session.effort");
  });
});

test("stop() cancels a pending permission request, and stops a provider that ignores the cancellation", async () => {
  const { promise: isAsking, resolve } = Promise.withResolvers();
  const session = await createClient().createSession({
    provider: createPersistentAgent(),
    onPermission: () => new Promise(resolve),
  });
  const askingTurn = session.sendText("shell ls").catch((error) => error);
  await isAsking;
  await session.stop();
  expect(await askingTurn).toMatchObject({ code: "TURN_INTERRUPTED" });

  const hasStarted = new Promise((resolve) => session.onChatDelta(resolve));
  const hangingTurn = session.sendText("hang").catch((error) => error);
  await hasStarted;
  await session.stop();
  expect(await hangingTurn).toMatchObject({ code: "TURN_INTERRUPTED" });
  expect(await getReceivedTexts(session)).toEqual(expect.arrayContaining(["shell ls", "hang"]));
});

test("the conversation lasts through end(), a crash and a restart, and its loss is reported once", async () => {
  const options = { home: createTempDirectory(), provider: createPersistentAgent() };
  const firstClient = createClient(options);
  const session = await firstClient.createSession({ model: "large" });
  await session.sendText("say one");
  await session.end();
  await session.resume();
  await expect(session.sendText("die")).rejects.toMatchObject({ code: "PROVIDER_FAILED" });
  await session.sendText("/help");
  await firstClient.close();

  const resumed = await createClient(options).resumeSession(session.sessionId);
  expect(resumed.usage).toEqual({ totalTokens: 20 });
  const expectedTexts = [session.hostContextText, "say one", "die", "User message:\n/help", "report"];
  expect(await getReceivedTexts(resumed)).toEqual(expectedTexts);
  expect(JSON.parse(await getReply(resumed, "setup"))).toEqual({ model: "large" });

  await resumed.end();
  rmSync(options.provider.env.HISTORY_FILE);
  await resumed.resume();
  await expect(resumed.sendText("say two")).rejects.toThrow("cannot restore the conversation");
  expect(await getReceivedTexts(resumed)).toEqual([session.hostContextText, "report"]);
});

test("by default a provider may edit the Workspace, and nothing else in the state directory", async () => {
  const session = await createClient().createSession({ provider: testAgent });
  const { workspacePath } = session.hostContext;
  expect(await getReply(session, `edit ${workspacePath}/a.ts`)).toBe("allow_once");
  expect(await getReply(session, `edit ${workspacePath}-other/a.ts`)).toBe("reject_once");
});

test("a Session's runtimeFullAccess lets a preset that requires it start", async () => {
  const pedelec = createClient({ provider: stubPreset("cursor"), runtimeFullAccess: true });
  await expect((await pedelec.createSession()).prepare()).rejects.toThrow("set runtimeFullAccess");
  expect(await getReply(await pedelec.createSession({ runtimeFullAccess: true }), "say started")).toBe("started");
});

test("listProviders reports what is installed, allowed and the default", async () => {
  vi.stubEnv("PATH", "");
  stubPreset("cursor");
  stubPreset("opencode");
  const findProvider = async (pedelec: Pedelec, code: string) =>
    (await pedelec.listProviders()).find((info) => info.code === code);
  const pedelec = createClient({ provider: "cursor" });
  const cursorInfo = { name: "Cursor", code: "cursor", available: true, isDefault: true, error: null };
  expect(await findProvider(pedelec, "cursor")).toEqual(cursorInfo);

  const { url, token } = await startTestServer({ provider: "opencode" }, { providers: ["opencode", "cursor"] });
  expect(await findProvider(createClient({ url, token, provider: "cursor" }), "cursor")).toEqual(cursorInfo);
  expect(await findProvider(createClient({ url, token }), "claude")).toMatchObject({
    available: false,
    error: expect.stringContaining("--provider claude"),
  });

  vi.stubEnv("PATH", "");
  expect(await findProvider(pedelec, "cursor")).toMatchObject({
    available: false,
    isDefault: true,
    error: expect.stringContaining('"cursor-agent" is not on PATH'),
  });
});

test("checkAvailability and getApprovalStatus distinguish a rejected token from an unreachable service", async () => {
  const { url, token, close } = await startTestServer();
  const getStatuses = async (options: PedelecOptions) => {
    const pedelec = createClient(options);
    const { available, error } = await pedelec.checkAvailability();
    return { available, code: error?.code, ...(await pedelec.getApprovalStatus()) };
  };
  const ready = { available: true, installed: true, approved: true, appConnected: true, origin: null };
  expect(await getStatuses({})).toEqual(ready);
  expect(await getStatuses({ url, token })).toEqual(ready);
  const rejected = { ...ready, available: false, approved: false, code: "UNAUTHORIZED" };
  expect(await getStatuses({ url, token: "wrong" })).toEqual(rejected);
  await close(0);
  const unreachable = { ...rejected, installed: false, appConnected: false, code: "CORE_RUNTIME_UNAVAILABLE" };
  expect(await getStatuses({ url, token })).toEqual(unreachable);
});
