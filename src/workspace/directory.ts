import { closeSync, constants, existsSync, open } from "node:fs";
import { lstat, realpath } from "node:fs/promises";
import { promisify } from "node:util";
import { createSystemError, getErrnoName } from "./failures.ts";

/** An open directory that stays usable while scripts rename its ancestors (a TOCTOU race). */
export interface DirectoryHandle {
  /** The path to pass to the file system. Join at most one segment to it. */
  readonly path: string;
  /** Rejects with `ELOOP` if `path` may have resolved to another directory since it was opened. */
  verifyIdentity(): Promise<void>;
  close(): Promise<void>;
}

/** Rejects with `ELOOP` if the last segment of `path` is a symlink. */
export type DirectoryOpener = (path: string) => Promise<DirectoryHandle>;

const DESCRIPTOR_DIRECTORY = "/proc/self/fd";
const openDescriptor = promisify(open);

/** Linux: paths go through the file descriptor, as with `openat`, so a rename cannot redirect them. */
const openByDescriptor: DirectoryOpener = async (path) => {
  const flags = constants.O_RDONLY | constants.O_DIRECTORY | constants.O_NOFOLLOW;
  const descriptor = await openDescriptor(path, flags).catch(async (error: unknown) => {
    // With O_DIRECTORY, Linux reports ENOTDIR for a symlink as it does for a file.
    if (getErrnoName(error) === "ENOTDIR" && (await lstat(path)).isSymbolicLink()) throw createSystemError("ELOOP");
    throw error;
  });
  // Closing a directory does no disk I/O, and round trips to libuv's thread pool dominate a listing's time.
  const close = async (): Promise<void> => closeSync(descriptor);
  return { path: `${DESCRIPTOR_DIRECTORY}/${descriptor}`, verifyIdentity: () => Promise.resolve(), close };
};

/** Other platforms: verifying the path before and after each use narrows the race, but cannot eliminate it. */
export const openByPath: DirectoryOpener = async (path) => {
  const initialStats = await lstat(path);
  if (initialStats.isSymbolicLink()) throw createSystemError("ELOOP");
  if (!initialStats.isDirectory()) throw createSystemError("ENOTDIR");
  const verifyIdentity = async (): Promise<void> => {
    const [realPath, { ino, dev }] = await Promise.all([realpath(path), lstat(path)]);
    if (realPath !== path || ino !== initialStats.ino || dev !== initialStats.dev) throw createSystemError("ELOOP");
  };
  await verifyIdentity();
  return { path, verifyIdentity, close: () => Promise.resolve() };
};

export function selectDirectoryOpener(): DirectoryOpener {
  return process.platform === "linux" && existsSync(DESCRIPTOR_DIRECTORY) ? openByDescriptor : openByPath;
}
