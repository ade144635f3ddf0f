import type { ErrorData } from "./errors.ts";
import type { MountedModule } from "./modules.ts";
import type { ModelOptions, PedelecSessionUsage, Provider, ProviderCommand, ProviderInfo } from "./provider.ts";
import type { Job, Limits, NetworkOptions, RunHooks, RunOutcome, RunRecord } from "./run.ts";
import type { ToolHandler, TurnInfo } from "./tool-handler.ts";

/** The Service's methods for Threads. Requests are plain data, which the Service validates. */
export interface ThreadService {
  createThread(request: ThreadRequest): Promise<ThreadInfo>;
  /** Also finds a Thread that an earlier process stored in the state directory. */
  getThread(threadId: string): Promise<ThreadInfo>;
  listThreads(): Promise<ThreadSummary[]>;
  /** Sends the Thread's events to `client`, and the calls of the tools that it names. Resolves to a disposer. */
  attachThread(threadId: string, client: ThreadClient): Promise<() => void>;
  /** Cancels its runs and stops its provider. */
  endThread(threadId: string): Promise<void>;
  resumeThread(threadId: string): Promise<void>;
  /** Supplies values for secrets that the Thread was created with. They are kept in memory only. */
  setThreadSecrets(threadId: string, secrets: NonNullable<NetworkOptions["secrets"]>): Promise<void>;
  /** Removes the Thread, and its Workspace if that is a managed one. */
  deleteThread(threadId: string): Promise<void>;
  /** Resolves when the provider's turn ends. */
  sendText(threadId: string, text: string): Promise<void>;
  /** Starts the Thread's provider, without sending a prompt. */
  prepareThread(threadId: string): Promise<void>;
  /** Cancels the Thread's turn, if it has one, and its runs. Resolves when they have ended. */
  stopTurn(threadId: string): Promise<void>;
  listProviders(): Promise<ProviderInfo[]>;
  runInThread(request: AgentRunRequest, hooks: RunHooks): Promise<RunOutcome>;
  /** The `index.d.ts` of one of the Thread's modules, or of `pedelec:tools`. */
  moduleTypes(threadId: string, name: string): Promise<string>;
  /** Takes and returns JSON text, with "" for `undefined`. */
  callTool(threadId: string, name: string, args: string, signal?: AbortSignal): Promise<string>;
}

export type SessionStatus = "idle" | "running" | "waiting_tool_result" | "ended" | "error";

export type { Provider, ProviderCommand };

export type JsonSchema = Record<string, unknown>;

export type ToolSchemaName = "argsSchema" | "resultSchema";

/** A tool without its handler. */
export interface ToolSpec {
  name: string;
  /** What the tool does. The Agent reads it. */
  description: string;
  argsSchema: JsonSchema;
  resultSchema?: JsonSchema;
  /** The schemas that only describe a Standard Schema, which the handler's process enforces. */
  standardSchemas?: ToolSchemaName[];
  timeoutMs?: number;
  /** The handler is the service's own, from its `mcpServers`. A request cannot set it. */
  providedByService?: true;
}

/** Tools, with the function that dispatches to their handlers. */
export interface Toolset {
  specs: readonly ToolSpec[];
  handler: ToolHandler;
}

export interface ThreadModule extends MountedModule {
  types: string;
  description: string;
  usage: string;
  preferStdinExecution?: boolean;
}

export interface ThreadRequest extends NetworkOptions, ModelOptions {
  /** As returned by `openWorkspace`. Without one, the Thread gets a managed Workspace. */
  workspace?: string;
  provider?: Provider;
  guidance?: string;
  tools?: readonly ToolSpec[];
  /** See `RunRequest.omitServiceTools`. */
  omitServiceTools?: boolean;
  modules?: readonly ThreadModule[];
  limits?: Partial<Limits>;
  env?: Readonly<Record<string, string>>;
  runtimeFullAccess?: boolean;
}

/** What an Agent needs to know to use its runtime. No shell syntax appears in it. */
export interface HostContext {
  workspacePath: string;
  runFileCommand: string;
  runStdinCommand: string;
  guidance: string;
  modules: {
    name: string;
    description: string;
    usage: string;
    /** The Workspace-relative path of its `index.d.ts`. */
    types: string;
    preferredExecution?: "stdin";
  }[];
  tools: ToolSpec[];
}

export interface ThreadSummary {
  threadId: string;
  /** The absolute path, also of a managed Workspace. */
  workspace: string;
  managed: boolean;
  status: SessionStatus;
  /** ISO 8601. */
  createdAt: string;
}

export interface ThreadInfo extends ThreadSummary {
  hostContext: HostContext;
  hostContextText: string;
  usage: PedelecSessionUsage;
  /** The provider's preset name or command, or "" if there is none. */
  provider: string;
  /** The part of `hostContextText` that says what scripts can access. It names no command. */
  accessText: string;
}

export type ThreadEvent =
  | { type: "chat" | "chatDelta"; text: string }
  | { type: "status"; status: SessionStatus; usage?: PedelecSessionUsage }
  | { type: "error"; error: ErrorData }
  | { type: "ended" }
  | { type: "run"; record: RunRecord };

/** An action that a provider requests permission for. */
export interface PermissionRequest {
  title: string;
  /** The Agent Client Protocol's kind of tool call, such as `execute` or `edit`. */
  kind?: string;
  input?: unknown;
  /** The files that the provider says the action accesses. */
  paths: string[];
  /** Whether it would be granted without `onPermission`: a call of this runtime, or an edit in the Workspace. */
  isGrantedByDefault: boolean;
}

/** The application's side of a Thread. */
export interface ThreadClient {
  /** Must not throw. */
  onEvent(event: ThreadEvent & { turn?: TurnInfo }): void;
  /** The names of the tools that it has handlers for. */
  tools: readonly string[];
  callTool: ToolHandler;
  /** Without it, a request's `isGrantedByDefault` applies. */
  askPermission?(request: PermissionRequest): Promise<boolean>;
}

/** An Agent's run has either a `script` or the `path` of one, from the Workspace's root. */
export interface AgentRunRequest extends Pick<Job, "input" | "resolveOnFailure" | "traceContext"> {
  threadId: string;
  script?: string;
  path?: string;
  /** Restricts the run to those of the Thread's hosts that are also in this list. */
  maxAllowNet?: readonly string[];
  args?: readonly string[];
  /** A limit above the Thread's is lowered to it. */
  options?: ThreadRunSettings;
}

/** The run options that one run of a Thread may set. None widens what the Thread allows. */
export type ThreadRunSettings = Partial<Limits> &
  Partial<Pick<Job, "args" | "queueTimeoutMs" | "readOnly" | "dedicated" | "reuse" | "check">> &
  Pick<Job, "stdin" | "format" | "labels" | "trackChanges">;
