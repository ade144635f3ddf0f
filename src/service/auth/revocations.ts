import { fsync, statSync } from "node:fs";
import { mkdir, open, readdir, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import { PedelecError } from "../../core/errors.ts";
import { type Grant, getTokenIdExpiry } from "../tokens.ts";

const DIRECTORY_NAME = "revoked-tokens-v1";
/** The longest time for which an idle connection stays open after another process has revoked its token. */
const POLL_INTERVAL_MS = 1000;
/** A revocation outlives its token by this long, so that setting the clock back does not restore the token. */
const RETENTION_AFTER_EXPIRY_MS = 7 * 24 * 3_600_000;
const PRUNE_INTERVAL_MS = 3_600_000;

/**
 * Checks scoped tokens for expiry and revocation. A revocation is an empty file with the token's id as its name, so it
 * applies at once in every process on the state directory, and concurrent writers need no lock.
 */
export class TokenRevocations {
  readonly #stateDirectory: string;
  readonly #directory: string;
  /** The checks of open connections, by token id. */
  readonly #watchers = new Map<string, Set<() => void>>();
  #nextPruneTime = 0;

  constructor(stateDirectory: string) {
    this.#stateDirectory = stateDirectory;
    this.#directory = join(stateDirectory, DIRECTORY_NAME);
  }

  /** Resolves once the revocation is on disk. */
  async revoke(tokenId: string): Promise<void> {
    try {
      await mkdir(this.#directory, { recursive: true });
      await writeFile(join(this.#directory, tokenId), "", { flush: true });
      for (const path of [this.#directory, this.#stateDirectory]) await syncDirectory(path);
      await this.#pruneExpired();
    } catch (cause) {
      const message = `The revocation cannot be stored in the state directory (${(cause as Error).message}).`;
      throw new PedelecError("CORE_RUNTIME_UNAVAILABLE", message, { cause });
    }
    // Deferred, so that a client which revokes its own token receives the response.
    setImmediate(() => {
      for (const checkGrant of this.#watchers.get(tokenId) ?? []) checkGrant();
    });
  }

  /** @throws `UNAUTHORIZED` if the token has expired or was revoked. */
  assertActive({ expiresAt, tokenIds }: Grant): void {
    if (expiresAt !== undefined && Date.now() >= expiresAt)
      throw new PedelecError("UNAUTHORIZED", `The token expired at ${new Date(expiresAt).toISOString()}.`);
    if (tokenIds?.some((tokenId) => this.#isRevoked(tokenId)))
      throw new PedelecError("UNAUTHORIZED", "The token was revoked.");
  }

  /** Calls `listener` once, when `assertActive` first fails. Returns a disposer. */
  watchGrant(grant: Grant, listener: (error: PedelecError) => void): () => void {
    const { tokenIds, expiresAt = Infinity } = grant;
    if (!tokenIds) return () => {};
    const scheduleCheck = (): NodeJS.Timeout =>
      setTimeout(checkGrant, Math.max(1, Math.min(POLL_INTERVAL_MS, expiresAt - Date.now()))).unref();
    const checkGrant = (): void => {
      clearTimeout(timer);
      try {
        this.assertActive(grant);
        timer = scheduleCheck();
      } catch (error) {
        stopWatching();
        listener(error as PedelecError);
      }
    };
    const stopWatching = (): void => {
      clearTimeout(timer);
      for (const tokenId of tokenIds) {
        const watchers = this.#watchers.get(tokenId);
        if (watchers?.delete(checkGrant) && watchers.size === 0) this.#watchers.delete(tokenId);
      }
    };
    let timer = scheduleCheck();
    for (const tokenId of tokenIds) this.#watchers.getOrInsertComputed(tokenId, () => new Set()).add(checkGrant);
    return stopWatching;
  }

  /** Unlike `existsSync`, fails closed if the directory is unreadable. */
  #isRevoked(tokenId: string): boolean {
    try {
      return statSync(`${this.#directory}/${tokenId}`, { throwIfNoEntry: false }) !== undefined;
    } catch (cause) {
      const message = `The revoked tokens in the state directory cannot be read (${(cause as NodeJS.ErrnoException).code}).`;
      throw new PedelecError("CORE_RUNTIME_UNAVAILABLE", message, { cause });
    }
  }

  async #pruneExpired(): Promise<void> {
    const now = Date.now();
    if (now < this.#nextPruneTime) return;
    this.#nextPruneTime = now + PRUNE_INTERVAL_MS;
    for (const tokenId of await readdir(this.#directory)) {
      if (getTokenIdExpiry(tokenId) + RETENTION_AFTER_EXPIRY_MS < now)
        await rm(join(this.#directory, tokenId), { force: true });
    }
  }
}

async function syncDirectory(path: string): Promise<void> {
  // Windows cannot flush a directory.
  if (process.platform === "win32") return;
  const handle = await open(path);
  await promisify(fsync)(handle.fd).finally(() => handle.close());
}
