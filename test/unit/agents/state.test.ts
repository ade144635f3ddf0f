import { existsSync, mkdirSync, readdirSync, readFileSync, symlinkSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { expect, onTestFinished, test, vi } from "vitest";
import { ThreadStore } from "../../../src/agents/store.ts";
import { createEmbeddedService } from "../../../src/service/embedded/service.ts";
import { createModule, createTool, createToolCallScript, openWithAgent } from "../../integration/client/agent.ts";
import { createTestClient } from "../../support/client.ts";
import { createTempDirectory } from "../../support/directories.ts";

function createTestService(home = createTempDirectory(), options = {}) {
  const service = createEmbeddedService({ home, ...options });
  onTestFinished(() => service.close({ drainMs: 0 }));
  return service;
}

const modules = [
  { name: "@a/lib", hash: "0".repeat(64), code: "export default 1", types: "export {}", description: "d", usage: "u" },
];
const withCode = (code) => ({ code });

test("a Thread outlives a restart, with its files and code, and its handlers can be reattached", async () => {
  const first = await openWithAgent(createTestClient);
  const runtimeModules = [createModule("lib", `export default "old";`)];
  const old = await first.pedelec.createSession({ skills: { runtimeModules, tools: [createTool("t", () => 1)] } });
  await old.workspace.uploadFile("kept", "a.txt");
  await first.pedelec.close();
  writeFileSync(runtimeModules[0].entry, `export default "newer";`);

  const { pedelec, run } = await openWithAgent(createTestClient, {}, { home: first.home });
  const session = await pedelec.resumeSession(old.sessionId);
  expect([session.getStatus(), session.workspace.path, session.hostContext]).toEqual(["idle", null, old.hostContext]);
  expect(await run(session, `import age from "lib"; console.log(age, Deno.readTextFileSync("a.txt"))`)).toBe(
    "old kept",
  );
  expect(await run(session, createToolCallScript("t"))).toBe("TOOL_NOT_FOUND");
  await pedelec.resumeSession(old.sessionId, { tools: [createTool("t", () => 2)] });
  expect(await run(session, createToolCallScript("t"))).toBe("2");
});

test("listing Threads yields to the event loop between slow records", async () => {
  const home = createTempDirectory();
  const creator = createTestService(home);
  const threadIds: string[] = [];
  for (let index = 0; index < 3; index++) threadIds.push((await creator.createThread({})).threadId);
  await creator.endThread(threadIds[0]);
  const service = createTestService(home);
  const events: string[] = [];
  const { read } = ThreadStore.prototype;
  const getRealTime = performance.now.bind(performance);
  onTestFinished(() => void vi.restoreAllMocks());
  // Each read appears to take a second.
  vi.spyOn(performance, "now").mockImplementation(
    () => getRealTime() + 1000 * events.filter((event) => event === "read").length,
  );
  vi.spyOn(ThreadStore.prototype, "read").mockImplementation(function (threadId) {
    events.push("read");
    setImmediate(() => events.push("immediate"));
    return read.call(this, threadId);
  });
  const summaries = await service.listThreads();
  expect(events).toEqual(["read", "immediate", "read", "immediate", "read"]);
  expect(threadIds.map((id) => summaries.find(({ threadId }) => threadId === id)?.status)).toEqual([
    "ended",
    "idle",
    "idle",
  ]);
});

test("an end, a resume and a delete by another process are seen by the next run", async () => {
  const home = createTempDirectory();
  const service = createTestService(home);
  const { threadId } = await service.createThread({});
  const run = () => service.runInThread({ threadId, script: "" }, {});
  const program = `
    import { Pedelec } from "pedelec-runtime";
    const [home, id, action] = process.argv.slice(1);
    await (await new Pedelec({ home }).resumeSession(id))[action]();`;
  const runInOtherProcess = (action) =>
    execa(process.execPath, ["--input-type=module", "-e", program, home, threadId, action], {
      cwd: new URL("../../..", import.meta.url),
      timeout: 20_000,
    });
  await run();
  await runInOtherProcess("end");
  await expect(run()).rejects.toMatchObject(withCode("THREAD_ENDED"));
  expect(await service.listThreads()).toMatchObject([{ threadId, managed: true, status: "ended" }]);
  await runInOtherProcess("resume");
  expect((await run()).exitCode).toBe(0);
  await runInOtherProcess("delete");
  await expect(run()).rejects.toMatchObject(withCode("THREAD_NOT_FOUND"));
  expect(await service.listThreads()).toEqual([]);
});

test("the stored access mode applies in a later process, which needs the opt-in too", async () => {
  const home = createTempDirectory();
  const { threadId } = await createTestService(home, { runtimeFullAccess: true }).createThread({
    runtimeFullAccess: true,
  });
  const request = { threadId, script: `console.log(Deno.permissions.querySync({ name: "run" }).state)` };
  await expect(createTestService(home).runInThread(request, {})).rejects.toMatchObject(withCode("INVALID_INPUT"));
  expect((await createTestService(home, { runtimeFullAccess: true }).runInThread(request, {})).stdout).toBe(
    "granted\n",
  );
});

test("Threads share a snapshot, which is removed with the last of them", async () => {
  const [home, workspace] = [createTempDirectory(), createTempDirectory()];
  const [one, two] = [createTestService(home), createTestService(home)];
  const [a, b] = await Promise.all([one.createThread({ modules }), two.createThread({ modules, workspace })]);
  const c = await one.createThread({ modules });
  await one.deleteThread(a.threadId);
  await one.deleteThread(b.threadId);
  expect(
    (await two.runInThread({ threadId: c.threadId, script: `import n from "@a/lib"; console.log(n)` }, {})).stdout,
  ).toBe("1\n");
  expect(readdirSync(join(home, "snapshots"))).toHaveLength(2);
  await two.deleteThread(c.threadId);
  for (const name of ["snapshots", "threads", "workspaces"]) expect(readdirSync(join(home, name))).toEqual([]);
  expect(readdirSync(join(workspace, ".pedelec-runtime"))).toEqual([]);
});

test("a crash's leftovers are collected, and a record of another version is kept and rejected", async () => {
  const home = createTempDirectory({ "threads/deleted-1/x": "", "workspaces/orphan/x": "", "snapshots/unused": "" });
  const [abandoned, inProgress] = ["a", "b"].map((digit) => join(home, "threads", `thread_${digit.repeat(32)}`));
  for (const directory of [abandoned, inProgress]) mkdirSync(directory);
  utimesSync(abandoned, 0, 0);
  const { threadId, workspace } = await createTestService(home).createThread({});
  const orphanedPaths = ["threads/deleted-1", "workspaces/orphan", "snapshots/unused"].map((path) => join(home, path));
  expect([...orphanedPaths, abandoned, inProgress].filter((path) => existsSync(path))).toEqual([inProgress]);

  const record = join(home, "threads", threadId, "thread.json");
  writeFileSync(record, readFileSync(record, "utf8").replace('"version":1', '"version":2'));
  const later = createTestService(home);
  await later.createThread({});
  await expect(later.getThread(threadId)).rejects.toThrow("version 2");
  expect(await later.listThreads()).toHaveLength(1);
  expect(existsSync(workspace)).toBe(true);
});

test("no path or file that a script can see contains a Thread's id", async () => {
  const { threadId, workspace, hostContext } = await createTestService().createThread({ modules });
  const names = readdirSync(workspace, { recursive: true, encoding: "utf8" });
  const { types } = hostContext.modules[0];
  expect(names).toContain(types);
  expect([workspace, ...names, readFileSync(join(workspace, types), "utf8")].join()).not.toContain(threadId.slice(-12));
});

test("declarations are not written or removed through a symlink", async () => {
  const [workspace, outside] = [createTempDirectory(), createTempDirectory({ "index.d.ts": "mine" })];
  const service = createTestService();
  symlinkSync(outside, join(workspace, ".pedelec-runtime"));
  const { threadId, hostContext } = await service.createThread({ workspace, modules });
  const directory = join(workspace, hostContext.modules[0].types, "..");
  await execa("mv", [directory, join(workspace, "moved")]);
  symlinkSync(outside, directory);
  await service.resumeThread(threadId);
  await service.deleteThread(threadId);
  expect(readdirSync(outside)).toEqual(["index.d.ts"]);
  expect(readFileSync(join(outside, "index.d.ts"), "utf8")).toBe("mine");
});

test("a path is a file inside the Workspace, in any encoding, and the base of its imports", async () => {
  const source = `\uFEFF#!/usr/bin/env deno\r\nimport n from "./n.ts";\r\nconsole.log(n, "é", Deno.args);`;
  const workspace = createTempDirectory({
    "s/n.ts": "export default 1",
    "s/8.ts": source,
    "s/16.ts": Buffer.from(source, "utf16le"),
  });
  const outside = join(createTempDirectory({ "x.ts": "" }), "x.ts");
  symlinkSync(outside, join(workspace, "link.ts"));
  const service = createTestService();
  const { threadId } = await service.createThread({ workspace });
  const run = (path) => service.runInThread({ threadId, path, args: ["a"] }, {});
  for (const path of ["s/8.ts", "./s/16.ts", join(workspace, "s/8.ts")])
    expect((await run(path)).stdout).toBe('1 é [ "a" ]\n');
  for (const path of ["", "s", "missing.ts", "../x.ts", outside, "link.ts"]) {
    await expect(run(path), path).rejects.toMatchObject(withCode("DENO_ENTRYPOINT_INVALID"));
  }
  await expect(run(undefined)).rejects.toMatchObject(withCode("INVALID_INPUT"));
});

test("turns do not overlap, and a turn settles when it fails or the Thread ends", async () => {
  const createNodeProvider = (script) => ({ command: process.execPath, args: ["-e", script] });
  const pedelec = createTestClient({ provider: createNodeProvider("process.exit(3)") });
  const crashing = await pedelec.createSession();
  const events = [];
  crashing.onStatus((status) => events.push(status));
  crashing.onError((error) => events.push(error.code));
  await expect(crashing.sendText("hi")).rejects.toMatchObject(withCode("PROVIDER_FAILED"));
  expect(events).toEqual(["running", "error", "PROVIDER_FAILED"]);

  const unresponsive = await pedelec.createSession({
    provider: createNodeProvider(`fs.writeFileSync("up", ""); process.stdin.resume()`),
  });
  const turn = unresponsive.sendText("hi").catch((error) => error);
  await expect(unresponsive.sendText("again")).rejects.toMatchObject(withCode("SESSION_BUSY"));
  await expect.poll(() => unresponsive.workspace.listFiles()).toEqual(["up"]);
  await unresponsive.end();
  expect(await turn).toMatchObject(withCode("THREAD_ENDED"));
  await unresponsive.resume();
  expect(unresponsive.getStatus()).toBe("idle");
});

test.each([
  [{ $schema: "http://json-schema.org/draft-07/schema#", items: [{ type: "number" }] }],
  [{ $schema: "https://json-schema.org/draft/2020-12/schema", prefixItems: [{ type: "number" }] }],
  [{ $async: true, $id: "same", items: { type: "number", format: "unknown" } }],
])("the schema %j is enforced", async (argsSchema) => {
  const service = createTestService();
  const { threadId } = await service.createThread({ tools: [{ name: "t", description: "d", argsSchema }] });
  await service.attachThread(threadId, { tools: ["t"], onEvent() {}, callTool: async (_, args) => args });
  expect(await service.callTool(threadId, "t", "[1]")).toEqual("[1]");
  await expect(service.callTool(threadId, "t", '["1"]')).rejects.toMatchObject(withCode("TOOL_ARGS_INVALID"));
});

test("a managed Workspace is deleted, whatever modes a script gave its directories", async () => {
  const service = createTestService();
  const { threadId, workspace } = await service.createThread({});
  const script = `Deno.mkdirSync("a/b/c", { recursive: true }); Deno.chmodSync("a/b", 0o500); Deno.chmodSync("a", 0);`;
  expect((await service.runInThread({ threadId, script }, {})).exitCode).toBe(0);
  await service.deleteThread(threadId);
  expect(existsSync(workspace)).toBe(false);
});
