import { randomUUID } from "node:crypto";
import { PedelecError } from "../core/errors.ts";
import type { MountedModule } from "../core/modules.ts";
import type { PedelecSessionUsage } from "../core/provider.ts";
import type { Provider, SessionStatus, ThreadClient, ThreadEvent } from "../core/threads.ts";
import type { ToolCallContext, TurnInfo } from "../core/tool-handler.ts";
import { formatHostContext } from "./host-context.ts";
import { ActiveOperations } from "./operations.ts";
import type { ProviderOptions } from "./provider/options.ts";
import { createThreadEndedError, getUsage, type ThreadRecord } from "./record.ts";
import { ThreadSecrets } from "./secrets.ts";
import type { Snapshot } from "./snapshots.ts";
import type { ThreadStore } from "./store.ts";
import { performToolCall, type ToolResources } from "./tools.ts";
import { TurnRunner } from "./turns.ts";

/** Each event is sent to every client. */
const MAX_CLIENTS = 10_000;

/** A Thread's in-memory state in this process: its clients, its active operations and its provider. */
export class Thread {
  readonly operations: ActiveOperations = new ActiveOperations();
  readonly secrets: ThreadSecrets;
  /** The store's stamp of the record that was last read. */
  stamp: string;
  readonly toolResources: ToolResources;
  readonly #store: ThreadStore;
  readonly #turns = new TurnRunner(() => this.#emitStatusChange());
  #record: ThreadRecord;
  /** Newest first: a later handle's handlers replace an earlier one's. */
  #clients: ThreadClient[] = [];
  #mountedModules: MountedModule[] | undefined;
  /** Strong references, which keep the snapshots in the store's weak cache for other Threads. */
  readonly #snapshots = new Set<Snapshot>();
  #pendingToolCallCount = 0;
  #currentTurn: TurnInfo | undefined;
  /** Set once a turn in this process has updated the conversation. */
  #usage: PedelecSessionUsage | undefined;
  #lastEmittedStatus: SessionStatus;
  #stopped: Promise<unknown> = Promise.resolve();

  constructor(store: ThreadStore, record: ThreadRecord, stamp: string, toolResources: ToolResources) {
    this.toolResources = toolResources;
    this.#store = store;
    this.#record = record;
    this.stamp = stamp;
    this.secrets = new ThreadSecrets(record.secretHosts);
    this.#lastEmittedStatus = this.status;
  }

  get record(): ThreadRecord {
    return this.#record;
  }

  get status(): SessionStatus {
    if (this.#record.ended) return "ended";
    return this.#pendingToolCallCount > 0 ? "waiting_tool_result" : this.#turns.state;
  }

  /** Resolves when everything that the last `stop` cancelled has settled. */
  get stopped(): Promise<unknown> {
    return this.#stopped;
  }

  get modules(): readonly MountedModule[] {
    this.#mountedModules ??= this.#record.modules.map(({ name, hash }) => {
      const snapshot = this.#store.loadSnapshot(this.#record.threadId, hash);
      this.#snapshots.add(snapshot);
      return { name, hash, code: snapshot.text };
    });
    return this.#mountedModules;
  }

  /** The modules with their declarations, for a type check. */
  loadTypedModules(): MountedModule[] {
    const { threadId, modules } = this.#record;
    return modules.map(({ typesHash }, index) => ({
      ...(this.modules[index] as MountedModule),
      types: this.#store.loadSnapshot(threadId, typesHash).text,
    }));
  }

  /** Applies an end or a resume, made by this process or another. */
  setEnded(ended: boolean): void {
    if (ended === this.#record.ended) return;
    this.#record = { ...this.#record, ended };
    if (ended) this.stop("the Thread was ended", createThreadEndedError());
    this.#emitStatusChange();
    if (ended) this.emit({ type: "ended" });
  }

  stop(reason: string, turnError: PedelecError): void {
    this.#mountedModules = undefined;
    this.#snapshots.clear();
    const stopping = [this.#stopped, this.operations.cancelAll(reason), this.#turns.close(turnError)];
    this.#stopped = Promise.allSettled(stopping).then(() => {});
  }

  attach(client: ThreadClient): () => void {
    if (this.#clients.length >= MAX_CLIENTS)
      throw new PedelecError("QUEUE_FULL", `The Thread has ${MAX_CLIENTS} Sessions attached, which is its limit.`);
    this.#clients = [client, ...this.#clients];
    return () => {
      this.#clients = this.#clients.filter((other) => other !== client);
    };
  }

  emit(event: ThreadEvent): void {
    const eventWithTurn = this.#currentTurn ? { ...event, turn: this.#currentTurn } : event;
    for (const client of this.#clients) client.onEvent(eventWithTurn);
  }

  async sendText(text: string, stateDirectory: string, defaultProvider: Provider | undefined): Promise<void> {
    const options = this.#createProviderOptions(stateDirectory, defaultProvider);
    await this.#trackTurn("user", () => this.#turns.send(text, options));
  }

  async prepare(stateDirectory: string, defaultProvider: Provider | undefined): Promise<void> {
    const options = this.#createProviderOptions(stateDirectory, defaultProvider);
    await this.#trackTurn("prepare", () => this.#turns.prepare(options));
  }

  async stopTurn(): Promise<void> {
    if (this.#turns.state !== "running") return;
    const reason = "the turn was stopped";
    // A provider may wait for its tool calls before it confirms, and may start one more meanwhile.
    await Promise.all([this.#turns.interrupt(), this.operations.cancelAll(reason)]);
    if (this.#turns.state !== "running") await this.operations.cancelAll(reason);
  }

  /** Takes and returns JSON text. `runContext` is absent for a call that no script made. */
  callTool(name: string, args: string, signal?: AbortSignal, runContext?: ToolCallContext): Promise<string> {
    const { threadId, workspace, tools } = this.#record;
    const client = this.#clients.find((client) => client.tools.includes(name));
    return this.operations.track(signal, (controller) =>
      performToolCall(this.toolResources, {
        tools,
        name,
        args,
        context: { ...(runContext ?? { sessionId: threadId, workspace, labels: {} }), ...this.#currentTurn },
        controller,
        handler: client?.callTool.bind(client),
        onHandlerCountChange: (change) => this.#adjustToolCallCount(change),
      }),
    );
  }

  #createProviderOptions(stateDirectory: string, defaultProvider: Provider | undefined): ProviderOptions {
    const { threadId, workspace, fullAccess, provider = defaultProvider, model, effort } = this.#record;
    if (provider === undefined) {
      const message =
        "The Session has no provider. Give one to createSession or the client, or drive an Agent yourself with hostContextText.";
      throw new PedelecError("PROVIDER_FAILED", message);
    }
    return {
      provider,
      model,
      effort,
      workspace,
      threadId,
      fullAccess,
      home: stateDirectory,
      formatHostContext: (route) => formatHostContext(this.#record, route),
      onEvent: (event) => this.emit(event),
      askPermission: (request) => this.#clients.find((client) => client.askPermission)?.askPermission?.(request),
      hasActiveOperations: () => this.operations.size > 0,
      loadConversation: () => this.#store.readConversation(threadId),
      updateConversation: async (changes) => {
        const conversation = { ...this.#store.readConversation(threadId), ...changes };
        await this.#store.writeConversation(threadId, conversation);
        this.#usage = getUsage(conversation);
      },
    };
  }

  /** Adds a new turn's fields to events and tool calls until `operation` settles, unless a turn is in progress. */
  async #trackTurn(turnKind: TurnInfo["turnKind"], operation: () => Promise<void>): Promise<void> {
    const turn = { turnId: `turn_${randomUUID()}`, turnStartedAt: Date.now(), turnKind };
    if (this.#turns.state !== "running") this.#currentTurn = turn;
    try {
      await operation();
    } finally {
      if (this.#currentTurn === turn) this.#currentTurn = undefined;
    }
  }

  #adjustToolCallCount(change: 1 | -1): void {
    this.#pendingToolCallCount += change;
    this.#emitStatusChange();
  }

  #emitStatusChange(): void {
    const { status } = this;
    if (status === this.#lastEmittedStatus) return;
    this.#lastEmittedStatus = status;
    this.emit({ type: "status", status, ...(this.#usage && { usage: this.#usage }) });
  }
}
