import { validateEntryKind } from "../../core/request-validation.ts";
import type { EntryKind, WorkspaceLocation } from "../../core/service.ts";
import { createObjectValidator, validatePath, validateSystemString } from "../../core/validators.ts";
import { ReadThrottle } from "../read-throttle.ts";
import { readBody } from "./body.ts";
import { parseQuery } from "./query.ts";
import { sendBytes, sendResult } from "./responses.ts";
import type { Route, RouteContext } from "./route.ts";

const validateFileQuery = createObjectValidator<{ workspace?: string }>({ workspace: validatePath });
const validateListQuery = createObjectValidator<{ workspace?: string; path?: string; kind?: EntryKind }>({
  workspace: validatePath,
  path: validateSystemString,
  kind: validateEntryKind,
});

const FILE_ROUTE = { path: "/v1/files/{path}", query: validateFileQuery, requiredQueryNames: ["workspace"] };
const readThrottle = new ReadThrottle();

export const FILE_ROUTES: readonly Route[] = [
  {
    method: "GET",
    path: "/v1/files",
    operationId: "listFiles",
    summary: "Lists the files or the directories below a path, recursively.",
    query: validateListQuery,
    requiredQueryNames: ["workspace"],
    returns: "FileListResponse",
    async serve({ service, request, response }) {
      const { workspace, path = ".", kind = "files" } = parseQuery(request, validateListQuery);
      const workspacePath = await service.openWorkspace(validatePath(workspace, "query.workspace"));
      sendResult(response, await service.list({ workspace: workspacePath, path }, kind));
    },
  },
  {
    ...FILE_ROUTE,
    method: "GET",
    operationId: "readFile",
    summary: "Returns a file's bytes.",
    returns: "bytes",
    async serve(context) {
      const { service, response, signal } = context;
      const file = await resolveFileLocation(context);
      await readThrottle.run(service.createLease().tenant, async () => {
        if (!signal.aborted) sendBytes(response, await service.readFile(file));
      });
    },
  },
  {
    ...FILE_ROUTE,
    method: "PUT",
    operationId: "uploadFile",
    summary: "Writes a file atomically, creates its parent directories, and returns its normalized path.",
    body: "bytes",
    returns: "UploadResponse",
    async serve(context) {
      const { service, request, response } = context;
      const lease = service.createLease();
      try {
        const bytes = await readBody(request, lease);
        sendResult(response, await service.uploadFile(await resolveFileLocation(context), bytes));
      } finally {
        lease.release();
      }
    },
  },
  {
    ...FILE_ROUTE,
    method: "DELETE",
    operationId: "deleteFile",
    summary: "Deletes a file, or a symlink without following it.",
    returns: "EmptyResponse",
    async serve(context) {
      await context.service.deleteFile(await resolveFileLocation(context));
      sendResult(context.response, null);
    },
  },
];

async function resolveFileLocation({ service, request, pathParameter }: RouteContext): Promise<WorkspaceLocation> {
  const { workspace } = parseQuery(request, validateFileQuery);
  return { workspace: await service.openWorkspace(validatePath(workspace, "query.workspace")), path: pathParameter };
}
