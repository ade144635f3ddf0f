import { hash as computeHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { link, readdir, rm, stat, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { getErrnoName } from "../workspace/failures.ts";

/** An object, so that Threads with the same module can share one copy of it in memory. */
export interface Snapshot {
  readonly text: string;
}

/**
 * A content-addressed store of texts. A Thread's directory has a hard link to each one that it uses, so the link count
 * is a reference count, and garbage collection in another process cannot remove a text that is in use.
 */
export class SnapshotStore {
  readonly #sharedDirectory: string;
  readonly #cache = new Map<string, WeakRef<Snapshot>>();

  constructor(sharedDirectory: string) {
    this.#sharedDirectory = sharedDirectory;
  }

  /** Resolves to the text's hash. */
  async save(directory: string, text: string): Promise<string> {
    const hash = computeHash("sha256", text);
    const [sharedPath, threadPath] = [join(this.#sharedDirectory, hash), join(directory, hash)];
    try {
      await link(sharedPath, threadPath);
    } catch (error) {
      if (getErrnoName(error) === "EEXIST") return hash;
      await writeFile(threadPath, text, { flush: true, mode: 0o600 });
      // Deduplication only saves space, and another Thread may have created the shared file first.
      await link(threadPath, sharedPath).catch(() => {});
    }
    return hash;
  }

  load(directory: string, hash: string): Snapshot {
    const cached = this.#cache.get(hash)?.deref();
    if (cached) return cached;
    const snapshot = { text: readFileSync(join(directory, hash), "utf8") };
    if (computeHash("sha256", snapshot.text) !== hash) throw new Error(`the snapshot ${hash} does not match its hash`);
    this.#cache.set(hash, new WeakRef(snapshot));
    return snapshot;
  }

  /** Removes the snapshots among `hashes` (default: all) that no Thread has a hard link to. */
  async removeUnreferenced(hashes?: string[]): Promise<void> {
    for (const hash of hashes ?? (await readdir(this.#sharedDirectory))) {
      const path = join(this.#sharedDirectory, hash);
      if ((await stat(path).catch(() => undefined))?.nlink !== 1) continue;
      this.#cache.delete(hash);
      await rm(path, { force: true });
    }
  }
}
