import { mkdir, realpath, stat } from "node:fs/promises";
import { join } from "node:path";
import {
  ASSET_DIRECTORY,
  type EntryKind,
  type FileStats,
  type WorkspaceFiles,
  type WorkspaceLocation,
} from "../core/service.ts";
import { type DirectoryHandle, type DirectoryOpener, selectDirectoryOpener } from "./directory.ts";
import { createPathError, createSystemError, getErrnoName, translateSystemError } from "./failures.ts";
import { readRegularFile, statRegularFile, unlinkFile, writeFileAtomically } from "./file-io.ts";
import { listRecursively } from "./listing.ts";
import {
  getSegmentsWithin,
  isReserved,
  RESERVED_DIRECTORY,
  resolveParentSymlinks,
  resolveSymlinks,
  splitPath,
} from "./paths.ts";
import { getProtectedPaths } from "./protected-paths.ts";

const MISSING_ROOT_ERRNOS = new Set(["ENOENT", "ENOTDIR", "ELOOP"]);

/** A directory, as path segments from a Workspace's root. No segment may be a symlink. */
interface DirectoryPath {
  root: string;
  segments: string[];
  createMissing?: boolean;
}

/** The file methods, for Workspaces on this machine's file system. */
export class LocalFiles implements WorkspaceFiles {
  readonly #stateDirectory: string;
  readonly #openDirectory: DirectoryOpener;

  /** `stateDirectory` is hidden in any Workspace that contains it. */
  constructor(stateDirectory: string, openDirectory: DirectoryOpener = selectDirectoryOpener()) {
    this.#stateDirectory = stateDirectory;
    this.#openDirectory = openDirectory;
  }

  async openWorkspace(path: string): Promise<string> {
    let root: string;
    try {
      root = await realpath(path);
      if (root !== this.#stateDirectory && (await stat(root)).isDirectory()) return root;
    } catch (error) {
      throw translateRootError(error, path);
    }
    if (root === this.#stateDirectory) throw createStateDirectoryError(path);
    throw createPathError("WORKSPACE_PATH_INVALID", path, "is not a directory, so it cannot be a Workspace");
  }

  list(location: WorkspaceLocation, kind: EntryKind): Promise<string[]> {
    return this.#withResolvedPath(location, (segments, requestedSegments) => {
      assertNotReserved(segments, location.path);
      const hiddenSegments = getSegmentsWithin(join(location.workspace, ...segments), this.#stateDirectory);
      // `isRoot` is of the resolved path, so that a symlink to the root does not expose the reserved directory.
      const options = { prefixSegments: requestedSegments, isRoot: segments.length === 0, kind, hiddenSegments };
      return this.#withDirectory({ root: location.workspace, segments }, (directory) =>
        listRecursively(directory, options, this.#openDirectory),
      );
    });
  }

  statFile(file: WorkspaceLocation): Promise<FileStats> {
    return this.#withExistingFile(file, statRegularFile);
  }

  readFile(file: WorkspaceLocation): Promise<Uint8Array<ArrayBuffer>> {
    return this.#withExistingFile(file, readRegularFile);
  }

  uploadFile(file: WorkspaceLocation, bytes: Uint8Array): Promise<string> {
    return this.#withResolvedPath(file, async (segments, requestedSegments) => {
      // The parent decides, so that no upload takes the name of the asset directory.
      assertNotReserved(segments.length > 1 ? segments.slice(0, -1) : segments, file.path);
      assertNotProtected(segments, file);
      if (file.path.endsWith("/"))
        throw createPathError("WORKSPACE_PATH_INVALID", file.path, "must end in a file name");
      const name = getFileName(segments);
      const parentPath = { root: file.workspace, segments: segments.slice(0, -1), createMissing: true };
      await this.#withDirectory(parentPath, (parent) => writeFileAtomically(parent, name, bytes));
      return requestedSegments.join("/");
    });
  }

  async deleteFile({ workspace, path }: WorkspaceLocation): Promise<void> {
    const deleteEntry = async (segments: string[]): Promise<void> => {
      assertNotReserved(segments, path);
      assertNotProtected(segments, { workspace, path });
      const name = getFileName(segments);
      if (path.endsWith("/")) throw createPathError("WORKSPACE_PATH_INVALID", path, "must end in a file name");
      await this.#withDirectory({ root: workspace, segments: segments.slice(0, -1) }, (parent) =>
        unlinkFile(parent, name),
      );
    };
    return this.#withResolvedPath({ workspace, path }, deleteEntry, resolveParentSymlinks);
  }

  #withExistingFile<T>(
    file: WorkspaceLocation,
    operation: (parent: DirectoryHandle, name: string) => Promise<T>,
  ): Promise<T> {
    return this.#withResolvedPath(file, (segments) => {
      const name = getFileName(segments);
      const parentPath = { root: file.workspace, segments: segments.slice(0, -1) };
      return this.#withDirectory(parentPath, (parent) => operation(parent, name));
    });
  }

  /** Calls `operation` with the path's segments, resolved and as requested, and translates its system errors. */
  async #withResolvedPath<T>(
    { workspace, path }: WorkspaceLocation,
    operation: (segments: string[], requestedSegments: string[]) => Promise<T>,
    resolveSegments: typeof resolveSymlinks = resolveSymlinks,
  ): Promise<T> {
    try {
      const requestedSegments = splitPath(path);
      const segments = await resolveSegments(workspace, requestedSegments);
      const containsStateDirectory = getSegmentsWithin(workspace, this.#stateDirectory);
      if (containsStateDirectory && getSegmentsWithin(this.#stateDirectory, join(workspace, ...segments))) {
        throw createStateDirectoryError(path);
      }
      return await operation(segments, requestedSegments);
    } catch (error) {
      throw translateSystemError(error, path);
    }
  }

  /** Opens each segment relative to its parent's handle, so that no symlink is followed. */
  async #withDirectory<T>(
    { root, segments, createMissing }: DirectoryPath,
    operation: (directory: DirectoryHandle) => Promise<T>,
  ): Promise<T> {
    let directory = await this.#openDirectory(root).catch((error: unknown) => {
      throw translateRootError(error, root);
    });
    try {
      // A script in an enclosing Workspace can replace an ancestor of the root with a symlink.
      if ((await realpath(directory.path)) !== root) throw translateRootError(createSystemError("ELOOP"), root);
      for (const segment of segments) {
        const parent = directory;
        const path = join(parent.path, segment);
        if (createMissing) await ensureDirectory(path);
        directory = await this.#openDirectory(path);
        await parent.close();
      }
      return await operation(directory);
    } finally {
      await directory.close();
    }
  }
}

function createStateDirectoryError(path: string): Error {
  return createPathError("WORKSPACE_ACCESS_DENIED", path, "is the runtime's state directory, or is inside it");
}

async function ensureDirectory(path: string): Promise<void> {
  try {
    await mkdir(path);
  } catch (error) {
    if (getErrnoName(error) !== "EEXIST") throw error;
  }
}

function getFileName(segments: string[]): string {
  const name = segments.at(-1);
  if (name === undefined) throw createSystemError("EISDIR");
  return name;
}

function assertNotReserved(segments: string[], path: string): void {
  if (!isReserved(segments[0]) || segments.slice(0, 2).join("/") === ASSET_DIRECTORY) return;
  throw createPathError(
    "WORKSPACE_PATH_INVALID",
    path,
    `is in ${RESERVED_DIRECTORY}/, which is reserved for the runtime`,
  );
}

function assertNotProtected(segments: string[], { workspace, path }: WorkspaceLocation): void {
  const realPath = join(workspace, ...segments);
  if (!getProtectedPaths(workspace).some((protectedPath) => getSegmentsWithin(protectedPath, realPath))) return;
  throw createPathError(
    "WORKSPACE_ACCESS_DENIED",
    path,
    "is read-only: it is the runtime's installation or config file",
  );
}

function translateRootError(error: unknown, root: string): Error {
  if (!MISSING_ROOT_ERRNOS.has(getErrnoName(error))) return translateSystemError(error, root);
  return createPathError(
    "WORKSPACE_NOT_FOUND",
    root,
    "is not an existing directory, so it cannot be a Workspace",
    error,
  );
}
