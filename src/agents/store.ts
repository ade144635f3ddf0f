import { randomUUID } from "node:crypto";
import { existsSync, readFileSync, statSync } from "node:fs";
import { mkdir, readdir, rename, rm, writeFile } from "node:fs/promises";
import { dirname, join, relative, resolve } from "node:path";
import { removeTree } from "../core/remove-tree.ts";
import type { ThreadRequest } from "../core/threads.ts";
import { getErrnoName } from "../workspace/failures.ts";
import {
  type ConversationRecord,
  createPathAlias,
  createThreadNotFoundError,
  generateThreadId,
  isThreadId,
  RECORD_VERSION,
  type StoredModule,
  type ThreadRecord,
  toStateDirectoryError,
} from "./record.ts";
import { omitSecretValues } from "./secrets.ts";
import { type Snapshot, SnapshotStore } from "./snapshots.ts";

const RECORD_FILE = "thread.json";
const CONVERSATION_FILE = "conversation.json";
/** A directory without a record that is older than this was left by a crash, and is no longer being created. */
const ABANDONED_AFTER_MS = 3_600_000;

/**
 * The Threads of a state directory, which other processes may be using too. Each has a directory, and exists while that holds
 * a record. The directory is created before the Thread's other files, and is removed first.
 */
export class ThreadStore {
  readonly #stateDirectory: string;
  readonly #threadsDirectory: string;
  readonly #workspacesDirectory: string;
  readonly #snapshotsDirectory: string;
  readonly #snapshots: SnapshotStore;
  #garbageCollection: Promise<void> | undefined;

  constructor(stateDirectory: string) {
    this.#stateDirectory = stateDirectory;
    this.#threadsDirectory = join(stateDirectory, "threads");
    this.#workspacesDirectory = join(stateDirectory, "workspaces");
    this.#snapshotsDirectory = join(stateDirectory, "snapshots");
    this.#snapshots = new SnapshotStore(this.#snapshotsDirectory);
  }

  async create(request: ThreadRequest): Promise<ThreadRecord> {
    const threadId = generateThreadId();
    const directory = join(this.#threadsDirectory, threadId);
    try {
      for (const path of [this.#workspacesDirectory, this.#snapshotsDirectory, directory])
        await mkdir(path, { recursive: true, mode: 0o700 });
      // Garbage that cannot be collected now costs only disk space.
      this.#garbageCollection ??= this.#collectGarbage().catch(() => {});
      await this.#garbageCollection;
      const managed = request.workspace === undefined;
      const workspace = request.workspace ?? this.#getManagedWorkspace(threadId);
      if (managed) await mkdir(workspace);
      const modules: StoredModule[] = [];
      for (const { code, types, ...module } of request.modules ?? []) {
        const hash = await this.#snapshots.save(directory, code);
        modules.push({ ...module, hash, typesHash: await this.#snapshots.save(directory, types) });
      }
      const record: ThreadRecord = {
        version: RECORD_VERSION,
        threadId,
        createdAt: new Date().toISOString(),
        workspace,
        managed,
        ended: false,
        fullAccess: request.runtimeFullAccess ?? false,
        provider: request.provider,
        model: request.model,
        effort: request.effort,
        guidance: request.guidance ?? "",
        limits: request.limits ?? {},
        env: request.env,
        allowNet: request.allowNet,
        secretHosts: request.secrets && omitSecretValues(request.secrets),
        tools: [...(request.tools ?? [])],
        modules,
      };
      await this.write(record);
      return record;
    } catch (error) {
      await this.remove(threadId).catch(() => {});
      throw toStateDirectoryError(error);
    }
  }

  /** Returns a value that changes with the record, or `undefined` without one. Every run calls it, so it is one `stat`. */
  readStamp(threadId: string): string | undefined {
    if (!isThreadId(threadId)) return undefined;
    try {
      const stats = statSync(join(this.#threadsDirectory, threadId, RECORD_FILE), { throwIfNoEntry: false });
      return stats && `${stats.ino}:${stats.size}:${stats.mtimeMs}`;
    } catch (error) {
      throw toStateDirectoryError(error);
    }
  }

  read(threadId: string): ThreadRecord {
    const record = this.#readFile<ThreadRecord>(threadId, RECORD_FILE);
    return { ...record, workspace: resolve(this.#stateDirectory, record.workspace) };
  }

  write(record: ThreadRecord): Promise<void> {
    // A relative path stays valid when the state directory is moved, copied or restored.
    const isManaged = dirname(record.workspace) === this.#workspacesDirectory;
    const workspace = isManaged ? relative(this.#stateDirectory, record.workspace) : record.workspace;
    return this.#writeFile(record.threadId, RECORD_FILE, { ...record, workspace });
  }

  /** Returns an empty record for a Thread that has had no turn. */
  readConversation(threadId: string): ConversationRecord {
    return existsSync(join(this.#threadsDirectory, threadId, CONVERSATION_FILE))
      ? this.#readFile(threadId, CONVERSATION_FILE)
      : { version: RECORD_VERSION };
  }

  writeConversation(threadId: string, conversation: ConversationRecord): Promise<void> {
    return this.#writeFile(threadId, CONVERSATION_FILE, conversation);
  }

  loadSnapshot(threadId: string, hash: string): Snapshot {
    try {
      return this.#snapshots.load(join(this.#threadsDirectory, threadId), hash);
    } catch (error) {
      throw toStateDirectoryError(error);
    }
  }

  async listIds(): Promise<string[]> {
    return existsSync(this.#threadsDirectory) ? (await readdir(this.#threadsDirectory)).filter(isThreadId) : [];
  }

  async remove(threadId: string): Promise<void> {
    const deletedDirectory = await this.#unlinkThread(threadId).catch((error: unknown) => {
      throw translateStoreError(threadId, error);
    });
    // Another process may be collecting the same directory.
    const names = await readdir(deletedDirectory).catch(() => []);
    await removeTree(deletedDirectory);
    await this.#snapshots.removeUnreferenced(names);
    await removeTree(this.#getManagedWorkspace(threadId));
  }

  #readFile<Stored extends { version: number }>(threadId: string, name: string): Stored {
    try {
      const record = JSON.parse(readFileSync(join(this.#threadsDirectory, threadId, name), "utf8")) as Stored;
      if (record.version === RECORD_VERSION) return record;
      throw new Error(`its record has version ${record.version}, and this release reads version ${RECORD_VERSION}`);
    } catch (error) {
      throw translateStoreError(threadId, error);
    }
  }

  /** The temporary file is in the Thread's directory, so a write cannot recreate a concurrently deleted Thread. */
  async #writeFile(threadId: string, name: string, record: object): Promise<void> {
    const directory = join(this.#threadsDirectory, threadId);
    const temporaryPath = join(directory, `${randomUUID()}.tmp`);
    try {
      await writeFile(temporaryPath, JSON.stringify(record), { flush: true, mode: 0o600 });
      await rename(temporaryPath, join(directory, name));
    } catch (error) {
      await rm(temporaryPath, { force: true }).catch(() => {});
      throw translateStoreError(threadId, error);
    }
  }

  /** Makes the Thread cease to exist in one step, and returns the directory that has its remaining files. */
  async #unlinkThread(threadId: string): Promise<string> {
    const directory = join(this.#threadsDirectory, threadId);
    const deletedDirectory = join(this.#threadsDirectory, `deleted-${randomUUID()}`);
    try {
      await rename(directory, deletedDirectory);
      return deletedDirectory;
    } catch (error) {
      // A new directory entry may need a block, which removing the record never does.
      if (!["ENOSPC", "EDQUOT"].includes(getErrnoName(error))) throw error;
      await rm(join(directory, RECORD_FILE));
      return directory;
    }
  }

  #getManagedWorkspace(threadId: string): string {
    return join(this.#workspacesDirectory, createPathAlias(threadId));
  }

  /** Removes the files of any process that died while creating or deleting a Thread. */
  async #collectGarbage(): Promise<void> {
    // Workspaces are listed before Threads, so a concurrently created one is never taken for an orphan.
    const orphans = new Set(await readdir(this.#workspacesDirectory));
    for (const name of await readdir(this.#threadsDirectory)) {
      const directory = join(this.#threadsDirectory, name);
      if (name.startsWith("deleted-") || (isThreadId(name) && isAbandoned(directory))) await removeTree(directory);
      else orphans.delete(createPathAlias(name));
    }
    await this.#snapshots.removeUnreferenced();
    for (const name of orphans) await removeTree(join(this.#workspacesDirectory, name));
  }
}

function isAbandoned(directory: string): boolean {
  if (statSync(join(directory, RECORD_FILE), { throwIfNoEntry: false })) return false;
  const stats = statSync(directory, { throwIfNoEntry: false });
  return stats !== undefined && Date.now() - stats.mtimeMs > ABANDONED_AFTER_MS;
}

function translateStoreError(threadId: string, error: unknown): Error {
  return getErrnoName(error) === "ENOENT" ? createThreadNotFoundError(threadId) : toStateDirectoryError(error);
}
