import { Readable, Writable } from "node:stream";
import * as acp from "@agentclientprotocol/sdk";
import { PedelecError } from "../../core/errors.ts";
import { isWithin } from "../../core/paths.ts";
import { raceAbort } from "./abort.ts";
import { parseFailureUpdate, parseSessionFailure } from "./failures.ts";
import { type AcpSession, discardConversation, getProviderKey, openSession } from "./open-session.ts";
import type { ProviderOptions } from "./options.ts";
import { PermissionResponder } from "./permissions.ts";
import { resolveProvider } from "./presets.ts";
import { ProviderProcess } from "./process.ts";
import type { ResolvedProvider } from "./resolved-provider.ts";

const STARTUP_TIMEOUT_MS = 60_000;
const IDLE_TIMEOUT_MS = 600_000;
const CANCEL_TIMEOUT_MS = 10_000;
/** How often one turn is continued after the provider has cancelled it because a request was denied. */
const MAX_CONTINUATIONS = 3;
/** Providers execute such a prompt as one of their own commands, such as `/plugin install`, without asking. */
const COMMAND_PATTERN = /^\s*[/$!]/;

/** `usage` is not yet in the stable protocol. It counts one prompt. */
type PromptResponse = acp.PromptResponse & { usage?: { totalTokens?: unknown } | null };

/** One provider process and its one ACP session. Any failure but that of a prompt ends both. */
export class Conversation {
  readonly #options: ProviderOptions;
  readonly #provider: ResolvedProvider;
  readonly #process: ProviderProcess;
  readonly #connection: acp.ClientConnection;
  readonly #permissions: PermissionResponder;
  #sessionPromise: Promise<AcpSession> | undefined;
  /** Until it is set, updates are a replay of the stored conversation. */
  #isSessionOpen = false;
  #turnSignal: AbortSignal | undefined;
  #message = "";
  #messageId: string | undefined;
  #idleTimer: NodeJS.Timeout | undefined;
  #stopReason: string | undefined;

  constructor(options: ProviderOptions) {
    const provider = resolveProvider(options.provider);
    if (provider.requiresFullAccess && !options.fullAccess) {
      const command = JSON.stringify({ command: provider.command, args: provider.args });
      throw new Error(
        `${provider.name} may read any file of the user, and execute commands from the Workspace's settings. ` +
          `To accept that, set runtimeFullAccess, or set provider to ${command}.`,
      );
    }
    if (provider.readsWorkspace && isWithin(options.workspace, options.home)) {
      throw new Error(
        "the Workspace contains the state directory, which it could read. Set home to a path outside it.",
      );
    }
    this.#options = options;
    this.#provider = provider;
    this.#permissions = new PermissionResponder(options, provider);
    this.#process = new ProviderProcess(provider, options);
    const { stdin, stdout } = this.#process.child;
    this.#connection = acp
      .client({ name: "pedelec-runtime" })
      .onNotification("session/update", ({ params }) => this.#handleUpdate(params.update))
      .onRequest("session/request_permission", ({ params }) =>
        this.#permissions.respond(params, this.#turnSignal).finally(() => this.#idleTimer?.refresh()),
      )
      .connect(acp.ndJsonStream(Writable.toWeb(stdin), Readable.toWeb(stdout) as ReadableStream<Uint8Array>));
    void this.#process.exitDescription.then(() => this.#connection.close());
    void this.#connection.closed.then(() => this.#process.stop());
  }

  get isClosed(): boolean {
    return this.#connection.signal.aborted;
  }

  /** Opens the session. Concurrent and later calls share the result. */
  open(): Promise<AcpSession> {
    this.#sessionPromise ??= this.#openSession();
    return this.#sessionPromise;
  }

  /** If `signal` aborts, it rejects with `signal.reason` once the provider has cancelled the turn. */
  async runTurn(text: string, signal: AbortSignal): Promise<void> {
    const session = await raceAbort(this.open(), signal);
    let cancelTimer: NodeJS.Timeout | undefined;
    const cancelTurn = (): void => {
      this.#connection.agent.notify("session/cancel", { sessionId: session.sessionId }).catch(() => {});
      cancelTimer = setTimeout(() => this.stop("did not cancel the turn, and was stopped"), CANCEL_TIMEOUT_MS);
    };
    signal.addEventListener("abort", cancelTurn);
    this.#turnSignal = signal;
    this.#startIdleTimer(IDLE_TIMEOUT_MS);
    try {
      await this.#promptUntilEnd(session, COMMAND_PATTERN.test(text) ? `User message:\n${text}` : text, signal);
    } catch (cause) {
      const failure = await this.#createFailure(cause);
      throw signal.aborted ? signal.reason : failure;
    } finally {
      signal.removeEventListener("abort", cancelTurn);
      this.#turnSignal = undefined;
      clearTimeout(cancelTimer);
      this.#stopIdleTimer();
    }
  }

  async stop(reason: string): Promise<void> {
    this.#stopReason ??= reason;
    this.#connection.close();
    await this.#process.stop();
  }

  async #openSession(): Promise<AcpSession> {
    this.#startIdleTimer(STARTUP_TIMEOUT_MS);
    try {
      await this.#provider.writeSessionFiles?.(this.#provider, this.#options, this.#connection.signal);
      const session = await openSession(this.#connection.agent, this.#provider, this.#options);
      await drainNotifications();
      this.#isSessionOpen = true;
      return session;
    } catch (cause) {
      throw await this.#createFailure(cause);
    } finally {
      this.#stopIdleTimer();
    }
  }

  async #promptUntilEnd(session: AcpSession, text: string, signal: AbortSignal): Promise<void> {
    for (let continuationCount = 0; ; continuationCount++) {
      const { stopReason, _meta, denial } = await this.#sendPrompt(session, text, signal);
      const failure = parseSessionFailure(_meta);
      if (failure && this.#provider.lostSessionPattern?.test(failure.message)) {
        // `#createFailure` then stops the process.
        this.#isSessionOpen = false;
        throw await discardConversation(this.#options, failure);
      }
      if (failure && !failure.willRetry) throw new Error(failure.message);
      if (stopReason === "end_turn") return;
      if (stopReason !== "cancelled" || denial === undefined)
        throw new Error(`it ended the turn early (${stopReason})`);
      // For some of Codex's requests, the only option that denies also cancels the turn.
      if (continuationCount === MAX_CONTINUATIONS) throw new Error(`it ended the turn when denied ${denial}`);
      text = `Permission was denied for ${denial}. Continue without it, or explain why you cannot.`;
    }
  }

  async #sendPrompt(
    session: AcpSession,
    text: string,
    signal: AbortSignal,
  ): Promise<PromptResponse & { denial?: string }> {
    const { sessionId, hasHistory, preamble } = session;
    const { updateConversation } = this.#options;
    if (!hasHistory) await updateConversation({ providerKey: getProviderKey(this.#options), sessionId, hasHistory });
    signal.throwIfAborted();
    const texts = hasHistory || preamble === undefined ? [text] : [preamble, text];
    const prompt = texts.map((text) => ({ type: "text" as const, text }));
    const [result] = await Promise.allSettled([
      this.#connection.agent.request<PromptResponse>("session/prompt", { sessionId, prompt }),
    ]);
    await drainNotifications();
    this.#flushMessage();
    const { denial, hasToolCalls } = this.#permissions.endPrompt();
    const response = result.status === "fulfilled" ? result.value : undefined;
    session.hasHistory ||= isPromptRetained(response, hasToolCalls);
    await this.#saveProgress(session, response?.usage);
    if (result.status === "rejected") throw result.reason;
    return { ...result.value, denial };
  }

  async #saveProgress(session: AcpSession, usage: PromptResponse["usage"]): Promise<void> {
    const { loadConversation, updateConversation } = this.#options;
    const tokenCount = this.#provider.hasPartialUsage ? undefined : usage?.totalTokens;
    let { totalTokens } = loadConversation();
    if (typeof tokenCount === "number" && tokenCount >= 0) totalTokens = (totalTokens ?? 0) + tokenCount;
    await updateConversation({ hasHistory: session.hasHistory, totalTokens });
  }

  #startIdleTimer(defaultTimeoutMs: number): void {
    const timeoutMs = this.#options.idleTimeoutMs ?? defaultTimeoutMs;
    this.#idleTimer = setTimeout(() => {
      const isWaiting = this.#permissions.pendingCount > 0 || this.#options.hasActiveOperations();
      if (isWaiting && this.#isSessionOpen) this.#idleTimer?.refresh();
      else void this.stop(`sent nothing for ${timeoutMs} ms, and was stopped`);
    }, timeoutMs);
  }

  #stopIdleTimer(): void {
    clearTimeout(this.#idleTimer);
    this.#idleTimer = undefined;
  }

  async #createFailure(cause: unknown): Promise<PedelecError> {
    let problem: string;
    if (this.isClosed) {
      const exitDescription = await this.#process.stop();
      const { reason } = this.#connection.signal;
      const isTooLarge = reason instanceof acp.MessageTooLargeError;
      problem =
        this.#stopReason ??
        (isTooLarge ? `sent a message of over ${reason.maxMessageBytes} bytes, and was stopped` : exitDescription);
    } else {
      const { message, data } = cause as acp.RequestError;
      problem = `failed: ${message.replace(/\.$/, "")}${data === undefined ? "" : ` ${JSON.stringify(data)}`}`;
      if (!this.#isSessionOpen) await this.stop(problem);
    }
    if (cause instanceof PedelecError) return cause;
    const stderr = this.#process.stderrTail.trim();
    const message = `${this.#describeProblem(problem)}.`;
    return new PedelecError("PROVIDER_FAILED", stderr ? `${message} Its stderr ended with:\n${stderr}` : message, {
      details: { stderr },
      cause,
    });
  }

  #describeProblem(problem: string): string {
    return `The provider ${JSON.stringify(this.#provider.command)} ${problem}`;
  }

  #handleUpdate(update: acp.SessionUpdate): void {
    this.#idleTimer?.refresh();
    if (!this.#isSessionOpen) return;
    const failure = parseFailureUpdate(update, this.#provider);
    if (failure) {
      const [code, verb] = failure.willRetry
        ? (["PROVIDER_RETRYING", "is retrying"] as const)
        : (["PROVIDER_FAILED", "reported an error"] as const);
      const message = this.#describeProblem(`${verb}: ${failure.message}`);
      this.#options.onEvent({ type: "error", error: { code, message } });
    } else if (update.sessionUpdate === "agent_message_chunk") {
      this.#appendChunk(update);
    } else if (update.sessionUpdate === "tool_call" || update.sessionUpdate === "tool_call_update") {
      if (update.sessionUpdate === "tool_call") this.#flushMessage();
      this.#permissions.mergeToolCall(update);
    }
  }

  #appendChunk({ content, messageId, _meta }: acp.ContentChunk): void {
    if (content.type !== "text") return;
    // Gemini restarts a message whose stream was interrupted.
    if (_meta?.reset === true) this.#message = "";
    if (messageId && messageId !== this.#messageId) {
      this.#flushMessage();
      this.#messageId = messageId;
    }
    this.#message += content.text;
    this.#options.onEvent({ type: "chatDelta", text: content.text });
  }

  #flushMessage(): void {
    const text = this.#message;
    this.#message = "";
    if (text) this.#options.onEvent({ type: "chat", text });
  }
}

/**
 * Whether the provider has kept a prompt in its history. The protocol drops a refused prompt. Gemini also drops a
 * cancelled one, and one whose first model request failed. If in doubt the result is false, which repeats the preamble.
 */
function isPromptRetained(response: PromptResponse | undefined, hasToolCalls: boolean): boolean {
  return response ? response.stopReason !== "refusal" && response.stopReason !== "cancelled" : hasToolCalls;
}

/** The SDK delivers a response before the notifications that immediately preceded it. */
function drainNotifications(): Promise<void> {
  return new Promise((resolve) => setImmediate(resolve));
}
