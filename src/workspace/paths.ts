import { realpath } from "node:fs/promises";
import { isAbsolute, join, normalize, relative, sep } from "node:path";
import { MAX_PATH_LENGTH } from "../core/limits.ts";
import { createPathError, createSystemError } from "./failures.ts";

/** The runtime's directory in a Workspace's root. It is readable, but only its assets are listed or uploaded. */
export const RESERVED_DIRECTORY = ".pedelec-runtime";

/** Returns the path segments from the absolute path `root` to `target`, or `undefined` if `target` is outside it. */
export function getSegmentsWithin(root: string, target: string): string[] | undefined {
  const path = relative(root, target);
  const segments = path === "" ? [] : path.split(sep);
  return isAbsolute(path) || segments[0] === ".." ? undefined : segments;
}

/** Returns the normalized segments of a Workspace-relative path. The root has none. */
export function splitPath(path: string): string[] {
  if (path.length > MAX_PATH_LENGTH) {
    throw createPathError(
      "WORKSPACE_PATH_INVALID",
      `${path.slice(0, 60)}…`,
      `is over ${MAX_PATH_LENGTH} characters long`,
    );
  }
  const segments = normalize(path)
    .split(sep)
    .filter((segment) => segment !== "" && segment !== ".");
  if (isAbsolute(path) || segments[0] === "..") {
    throw createPathError("WORKSPACE_PATH_INVALID", path, "must be relative to the Workspace, and stay inside it");
  }
  return segments;
}

/**
 * Resolves the symlinks in the longest existing prefix of `segments`. A script can change them at any time, so the
 * caller must open the result without following symlinks.
 */
export async function resolveSymlinks(root: string, segments: string[]): Promise<string[]> {
  for (let prefixLength = segments.length; prefixLength > 0; prefixLength--) {
    const realPath = await realpath(join(root, ...segments.slice(0, prefixLength))).catch(() => undefined);
    if (realPath === undefined) continue;
    const resolvedPrefix = getSegmentsWithin(root, realPath);
    if (!resolvedPrefix) throw createSystemError("ELOOP");
    return [...resolvedPrefix, ...segments.slice(prefixLength)];
  }
  return segments;
}

/** Like `resolveSymlinks`, but does not follow a symlink in the last segment. */
export async function resolveParentSymlinks(root: string, segments: string[]): Promise<string[]> {
  return [...(await resolveSymlinks(root, segments.slice(0, -1))), ...segments.slice(-1)];
}

/** Case-insensitive, as some file systems are. */
export function isReserved(firstSegment: string | undefined): boolean {
  return firstSegment?.toLowerCase() === RESERVED_DIRECTORY;
}
