import { execa } from "execa";
import { expect, onTestFinished, test, vi } from "vitest";
import type { ProviderOptions } from "../../../src/agents/provider/options.ts";
import { ProviderSession } from "../../../src/agents/provider/provider.ts";
import type { ThreadEvent } from "../../../src/core/threads.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { stubPreset, testAgent } from "./test-agent.ts";

function createProviderSession(overrides: Partial<ProviderOptions> = {}) {
  const events: ThreadEvent[] = [];
  const options = {
    provider: testAgent,
    workspace: createTempDirectory(),
    home: createTempDirectory(),
    threadId: "t1",
    formatHostContext: () => "the context",
    hasActiveOperations: () => false,
    loadConversation: () => ({ version: 1 as const }),
    updateConversation: async () => {},
    onEvent: (event: ThreadEvent) => void events.push(event),
    askPermission: () => undefined,
    ...overrides,
  };
  const session = new ProviderSession(options);
  onTestFinished(() => session.close());
  const sendPrompt = async (text: string) => {
    await session.sendText(text);
    return (events.at(-1) as { text: string }).text;
  };
  return { session, events, options, sendPrompt, report: async () => JSON.parse(await sendPrompt("report")) };
}

const createExpectedError = (text: string) => ({ code: "PROVIDER_FAILED", message: expect.stringContaining(text) });

async function expectProcessesExited(...pids: number[]) {
  const getProcessStates = async () =>
    (await execa("ps", ["-o", "stat=", "-p", pids.join()], { reject: false })).stdout;
  await expect.poll(getProcessStates).toMatch(/^(\s*Z\S*)*$/);
}

test("chat arrives as deltas and then as a complete message", async () => {
  const { session, events } = createProviderSession();
  await session.sendText("say one two");
  expect(events).toEqual([
    { type: "chatDelta", text: "one " },
    { type: "chatDelta", text: "two" },
    { type: "chat", text: "one two" },
  ]);
});

test("a changed messageId starts a new message, and retries and failures are errors", async () => {
  const { session, events } = createProviderSession();
  const createChunk = (messageId: string, text: string) => ({
    sessionUpdate: "agent_message_chunk",
    messageId,
    content: { type: "text", text },
  });
  const createMeta = (severity: string) => ({
    jetbrains: { air: { sessionFailure: { severity, title: "HTTP 500" } } },
  });
  const retry = { sessionUpdate: "session_info_update", _meta: createMeta("warning") };
  await session.sendText(
    `update ${JSON.stringify([createChunk("1", "a"), createChunk("1", "b"), createChunk("2", "c"), retry])}`,
  );
  expect(events.filter(({ type }) => type !== "chatDelta")).toMatchObject([
    { type: "chat", text: "ab" },
    { type: "error", error: { code: "PROVIDER_RETRYING", message: expect.stringContaining("HTTP 500") } },
    { type: "chat", text: "c" },
  ]);
  const response = JSON.stringify({ stopReason: "end_turn", _meta: createMeta("error") });
  await expect(session.sendText(`respond ${response}`)).rejects.toMatchObject(createExpectedError("HTTP 500"));
});

test("a turn that the provider cancels after a denial continues, until the error names the command", async () => {
  const { session, report } = createProviderSession();
  await session.sendText("attempt");
  expect((await report()).receivedTexts.at(-2)).toContain('Permission was denied for "Shell: rm data"');
  await expect(session.sendText("insist")).rejects.toMatchObject(createExpectedError('denied "Shell: rm data"'));
});

test("a preset that reads the Workspace does not start if that contains the state directory", async () => {
  const workspace = createTempDirectory({ "state/token": "" });
  const { session } = createProviderSession({ provider: stubPreset("gemini"), workspace, home: `${workspace}/state` });
  await expect(session.prepare()).rejects.toMatchObject(createExpectedError("contains the state directory"));
});

test.for(["opencode", "cursor"])("the preset %s starts only with Full Access", async (preset) => {
  const provider = stubPreset(preset);
  await expect(createProviderSession({ provider }).session.prepare()).rejects.toMatchObject(
    createExpectedError("set runtimeFullAccess"),
  );
  expect(await createProviderSession({ provider, fullAccess: true }).sendPrompt("say started")).toBe("started");
});

test("it starts in the Workspace, receives the Host Context once, and its process group exits on close", async () => {
  const { session, options, report } = createProviderSession();
  await session.sendText("say hi");
  const { pid, child, ...seen } = await report();
  expect(seen).toEqual({
    receivedTexts: ["the context", "say hi", "report"],
    cwd: options.workspace,
    env: options.home,
  });
  await session.close();
  await expectProcessesExited(pid, child);
});

test("a turn that ends early fails, and a refused one does not lose the Host Context", async () => {
  const { session, report } = createProviderSession();
  for (const reason of ["refusal", "max_tokens"]) {
    await expect(session.sendText(`stop ${reason}`)).rejects.toMatchObject(createExpectedError(`early (${reason})`));
  }
  expect((await report()).receivedTexts).toEqual([
    "the context",
    "stop refusal",
    "the context",
    "stop max_tokens",
    "report",
  ]);
});

test("a message past the protocol library's limit is named as the cause", async () => {
  await expect(createProviderSession().session.sendText("flood")).rejects.toMatchObject(
    createExpectedError("a message of over 33554432 bytes"),
  );
});

test("it has the host's environment, without a service's token and address", async () => {
  vi.stubEnv("PEDELEC_TOKEN", "secret").stubEnv("PEDELEC_URL", "elsewhere").stubEnv("GREETING", "hello");
  onTestFinished(() => void vi.unstubAllEnvs());
  expect(JSON.parse(await createProviderSession().sendPrompt("setup PEDELEC_TOKEN PEDELEC_URL GREETING"))).toEqual({
    GREETING: "hello",
  });
});

test("each preset is told not to trust the Workspace, whatever the host's environment says", async () => {
  const workspace = createTempDirectory();
  const setUp = async (preset: string, names: string) =>
    JSON.parse(await createProviderSession({ provider: stubPreset(preset), workspace }).sendPrompt(`setup ${names}`));
  vi.stubEnv("GEMINI_CLI_TRUST_WORKSPACE", "true").stubEnv("CODEX_CONFIG", '{"model":"mine"}');
  expect(await setUp("claude", "GIT_DIR")).toMatchObject({
    GIT_DIR: "/dev/null",
    meta: { claudeCode: { options: { settingSources: ["user"], verbatimPrompts: true } } },
    mcpServer: "pedelec_thread",
    modeId: "default",
  });
  const { CODEX_CONFIG, ...codexSettings } = await setUp("codex", "CODEX_CONFIG INITIAL_AGENT_MODE");
  expect(codexSettings).toEqual({ mcpServer: "pedelec_thread", INITIAL_AGENT_MODE: "read-only" });
  expect(JSON.parse(CODEX_CONFIG)).toMatchObject({
    model: "mine",
    projects: { [workspace]: { trust_level: "untrusted" } },
    "features.shell_tool": false,
  });
  expect(await setUp("gemini", "GEMINI_CLI_TRUST_WORKSPACE")).toEqual({ GEMINI_CLI_TRUST_WORKSPACE: "false" });
});

test("a crash reports the tail of stderr and kills the process group, and the next turn restarts the provider", async () => {
  const { session, events, report } = createProviderSession();
  const { child } = await report();
  const error = await session.sendText(`die ${"x".repeat(20_000)}out of credit`).catch((error) => error);
  expect(error).toMatchObject(createExpectedError("exited with code 7"));
  expect(error.message).toMatch(/^.{100,5000}out of credit$/s);
  expect(events.at(-1)).toEqual({ type: "chat", text: "so far" });
  await expectProcessesExited(child);
  expect((await report()).receivedTexts).toEqual(["the context", "report"]);
});

test("a refused prompt keeps the conversation", async () => {
  const { session, report } = createProviderSession();
  const { pid } = await report();
  await expect(session.sendText("refuse rate limit")).rejects.toMatchObject(createExpectedError("rate limit"));
  expect((await report()).pid).toBe(pid);
});

test("the idle timeout applies at startup and in a turn, but not while the application decides", async () => {
  // The agent must start within this too.
  const idleTimeoutMs = 10_000;
  const unresponsive = createProviderSession({ provider: { command: "sleep", args: ["300"] }, idleTimeoutMs: 50 });
  const askPermission = () => new Promise<boolean>((resolve) => setTimeout(resolve, idleTimeoutMs + 200, true));
  await Promise.all([
    expect(unresponsive.session.sendText("say hi")).rejects.toMatchObject(createExpectedError("sent nothing")),
    expect(createProviderSession({ idleTimeoutMs }).session.sendText("hang stuck")).rejects.toThrow(
      /sent nothing.*stuck/s,
    ),
    expect(createProviderSession({ idleTimeoutMs, askPermission }).sendPrompt("shell echo waited")).resolves.toBe(
      "waited\n",
    ),
  ]);
});

test("close interrupts a turn, even one that has not started", async () => {
  const { session, events } = createProviderSession();
  const early = expect(session.sendText("say hi")).rejects.toMatchObject(createExpectedError("stopped"));
  await session.close();
  await early;
  const late = expect(session.sendText("hang")).rejects.toMatchObject(createExpectedError("stopped"));
  await expect.poll(() => events.length).toBe(1);
  await session.close();
  await late;
});

test.for([
  [{ command: "/no/such/agent" }, "ENOENT"],
  [{ command: "sh", args: ["-c", "echo Welcome; echo log in first >&2"] }, "log in first"],
  ["constructor", "claude, codex, gemini"],
] as const)("a provider that cannot start says why: %j", async ([provider, text]) => {
  await expect(createProviderSession({ provider }).session.sendText("say hi")).rejects.toMatchObject(
    createExpectedError(text),
  );
});

test("the application's answer decides, and a handler that throws denies", async () => {
  const askPermission = vi.fn().mockResolvedValueOnce(true).mockResolvedValueOnce(false).mockRejectedValueOnce("no");
  const { sendPrompt } = createProviderSession({ askPermission });
  const own = "shell pedelec-deno --thread-id t1 run a.ts";
  expect([await sendPrompt("shell echo hi"), await sendPrompt(own), await sendPrompt(own)]).toEqual([
    "hi\n",
    "reject_once",
    "reject_once",
  ]);
  expect(askPermission).toHaveBeenNthCalledWith(1, {
    title: "Shell",
    kind: "execute",
    input: { command: "echo hi" },
    paths: [],
    isGrantedByDefault: false,
  });
});

test.for(["", "process.kill(process.pid, 'SIGKILL')"])(
  "a provider ends with a host that never closes it: %s",
  async (end) => {
    const script = `
    import { Pedelec } from "./dist/index.js";
    const pedelec = new Pedelec(${JSON.stringify({ home: createTempDirectory(), provider: testAgent })});
    const session = await pedelec.createSession();
    session.onChat((text) => console.log(text));
    await session.sendText("report");
    ${end}`;
    const { stdout } = await execa(process.execPath, ["--input-type=module", "-e", script], { reject: false });
    const { pid, child } = JSON.parse(stdout);
    await expectProcessesExited(pid, child);
  },
);
