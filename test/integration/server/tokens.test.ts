import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { createRemoteService } from "../../../src/sdk/remote/service.ts";
import { RunHistory } from "../../../src/service/auth/history.ts";
import { signToken } from "../../../src/service/tokens.ts";
import {
  BLOCKING_SCRIPT,
  createClient,
  createErrorResponse,
  READ_NAME,
  sendRequest,
  startTenantServer,
  waitUntilStarted,
} from "./requests.ts";

/** Threads in both Workspaces, and a token for the Workspace `a` or for the Thread `own` in it. */
async function createScopedFixture(kind) {
  const server = await startTenantServer({ runtimeFullAccess: true });
  const [a, b] = [join(server.root, "a"), join(server.root, "b")];
  const connect = (token) => {
    const remote = createRemoteService({ url: server.url, token, runtimeFullAccess: true });
    onTestFinished(() => remote.close({ drainMs: 0 }));
    return remote;
  };
  const admin = connect(server.token);
  const create = async (request) => (await admin.createThread(request)).threadId;
  const threads = {
    own: await create({ workspace: a }),
    sibling: await create({ workspace: a }),
    unconfined: await create({ workspace: a, runtimeFullAccess: true }),
    other: await create({ workspace: b }),
  };
  const token = await admin.createToken(kind === "Workspace" ? { workspace: "a" } : { threadId: threads.own });
  return { server, a, b, ...threads, admin, scoped: connect(token), target: { url: server.url, token } };
}

const getErrorCode = (promise) =>
  promise.then(
    () => "allowed",
    ({ code }) => code,
  );

test.each(["Workspace", "Thread"])("a %s's token grants access to nothing else", async (kind) => {
  const { server, a, b, own, sibling, unconfined, other, scoped } = await createScopedFixture(kind);
  expect((await scoped.runInThread({ threadId: own, script: READ_NAME }, {})).stdout).toBe("a\n");
  expect(await scoped.list({ workspace: a, path: "" }, "files")).toEqual(["name.txt"]);
  const listed = (await scoped.listThreads()).map(({ threadId }) => threadId);
  expect(listed.sort()).toEqual(kind === "Thread" ? [own] : [own, sibling].sort());

  for (const workspace of [b, server.root, `${a}/../b`, join(server.root, "missing")]) {
    const codes = [
      scoped.openWorkspace(workspace),
      scoped.list({ workspace, path: "" }, "files"),
      scoped.readFile({ workspace, path: "name.txt" }),
      scoped.uploadFile({ workspace, path: "new.txt" }, new Uint8Array(1)),
    ].map(getErrorCode);
    expect(await Promise.all(codes)).toEqual(codes.map(() => "WORKSPACE_ACCESS_DENIED"));
  }
  for (const threadId of [other, unconfined, ...(kind === "Thread" ? [sibling] : [])]) {
    const codes = [
      scoped.getThread(threadId),
      scoped.runInThread({ threadId, script: "" }, {}),
      scoped.attachThread(threadId, { tools: [], onEvent() {}, callTool() {} }),
      scoped.endThread(threadId),
      scoped.sendText(threadId, "hello"),
      scoped.moduleTypes(threadId, "a"),
      scoped.callTool(threadId, "a", {}),
      scoped.createToken({ threadId }),
      ...(kind === "Workspace" ? [scoped.resumeThread(threadId), scoped.deleteThread(threadId)] : []),
    ].map(getErrorCode);
    expect(await Promise.all(codes)).toEqual(codes.map(() => "THREAD_NOT_FOUND"));
  }
});

test.each(["Workspace", "Thread"])("a %s's token sees only its own runs", async (kind) => {
  const { a, b, own, sibling, other, admin, scoped, target } = await createScopedFixture(kind);
  const records = [];
  scoped.onRun((record) => records.push(record));
  await scoped.stats({});
  await admin.runInThread({ threadId: other, script: "Deno.exit(1)" }, {});
  await getErrorCode(admin.run({ workspace: b, script: "for (;;);", options: { timeoutMs: 20 } }, {}));
  await admin.runInThread({ threadId: sibling, script: "Deno.exit(2)" }, {});
  await admin.runInThread({ threadId: own, script: "Deno.exit(3)" }, {});
  const held = scoped.runInThread({ threadId: own, script: BLOCKING_SCRIPT }, {});
  await waitUntilStarted(a);

  const seen = kind === "Thread" ? [3] : [2, 3];
  const counts = { submitted: seen.length + 1, queued: 0, running: 1, completed: seen.length, failed: 0 };
  await expect.poll(() => scoped.stats({})).toMatchObject({ ...counts, workers: { started: 0 } });
  const { byWorkspace, failedByCode } = (await sendRequest(target, "/v1/stats?byWorkspace")).body;
  expect([byWorkspace, failedByCode]).toEqual([{ [a]: counts }, {}]);
  const metrics = (await sendRequest(target, "/metrics")).body;
  expect(metrics).toContain(`pedelec_runs_completed_total{kind="agent"} ${seen.length}\n`);
  expect(metrics).toContain('pedelec_runs_submitted_total{kind="direct"} 0\n');
  expect((await sendRequest(target, "/v1/failures")).body.map(({ exitCode }) => exitCode).reverse()).toEqual(seen);
  expect(records.map(({ exitCode }) => exitCode)).toEqual(seen);
  writeFileSync(join(a, "go"), "");
  await held;
});

test.each(["Workspace", "Thread"])(
  "a %s's token counts its active runs, whichever client submitted them",
  async (kind) => {
    const server = await startTenantServer({ maxConcurrentRuns: 1 });
    const admin = createClient(server);
    const [a, b] = [await admin.openWorkspace("a"), await admin.openWorkspace("b")];
    const session = await a.createSession();
    const token = await admin.createToken(kind === "Workspace" ? { workspace: "a" } : { threadId: session.sessionId });
    const scoped = createClient({ url: server.url, token });
    // As the Agent's CLI does on the service's machine, without a token.
    const runInThread = (script) => server.service.runInThread({ threadId: session.sessionId, script }, {});
    const runs = [runInThread(BLOCKING_SCRIPT)];
    await waitUntilStarted(a.path);
    runs.push(runInThread(""), a.run(""), b.run(""));
    await expect.poll(() => admin.stats()).toMatchObject({ queued: 3 });

    const direct = kind === "Workspace" ? 1 : 0;
    expect(await scoped.stats()).toMatchObject({
      submitted: 2 + direct,
      byKind: { agent: { running: 1, queued: 1 }, direct: { running: 0, queued: direct } },
    });
    writeFileSync(join(a.path, "go"), "");
    await Promise.all(runs);
    expect(await scoped.stats()).toMatchObject({ submitted: 2 + direct, completed: 2 + direct, oldestQueuedMs: 0 });
  },
);

test("a Workspace's token cannot escalate its scope", async () => {
  const { server, a, b, scoped, target } = await createScopedFixture("Workspace");
  expect((await sendRequest(target, "/v1/run", { workspace: "a", script: "" })).status).toBe(200);
  const denied = createErrorResponse(403, "WORKSPACE_ACCESS_DENIED");
  expect(await sendRequest(target, "/v1/run", { workspace: "b", script: "" })).toMatchObject(denied);
  for (const [attempt, code] of [
    [() => scoped.run({ workspace: a, script: "", file: join(b, "main.ts") }, {}), "WORKSPACE_ACCESS_DENIED"],
    [() => scoped.createToken({ workspace: server.root }), "WORKSPACE_ACCESS_DENIED"],
    [() => scoped.createToken({}), "INVALID_INPUT"],
    [() => scoped.createThread({ workspace: b }), "WORKSPACE_ACCESS_DENIED"],
    [() => scoped.createThread({}), "UNAUTHORIZED"],
    [() => scoped.createThread({ workspace: a, runtimeFullAccess: true }), "UNAUTHORIZED"],
  ]) {
    expect(await getErrorCode(attempt()), String(attempt)).toBe(code);
  }
  const resigned = signToken(target.token, { workspace: b });
  const edited = [...resigned.split(".", 2), target.token.split(".")[2]].join(".");
  for (const token of [resigned, edited])
    expect((await sendRequest({ ...target, token }, "/v1/stats")).status).toBe(401);
});

test("a Thread's token cannot escalate its scope, or resume its Thread", async () => {
  const { a, own, admin, scoped } = await createScopedFixture("Thread");
  await admin.endThread(own);
  const codes = [
    scoped.run({ workspace: a, script: "" }, {}),
    scoped.createToken({ workspace: a }),
    scoped.createThread({ workspace: a }),
    scoped.resumeThread(own),
    scoped.deleteThread(own),
  ].map(getErrorCode);
  expect(await Promise.all(codes)).toEqual(codes.map(() => "UNAUTHORIZED"));
  expect(await getErrorCode(scoped.runInThread({ threadId: own, script: "" }, {}))).toBe("THREAD_ENDED");
});

test("an active Workspace's counts survive the eviction of many Threads", () => {
  const history = new RunHistory();
  const record = { runId: "run", kind: "agent", workspace: "/busy", queuedMs: 0, durationMs: 1, exitCode: 0 };
  for (let count = 0; count < 30_000; count++) history.addRecord({ ...record, threadId: `thread ${count}` });
  expect(["/busy", "thread 0"].map((key) => history.getStats(key).completed)).toEqual([30_000, 0]);
});
