import { lstat, mkdir, rmdir, unlink } from "node:fs/promises";
import { join } from "node:path";
import type { WorkspaceFiles } from "../core/service.ts";
import { type DirectoryHandle, selectDirectoryOpener } from "../workspace/directory.ts";
import { translateSystemError } from "../workspace/failures.ts";
import { RESERVED_DIRECTORY } from "../workspace/paths.ts";
import { createPathAlias, type ThreadRecord } from "./record.ts";

const DECLARATION_FILE = "index.d.ts";

/** Returns the Workspace-relative path of the Agent's copy of a module's declarations. The runtime never reads it. */
export function getDeclarationPath(threadId: string, name: string): string {
  return `${RESERVED_DIRECTORY}/${getDirectoryName(threadId, name)}/${DECLARATION_FILE}`;
}

export async function writeDeclaration(
  files: WorkspaceFiles,
  { threadId, workspace }: ThreadRecord,
  name: string,
  types: string,
): Promise<void> {
  const reserved = join(workspace, RESERVED_DIRECTORY);
  try {
    // A script may have left a symlink or a file under the reserved name.
    if ((await lstat(reserved).catch(() => undefined))?.isDirectory() === false) await unlink(reserved);
    await mkdir(reserved, { recursive: true });
  } catch (error) {
    throw translateSystemError(error, RESERVED_DIRECTORY);
  }
  // With the reserved directory as the root, no symlink can redirect the write outside it.
  const file = { workspace: reserved, path: `${getDirectoryName(threadId, name)}/${DECLARATION_FILE}` };
  await files.uploadFile(file, new TextEncoder().encode(types));
}

/** Removes the copy and its directory, by name and without following symlinks. */
export function removeDeclaration({ threadId, workspace }: ThreadRecord, name: string): Promise<void> {
  return withDirectory(join(workspace, RESERVED_DIRECTORY), async (reserved) => {
    const modulePath = join(reserved.path, getDirectoryName(threadId, name));
    await withDirectory(modulePath, (directory) => unlink(join(directory.path, DECLARATION_FILE)));
    await rmdir(modulePath);
  });
}

async function withDirectory(path: string, operation: (directory: DirectoryHandle) => Promise<void>): Promise<void> {
  const directory = await selectDirectoryOpener()(path);
  await operation(directory).finally(() => directory.close());
}

function getDirectoryName(threadId: string, name: string): string {
  return `${name.replaceAll("/", "+")}-${createPathAlias(`${threadId}/${name}`)}`;
}
