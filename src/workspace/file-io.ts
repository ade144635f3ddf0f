import { randomUUID } from "node:crypto";
import { constants, fdatasync, type Stats } from "node:fs";
import { lstat, open, rename, rm, unlink } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import { MAX_FILE_BYTES } from "../core/limits.ts";
import type { FileStats } from "../core/service.ts";
import { validateSize } from "../core/validators.ts";
import type { DirectoryHandle } from "./directory.ts";
import { createSystemError, getErrnoName } from "./failures.ts";

// Without O_NONBLOCK, opening a FIFO blocks until it has a writer.
const READ_FLAGS = constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK | constants.O_NOCTTY;

/** Reads the regular file `name`, up to the size that it had when it was opened. */
export async function readRegularFile(directory: DirectoryHandle, name: string): Promise<Uint8Array<ArrayBuffer>> {
  const handle = await open(join(directory.path, name), READ_FLAGS);
  try {
    await directory.verifyIdentity();
    const stats = await handle.stat();
    assertRegularFile(stats);
    validateSize(stats.size, MAX_FILE_BYTES, "readFile");
    const bytes = new Uint8Array(stats.size);
    for (let offset = 0; offset < bytes.length;) {
      const { bytesRead } = await handle.read(bytes, offset, bytes.length - offset, offset);
      if (bytesRead === 0) return bytes.subarray(0, offset);
      offset += bytesRead;
    }
    return bytes;
  } finally {
    await handle.close();
  }
}

export async function statRegularFile(directory: DirectoryHandle, name: string): Promise<FileStats> {
  const stats = await lstat(join(directory.path, name));
  await directory.verifyIdentity();
  assertRegularFile(stats);
  return { sizeBytes: stats.size, modifiedAt: Math.floor(stats.mtimeMs) };
}

/** Writes a temporary file and renames it to `name`. An existing file's mode is preserved. */
export async function writeFileAtomically(directory: DirectoryHandle, name: string, bytes: Uint8Array): Promise<void> {
  const targetPath = join(directory.path, name);
  const existingStats = await lstat(targetPath).catch((error: unknown) => {
    if (getErrnoName(error) !== "ENOENT") throw error;
  });
  if (existingStats) assertRegularFile(existingStats);

  const temporaryPath = join(directory.path, `.pedelec-upload-${randomUUID()}`);
  const handle = await open(temporaryPath, "wx");
  try {
    try {
      await directory.verifyIdentity();
      if (existingStats) await handle.chmod(existingStats.mode & 0o777);
      await handle.writeFile(bytes);
      // Yarn's Plug'n'Play replaces `FileHandle` with one that has no `datasync`.
      await promisify(fdatasync)(handle.fd);
    } finally {
      await handle.close();
    }
    await directory.verifyIdentity();
    await rename(temporaryPath, targetPath);
  } catch (error) {
    await rm(temporaryPath, { force: true });
    throw error;
  }
}

/** Removes the entry `name`, which may be a symlink but not a directory. */
export async function unlinkFile(directory: DirectoryHandle, name: string): Promise<void> {
  const path = join(directory.path, name);
  // For a directory, `unlink` gives EISDIR on Linux but EPERM on macOS.
  if ((await lstat(path)).isDirectory()) throw createSystemError("EISDIR");
  await directory.verifyIdentity();
  await unlink(path);
}

function assertRegularFile(stats: Stats): void {
  if (stats.isSymbolicLink()) throw createSystemError("ELOOP");
  if (!stats.isFile()) throw createSystemError(stats.isDirectory() ? "EISDIR" : "ENXIO");
}
