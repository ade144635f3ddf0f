import { relative, resolve, sep } from "node:path";
import { PedelecError } from "../core/errors.ts";
import { validateScript } from "../core/request-validation.ts";
import type { WorkspaceFiles } from "../core/service.ts";

/** Reads the script at `path`, which must resolve to a file inside the Workspace. */
export async function readEntrypoint(
  files: WorkspaceFiles,
  workspace: string,
  path: string,
): Promise<{ script: string; file: string }> {
  const file = resolve(workspace, path);
  const relativePath = relative(workspace, file);
  // A path outside the Workspace is passed on unchanged, so that the error shows what the caller wrote.
  const requestedPath = relativePath === "" || relativePath.startsWith(`..${sep}`) ? path : relativePath;
  const bytes = await files.readFile({ workspace, path: requestedPath }).catch((cause: PedelecError) => {
    if (cause.code === "MESSAGE_TOO_LARGE" || cause.code === "WORKSPACE_NOT_FOUND") throw cause;
    const message = `The script cannot be run: ${cause.message} Give the path of a file inside the Workspace, from its root, or - for stdin.`;
    throw new PedelecError("DENO_ENTRYPOINT_INVALID", message, { details: { path }, cause });
  });
  const { decodeText } = await import("../core/text.ts");
  return { script: validateScript(decodeText(bytes), "script"), file };
}
