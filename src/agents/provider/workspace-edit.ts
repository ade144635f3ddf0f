import { lstat, realpath } from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";
import { isWithin } from "../../core/paths.ts";
import type { PermissionRequest } from "../../core/threads.ts";
import { getErrnoName } from "../../workspace/failures.ts";
import { getProtectedPaths } from "../../workspace/protected-paths.ts";

const EDIT_KINDS: readonly unknown[] = ["edit", "delete", "move"];

/** Whether a request modifies only paths that a script in `workspace` could modify. Both directories are real paths. */
export async function isWorkspaceEdit(
  { kind, paths = [] }: Pick<PermissionRequest, "kind" | "paths">,
  workspace: string,
  stateDirectory: string,
): Promise<boolean> {
  if (!EDIT_KINDS.includes(kind) || paths.length === 0) return false;
  const deniedPaths = [
    ...getProtectedPaths(workspace),
    ...(isWithin(workspace, stateDirectory) ? [stateDirectory] : []),
  ];
  const isDenied = (path: string): boolean =>
    deniedPaths.some((denied) => isWithin(denied, path) || isWithin(path, denied));
  for (const path of paths) {
    // A provider may resolve a relative path, `~` or `..` differently from the kernel.
    if (resolve(path) !== path) return false;
    const realPath = await resolveWriteTarget(path).catch(() => undefined);
    if (realPath === undefined || realPath === workspace || !isWithin(workspace, realPath)) return false;
    if (isDenied(path) || isDenied(realPath)) return false;
  }
  return true;
}

/** Returns the real path of a file that may not exist yet. Rejects for a dangling symlink, which a write follows. */
async function resolveWriteTarget(path: string): Promise<string> {
  try {
    await lstat(path);
  } catch (error) {
    if (getErrnoName(error) !== "ENOENT") throw error;
    return join(await resolveWriteTarget(dirname(path)), basename(path));
  }
  return realpath(path);
}
