/**
 * Symlink validation. Deno's permissions compare only a path's text, so a symlink in the Workspace could escape it.
 * Scripts share this realm, so this file calls no function that a script can replace.
 */
import type { Bounds } from "../../wire.ts";
import { indexOf, lastIndexOf, slice } from "../primordials.ts";
import { uncurryThis } from "../runtime.ts";

/**
 * What a call accesses, given a path:
 * - `follow`: the file that the path resolves to.
 * - `entry`: the directory entry itself, even if it is a symlink.
 * - `tree`: as `follow`, and every real directory below it.
 * - `remove`: as `entry`, and everything below it.
 */
export type PathAccess = "follow" | "entry" | "tree" | "remove";

const { cwd, lstatSync, readDirSync, readLinkSync, realPathSync } = Deno;
const { NotCapable } = Deno.errors;
const getNextEntry = uncurryThis([][Symbol.iterator]().next as () => IteratorResult<Deno.DirEntry>);
const MAX_SYMLINKS = 40;

let root = "";
let hiddenDirectory: string | undefined;
let readOnly = false;
let protectedPaths: readonly string[] = [];
let workerDirectory: string | undefined;
/** The run's own temporary directory, which validation treats as a part of the Workspace. */
let tempDirectory: string | undefined;
let serializedBounds = "";

export function setBounds(bounds: Bounds): void {
  ({ root, hidden: hiddenDirectory, readOnly, protectedPaths, workerDirectory } = bounds);
  serializedBounds = JSON.stringify(bounds);
}

export function hasWorkerDirectory(): boolean {
  return workerDirectory !== undefined;
}

export function getWorkerDirectory(): string {
  if (workerDirectory !== undefined) return workerDirectory;
  throw new NotCapable("Temporary files and trackChanges require a state directory (home) that the host can write");
}

export function setTempDirectory(path: string): void {
  tempDirectory = path;
}

/** Returns a real path relative to the Workspace's root, or `undefined` if it is not below that. */
export function toWorkspacePath(realPath: string): string | undefined {
  if (realPath === root || !containsPath(root, realPath) || isTemporary(realPath)) return undefined;
  return slice(realPath, joinPath(root, "").length);
}

export function isReadOnly(): boolean {
  return readOnly;
}

export function hasProtectedPaths(): boolean {
  return protectedPaths.length > 0;
}

/** Returns JSON that was serialized before any script ran, since a script can define `toJSON` on a prototype. */
export function getSerializedBounds(): string {
  return serializedBounds;
}

/**
 * Throws if `path` resolves outside the Workspace. Returns the path to pass to Deno, with `..` removed, since only some
 * of Deno's calls resolve `..` lexically.
 */
export function validatePath(path: string, access: PathAccess = "follow"): string {
  const normalized = removeParentSegments(path);
  resolveValidPath(normalized, access, path);
  return normalized;
}

function removeParentSegments(path: string): string {
  return indexOf(path, "..") < 0 ? path : normalizePath(path);
}

/** Returns the real path of what a call accesses. `originalPath` is for the error. */
function resolveValidPath(normalized: string, access: PathAccess, originalPath: string): string {
  const resolved = access === "follow" || access === "tree" ? resolvePath(normalized) : resolveEntry(normalized);
  if (
    !isInsideWorkspace(resolved) ||
    ((access === "tree" || access === "remove") && hiddenDirectory && containsPath(resolved, hiddenDirectory))
  )
    throwOutsideWorkspace(originalPath);
  return resolved;
}

/**
 * As `validatePath`, for a call that modifies what it accesses. If there are protected paths the result is absolute,
 * so that a `chdir` cannot redirect the call to one after this check.
 */
export function validateWritePath(path: string, access: PathAccess = "follow"): string {
  if (!hasProtectedPaths() || path === "") return validatePath(path, access);
  const absolutePath = validatePath(toAbsolutePath(validatePath(path, access)), access);
  const resolved = access === "follow" || access === "tree" ? resolvePath(absolutePath) : resolveEntry(absolutePath);
  if (isProtected(resolved, access === "tree" || access === "remove")) throwProtected(path);
  return absolutePath;
}

/** Whether the real path `resolved` is in a protected path or, with `includesAncestors`, contains one. */
export function isProtected(resolved: string, includesAncestors = false): boolean {
  for (let index = 0; index < protectedPaths.length; index++) {
    const protectedPath = protectedPaths[index] as string;
    if (containsPath(protectedPath, resolved) || (includesAncestors && containsPath(resolved, protectedPath)))
      return true;
  }
  return false;
}

/** Whether a protected path is reachable from the tree at `path`, directly or through its symlinks. */
export function reachesProtectedPath(
  path: string,
  visited: Record<string, true> = { __proto__: null as never },
): boolean {
  if (!hasProtectedPaths()) return false;
  const resolved = resolvePath(path);
  if (visited[resolved]) return false;
  visited[resolved] = true;
  if (isProtected(resolved, true)) return true;
  let isReachable = false;
  forEachSymlink(resolved, (symlinkPath) => {
    isReachable ||= reachesProtectedPath(symlinkPath, visited);
  });
  return isReachable;
}

export function throwProtected(path: string): never {
  throw new NotCapable(
    `Requires write access to "${path}", but the Sandbox protects the runtime's installation and config file`,
  );
}

/**
 * Refuses to move or copy a symlink that resolves outside the Workspace or to a protected path, from its old or new
 * location, or to a directory that contains such a symlink. Keeping those in place prevents a TOCTOU race between
 * validating a path and using it.
 */
export function validateMove(sourcePath: string, targetPath: string): void {
  const source = resolveEntry(validatePath(sourcePath, "remove"));
  const target = resolveEntry(validatePath(targetPath, "remove"));
  const visited: Record<string, true> = { __proto__: null as never };
  forEachSymlink(source, (symlinkPath, symlinkTarget) => {
    const resolvedTarget = resolveComponents(
      getParentPath(target + slice(symlinkPath, source.length)),
      symlinkTarget,
      0,
    );
    if (
      !isInsideWorkspace(resolveComponents(getParentPath(symlinkPath), symlinkTarget, 0)) ||
      !isInsideWorkspace(resolvedTarget)
    )
      throwOutsideWorkspace(sourcePath);
    validateSymlinksInTree(resolvedTarget, visited);
    if (reachesProtectedPath(symlinkPath) || reachesProtectedPath(resolvedTarget)) throwProtected(symlinkPath);
  });
}

/** Refuses a tree that contains a symlink to the outside, for calls that follow symlinks internally. */
export function validateSymlinksInTree(
  path: string,
  visited: Record<string, true> = { __proto__: null as never },
): void {
  const resolved = resolvePath(validatePath(path, "tree"));
  if (visited[resolved]) return;
  visited[resolved] = true;
  forEachSymlink(resolved, (symlinkPath) => validateSymlinksInTree(symlinkPath, visited));
}

/** Refuses a tree that contains a symlink which could escape if moved within it, for calls that can move any entry. */
export function validateSymlinksAreMovable(path: string): void {
  forEachSymlink(getRealPath(path), (symlinkPath, symlinkTarget) => {
    if (indexOf(`/${symlinkTarget}/`, "/../") >= 0 || !isInsideWorkspace(resolvePath(symlinkPath)))
      throwOutsideWorkspace(symlinkPath);
  });
}

export function getRealPath(path: string): string {
  return resolveValidPath(removeParentSegments(path), "follow", path);
}

/** Like `getRealPath`, but does not follow a final symlink. */
export function getRealEntryPath(path: string): string {
  return resolveValidPath(removeParentSegments(path), "entry", path);
}

export function toAbsolutePath(path: string): string {
  return path[0] === "/" ? path : joinPath(cwd(), path);
}

function throwOutsideWorkspace(path: string): never {
  throw new NotCapable(`Requires access to "${path}", which resolves outside the Workspace`);
}

function isInsideWorkspace(resolved: string | undefined): resolved is string {
  return (
    resolved !== undefined &&
    ((containsPath(root, resolved) && !(hiddenDirectory && containsPath(hiddenDirectory, resolved))) ||
      isTemporary(resolved))
  );
}

function isTemporary(resolved: string): boolean {
  return tempDirectory !== undefined && containsPath(tempDirectory, resolved);
}

function containsPath(directory: string, path: string): boolean {
  return directory === "/" || path === directory || slice(path, 0, directory.length + 1) === `${directory}/`;
}

function resolvePath(path: string): string {
  try {
    return realPathSync(path);
  } catch {
    return resolveComponents(cwd(), path, 0) ?? "";
  }
}

function resolveEntry(path: string): string {
  const slashIndex = lastIndexOf(path, "/");
  const name = slice(path, slashIndex + 1);
  if (name === "" || name === "." || name === "..") return resolvePath(path);
  const parent = slashIndex < 0 ? cwd() : resolveComponents(cwd(), slice(path, 0, slashIndex + 1), 0);
  return parent === undefined ? "" : joinPath(parent, name);
}

/**
 * Resolves one component at a time, as the kernel does, and treats a missing one as a directory. Returns `undefined` on
 * leaving the Workspace.
 */
function resolveComponents(base: string, path: string, symlinkCount: number): string | undefined {
  let resolved: string | undefined = path[0] === "/" ? "/" : base;
  for (let start = 0; start < path.length && resolved !== undefined;) {
    const slashIndex = indexOf(path, "/", start);
    const name = slice(path, start, slashIndex < 0 ? path.length : slashIndex);
    start += name.length + 1;
    if (name === "..") resolved = getParentPath(resolved);
    else if (name !== "" && name !== ".") resolved = resolveComponent(resolved, joinPath(resolved, name), symlinkCount);
  }
  return resolved;
}

function resolveComponent(parent: string, path: string, symlinkCount: number): string | undefined {
  if (containsPath(path, root)) return path;
  if (!isInsideWorkspace(path))
    return tempDirectory !== undefined && containsPath(path, tempDirectory) ? path : undefined;
  try {
    return realPathSync(path);
  } catch {
    const symlinkTarget = readSymlinkTarget(path);
    // For a symlink loop, the guarded call itself reports ELOOP.
    return symlinkTarget === undefined || symlinkCount > MAX_SYMLINKS
      ? path
      : resolveComponents(parent, symlinkTarget, symlinkCount + 1);
  }
}

function readSymlinkTarget(path: string): string | undefined {
  try {
    return readLinkSync(path);
  } catch {
    return undefined;
  }
}

function isDirectory(path: string): boolean {
  try {
    return lstatSync(path).isDirectory;
  } catch {
    return false;
  }
}

function forEachSymlink(path: string, visit: (symlinkPath: string, symlinkTarget: string) => void): void {
  const symlinkTarget = readSymlinkTarget(path);
  if (symlinkTarget !== undefined) return visit(path, symlinkTarget);
  if (!isDirectory(path)) return;
  // This throws for an unreadable directory, which could contain any symlink.
  const entries = readDirSync(path);
  for (let next = getNextEntry(entries); !next.done; next = getNextEntry(entries)) {
    if (next.value.isSymlink || next.value.isDirectory) forEachSymlink(joinPath(path, next.value.name), visit);
  }
}

/** Removes each `..` with the component before it, as Deno does. */
function normalizePath(path: string): string {
  let normalized = path[0] === "/" ? "/" : "";
  let depth = 0;
  for (let start = 0; start < path.length;) {
    const slashIndex = indexOf(path, "/", start);
    const name = slice(path, start, slashIndex < 0 ? path.length : slashIndex);
    start += name.length + 1;
    if (name === ".." && depth > 0) {
      normalized = slice(normalized, 0, lastIndexOf(normalized, "/", normalized.length - 2) + 1);
      depth--;
    } else if (name !== "" && name !== ".") {
      normalized += `${name}/`;
      if (name !== "..") depth++;
    }
  }
  return normalized === ""
    ? "."
    : normalized === "/" || path[path.length - 1] === "/"
      ? normalized
      : slice(normalized, 0, -1);
}

function joinPath(directory: string, name: string): string {
  return directory === "/" ? `/${name}` : `${directory}/${name}`;
}

function getParentPath(path: string): string {
  return slice(path, 0, lastIndexOf(path, "/")) || "/";
}
