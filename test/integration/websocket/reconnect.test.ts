import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { createTempDirectory } from "../../support/directories.ts";
import { startTestServer } from "../../support/served.ts";
import { createTool, createToolCallScript } from "../client/agent.ts";
import { holdRun } from "../client/harness.ts";
import { createProxiedClient } from "./proxy.ts";

const getErrorCode = (promise: Promise<unknown>) => promise.then(String, (error) => error.code);

test("a run whose response is lost rejects with RUN_LOST, and is not resent", async () => {
  const { server, proxy, workspace } = await createProxiedClient();
  proxy.pauseResponses();
  const lost = getErrorCode(workspace.run(`Deno.writeTextFileSync("log", "ran;", { append: true })`));
  await expect.poll(async () => (await server.service.stats({})).completed).toBe(1);
  proxy.disconnect();
  expect(await lost).toBe("RUN_LOST");
  expect((await workspace.run("console.log(1)")).stdout).toBe("1\n");
  expect((await server.service.stats({})).submitted).toBe(2);
  expect(readFileSync(join(workspace.path, "log"), "utf8")).toBe("ran;");
});

test("a client that disconnects has its running and queued runs cancelled", async () => {
  const { server, proxy, workspace } = await createProxiedClient({}, { maxConcurrentRuns: 1 });
  const { result } = await holdRun(workspace);
  const queued = [undefined, new AbortController().signal, undefined].map((signal) =>
    workspace.run(`Deno.writeTextFileSync("ran", "")`, { signal }),
  );
  await expect.poll(async () => (await server.service.stats({})).queued).toBe(3);
  proxy.disconnect();
  expect(await Promise.all([result, ...queued].map(getErrorCode))).toEqual(Array(4).fill("RUN_LOST"));
  await expect.poll(async () => (await server.service.stats({})).failedByCode).toEqual({ DENO_EXECUTION_CANCELLED: 4 });
  await workspace.run("");
  expect(readdirSync(workspace.path)).toEqual([]);
});

test("a run made during an outage waits for the service, and can be cancelled meanwhile", async () => {
  const { server, proxy, pedelec, workspace } = await createProxiedClient();
  proxy.isDown = true;
  proxy.disconnect();
  expect(await getErrorCode(pedelec.stats())).toBe("CORE_RUNTIME_UNAVAILABLE");
  const controller = new AbortController();
  const cancelled = getErrorCode(workspace.run("", { signal: controller.signal }));
  const waiting = workspace.run("console.log(1)");
  controller.abort();
  expect(await cancelled).toBe("DENO_EXECUTION_CANCELLED");
  proxy.isDown = false;
  expect((await waiting).stdout).toBe("1\n");
  expect((await server.service.stats({})).submitted).toBe(1);
});

test("an unreachable service gives CORE_RUNTIME_UNAVAILABLE until it recovers", async () => {
  const { proxy, pedelec, workspace } = await createProxiedClient();
  proxy.isDown = true;
  proxy.disconnect();
  await getErrorCode(pedelec.stats());
  expect(await getErrorCode(workspace.run(""))).toBe("CORE_RUNTIME_UNAVAILABLE");
  proxy.isDown = false;
  expect((await workspace.run("")).exitCode).toBe(0);
});

test.each(["disconnect", "makeHalfOpen", "restart"])(
  "after %s, tools and listeners are resubscribed automatically",
  async (fault) => {
    const { server, proxy, pedelec, workspace } = await createProxiedClient();
    const session = await workspace.createSession({ skills: { tools: [createTool("double", ({ n }) => n * 2)] } });
    const received = { first: [], second: [], stopped: [], session: [] };
    pedelec.onRun(({ runId }) => received.first.push(runId));
    pedelec.onRun(({ runId }) => received.second.push(runId));
    pedelec.onRun(({ runId }) => received.stopped.push(runId))();
    session.onRun(({ runId }) => received.session.push(runId));
    await pedelec.stats();

    let { service } = server;
    if (fault === "restart") {
      await server.close(0);
      ({ service, url: proxy.target } = await startTestServer({ home: server.home }, { token: server.token }));
    } else proxy[fault]();
    const threadId = session.sessionId;
    // The client sends no request, so only automatic reconnection can deliver these events.
    await expect
      .poll(async () => (await service.runInThread({ threadId, script: "" }, {})) && received.session.length)
      .toBeGreaterThan(0);

    const { runId, stdout } = await service.runInThread(
      { threadId, script: createToolCallScript("double", { n: 2 }) },
      {},
    );
    expect(stdout).toBe("4\n");
    await pedelec.stats();
    const counts = Object.values(received).map((ids) => ids.filter((id) => id === runId).length);
    expect(counts).toEqual([1, 1, 0, 1]);
  },
);

test("a disconnection fails a pending tool call, and aborts its handler's signal", async () => {
  const { server, proxy, workspace } = await createProxiedClient();
  const signals = [];
  const hang = createTool("hang", (_, { signal }) => new Promise(() => signals.push(signal)));
  const { sessionId: threadId } = await workspace.createSession({ skills: { tools: [hang] } });
  const run = server.service.runInThread({ threadId, script: createToolCallScript("hang") }, {});
  await expect.poll(() => signals.length).toBe(1);
  proxy.disconnect();
  expect((await run).stdout).toBe("TOOL_HANDLER_ERROR\n");
  await expect.poll(() => signals.map(({ aborted }) => aborted)).toEqual([true]);
});

test.each(["endThread", "deleteThread"])(
  "a Session is notified of a %s that happened while disconnected",
  async (method) => {
    const { server, proxy, workspace } = await createProxiedClient();
    const session = await workspace.createSession();
    const ended = new Promise<void>((resolve) => session.onEnded(resolve));
    proxy.isDown = true;
    proxy.disconnect();
    await server.service[method](session.sessionId);
    proxy.isDown = false;
    await ended;
    expect(session.getStatus()).toBe("ended");
  },
);

test("a Session gets an error if the service restarts with another token", async () => {
  const { server, proxy, workspace } = await createProxiedClient();
  const session = await workspace.createSession();
  const error = new Promise((resolve) => session.onError(resolve));
  proxy.target = (await startTestServer()).url;
  await server.close(0);
  expect(await error).toMatchObject({ code: "UNAUTHORIZED" });
});

test("a draining service flushes a large final response", async () => {
  const { server, proxy, workspace } = await createProxiedClient();
  const release = proxy.pauseResponses();
  const run = workspace.run(`console.log("x".repeat(12e6))`, { maxOutputBytes: 2e7 });
  await expect.poll(async () => (await server.service.stats({})).completed).toBe(1);
  await server.service.close({});
  const closed = server.close();
  await new Promise(setImmediate);
  release();
  expect((await run).stdout.length).toBe(12e6 + 1);
  await closed;
});

test.each(["connected", "reconnecting"])("a program that never calls close() exits while %s", async (state) => {
  const { server, proxy } = await createProxiedClient();
  const program = `
    import { Pedelec } from "pedelec-runtime";
    const pedelec = new Pedelec({ url: process.argv[1] });
    pedelec.onRun(() => {});
    const workspace = await pedelec.openWorkspace(process.argv[2]);
    await workspace.createSession();
    workspace.run(process.argv[3]).then(({ stdout }) => stdout, ({ code }) => code).then(console.log);`;
  const connected = state === "connected";
  const script = `setTimeout(() => console.log("late"), ${connected ? 100 : 60_000})`;
  const args = ["--input-type=module", "-e", program, proxy.url, createTempDirectory(), script];
  const child = execa(process.execPath, args, {
    cwd: new URL("../../..", import.meta.url),
    env: { PEDELEC_TOKEN: server.token },
    timeout: 30_000,
  });
  if (!connected) {
    await expect.poll(async () => (await server.service.stats({})).running).toBe(1);
    proxy.isDown = true;
    proxy.disconnect();
  }
  expect((await child).stdout.trim()).toBe(connected ? "late" : "RUN_LOST");
});

test("onRun receives each record exactly once across an outage, and none from before it subscribed", async () => {
  const { server, proxy, pedelec, workspace } = await createProxiedClient();
  const runOnServer = async () => (await server.service.run({ workspace: workspace.path, script: "" }, {})).runId;
  await runOnServer();
  const received: string[] = [];
  pedelec.onRun(({ runId }) => received.push(runId));
  const ids = [(await workspace.run("")).runId];
  proxy.pauseResponses();
  ids.push(await runOnServer());
  proxy.isDown = true;
  proxy.disconnect();
  ids.push(await runOnServer());
  await getErrorCode(pedelec.stats());
  proxy.isDown = false;
  ids.push((await workspace.run("")).runId);
  await expect.poll(() => received).toEqual(ids);
});
