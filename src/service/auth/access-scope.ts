import { realpathSync, statSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { LRUCache } from "lru-cache";
import { createThreadNotFoundError, type ThreadRecord } from "../../agents/record.ts";
import { ThreadStore } from "../../agents/store.ts";
import { MAX_PATH_LENGTH } from "../../core/limits.ts";
import { isWithin } from "../../core/paths.ts";
import type { RunRecord } from "../../core/run.ts";
import type { Provider } from "../../core/threads.ts";
import { validatePath, validateString } from "../../core/validators.ts";
import { createPathError } from "../../workspace/failures.ts";
import { type Grant, getGrantKey } from "../tokens.ts";

/** Shared, because a tenant could otherwise get a new share with each Thread that it creates and deletes. */
const DELETED_THREADS_TENANT = "deleted Threads";

type ThreadPermissions = Pick<ThreadRecord, "workspace" | "fullAccess">;

/** By the record's location and stamp. Every request is authorized, and a record may take megabytes to parse. */
const threadPermissions = new LRUCache<string, ThreadPermissions>({ max: 4096 });

/** Returns the real path of a Workspace root, or throws if it is not a directory. */
export function resolveWorkspaceRoot(path: string): string {
  const root = tryRealpath(path);
  if (root !== undefined && statSync(root).isDirectory()) return root;
  throw createPathError("WORKSPACE_NOT_FOUND", path, "is not an existing directory, so it cannot be a Workspace root");
}

/** The Workspaces and Threads that one grant can access. Checks are synchronous, so that requests keep their order. */
export class AccessScope {
  readonly #grant: Grant;
  readonly #roots: readonly string[];
  readonly #stateDirectory: string;
  readonly #store: ThreadStore;

  /** `stateDirectory` and `roots` must be real paths. */
  constructor(grant: Grant, stateDirectory: string, roots: readonly string[]) {
    this.#grant = grant;
    this.#roots = roots;
    this.#stateDirectory = stateDirectory;
    this.#store = new ThreadStore(stateDirectory);
  }

  /** Returns the real path of a user-supplied directory path. */
  resolveDirectory(value: unknown, field: string): string {
    const path = validatePath(value, field);
    const realPath = this.#resolveAuthorizedPath(path);
    if (realPath === undefined) throw createWorkspaceNotFoundError(path);
    return realPath;
  }

  /** Authorizes a path that `openWorkspace` returned. If it has since become a symlink, it counts as missing. */
  authorizeWorkspace(value: unknown): string {
    const realPath = this.resolveDirectory(value, "workspace");
    if (realPath !== value) throw createWorkspaceNotFoundError(value as string);
    return realPath;
  }

  /** Accepts a missing Workspace, which the Executor then rejects, so that the run is counted. */
  authorizeRunWorkspace(value: unknown): string {
    const path = validatePath(value, "workspace");
    if (this.#resolveAuthorizedPath(path) === path || (resolve(path) === path && this.#canAccessPath(path)))
      return path;
    throw createWorkspaceNotFoundError(path);
  }

  /** Returns the absolute path of a request's `file`, which must be inside `workspace`. */
  authorizeScriptFile(workspace: string, value: unknown): string {
    const path = validatePath(value, "file");
    const absolutePath = resolve(workspace, path);
    if (
      isWithin(workspace, absolutePath) &&
      isWithin(workspace, tryRealpath(absolutePath) ?? resolveExistingPrefix(absolutePath))
    )
      return absolutePath;
    throw createPathError("WORKSPACE_ACCESS_DENIED", path, "is outside the Workspace");
  }

  /** An unauthorized Thread gets the same error as a nonexistent one. */
  authorizeThread(value: unknown): string {
    const threadId = validateString(value, "threadId");
    if (!this.canAccessThread(threadId)) throw createThreadNotFoundError(threadId);
    return threadId;
  }

  canAccessThread(threadId: string): boolean {
    const grant = this.#grant;
    if (grant.threadId !== undefined && grant.threadId !== threadId) return false;
    const record = this.#getThreadPermissions(threadId);
    if (!record || !this.#isServedPath(record.workspace)) return false;
    // A Full Access Thread would let a Workspace token escape its Workspace.
    return grant.workspace === undefined || (record.workspace === grant.workspace && !record.fullAccess);
  }

  /** The Workspace that the grant's resource use counts against, or "" for the service token. */
  getTenant(): string {
    const { workspace = "", threadId } = this.#grant;
    return threadId === undefined
      ? workspace
      : (this.#getThreadPermissions(threadId)?.workspace ?? DELETED_THREADS_TENANT);
  }

  /** Returns the provider that the Thread was created with, if any. */
  getThreadProvider(threadId: string): Provider | undefined {
    return this.#store.readStamp(threadId) === undefined ? undefined : this.#store.read(threadId).provider;
  }

  canReadRun(record: Pick<RunRecord, "workspace" | "threadId">): boolean {
    const { workspace, threadId } = this.#grant;
    if (threadId !== undefined) return record.threadId === threadId;
    return workspace === undefined || record.workspace === workspace;
  }

  /** For a run that `canReadRun` accepts: whether it is not one that the operator keeps from Workspace tokens. */
  ownsRun({ threadId, scopedToken }: Pick<RunRecord, "threadId" | "scopedToken">): boolean {
    if (this.#grant.workspace === undefined) return true;
    return threadId === undefined ? scopedToken === true : this.canAccessThread(threadId);
  }

  /** Returns the Workspace that a query of runs is restricted to, if any. It need not exist any longer. */
  authorizeWorkspaceFilter(path: string | undefined): string | undefined {
    if (path === undefined) return this.#grant.workspace;
    return this.#resolveAuthorizedPath(path) ?? resolve(this.#roots[0] ?? this.#stateDirectory, path);
  }

  /** Returns the real path, or `undefined` if `path` does not exist. Throws if it is outside the scope. */
  #resolveAuthorizedPath(path: string): string | undefined {
    const absolutePath = resolve(this.#roots[0] ?? this.#stateDirectory, path);
    const realPath = tryRealpath(absolutePath);
    // The error is the same whether or not the path exists, so that it reveals nothing outside the scope.
    if (this.#canAccessPath(realPath ?? resolveExistingPrefix(absolutePath))) return realPath;
    const boundary = getGrantKey(this.#grant) ? "this token's scope" : "the service's roots";
    throw createPathError("WORKSPACE_ACCESS_DENIED", path, `is outside ${boundary}`);
  }

  #canAccessPath(path: string): boolean {
    if (!this.#isServedPath(path)) return false;
    const { workspace, threadId } = this.#grant;
    if (threadId !== undefined) return this.#getThreadPermissions(threadId)?.workspace === path;
    return workspace === undefined || workspace === path;
  }

  /** Inside the state directory only managed Workspaces are served, even if it is under a root. */
  #isServedPath(path: string): boolean {
    if (isWithin(this.#stateDirectory, path)) return isManagedWorkspace(this.#stateDirectory, path);
    return this.#roots.some((root) => isWithin(root, path));
  }

  #getThreadPermissions(threadId: string): ThreadPermissions | undefined {
    const stamp = this.#store.readStamp(threadId);
    if (stamp === undefined) return undefined;
    const key = `${stamp}:${threadId}:${this.#stateDirectory}`;
    const cached = threadPermissions.get(key);
    if (cached) return cached;
    const { workspace, fullAccess } = this.#store.read(threadId);
    const permissions = { workspace, fullAccess };
    threadPermissions.set(key, permissions);
    return permissions;
  }
}

/** Whether `workspace` overlaps `stateDirectory`, other than by being one of its managed Workspaces. */
export function exposesStateDirectory(workspace: string, stateDirectory: string): boolean {
  return (
    isWithin(workspace, stateDirectory) ||
    (isWithin(stateDirectory, workspace) && !isManagedWorkspace(stateDirectory, workspace))
  );
}

function isManagedWorkspace(stateDirectory: string, path: string): boolean {
  return dirname(path) === join(stateDirectory, "workspaces");
}

function tryRealpath(path: string): string | undefined {
  try {
    return realpathSync.native(path);
  } catch {
    return undefined;
  }
}

/** Resolves symlinks in the longest existing prefix. It bisects, because one `realpath` of a deep path is slow. */
function resolveExistingPrefix(absolutePath: string): string {
  const segments = absolutePath.slice(0, MAX_PATH_LENGTH).split("/");
  let resolvedPrefix = "/";
  let prefixEnd = 0;
  for (let existingCount = 1, missingCount = segments.length; missingCount - existingCount > 1;) {
    const count = (existingCount + missingCount) >> 1;
    const prefix = segments.slice(0, count).join("/");
    const realPath = tryRealpath(prefix);
    if (realPath === undefined) missingCount = count;
    else [existingCount, resolvedPrefix, prefixEnd] = [count, realPath, prefix.length];
  }
  return join(resolvedPrefix, absolutePath.slice(prefixEnd));
}

function createWorkspaceNotFoundError(path: string): Error {
  return createPathError("WORKSPACE_NOT_FOUND", path, "is not an existing directory, so it cannot be a Workspace");
}
