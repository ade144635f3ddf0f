import { hash } from "node:crypto";
import * as acp from "@agentclientprotocol/sdk";
import { MCP_SERVER_NAME } from "../host-context.ts";
import { getExecutablePath } from "./cli-symlinks.ts";
import { createClientCapabilities } from "./failures.ts";
import type { ProviderOptions } from "./options.ts";
import type { ResolvedProvider } from "./resolved-provider.ts";

type Agent = acp.ClientConnection["agent"];
type SessionResponse = Pick<acp.NewSessionResponse, "sessionId" | "configOptions">;

export interface AcpSession {
  sessionId: string;
  /** Whether the provider has accepted a prompt in this session. */
  hasHistory: boolean;
  /** The Host Context, if the provider takes no system prompt. It precedes the first prompt. */
  preamble: string | undefined;
}

const AUTH_REQUIRED_CODE = acp.RequestError.authRequired().code;

/** Initializes the connection, restores the Thread's conversation or creates one, and applies the Session's options. */
export async function openSession(
  agent: Agent,
  provider: ResolvedProvider,
  options: ProviderOptions,
): Promise<AcpSession> {
  const { protocolVersion, agentCapabilities = {} } = await agent.request("initialize", {
    protocolVersion: acp.PROTOCOL_VERSION,
    clientCapabilities: createClientCapabilities(provider),
  });
  if (protocolVersion !== acp.PROTOCOL_VERSION) {
    throw new Error(`it uses version ${protocolVersion} of the protocol, not ${acp.PROTOCOL_VERSION}`);
  }
  const { route = "cli", sessionMeta, modeId } = provider;
  const hostContextText = options.formatHostContext(route);
  const hasSystemPrompt = Boolean(agentCapabilities.sessionCapabilities?.systemPrompt);
  const request: acp.NewSessionRequest = {
    cwd: options.workspace,
    mcpServers: route === "mcp" ? [createMcpServerConfig(options)] : [],
    systemPrompt: hasSystemPrompt ? { mode: "append", content: [{ type: "text", text: hostContextText }] } : undefined,
    _meta: sessionMeta,
  };
  const start = (): ReturnType<typeof restoreOrCreateSession> =>
    restoreOrCreateSession(agent, agentCapabilities, request, options);
  const { hasHistory, ...session } = await start().catch(async (error: unknown) => {
    const { methodId, variables = [] } = provider.apiKeyAuthentication ?? {};
    if (!isAuthRequired(error) || !methodId || !variables.some((name) => process.env[name])) throw error;
    await agent.request("authenticate", { methodId });
    return start();
  });
  const { sessionId } = session;
  if (modeId !== undefined) await agent.request("session/set_mode", { sessionId, modeId });
  await applyModelOptions(agent, session, options);
  return { sessionId, hasHistory, preamble: hasSystemPrompt ? undefined : hostContextText };
}

/** Identifies the program that stores a conversation. The client's default provider may change at a restart. */
export function getProviderKey({ provider }: ProviderOptions): string {
  return typeof provider === "string" ? provider : hash("sha256", JSON.stringify([provider.command, provider.args]));
}

async function restoreOrCreateSession(
  agent: Agent,
  { loadSession, sessionCapabilities }: acp.AgentCapabilities,
  request: acp.NewSessionRequest,
  options: ProviderOptions,
): Promise<SessionResponse & { hasHistory: boolean }> {
  const { providerKey, sessionId, hasHistory = false } = options.loadConversation();
  // `session/load` also replays the whole conversation.
  const method = sessionCapabilities?.resume ? "session/resume" : loadSession ? "session/load" : undefined;
  let restoreError: acp.RequestError | undefined;
  if (method && sessionId !== undefined && providerKey === getProviderKey(options)) {
    try {
      const response = await agent.request<acp.LoadSessionResponse | null>(method, { ...request, sessionId });
      return { sessionId, configOptions: response?.configOptions, hasHistory };
    } catch (error) {
      if (!(error instanceof acp.RequestError) || isAuthRequired(error) || isSessionLocked(error)) throw error;
      restoreError = error;
    }
  }
  // If this fails too, the cause is not the stored conversation, which is then kept for the next attempt.
  const session = await agent.request("session/new", request);
  if (!restoreError || !hasHistory) return { ...session, hasHistory: false };
  throw await discardConversation(options, restoreError);
}

/** Makes the next turn start a new conversation. Returns the error that reports this. */
export async function discardConversation(
  options: ProviderOptions,
  cause: { message: string; data?: unknown },
): Promise<Error> {
  await options.updateConversation({ sessionId: undefined, hasHistory: false });
  const message = `it cannot restore the conversation, so the next turn starts a new one: ${cause.message}`;
  return Object.assign(new Error(message), { data: cause.data });
}

async function applyModelOptions(
  agent: Agent,
  { sessionId, configOptions }: SessionResponse,
  { model, effort }: ProviderOptions,
): Promise<void> {
  // The model is first, because it determines the efforts.
  for (const [field, category, value] of [
    ["model", "model", model],
    ["effort", "thought_level", effort],
  ] as const) {
    const option = configOptions?.find((option) => option.category === category);
    if (value === undefined || option?.currentValue === value) continue;
    try {
      if (option) {
        ({ configOptions } = await agent.request("session/set_config_option", {
          sessionId,
          configId: option.id,
          value,
        }));
      } else if (field === "model") {
        // Gemini has this method in place of session options.
        await agent.request("session/set_model", { sessionId, modelId: value });
      } else throw new Error("it has no such option");
    } catch (cause) {
      throw new Error(`it rejected ${field} ${JSON.stringify(value)} (${(cause as Error).message})`, { cause });
    }
  }
}

function createMcpServerConfig({ threadId, home }: ProviderOptions): acp.McpServer {
  return {
    name: MCP_SERVER_NAME,
    command: process.execPath,
    args: [getExecutablePath("pedelec"), "mcp", "--thread-id", threadId],
    env: [
      { name: "PEDELEC_HOME", value: home },
      // The host's config file could name another service, and a relative path would resolve in the Workspace.
      { name: "PEDELEC_CONFIG", value: "" },
    ],
  };
}

/** Whether another Codex process has the session open, which is temporary. */
function isSessionLocked({ data }: acp.RequestError): boolean {
  return (data as { reason?: unknown } | null | undefined)?.reason === "thread_active_writer";
}

function isAuthRequired(error: unknown): boolean {
  return error instanceof acp.RequestError && error.code === AUTH_REQUIRED_CODE;
}
