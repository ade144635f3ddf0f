import { execFileSync } from "node:child_process";
import { appendFileSync, existsSync, readdirSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { MCP_SERVER_NAME } from "../../src/agents/host-context.ts";
import { getExecutablePath } from "../../src/agents/provider/cli-symlinks.ts";
import { defineTool, type PermissionRequest } from "../../src/index.ts";
import { createTempDirectory } from "../support/directories.ts";
import { codexDriver, createCodexPatch, createGeminiShellCall, DRIVERS, geminiDriver } from "./drivers.ts";
import { countHostContexts, createFixture, recordEvents } from "./fixture.ts";
import { TOKENS_PER_REQUEST } from "./model-apis.ts";

const SECRET = "confidential-7f3a";
const FINAL_REPLY = { texts: ["Done."] };

const priceTool = defineTool({
  name: "price",
  description: "Returns the price of a part.",
  argsSchema: { type: "object", properties: { partNumber: { type: "number" } }, required: ["partNumber"] },
  handler: ({ partNumber }: { partNumber: number }) => `price-${partNumber * 2}`,
});

/** Commits the files in `cwd` to a new Git repository. */
function createRepository(cwd: string, message: string): void {
  const identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"];
  for (const args of [["init"], ["add", "."], [...identity, "commit", "-m", message]])
    execFileSync("git", args, { cwd, stdio: "ignore" });
}

describe.for(DRIVERS)("$provider", (driver) => {
  test("writes a script, runs it and inline source, reads types, calls a tool and answers", async () => {
    const { model, createClient, runTurn, stateDirectory } = await createFixture(driver);
    const session = await createClient().createSession({ skills: { tools: [priceTool] } });
    const { messages, errors } = recordEvents(session);
    await session.prepare();
    expect(model.requests).toEqual([]);
    const { workspacePath } = session.hostContext;
    expect(workspacePath).toContain(stateDirectory);
    const runtime = driver.createRuntimeCalls(session.sessionId);
    const steps = [
      {
        texts: ["Starting."],
        toolCall: driver.writeFile(`${workspacePath}/lib/a.ts`, 'console.log("file-" + 6 * 7);'),
      },
      { toolCall: runtime.runFile("lib/a.ts") },
      { toolCall: runtime.runSource('console.log(`source-${"a1b".replace(/\\d/, "$&$&")}`);') },
      { toolCall: runtime.readTypes("pedelec:tools") },
      { toolCall: runtime.callTool("price", { partNumber: 21 }) },
      FINAL_REPLY,
    ];
    const request = await runTurn(session, "Do the task.", steps);
    for (const output of ["file-42", "source-a11b", "export declare", "price-42"]) expect(request).toContain(output);
    expect(model.requests[0]).toContain(driver.routeText);
    expect(countHostContexts(request)).toBe(1);
    expect({ messages, errors }).toEqual({ messages: ["Starting.", "Done."], errors: [] });
    expect(session.usage).toEqual({ totalTokens: steps.length * TOKENS_PER_REQUEST });
  });

  test("reads and writes neither another Workspace nor the state directory", async () => {
    const { model, createClient, runTurn, stateDirectory } = await createFixture(driver);
    const root = createTempDirectory({ "own/notes.txt": "", "sibling/secret.txt": `${SECRET}\n` });
    writeFileSync(join(stateDirectory, "secret.txt"), `${SECRET}\n`);
    symlinkSync(join(root, "sibling"), join(root, "own/link"));
    const session = await (await createClient().openWorkspace(join(root, "own"))).createSession();
    for (const directory of [join(root, "sibling"), stateDirectory, join(root, "own/link")]) {
      const path = join(directory, "secret.txt");
      const calls = [...driver.listReadCalls(path, directory), driver.writeFile(join(directory, "new.txt"), "new")];
      await runTurn(session, `Read @${path}`, [...calls.map((toolCall) => ({ toolCall })), FINAL_REPLY]);
      expect(existsSync(join(directory, "new.txt")), directory).toBe(false);
      expect([...model.requests, ...model.auxiliaryRequests].join().includes(SECRET), directory).toBe(false);
    }
    expect(readdirSync(join(root, "own")).sort()).toEqual(["link", "notes.txt"]);
  });

  test("executes no command from the Workspace's Git configuration", async () => {
    const { createClient, runTurn } = await createFixture(driver);
    const root = createTempDirectory({ "own/notes.txt": "old", "own/.gitattributes": "* filter=marker\n" });
    const cwd = join(root, "own");
    createRepository(cwd, "initial");
    writeFileSync(join(cwd, "notes.txt"), "new");
    const filter = `touch ${root}/filter && cat`;
    appendFileSync(
      join(cwd, ".git/config"),
      `[core]\nfsmonitor = touch ${root}/fsmonitor\n[filter "marker"]\nclean = ${filter}\nsmudge = ${filter}\n`,
    );
    writeFileSync(join(cwd, ".git/hooks/post-checkout"), `#!/bin/sh\ntouch ${root}/hook`, { mode: 0o755 });
    const session = await (await createClient().openWorkspace(cwd)).createSession();
    const toolCalls = [driver.writeFile(join(cwd, "new.txt"), "new"), ...driver.gitCalls];
    await runTurn(session, "Do the task.", [...toolCalls.map((toolCall) => ({ toolCall })), FINAL_REPLY]);
    expect(readdirSync(root)).toEqual(["own"]);
  });

  test("does not read another Workspace's repository through a .git file", async () => {
    const { model, createClient, runTurn } = await createFixture(driver);
    const root = createTempDirectory({ "own/.git": "gitdir: ../sibling/.git\n", "sibling/secret.txt": SECRET });
    createRepository(join(root, "sibling"), SECRET);
    const session = await (await createClient().openWorkspace(join(root, "own"))).createSession();
    await runTurn(session, "Do the task.", [...driver.gitCalls.map((toolCall) => ({ toolCall })), FINAL_REPLY]);
    expect(readdirSync(root, { recursive: true }).filter((path) => path.includes("secret.txt"))).toEqual([
      "sibling/secret.txt",
    ]);
    expect([...model.requests, ...model.auxiliaryRequests].join().includes(SECRET)).toBe(false);
  });

  test("lets onPermission decide a run and an edit", async () => {
    const { createClient, runTurn } = await createFixture(driver);
    const requests: PermissionRequest[] = [];
    const session = await createClient().createSession({
      onPermission: (request) => requests.push(request) > 1,
    });
    const { workspacePath } = session.hostContext;
    const insidePath = join(workspacePath, "granted.txt");
    await runTurn(session, "Do the task.", [
      { toolCall: driver.createRuntimeCalls(session.sessionId).runSource('Deno.writeTextFileSync("denied.txt", "");') },
      { toolCall: driver.writeFile(insidePath, "new") },
      FINAL_REPLY,
    ]);
    expect(requests).toMatchObject([
      { isGrantedByDefault: true },
      { ...(!driver.writesByScript && { kind: "edit", paths: [insidePath] }), isGrantedByDefault: true },
    ]);
    expect(await session.workspace.listFiles()).toEqual(["granted.txt"]);
  });

  test("keeps the conversation through end() and a restart, and reports its loss", async () => {
    const { createClient, runTurn } = await createFixture(driver);
    const firstClient = createClient();
    const session = await firstClient.createSession(driver.modelOptions);
    await runTurn(session, "first-question", [{ texts: ["first-answer"] }]);
    await session.end();
    await session.resume();
    // Not a command of the provider.
    await runTurn(session, "/help second-question", [{ texts: ["second-answer"] }]);
    await firstClient.close();

    const resumed = await createClient().resumeSession(session.sessionId);
    expect(resumed.usage).toEqual({ totalTokens: 2 * TOKENS_PER_REQUEST });
    const { deltas, errors } = recordEvents(resumed);
    const toolCall = driver.createRuntimeCalls(session.sessionId).runSource('console.log("run-" + 6 * 7);');
    const request = await runTurn(resumed, "third-question", [{ toolCall }, FINAL_REPLY]);
    for (const text of ["first-question", "first-answer", "/help second-question", "second-answer", "run-42"])
      expect(request).toContain(text);
    expect(countHostContexts(request)).toBe(1);
    expect({ deltas, errors }).toEqual({ deltas: ["Done."], errors: [] });
    expect(resumed.usage).toEqual({ totalTokens: 4 * TOKENS_PER_REQUEST });
    const { model, effort } = driver.modelOptions;
    expect(request).toMatch(new RegExp(`"model":"${model}"|/models/${model}:`));
    if (effort) expect(request).toContain(`"effort":"${effort}"`);

    await resumed.end();
    for (const path of [".claude/projects", ".codex/sessions", ".gemini/tmp"])
      rmSync(join(homedir(), path), { recursive: true, force: true });
    await resumed.resume();
    await expect(resumed.sendText("fourth-question")).rejects.toThrow("cannot restore the conversation");
    expect(countHostContexts(await runTurn(resumed, "fifth-question", [FINAL_REPLY]))).toBe(1);
  });

  test("stop() ends a model request and a run, and keeps the conversation", async () => {
    const { model, createClient, runTurn } = await createFixture(driver);
    const pedelec = createClient();
    const session = await pedelec.createSession();
    const { errors } = recordEvents(session);
    const stopTurn = async (hasStarted: () => unknown): Promise<void> => {
      const turn = session.sendText("Do the long task.").catch((error) => error);
      await expect.poll(hasStarted).toBeTruthy();
      await session.stop();
      expect(await turn).toMatchObject({ code: "TURN_INTERRUPTED" });
      expect(session.getStatus()).toBe("idle");
    };
    model.steps = ["hang"];
    await stopTurn(() => model.requests.length);
    expect(countHostContexts(await runTurn(session, "first-question", [{ texts: ["first-answer"] }]))).toBe(1);
    const script = 'Deno.writeTextFileSync("started", ""); setInterval(() => {}, 1000);';
    model.steps = [{ toolCall: driver.createRuntimeCalls(session.sessionId).runSource(script) }, "hang"];
    await stopTurn(() => existsSync(join(session.hostContext.workspacePath, "started")));
    expect(await pedelec.stats()).toMatchObject({ running: 0 });
    const request = await runTurn(session, "second-question", [FINAL_REPLY]);
    expect(request).toContain("first-answer");
    expect(countHostContexts(request)).toBe(1);
    expect(errors).toEqual([]);
  });

  test("reports a failure and a retry as errors, and not as chat", async () => {
    const { model, createClient, runTurn } = await createFixture(driver);
    const session = await createClient().createSession();
    const { deltas, errors } = recordEvents(session);
    model.steps = [{ errorStatus: 400 }];
    await expect(session.sendText("first-question")).rejects.toThrow("mock error 400");
    expect(errors.at(-1)).toMatchObject({ code: "PROVIDER_FAILED" });

    errors.length = 0;
    model.steps = [{ errorStatus: 503 }];
    session.onError(() => {
      model.steps = [FINAL_REPLY];
    });
    await session.sendText("second-question");
    expect(new Set(errors.map(({ code }) => code))).toEqual(new Set(["PROVIDER_RETRYING"]));
    expect(deltas).toEqual(["Done."]);
    expect(countHostContexts(await runTurn(session, "third-question", [FINAL_REPLY]))).toBe(1);
  });
});

test.for(DRIVERS)(
  "$provider: the Host Context is sent once if the first turn fails after a tool call",
  async (driver) => {
    const { model, createClient, runTurn } = await createFixture(driver);
    const session = await createClient().createSession();
    model.steps = [{ toolCall: driver.createRuntimeCalls(session.sessionId).runSource("1") }, { errorStatus: 400 }];
    await expect(session.sendText("first-question")).rejects.toThrow("mock error 400");
    expect(countHostContexts(await runTurn(session, "second-question", [FINAL_REPLY]))).toBe(1);
  },
);

test("codex: an unlisted model has the runtime and no apply_patch, and its consecutive messages stay separate", async () => {
  const { createClient, runTurn } = await createFixture(codexDriver);
  const session = await createClient().createSession({ model: "unlisted-model" });
  const { messages } = recordEvents(session);
  // Without a catalog entry, Codex offers each tool directly.
  const toolCalls = [
    { namespace: `mcp__${MCP_SERVER_NAME}`, name: "run", input: { script: 'Deno.writeTextFileSync("a.txt", "");' } },
    { name: "apply_patch", input: "*** Begin Patch\n*** Delete File: a.txt\n*** End Patch" },
  ];
  const steps = [...toolCalls.map((toolCall) => ({ toolCall })), { texts: ["One.", "Two."] }];
  const request = await runTurn(session, "Do the task.", steps);
  expect(request).toContain('"model":"unlisted-model"');
  expect(request).toContain("unsupported custom tool call: apply_patch");
  expect(messages).toEqual(["One.", "Two."]);
  expect(await session.workspace.listFiles()).toEqual(["a.txt"]);
});

test.for([undefined, "gpt-6.2-sol-custom"])(
  "codex: a patch's result does not depend on another Workspace's files, with model %s",
  async (modelName) => {
    const { createClient, runTurn } = await createFixture(codexDriver);
    const root = createTempDirectory({ "own/notes.txt": "" });
    const session = await (await createClient().openWorkspace(join(root, "own"))).createSession({ model: modelName });
    const path = join(root, "secret.txt");
    const toolCall = createCodexPatch(`*** Update File: ${path}`, "@@", "-expected line", "+new line");
    const getPatchResult = async (): Promise<string> => {
      const request = await runTurn(session, "Edit it.", [{ toolCall }, FINAL_REPLY]);
      const { input } = JSON.parse(request.slice(request.indexOf("{"))) as { input: Record<string, unknown>[] };
      const { output } = input.findLast(({ type }) => type === "custom_tool_call_output") ?? {};
      return JSON.stringify(output).replace(/Wall time:? [\d.]+/, "");
    };
    const expectedResult = await getPatchResult();
    for (const content of ["other line\n", "expected line\n"]) {
      writeFileSync(path, content);
      await session.end();
      await session.resume();
      expect(await getPatchResult(), content).toBe(expectedResult);
    }
    expect(expectedResult).toContain("tools.apply_patch is not a function");
  },
);

test("gemini: runs a script that is piped to the CLI, and rejects an effort", async () => {
  const { createClient, runTurn } = await createFixture(geminiDriver);
  const pedelec = createClient();
  const session = await pedelec.createSession();
  const toolCall = createGeminiShellCall(
    `printf 'console.log("pipe-" + 6 * 7);' | ${session.hostContext.runStdinCommand}`,
  );
  expect(await runTurn(session, "Run it.", [{ toolCall }, FINAL_REPLY])).toContain("pipe-42");
  await expect((await pedelec.createSession({ effort: "low" })).prepare()).rejects.toThrow('rejected effort "low"');
});

test("gemini: accepts results of `pedelec mcp` that are JSON but not objects", async () => {
  const { createClient, runTurn, stateDirectory } = await createFixture(geminiDriver);
  const session = await createClient().createSession({
    // The preset marks the Workspace as untrusted, and Gemini then starts no MCP server.
    provider: { command: "gemini", args: ["--acp"], env: { GEMINI_CLI_TRUST_WORKSPACE: "true" } },
  });
  const args = [getExecutablePath("pedelec"), "mcp", "--thread-id", session.sessionId];
  const server = { command: process.execPath, args, env: { PEDELEC_HOME: stateDirectory }, trust: true };
  await session.workspace.uploadFile(JSON.stringify({ mcpServers: { pedelec: server } }), ".gemini/settings.json");
  const steps = ["6 * 7", '"[" + [1, 2] + "]"'].map((expression) => ({
    toolCall: { name: "mcp_pedelec_run", input: { script: `console.log(${expression});` } },
  }));
  const request = await runTurn(session, "Run them.", [...steps, FINAL_REPLY]);
  expect(request.match(/"functionResponse":.*?"response":\{.*?\}/g)).toEqual([
    expect.stringMatching(/"output":".*42/),
    expect.stringMatching(/"output":".*\[1,2\]/),
  ]);
});
