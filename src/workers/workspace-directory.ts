import { accessSync, constants, lstatSync, realpathSync, type Stats } from "node:fs";
import { lstat, statfs } from "node:fs/promises";
import { PedelecError } from "../core/errors.ts";
import { isWithin } from "../core/paths.ts";
import { LOCAL_FILE_SYSTEMS } from "./wire.ts";

/** Detects that a worker's Workspace directory was replaced. On network storage it never blocks the event loop. */
export class DirectoryVerifier {
  readonly #path: string;
  readonly #directoryId: string;
  readonly #onResult: () => void;
  #isLocal = false;
  #isPending = false;
  #latestResult = { sequence: 0, isUnchanged: true };

  /** `onResult` is called when an asynchronous check completes, and should call `isUnchanged` again. */
  constructor(path: string, directoryId: string, onResult: () => void) {
    this.#path = path;
    this.#directoryId = directoryId;
    this.#onResult = onResult;
    void statfs(path).then(
      ({ type }) => {
        this.#isLocal = LOCAL_FILE_SYSTEMS.includes(type);
      },
      () => {},
    );
  }

  /** Checks the directory no earlier than the job `sequence` was sent. Returns `undefined` while that is pending. */
  isUnchanged(sequence: number): boolean | undefined {
    if (this.#isLocal) return getDirectoryId(this.#path) === this.#directoryId;
    if (this.#latestResult.sequence === sequence) return this.#latestResult.isUnchanged;
    if (!this.#isPending) void this.#checkAsynchronously(sequence);
    return undefined;
  }

  async #checkAsynchronously(sequence: number): Promise<void> {
    this.#isPending = true;
    const directoryId = await lstat(this.#path).then(formatDirectoryId, () => undefined);
    this.#isPending = false;
    this.#latestResult = { sequence, isUnchanged: directoryId === this.#directoryId };
    this.#onResult();
  }
}

/** Returns a directory's device and inode. The inode is not reused while it is a worker's working directory. */
export function getDirectoryId(path: string): string | undefined {
  try {
    return formatDirectoryId(lstatSync(path));
  } catch {
    return undefined;
  }
}

function formatDirectoryId(stats: Stats): string | undefined {
  return stats.isDirectory() ? `${stats.dev}:${stats.ino}` : undefined;
}

/** Returns the ID of the Workspace directory. Throws if it is inaccessible, or if `path` now contains a symlink. */
export function assertDirectory(path: string): string {
  const directoryId = getDirectoryId(path);
  let cause: unknown;
  try {
    accessSync(path, constants.X_OK);
    if (directoryId && realpathSync.native(path) === path) return directoryId;
  } catch (error) {
    cause = error;
  }
  throw (cause as NodeJS.ErrnoException | undefined)?.code === "EACCES"
    ? new PedelecError("WORKSPACE_ACCESS_DENIED", `This user may not enter the Workspace ${path}.`, { cause })
    : new PedelecError("WORKSPACE_NOT_FOUND", `The Workspace ${path} is no longer a directory.`, { cause });
}

/** Returns the state directory if the Workspace contains it. Both arguments are real paths. */
export function getHiddenDirectory(workspace: string, home: string): string | undefined {
  return isWithin(workspace, home) ? home : undefined;
}
