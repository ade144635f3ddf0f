import { randomBytes } from "node:crypto";
import { mkdirSync, mkdtempSync, realpathSync, rmdirSync } from "node:fs";
import { readdir, rename } from "node:fs/promises";
import { join } from "node:path";
import { createLockFile, isFileLocked, LOCK_SUFFIX } from "../../core/file-lock.ts";
import { removeTree } from "../../core/remove-tree.ts";
import { trace } from "../../core/trace.ts";

/** Shows other processes that this one's directories in a root are in use. It is held while there are any. */
interface HostLock {
  id: string;
  directoryCount: number;
  release(): void;
}

const rootsByHome = new Map<string, string>();
const locksByRoot = new Map<string, HostLock>();

/** Returns the parent of all worker directories. The first call also removes those that dead hosts left. */
export function getWorkerDirectoryRoot(home: string): string {
  return rootsByHome.getOrInsertComputed(home, () => {
    mkdirSync(home, { recursive: true, mode: 0o700 });
    const root = join(realpathSync(home), "tmp");
    // Deno splits the paths in its permission flags at commas.
    if (root.includes(",")) return realpathSync(mkdtempSync("/tmp/pedelec-"));
    removeAbandonedEntries(root).catch((error) => trace?.("%s was not cleaned: %s", root, error));
    return root;
  });
}

/** The one directory outside its Workspace that a worker may write. It holds its runs' temporary directories and journals. */
export class WorkerDirectory {
  readonly path: string;
  readonly #root: string;
  readonly #lock: HostLock;
  readonly #pendingTasks = new Set<Promise<unknown>>();

  /** Returns `undefined` if the directory cannot be created, which affects only the runs that need it. */
  static create(home: string): WorkerDirectory | undefined {
    try {
      return new WorkerDirectory(getWorkerDirectoryRoot(home));
    } catch (error) {
      trace?.("no worker directory: %s", error);
      return undefined;
    }
  }

  private constructor(root: string) {
    this.#root = root;
    this.#lock = locksByRoot.getOrInsertComputed(root, createHostLock);
    this.#lock.directoryCount++;
    this.path = join(root, `${this.#lock.id}-${randomBytes(8).toString("hex")}`);
    try {
      mkdirSync(this.path, { recursive: true, mode: 0o700 });
    } catch (error) {
      this.#releaseLock();
      throw error;
    }
  }

  /** Passes an entry's path to `read`, and then removes the entry. It need not exist. */
  consumeEntry<Result>(name: string, read?: (path: string) => Promise<Result>): Promise<Result | undefined> {
    // Moved out of the worker's directory first, so that its next run cannot redirect the removal with a symlink.
    const detachedPath = `${this.path}.${name}`;
    const task = rename(join(this.path, name), detachedPath)
      .then(
        () => detachedPath,
        () => join(this.path, name),
      )
      .then((path) => read?.(path))
      .finally(() => tryRemoveTree(detachedPath))
      .finally(() => this.#pendingTasks.delete(task));
    this.#pendingTasks.add(task);
    return task;
  }

  /** Must follow the worker's exit. Returns `undefined` if the directory was empty, and is already removed. */
  remove(): Promise<void> | undefined {
    try {
      if (this.#pendingTasks.size === 0) {
        rmdirSync(this.path);
        return void this.#releaseLock();
      }
    } catch {
      // It has entries.
    }
    return Promise.allSettled(this.#pendingTasks)
      .then(() => tryRemoveTree(this.path))
      .then(() => this.#releaseLock());
  }

  #releaseLock(): void {
    if (--this.#lock.directoryCount > 0) return;
    locksByRoot.delete(this.#root);
    this.#lock.release();
  }
}

function createHostLock(root: string): HostLock {
  mkdirSync(root, { recursive: true, mode: 0o700 });
  const id = randomBytes(8).toString("hex");
  return { id, directoryCount: 0, release: createLockFile(join(root, id + LOCK_SUFFIX)) };
}

function tryRemoveTree(path: string): Promise<void> {
  return removeTree(path).catch((error) => trace?.("%s was not removed: %s", path, error));
}

/** Every entry's name begins with the id of a `HostLock`. Machines and containers may share `root`. */
async function removeAbandonedEntries(root: string): Promise<void> {
  const namesByHostId = Map.groupBy(await readdir(root), (name) => name.split(/[-.]/, 1)[0]);
  for (const [hostId, names] of namesByHostId) {
    const lockName = hostId + LOCK_SUFFIX;
    // Such a name is a lock that is being created.
    if (names.some((name) => name !== lockName && name.startsWith(lockName))) continue;
    if (isFileLocked(join(root, lockName))) continue;
    for (const name of names) await tryRemoveTree(join(root, name));
  }
}
