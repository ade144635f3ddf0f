import { closeSync, constants, fstatSync, openSync, readFileSync, realpathSync } from "node:fs";
import { MAX_FILE_BYTES } from "../../core/limits.ts";
import { getSegmentsWithin } from "../../workspace/paths.ts";

/** Returns the text of a regular file inside `workspace` and outside `stateDirectory`, and otherwise `undefined`. */
export function readWorkspaceFile(workspace: string, stateDirectory: string, path: string): string | undefined {
  const isAllowed = (realPath: string): boolean =>
    !!getSegmentsWithin(workspace, realPath) && !getSegmentsWithin(stateDirectory, realPath);
  let fd: number | undefined;
  try {
    const realPath = realpathSync(path);
    if (!isAllowed(realPath)) return undefined;
    fd = openSync(realPath, constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK);
    // TOCTOU: a running script may have replaced a directory with a symlink. On Linux, /proc names the opened file.
    if (!isAllowed(realpathSync.native(process.platform === "linux" ? `/proc/self/fd/${fd}` : realPath)))
      return undefined;
    const stats = fstatSync(fd);
    return stats.isFile() && stats.size <= MAX_FILE_BYTES ? new TextDecoder().decode(readFileSync(fd)) : undefined;
  } catch {
    return undefined;
  } finally {
    if (fd !== undefined) closeSync(fd);
  }
}
