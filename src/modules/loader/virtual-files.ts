import { type Assets, VIRTUAL_ROOT } from "./format.ts";

/** Returns the normalized path if `location`, a path or `file:` URL, is under `VIRTUAL_ROOT`. */
export function toVirtualPath(location: unknown): string | undefined {
  const text = location instanceof URL ? location.href : location;
  if (typeof text !== "string") return undefined;
  const path = text.startsWith("file:///") ? decodeURIComponent(new URL(text).pathname) : text;
  return path.startsWith(`${VIRTUAL_ROOT}/`) ? normalizePath(path) : undefined;
}

export function normalizePath(path: string): string {
  const segments: string[] = [];
  for (const segment of path.split("/")) {
    if (segment === "..") segments.pop();
    else if (segment !== "" && segment !== ".") segments.push(segment);
  }
  return `/${segments.join("/")}`;
}

export function toFileUrl(path: string): string {
  return `file://${encodeURI(path).replace(/[?#]/g, encodeURIComponent)}`;
}

export function createError(code: string, message: string): Error {
  return Object.assign(new Error(message), { code });
}

export function createSystemError(code: "ENOENT" | "EISDIR" | "ENOTDIR" | "EROFS", path: string): Error {
  const descriptions = {
    ENOENT: "no such file or directory in the Runtime Module",
    EISDIR: "illegal operation on a directory",
    ENOTDIR: "not a directory",
    EROFS: "read-only file system",
  };
  return Object.assign(createError(code, `${code}: ${descriptions[code]}, '${path}'`), { path });
}

/** A read-only directory tree. An asset is decoded each time it is read, and never while the bundle loads. */
export class VirtualFiles {
  readonly #getLayers: () => Assets[];

  /** `getLayers` returns the asset tables in order of precedence. */
  constructor(getLayers: () => Assets[]) {
    this.#getLayers = getLayers;
  }

  isFile(path: string): boolean {
    return this.#getLayers().some((assets) => path in assets);
  }

  exists(path: string): boolean {
    return this.isFile(path) || this.#listDescendants(path).length > 0;
  }

  read(path: string): Uint8Array<ArrayBuffer> {
    const base64 = this.#getLayers().find((assets) => path in assets)?.[path];
    if (base64 === undefined) throw createSystemError(this.exists(path) ? "EISDIR" : "ENOENT", path);
    return new Uint8Array(Buffer.from(base64, "base64"));
  }

  /** Returns the entries of a directory, as sorted paths relative to it. */
  list(path: string, recursive: boolean): string[] {
    const entries = new Set<string>();
    for (const descendant of this.#listDescendants(path)) {
      const segments = descendant.split("/");
      const depth = recursive ? segments.length : 1;
      for (let length = 1; length <= depth; length++) entries.add(segments.slice(0, length).join("/"));
    }
    if (entries.size === 0) throw createSystemError(this.isFile(path) ? "ENOTDIR" : "ENOENT", path);
    return [...entries].sort();
  }

  #listDescendants(path: string): string[] {
    return this.#getLayers()
      .flatMap((assets) => Object.keys(assets))
      .filter((file) => file.startsWith(`${path}/`))
      .map((file) => file.slice(path.length + 1));
  }
}
