import { isUtf8 } from "node:buffer";
import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { PedelecError } from "../core/errors.ts";
import { MAX_PATH_LENGTH, MAX_PATH_LIST_BYTES, MIB } from "../core/limits.ts";
import type { EntryKind } from "../core/service.ts";
import type { DirectoryHandle, DirectoryOpener } from "./directory.ts";
import { createPathError, getErrnoName, translateSystemError } from "./failures.ts";
import { isReserved } from "./paths.ts";

/** Enough to saturate libuv's thread pool. Each traversal holds one file descriptor for each level of depth. */
const MAX_EXTRA_TRAVERSALS = 7;

/** The subdirectory was removed or replaced after `readdir` returned it, so it has no entries to list. */
const CONCURRENT_CHANGE_ERRNOS = new Set(["ENOENT", "ENOTDIR", "ELOOP"]);

export interface ListingOptions {
  /** The segments that every returned path starts with. */
  prefixSegments: string[];
  /** Whether `start` is the Workspace's root, which contains the reserved directory. */
  isRoot: boolean;
  kind: EntryKind;
  /** The segments from `start` to a directory that is omitted. */
  hiddenSegments: string[] | undefined;
}

/**
 * Returns the sorted paths of the regular files or the directories below `start`. Symlinks are neither. Rejects if the
 * list would be incomplete or wrong: for an unreadable directory, a name that is not UTF-8, or too many paths.
 */
export async function listRecursively(
  start: DirectoryHandle,
  { prefixSegments, isRoot, kind, hiddenSegments }: ListingOptions,
  openDirectory: DirectoryOpener,
): Promise<string[]> {
  const hiddenPath = hiddenSegments && [...prefixSegments, ...hiddenSegments].join("/");
  const paths: string[] = [];
  const errors: unknown[] = [];
  let pathListBytes = 0;
  let availableTraversals = MAX_EXTRA_TRAVERSALS;

  async function listDirectory(directory: DirectoryHandle, prefix: string): Promise<void> {
    const entries = await readdir(directory.path, { withFileTypes: true, encoding: "buffer" });
    await directory.verifyIdentity();
    const traversals: Promise<unknown>[] = [];
    const prefixBytes = Buffer.byteLength(prefix);
    for (const entry of entries) {
      if (errors.length > 0) break;
      const name = entry.name.toString();
      const path = prefix + name;
      if (path === hiddenPath || (isRoot && directory === start && isReserved(name))) continue;
      const isListed = kind === "files" ? entry.isFile() : entry.isDirectory();
      if (!isListed && !entry.isDirectory()) continue;
      if (!isUtf8(entry.name)) {
        errors.push(createPathError("WORKSPACE_PATH_INVALID", path, "cannot be listed, because its name is not UTF-8"));
        break;
      }
      if (isListed) {
        paths.push(path);
        pathListBytes += prefixBytes + entry.name.length;
        if (pathListBytes > MAX_PATH_LIST_BYTES) errors.push(createListingTooLargeError());
      }
      if (!entry.isDirectory()) continue;
      const traversal = listSubdirectory(join(directory.path, name), path).catch((error: unknown) => {
        if (!CONCURRENT_CHANGE_ERRNOS.has(getErrnoName(error))) errors.push(translateSystemError(error, path));
      });
      if (availableTraversals > 0) {
        availableTraversals--;
        traversals.push(traversal.then(() => availableTraversals++));
      } else {
        await traversal;
      }
    }
    // Traversals never reject, so `directory` outlives them all. Its descriptor number could otherwise be reused.
    await Promise.all(traversals);
  }

  async function listSubdirectory(systemPath: string, path: string): Promise<void> {
    if (path.length > MAX_PATH_LENGTH)
      throw createPathError("WORKSPACE_PATH_INVALID", path, "is nested too deeply to list");
    const directory = await openDirectory(systemPath);
    try {
      await listDirectory(directory, `${path}/`);
    } finally {
      await directory.close();
    }
  }

  await listDirectory(start, prefixSegments.map((segment) => `${segment}/`).join(""));
  if (errors.length > 0) throw errors[0];
  return paths.sort();
}

function createListingTooLargeError(): PedelecError {
  const message = `The listing has more than ${MAX_PATH_LIST_BYTES / MIB} MiB of paths. Pass a subdirectory as path.`;
  return new PedelecError("MESSAGE_TOO_LARGE", message, { details: { limit: MAX_PATH_LIST_BYTES } });
}
