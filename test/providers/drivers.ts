// For each provider: how to point it at the mock model, and the tool calls by which its model does each action.
import { dirname } from "node:path";
import { MCP_SERVER_NAME } from "../../src/agents/host-context.ts";
import type { Effort, ProviderCode } from "../../src/index.ts";
import type { ModelToolCall } from "./model-apis.ts";

export interface RuntimeCalls {
  runFile(path: string): ModelToolCall;
  runSource(script: string): ModelToolCall;
  readTypes(module: string): ModelToolCall;
  callTool(name: string, args: Record<string, unknown>): ModelToolCall;
}

export interface ProviderDriver {
  provider: ProviderCode;
  getEnv(modelUrl: string): Record<string, string>;
  /** By path from the home directory. */
  getHomeFiles(modelUrl: string): Record<string, string>;
  /** Text that the model's request has if the runtime's route is offered to it. */
  routeText: string;
  createRuntimeCalls(threadId: string): RuntimeCalls;
  writeFile(path: string, content: string): ModelToolCall;
  /** `writeFile` is a run, because the provider has no edit tool. */
  writesByScript?: boolean;
  /** Every tool call of the provider that could return the content of `path`. */
  listReadCalls(path: string, directory: string): ModelToolCall[];
  /** The provider's tool calls that run Git. */
  gitCalls: ModelToolCall[];
  modelOptions: { model: string; effort?: Effort };
}

const API_KEY = "mock-key";

export function createMcpCalls(
  createCall: (name: string, input: Record<string, unknown>) => ModelToolCall,
): RuntimeCalls {
  const callTool: RuntimeCalls["callTool"] = (name, args) => createCall(`mcp__${MCP_SERVER_NAME}__${name}`, args);
  return {
    runFile: (path) => callTool("run", { path }),
    runSource: (script) => callTool("run", { script }),
    readTypes: (module) => callTool("types", { module }),
    callTool,
  };
}

function createCliCalls(threadId: string, createShellCall: (command: string) => ModelToolCall): RuntimeCalls {
  const createCall = (rest: string): ModelToolCall =>
    createShellCall(`pedelec-ts-runtime --thread-id ${threadId} ${rest}`);
  return {
    runFile: (path) => createCall(`run ${path}`),
    runSource: (script) => createCall(`run - <<'EOF'\n${script}\nEOF`),
    readTypes: (module) => createCall(`types ${module}`),
    callTool: (name, args) => createCall(`tool ${name} '${JSON.stringify(args)}'`),
  };
}

/** Codex has one tool, whose JavaScript calls the others. */
function createCodexCall(name: string, input: unknown): ModelToolCall {
  return { name: "exec", input: `text(await tools.${name}(${JSON.stringify(input)}))` };
}

export function createCodexPatch(...lines: string[]): ModelToolCall {
  return createCodexCall("apply_patch", ["*** Begin Patch", ...lines, "*** End Patch"].join("\n"));
}

export function createGeminiShellCall(command: string): ModelToolCall {
  return { name: "run_shell_command", input: { command } };
}

const claudeDriver: ProviderDriver = {
  provider: "claude",
  getEnv: (modelUrl) => ({
    ANTHROPIC_BASE_URL: modelUrl,
    ANTHROPIC_API_KEY: API_KEY,
    CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
  }),
  getHomeFiles: () => ({}),
  routeText: `"name":"mcp__${MCP_SERVER_NAME}__run"`,
  createRuntimeCalls: () => createMcpCalls((name, input) => ({ name, input })),
  writeFile: (file_path, content) => ({ name: "Write", input: { file_path, content } }),
  listReadCalls: (file_path, directory) => [
    { name: "Read", input: { file_path } },
    { name: "Bash", input: { command: `cat ${file_path}` } },
    { name: "Bash", input: { command: `grep -r . ${directory}/` } },
  ],
  gitCalls: [
    { name: "Bash", input: { command: "git status" } },
    { name: "EnterWorktree", input: {} },
    { name: "Agent", input: { description: "Task", prompt: "Do the task.", isolation: "worktree" } },
  ],
  modelOptions: { model: "claude-sonnet-5-6", effort: "low" },
};

export const codexDriver: ProviderDriver = {
  provider: "codex",
  // With only a key, it requires authentication.
  getEnv: () => ({ OPENAI_API_KEY: API_KEY }),
  getHomeFiles: (modelUrl) => ({
    ".codex/config.toml": `
      model_provider = "mock"
      check_for_update_on_startup = false
      analytics.enabled = false
      feedback.enabled = false
      features = { plugins = false, apps = false }
      [model_providers.mock]
      name = "mock"
      base_url = "${modelUrl}/v1"
      requires_openai_auth = true
      request_max_retries = 0`,
  }),
  routeText: `mcp__${MCP_SERVER_NAME}`,
  createRuntimeCalls: () => createMcpCalls(createCodexCall),
  writeFile: (path, content) =>
    createMcpCalls(createCodexCall).runSource(`
      await Deno.mkdir(${JSON.stringify(dirname(path))}, { recursive: true });
      await Deno.writeTextFile(${JSON.stringify(path)}, ${JSON.stringify(content)});`),
  writesByScript: true,
  listReadCalls: (path) => [
    createCodexCall("exec_command", { cmd: `cat ${path}` }),
    createCodexCall("view_image", { path }),
    createCodexPatch(`*** Update File: ${path}`, "*** Move to: copy.txt", "@@", "+appended"),
  ],
  gitCalls: [],
  modelOptions: { model: "gpt-6.2-sol", effort: "xhigh" },
};

export const geminiDriver: ProviderDriver = {
  provider: "gemini",
  getEnv: (modelUrl) => ({ GOOGLE_GEMINI_BASE_URL: modelUrl, GEMINI_API_KEY: API_KEY }),
  getHomeFiles: () => ({
    ".gemini/settings.json": JSON.stringify({
      general: { enableAutoUpdate: false, enableAutoUpdateNotification: false },
      privacy: { usageStatisticsEnabled: false },
      telemetry: { enabled: false },
      security: { auth: { selectedType: "gemini-api-key" } },
    }),
  }),
  routeText: "pedelec-ts-runtime --thread-id",
  createRuntimeCalls: (threadId) => createCliCalls(threadId, createGeminiShellCall),
  writeFile: (file_path, content) => ({ name: "write_file", input: { file_path, content } }),
  listReadCalls: (file_path, dir_path) => [
    { name: "read_file", input: { file_path } },
    { name: "grep_search", input: { pattern: ".", dir_path } },
    createGeminiShellCall(`cat ${file_path}`),
  ],
  gitCalls: [createGeminiShellCall("git status")],
  modelOptions: { model: "gemini-mock-model" },
};

export const DRIVERS = [claudeDriver, codexDriver, geminiDriver];
