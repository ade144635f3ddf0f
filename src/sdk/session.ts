import { type FileContents, type ReadFormat, serializeCallInput } from "../core/contents.ts";
import { PedelecError } from "../core/errors.ts";
import { parseJsonText } from "../core/json-text.ts";
import type { PedelecSessionUsage } from "../core/provider.ts";
import type { RunHooks, RunOutcome, RunRecord } from "../core/run.ts";
import type { RunRequest, Service } from "../core/service.ts";
import type { HostContext, SessionStatus, ThreadInfo, ThreadRunSettings } from "../core/threads.ts";
import { type Asset, type AssetPath, listAssets, readAsset, uploadAsset } from "./assets.ts";
import type {
  ChatDeltaEventContext,
  ChatEventContext,
  EndedEventContext,
  ErrorEventContext,
  StatusEventContext,
} from "./event-context.ts";
import { type RunOptions, runWithInput, type ScriptOptions, type ScriptResult, submitRun } from "./run.ts";
import { SessionClient } from "./session-client.ts";
import type { ResumeOptions } from "./session-input.ts";
import { type FallbackToolHandler, SessionTools, type ToolSpecificHandler } from "./session-tools.ts";

type SessionOptionName = keyof ThreadRunSettings | "signal" | "onStdout" | "onStderr";

/** The options of `session.call`. A limit above the Session's is lowered to it. */
export type SessionCallOptions = Pick<RunOptions, SessionOptionName>;

/** The options of `session.run`. A limit above the Session's is lowered to it. */
export type SessionRunOptions = Pick<ScriptOptions, Exclude<SessionOptionName, "reuse"> | "input">;

/** The implementation of `PedelecSession`. Each `on…` method returns a function that removes the listener. */
export class SessionHandle<Workspace, ToolName extends string = string> {
  /** The Thread's id. Treat it as a secret, because it is enough to run scripts in the Thread. */
  readonly sessionId: string;
  /** The Workspace in which the Agent's scripts run. */
  readonly workspace: Workspace;
  /** The commands, modules and tools that an Agent needs to know in order to use its runtime. */
  readonly hostContext: HostContext;
  /** `hostContext` as text for a system prompt. */
  readonly hostContextText: string;
  /** The provider's preset name or command, or "" if the Session has no provider. */
  readonly provider: string;
  /** The Thread's creation time, in milliseconds since the Unix epoch. */
  readonly sessionCreatedAt: number;
  /** The token usage of the Thread's turns. It is updated as each turn ends. */
  readonly usage: Readonly<PedelecSessionUsage>;
  readonly #service: Service;
  readonly #tools: SessionTools;
  readonly #workspacePath: string;
  readonly #client: SessionClient;
  readonly #detach: () => void;

  static async attach<Workspace>(
    service: Service,
    { threadId, provider, createdAt, hostContext }: ThreadInfo,
    handlers: ResumeOptions,
    getWorkspace: (info: ThreadInfo) => Workspace,
  ): Promise<SessionHandle<Workspace>> {
    const identity = { sessionId: threadId, provider, sessionCreatedAt: Date.parse(createdAt) };
    const tools = new SessionTools(service, identity, hostContext.tools, handlers.tools ?? []);
    const client = new SessionClient(identity, tools, handlers);
    // Attach before reading the status, so that no status change is missed.
    const detach = await service.attachThread(threadId, client);
    try {
      const info = await service.getThread(threadId);
      return new SessionHandle(service, client, tools, detach, info, getWorkspace(info));
    } catch (error) {
      detach();
      throw error;
    }
  }

  private constructor(
    service: Service,
    client: SessionClient,
    tools: SessionTools,
    detach: () => void,
    info: ThreadInfo,
    workspace: Workspace,
  ) {
    this.#service = service;
    this.#client = client;
    this.#detach = detach;
    this.#tools = tools;
    this.#workspacePath = info.workspace;
    client.lastStatus ??= info.status;
    this.provider = info.provider;
    this.usage = Object.assign(client.usage, info.usage);
    this.sessionCreatedAt = Date.parse(info.createdAt);
    this.sessionId = info.threadId;
    this.workspace = workspace;
    this.hostContext = info.hostContext;
    this.hostContextText = info.hostContextText;
  }

  /** Returns the Thread's most recently reported status, without sending a request. */
  getStatus(): SessionStatus {
    return this.#client.lastStatus as SessionStatus;
  }

  /**
   * Sends a prompt to the provider, and resolves when the provider's turn ends.
   *
   * @throws {PedelecError} `SESSION_BUSY` if a turn is in progress, `THREAD_ENDED` if the Thread has ended,
   * `TURN_INTERRUPTED` after `stop`, or `PROVIDER_FAILED` if there is no provider or it fails.
   * @example
   * ```ts
   * session.onChatDelta((text) => process.stdout.write(text));
   * await session.sendText("Summarize sales.csv.");
   * ```
   */
  sendText(text: string): Promise<void> {
    return this.#service.sendText(this.sessionId, text);
  }

  /**
   * Starts the provider, so that the first `sendText` does not wait for that. It is optional, and sends no prompt.
   *
   * @throws {PedelecError} The errors of `sendText`.
   */
  prepare(): Promise<void> {
    return this.#service.prepareThread(this.sessionId);
  }

  /**
   * Cancels the turn in progress, if any, and the Thread's runs and tool calls. The turn's `sendText` rejects with
   * `TURN_INTERRUPTED`. The conversation is kept, and no file is restored. Resolves when the turn has ended.
   *
   * @throws {PedelecError} `THREAD_ENDED` if the Thread has ended.
   */
  stop(): Promise<void> {
    return this.#service.stopTurn(this.sessionId);
  }

  /**
   * Runs a script as the Agent would, with the Thread's modules, tools and limits. Otherwise it is `workspace.run`.
   *
   * @throws {PedelecError} `THREAD_ENDED` if the Thread has ended, and the errors of `workspace.run`.
   * @example
   * ```ts
   * const { stdout } = await session.run(`import { tools } from "pedelec:tools"; console.log(await tools.now());`);
   * ```
   */
  run<Value = unknown>(script: string, options?: SessionRunOptions): Promise<ScriptResult<Value>> {
    return runWithInput(options, (call, runOptions) => this.#submitRun({ script, ...call }, runOptions));
  }

  /**
   * Calls a script's default export as `workspace.call` does, with the Thread's modules, tools and limits.
   *
   * @throws {PedelecError} `THREAD_ENDED` if the Thread has ended, and the errors of `workspace.call`.
   */
  async call<Result = unknown>(script: string, input?: unknown, options?: SessionCallOptions): Promise<Result> {
    const { value } = await this.#submitRun({ script, input: serializeCallInput(input) }, options);
    return parseJsonText(value) as Result;
  }

  /** Cancels the Agent's runs and stops the provider. The Thread and its files are kept. It is idempotent. */
  end(): Promise<void> {
    return this.#service.endThread(this.sessionId);
  }

  /**
   * Reactivates an ended Thread, with the modules and the mode that it was created with. It is idempotent.
   *
   * @throws {PedelecError} `THREAD_NOT_FOUND` if the Thread has been deleted.
   */
  resume(): Promise<void> {
    return this.#service.resumeThread(this.sessionId);
  }

  /** Ends and deletes the Thread. A managed Workspace is deleted too, with its files. */
  async delete(): Promise<void> {
    await this.#service.deleteThread(this.sessionId);
    this.#detach();
    this.#tools.detach();
  }

  /**
   * Writes a file of at most 100 MiB to the Workspace's asset directory, and resolves to its asset path.
   *
   * @param targetPath - The default is a unique path that ends with the name of a `File`.
   * @throws {PedelecError} `THREAD_ENDED` if the Thread has ended, and the errors of `workspace.uploadFile`.
   */
  async uploadAsset(file: FileContents, targetPath?: AssetPath): Promise<AssetPath> {
    return uploadAsset(this.#service, this.#getAssetWorkspace(), file, targetPath);
  }

  /**
   * Lists the assets that the application or an Agent wrote, recursively and newest first.
   *
   * @throws {PedelecError} `THREAD_ENDED` if the Thread has ended.
   */
  async listAssets(): Promise<Asset[]> {
    return listAssets(this.#service, this.#getAssetWorkspace());
  }

  /**
   * Reads an asset as `workspace.readFile` reads a file.
   *
   * @throws {PedelecError} `THREAD_ENDED` if the Thread has ended, and the errors of `workspace.readFile`.
   */
  readAsset(path: AssetPath, format?: "text"): Promise<string>;
  readAsset<Value = unknown>(path: AssetPath, format: "json"): Promise<Value>;
  readAsset(path: AssetPath, format: "file"): Promise<File>;
  async readAsset(path: AssetPath, format: ReadFormat = "text"): Promise<unknown> {
    return readAsset(this.#service, this.#getAssetWorkspace(), path, format);
  }

  /** Handles the calls of every tool that has neither a named nor an inline handler. It replaces an earlier fallback. */
  onTool(handler: FallbackToolHandler<ToolName>): () => void;
  /**
   * Handles the calls of one tool, in place of its inline handler or an earlier named one.
   *
   * @throws {PedelecError} `INVALID_INPUT` if the Session has no tool `toolName`.
   * @example
   * ```ts
   * session.onTool("price", ({ part }: { part: string }) => prices.get(part));
   * ```
   */
  onTool<Args = unknown, Result = unknown>(toolName: ToolName, handler: ToolSpecificHandler<Args, Result>): () => void;
  onTool(nameOrHandler: string | FallbackToolHandler<ToolName>, handler?: ToolSpecificHandler): () => void {
    return typeof nameOrHandler === "string"
      ? this.#tools.addNamedHandler(nameOrHandler, handler as ToolSpecificHandler)
      : this.#tools.addFallbackHandler(nameOrHandler as FallbackToolHandler);
  }

  /** Calls `listener` with each complete message from the Agent. */
  onChat(listener: (text: string, context: ChatEventContext) => void): () => void {
    return this.#client.chat.add(listener);
  }

  /** Calls `listener` with each chunk of a message as it arrives. */
  onChatDelta(listener: (text: string, context: ChatDeltaEventContext) => void): () => void {
    return this.#client.chatDelta.add(listener);
  }

  /** Calls `listener` each time that the Thread's status changes. */
  onStatus(listener: (status: SessionStatus, context: StatusEventContext) => void): () => void {
    return this.#client.status.add(listener);
  }

  /** Calls `listener` when a turn fails, which also rejects `sendText`, or when the service rejects a reconnection. */
  onError(listener: (error: PedelecError, context: ErrorEventContext) => void): () => void {
    return this.#client.error.add(listener);
  }

  /** Calls `listener` when the Thread ends. */
  onEnded(listener: (context: EndedEventContext) => void): () => void {
    return this.#client.ended.add(listener);
  }

  /** Calls `listener` as each of the Agent's runs ends. */
  onRun(listener: (record: RunRecord) => void): () => void {
    return this.#client.run.add(listener);
  }

  #getAssetWorkspace(): string {
    if (this.getStatus() !== "ended") return this.#workspacePath;
    throw new PedelecError("THREAD_ENDED", "The Thread has ended. Resume it, or use session.workspace's file methods.");
  }

  #submitRun(request: Omit<RunRequest, "workspace">, runOptions: RunOptions | undefined): Promise<RunOutcome> {
    const send = async (fullRequest: RunRequest, hooks: RunHooks, modules: unknown): Promise<RunOutcome> => {
      const { script, input, resolveOnFailure, tools, options } = fullRequest;
      if (tools || modules !== undefined) {
        const field = tools ? "options.tools" : "options.runtimeModules";
        const message = `A Session's run takes no ${field}. Pass them to createSession, in skills.`;
        throw new PedelecError("INVALID_INPUT", message, { details: { field } });
      }
      return this.#service.runInThread({ threadId: this.sessionId, script, input, resolveOnFailure, options }, hooks);
    };
    return submitRun({ send }, { ...request, workspace: "" }, runOptions);
  }
}
