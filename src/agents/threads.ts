import type { ByteBudget } from "../core/byte-budget.ts";
import { PedelecError } from "../core/errors.ts";
import type { Executor } from "../core/executor.ts";
import type { WorkspaceFiles } from "../core/service.ts";
import type { Provider, SessionStatus, ThreadInfo, ThreadRequest, ThreadSummary } from "../core/threads.ts";
import { flatMapInSlices } from "../core/time-slices.ts";
import { printToolDeclarations, TOOLS_MODULE_NAME } from "../core/tool-declarations.ts";
import { removeDeclaration, writeDeclaration } from "./declarations.ts";
import { createHostContext, describeAccess, formatHostContext } from "./host-context.ts";
import {
  createThreadEndedError,
  createThreadNotFoundError,
  getUsage,
  type ThreadRecord,
  toStateDirectoryError,
} from "./record.ts";
import { ThreadStore } from "./store.ts";
import { Thread } from "./thread.ts";
import { ToolSchemas } from "./tool-schemas.ts";
import { addServiceTools, type ToolResources } from "./tools.ts";

/** Keeps this process's Threads synchronized with their records, which other processes may change. */
export class Threads {
  readonly toolResources: ToolResources;
  readonly #store: ThreadStore;
  readonly #executor: Executor;
  readonly #files: WorkspaceFiles;
  readonly #loadedThreads = new Map<string, Thread>();
  /** The tail of each Thread's queue of changes, so that ends, resumes and deletes apply in the order requested. */
  readonly #pendingChanges = new Map<string, Promise<unknown>>();
  #unsubscribeFromRuns: (() => void) | undefined;

  constructor(stateDirectory: string, executor: Executor, files: WorkspaceFiles, byteBudget: ByteBudget) {
    this.toolResources = { schemas: new ToolSchemas(), byteBudget };
    this.#store = new ThreadStore(stateDirectory);
    this.#executor = executor;
    this.#files = files;
  }

  async create(request: ThreadRequest): Promise<string> {
    for (const tool of request.tools ?? []) await this.toolResources.schemas.compile(request.workspace ?? "", tool);
    const workspace = request.workspace === undefined ? undefined : await this.#files.openWorkspace(request.workspace);
    const record = await this.#store.create({
      ...request,
      workspace,
      tools: addServiceTools(this.toolResources, request),
    });
    try {
      for (const { name, types } of request.modules ?? []) await writeDeclaration(this.#files, record, name, types);
    } catch (error) {
      await this.delete(record.threadId);
      throw error;
    }
    if (request.secrets) this.get(record.threadId).secrets.update(request.secrets);
    return record.threadId;
  }

  /** Returns the Thread, reloading its record if that has changed. */
  get(threadId: string): Thread {
    const stamp = this.#store.readStamp(threadId);
    const loaded = this.#loadedThreads.get(threadId);
    if (stamp === undefined) {
      this.#loadedThreads.delete(threadId);
      loaded?.setEnded(true);
      throw createThreadNotFoundError(threadId);
    }
    if (loaded?.stamp === stamp) return loaded;
    const record = this.#store.read(threadId);
    const thread = loaded ?? new Thread(this.#store, record, stamp, this.toolResources);
    this.#loadedThreads.set(threadId, thread);
    thread.stamp = stamp;
    thread.setEnded(record.ended);
    // Subscribed lazily, so that a process without Threads calls no listener for each run.
    this.#unsubscribeFromRuns ??= this.#executor.onRun((record) => {
      if (record.threadId) this.#loadedThreads.get(record.threadId)?.emit({ type: "run", record });
    });
    return thread;
  }

  getActive(threadId: string): Thread {
    const thread = this.get(threadId);
    if (thread.record.ended) throw createThreadEndedError();
    return thread;
  }

  getInfo(threadId: string, defaultProvider?: Provider): ThreadInfo {
    const { record, status } = this.get(threadId);
    const { provider = defaultProvider ?? "" } = record;
    return {
      ...createSummary(record, status),
      hostContext: createHostContext(record),
      hostContextText: formatHostContext(record),
      usage: getUsage(this.#store.readConversation(threadId)),
      provider: typeof provider === "string" ? provider : provider.command,
      accessText: describeAccess(record),
    };
  }

  /** Oldest first. An unreadable record is skipped, and `get` reports its error. */
  async list(): Promise<ThreadSummary[]> {
    const ids = await this.#store.listIds().catch((error: unknown) => Promise.reject(toStateDirectoryError(error)));
    const summaries = await flatMapInSlices(ids, (threadId) => {
      try {
        return [this.#readSummary(threadId)];
      } catch {
        return [];
      }
    });
    return summaries.sort((a, b) => a.createdAt.localeCompare(b.createdAt));
  }

  getModuleTypes(threadId: string, name: string): string {
    const { modules, tools } = this.getActive(threadId).record;
    if (name === TOOLS_MODULE_NAME) return printToolDeclarations(tools);
    const module = modules.find((module) => module.name === name);
    if (module) return this.#store.loadSnapshot(threadId, module.typesHash).text;
    const hint =
      modules.length > 0 ? `Use one of: ${modules.map(({ name }) => name).join(", ")}.` : "It has no modules.";
    const message = `The Thread has no module ${JSON.stringify(name.slice(0, 128))}. ${hint}`;
    throw new PedelecError("INVALID_INPUT", message, { details: { field: "name" } });
  }

  end(threadId: string): Promise<void> {
    return this.#enqueueChange(threadId, async (thread) => {
      await this.#setEnded(thread, true);
      await thread.stopped;
    });
  }

  resume(threadId: string): Promise<void> {
    return this.#enqueueChange(threadId, async (thread) => {
      const { record } = thread;
      await this.#files.openWorkspace(record.workspace);
      for (const { name, typesHash } of record.modules) {
        const { text } = this.#store.loadSnapshot(threadId, typesHash);
        // Scripts can make the copy unwritable, which must not prevent a resume: `types` still prints the original.
        await writeDeclaration(this.#files, record, name, text).catch(() => {});
      }
      await this.#setEnded(thread, false);
    });
  }

  delete(threadId: string): Promise<void> {
    return this.#enqueueChange(threadId, async (thread) => {
      // The record cannot be rewritten on a full disk. Other processes then learn of the end from its removal.
      await this.#setEnded(thread, true).catch(() => thread.setEnded(true));
      await thread.stopped;
      const { record } = thread;
      // A copy that a script has moved or replaced now belongs to that script.
      for (const { name } of record.modules) await removeDeclaration(record, name).catch(() => {});
      await this.#store.remove(threadId).catch((error: unknown) => Promise.reject(toStateDirectoryError(error)));
      this.#loadedThreads.delete(threadId);
    });
  }

  /** Stops providers and tool calls. The records stay as they are, for a later process. */
  async close(): Promise<void> {
    const threads = [...this.#loadedThreads.values()];
    const closed = new PedelecError("CORE_RUNTIME_UNAVAILABLE", "The runtime was closed during the Agent's turn.");
    for (const thread of threads) thread.stop("the runtime was closed", closed);
    await Promise.all([...threads.map((thread) => thread.stopped), ...this.#pendingChanges.values()]);
    this.#unsubscribeFromRuns?.();
    await this.toolResources.schemas.close();
  }

  /** Loads no Thread, because a loaded one stays in memory with its whole record. */
  #readSummary(threadId: string): ThreadSummary {
    if (this.#loadedThreads.has(threadId)) {
      const { record, status } = this.get(threadId);
      return createSummary(record, status);
    }
    const record = this.#store.read(threadId);
    return createSummary(record, record.ended ? "ended" : "idle");
  }

  async #setEnded({ record }: Thread, ended: boolean): Promise<void> {
    if (record.ended === ended) return;
    await this.#store.write({ ...record, ended });
    this.get(record.threadId);
  }

  #enqueueChange(threadId: string, change: (thread: Thread) => Promise<void>): Promise<void> {
    const result = Promise.resolve(this.#pendingChanges.get(threadId)).then(() => change(this.get(threadId)));
    const settled: Promise<unknown> = result
      .catch(() => {})
      .then(() => this.#pendingChanges.get(threadId) === settled && this.#pendingChanges.delete(threadId));
    this.#pendingChanges.set(threadId, settled);
    return result;
  }
}

function createSummary(
  { threadId, workspace, managed, createdAt }: ThreadRecord,
  status: SessionStatus,
): ThreadSummary {
  return { threadId, workspace, managed, status, createdAt };
}
