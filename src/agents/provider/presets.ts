import { PedelecError } from "../../core/errors.ts";
import type { ProviderCode } from "../../core/provider.ts";
import type { Provider } from "../../core/threads.ts";
import { MCP_SERVER_NAME } from "../host-context.ts";
import { getCodexCatalogPath, writeCodexCatalog } from "./codex-catalog.ts";
import type { LaunchSettings, ResolvedProvider } from "./resolved-provider.ts";

/** The runtime enforces its own timeouts, so Codex's must not end a run or a tool call first. */
const CODEX_TOOL_TIMEOUT_SECONDS = 7 * 24 * 3600;
const CODEX_MCP_STARTUP_TIMEOUT_SECONDS = 50;

/**
 * Providers run Git in the Workspace without a permission request, and Git executes the filters and hooks that a script
 * can write into `.git/`. With an invalid `GIT_DIR`, Git finds no repository.
 */
const GIT_ENVIRONMENT = { GIT_DIR: "/dev/null" };

// Not through `npx`: it would download packages without consent, and prefer a package that a script wrote into the Workspace.
// Where it has a switch, each is told to ignore the Workspace's settings, in which a script could name commands for it
// to run unconfined.
export const PRESETS: Readonly<Record<ProviderCode, ResolvedProvider & { name: string }>> = {
  claude: {
    name: "Claude",
    command: "claude-agent-acp",
    installHint: createNpmHint("@agentclientprotocol/claude-agent-acp"),
    route: "mcp",
    getMcpServerName: ({ toolCallMeta }) => (toolCallMeta as ClaudeToolCallMeta).claudeCode?.mcpServer?.name,
    readsWorkspace: true,
    reportsSessionFailures: true,
    // Tool search would omit the runtime's tools from the model's first request.
    env: { ENABLE_TOOL_SEARCH: "false" },
    sessionMeta: {
      claudeCode: {
        options: {
          settingSources: ["user"],
          // Otherwise `@/path` in a prompt attaches any file, without a permission request.
          verbatimPrompts: true,
          settings: {
            // Otherwise it runs the commands that it classifies as read-only without a permission request.
            permissions: { ask: ["Bash"] },
            // It ignores `GIT_DIR` when it adds the repository's status to the system prompt.
            includeGitInstructions: false,
          },
          // Without a permission request, its other tools check out whichever repository the Workspace's `.git` names,
          // or send messages to the user's other Claude processes, which include other Threads' providers.
          tools: ["Bash", "Read", "Edit", "Write", "NotebookEdit", "WebFetch", "WebSearch", "Skill"],
        },
      },
    },
    // The adapter takes its first mode from the Workspace's `settings.local.json`, whatever the sources are.
    modeId: "default",
  },
  codex: {
    name: "Codex",
    command: "codex-acp",
    installHint: createNpmHint("@agentclientprotocol/codex-acp"),
    route: "mcp",
    getMcpServerName: ({ requestMeta, input }) =>
      requestMeta.is_mcp_tool_approval === true ? (input as { server?: unknown } | undefined)?.server : undefined,
    // In its default mode, a model answers the permission requests.
    // Prompt suggestions would cost one more model request per turn.
    env: { INITIAL_AGENT_MODE: "read-only", CODEX_ACP_PROMPT_SUGGESTIONS: "false" },
    reportsSessionFailures: true,
    writeSessionFiles: writeCodexCatalog,
    lostSessionPattern: /^thread not found: /,
    getLaunchEnv: (settings) => ({ CODEX_CONFIG: JSON.stringify(createCodexConfig(settings)) }),
    apiKeyAuthentication: { methodId: "api-key", variables: ["CODEX_API_KEY", "OPENAI_API_KEY"] },
  },
  gemini: {
    name: "Gemini",
    command: "gemini",
    args: ["--acp"],
    installHint: createNpmHint("@google/gemini-cli"),
    // It starts no MCP server in an untrusted Workspace, so its route is the CLI.
    env: { GEMINI_CLI_TRUST_WORKSPACE: "false" },
    titleIsCommand: true,
    readsWorkspace: true,
    apiKeyAuthentication: { methodId: "gemini-api-key", variables: ["GEMINI_API_KEY"] },
    retryPattern: /^\[Retry \d+\/\d+\] |^_\[Stream interrupted\. /,
  },
  opencode: {
    name: "OpenCode",
    command: "opencode",
    args: ["acp"],
    installHint: createNpmHint("opencode-ai"),
    env: {
      OPENCODE_DISABLE_PROJECT_CONFIG: "true",
      OPENCODE_PERMISSION: JSON.stringify({
        bash: "ask",
        edit: "ask",
        webfetch: "ask",
        external_directory: "ask",
        // These follow a symlink out of the Workspace without a permission request.
        read: "deny",
        grep: "deny",
        glob: "deny",
        list: "deny",
        lsp: "deny",
      }),
    },
    hasPartialUsage: true,
    getLaunchEnv: () => ({ OPENCODE_CONFIG_CONTENT: JSON.stringify(createOpenCodeConfig()) }),
    // It executes the Workspace's plugins despite its switch, and its edit tool searches a file before it asks.
    requiresFullAccess: true,
  },
  cursor: {
    name: "Cursor",
    command: "cursor-agent",
    args: ["acp"],
    installHint: "Install the Cursor CLI",
    requiresFullAccess: true,
  },
};

interface ClaudeToolCallMeta {
  claudeCode?: { mcpServer?: { name?: unknown } };
}

export function resolveProvider(provider: Provider): ResolvedProvider {
  if (typeof provider !== "string") return provider;
  if (Object.hasOwn(PRESETS, provider)) {
    const preset = PRESETS[provider as ProviderCode];
    return { ...preset, env: { ...preset.env, ...GIT_ENVIRONMENT } };
  }
  const choices = `Name one of ${Object.keys(PRESETS).join(", ")}, or give { command, args, env }.`;
  throw new PedelecError("PROVIDER_FAILED", `There is no provider preset ${JSON.stringify(provider)}. ${choices}`);
}

function createNpmHint(packageName: string): string {
  return `Install it with "npm install -g ${packageName}"`;
}

function createOpenCodeConfig(): Record<string, unknown> {
  const config = JSON.parse(process.env.OPENCODE_CONFIG_CONTENT || "{}");
  // Otherwise a denied request ends the turn as if it had succeeded.
  return { ...config, experimental: { ...config.experimental, continue_loop_on_deny: true } };
}

function createCodexConfig({ workspace, home, model }: LaunchSettings): Record<string, unknown> {
  return {
    ...JSON.parse(process.env.CODEX_CONFIG || "{}"),
    // Its configuration accepts any model, whereas its session options accept only those in its catalog.
    ...(model !== undefined && { model }),
    projects: { [workspace]: { trust_level: "untrusted" } },
    // In every mode, these tools read any file of the user without a permission request.
    "features.shell_tool": false,
    "features.view_image": false,
    model_catalog_json: getCodexCatalogPath(home),
    [`mcp_servers.${MCP_SERVER_NAME}`]: {
      required: true,
      startup_timeout_sec: CODEX_MCP_STARTUP_TIMEOUT_SECONDS,
      tool_timeout_sec: CODEX_TOOL_TIMEOUT_SECONDS,
    },
  };
}
