// The fixtures are state directories as releases wrote them, without caches. Never edit one: when a format changes, add
// another beside it, and keep these tests passing.
import { cpSync, existsSync, readdirSync, readFileSync, renameSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { beforeEach, expect, test, vi } from "vitest";
import { loadServiceToken } from "../../../src/service/tokens.ts";
import { createCliFixture } from "../../e2e/cli/fixture.ts";
import {
  createExpectedFailure,
  createTool,
  createToolCallScript,
  openWithAgent,
} from "../../integration/client/agent.ts";
import { testAgent } from "../../integration/provider/test-agent.ts";
import { createClient } from "../../integration/server/requests.ts";
import { createTestClient } from "../../support/client.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { startTestServer } from "../../support/served.ts";

const FIXTURE = fileURLToPath(new URL("../../fixtures/state-v1/", import.meta.url));
const names = JSON.parse(readFileSync(join(FIXTURE, "names.json"), "utf8"));
const GREET = 'import { greet } from "@acme/greet"; console.log(greet("a/world"))';

beforeEach(() => void vi.stubEnv("PEDELEC_TOKEN", ""));

function restoreStateDirectory(from = join(FIXTURE, "home")) {
  const home = createTempDirectory();
  cpSync(from, home, { recursive: true });
  return home;
}

const openFixture = (options = {}) =>
  openWithAgent(createTestClient, {}, { home: restoreStateDirectory(), ...options });

test("an active Thread has its files, modules, tools and limits", async () => {
  const { pedelec, run, cli, home } = await openFixture();
  const session = await pedelec.resumeSession(names.active, { tools: [createTool("price", () => 900)] });
  expect([session.getStatus(), session.workspace.path]).toEqual(["idle", null]);
  const { workspacePath, guidance, modules } = session.hostContext;
  expect([workspacePath.startsWith(home), guidance]).toEqual([true, "Be brief."]);
  expect(modules).toMatchObject([{ name: "@acme/greet", description: "Greets.", preferredExecution: "stdin" }]);
  expect(await session.workspace.readFile(modules[0].types, "text")).toContain("greet(path: string)");
  expect((await cli(session, ["types", "@acme/greet"])).stdout).toContain("greet(path: string)");
  expect(await run(session, `${GREET}; console.log(Deno.readTextFileSync("notes/a.txt"))`)).toBe("hello world\nkept");
  expect(await run(session, createToolCallScript("price", { part: "bell" }))).toBe("900");
  expect(await run(session, createToolCallScript("price"))).toBe("TOOL_ARGS_INVALID");
  expect((await cli(session, ["run", "-"], 'console.log("x".repeat(100))')).stdout).toHaveLength(64);
});

test("an ended Thread resumes, and keeps its module when the other that has it is deleted", async () => {
  const { pedelec, run, cli } = await openFixture();
  const other = await pedelec.resumeSession(names.active);
  await other.delete();
  expect(existsSync(other.hostContext.workspacePath)).toBe(false);
  // The first new Thread triggers garbage collection.
  await pedelec.createSession();
  const session = await pedelec.resumeSession(names.ended);
  expect(await cli(session, ["run", "-"], GREET)).toMatchObject(createExpectedFailure("THREAD_ENDED"));
  await session.resume();
  expect(await run(session, GREET)).toBe("hello world");
  const missing = { code: "PROVIDER_FAILED", message: expect.stringContaining("my-agent") };
  await expect(session.sendText("Hello")).rejects.toMatchObject(missing);
});

test("a Full Access Thread keeps that mode, and no other Thread gains it", async () => {
  const { pedelec, run } = await openFixture({ runtimeFullAccess: true });
  const script = 'console.log(Deno.permissions.querySync({ name: "run" }).state === "granted")';
  expect(await run(await pedelec.resumeSession(names.fullAccess), script)).toBe("true");
  expect(await run(await pedelec.resumeSession(names.active), script)).toBe("false");
});

test("a Thread in the user's own directory stores its path, and reports that it is missing", async () => {
  const session = await createTestClient({ home: restoreStateDirectory() }).resumeSession(names.opened);
  expect(session.workspace.path).toBe("/nonexistent/orders");
  await expect(session.resume()).rejects.toMatchObject({ code: "WORKSPACE_NOT_FOUND" });
});

test("a Thread of version 0.2.0 has its environment, hosts, limits, schemas, assets, model and conversation", async () => {
  const home = restoreStateDirectory("test/fixtures/threads-v1/home");
  const [threadId] = readdirSync(join(home, "threads"));
  const tools = [createTool("price", () => "not a number")];
  const session = await createTestClient({ home }).resumeSession(threadId, { tools });
  const getStdout = async (script: string) => (await session.run(script)).stdout.trimEnd();
  expect(await getStdout("console.log(Deno.env.get('REGION'), Deno.env.get('KEY'))")).toBe(
    "north pedelec-secret-KEY-placeholder",
  );
  expect(session.hostContextText).toContain("api.example.com");
  expect(await getStdout(createToolCallScript("price"))).toBe("TOOL_HANDLER_ERROR");
  await expect(session.run("Deno.writeFileSync('large', new Uint8Array(2 ** 22))")).rejects.toMatchObject({
    code: "DENO_EXECUTION_WRITE_LIMIT",
  });
  expect([await session.readAsset("/in/a.txt", "text"), session.usage]).toEqual(["kept", { totalTokens: 10 }]);

  symlinkSync(testAgent.args[0], join(session.hostContext.workspacePath, "agent.mjs"));
  const replies: string[] = [];
  session.onChat((text) => replies.push(text));
  await session.sendText("setup");
  await session.sendText("report");
  expect(replies.map((text) => JSON.parse(text))).toMatchObject([
    { model: "large", thought_level: "high" },
    { receivedTexts: ["say first", "setup", "report"] },
  ]);
});

test("a previously issued token opens its Thread, and no other", async () => {
  const home = restoreStateDirectory();
  const { url } = await startTestServer({ home }, { token: loadServiceToken(home) });
  const client = createClient({ url, token: names.activeToken });
  expect(await (await client.resumeSession(names.active)).workspace.readFile("notes/a.txt", "text")).toBe("kept");
  await expect(client.resumeSession(names.ended)).rejects.toMatchObject({ code: "THREAD_NOT_FOUND" });
});

test("the Threads of a copied state directory write in the copy, a second one in a managed Workspace too", async () => {
  const original = createTempDirectory();
  const first = createTestClient({ home: original });
  const owner = await first.createSession();
  const guest = await owner.workspace.createSession();
  await first.close();
  const copy = createTestClient({ home: restoreStateDirectory(original) });
  await (await copy.resumeSession(guest.sessionId)).workspace.uploadFile("", "new.txt");
  expect(await (await copy.resumeSession(owner.sessionId)).workspace.listFiles()).toEqual(["new.txt"]);
  expect(readdirSync(owner.hostContext.workspacePath)).toEqual([]);
});

test("a copy is not considered to be served by the original's service", async () => {
  const { home, cli, readStdout, serve } = createCliFixture();
  await serve();
  const threadId = await readStdout("thread", "create");
  const copy = createTempDirectory();
  cpSync(home, copy, { recursive: true, filter: (path) => !path.endsWith(".sock") });
  const agent = await openWithAgent(createTestClient, {}, { home: copy });
  expect(await agent.cli({ sessionId: threadId }, ["run", "-"])).toMatchObject(
    createExpectedFailure("CORE_RUNTIME_UNAVAILABLE"),
  );
  expect((await cli(["stats"])).exitCode).toBe(0);
  expect(await cli(["stats"], { env: { PEDELEC_HOME: copy } })).toMatchObject(
    createExpectedFailure("CORE_RUNTIME_UNAVAILABLE"),
  );
});

test("state from a later release is rejected by its version", async () => {
  const { home, cli } = createCliFixture();
  writeFileSync(join(home, "service.json"), '{"version":2}');
  expect((await cli(["thread", "list"])).stderr).toMatch(/service\.json .* version 2/);
  renameSync(join(home, "layout-v1"), join(home, "layout-v2"));
  expect(() => createTestClient({ home })).toThrow("a later release wrote it in version 2");
});
