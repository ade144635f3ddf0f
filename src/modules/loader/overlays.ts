// Bundled code gets these views of the file APIs. They serve virtual paths and forward every other call unchanged.

import { createSystemError, toVirtualPath, type VirtualFiles } from "./virtual-files.ts";

// biome-ignore lint/suspicious/noExplicitAny: forwards the arguments of many overloaded functions
type AnyFunction = (...args: any[]) => any;
type Options = { encoding?: BufferEncoding; start?: number; end?: number } & Record<string, unknown>;
/** Returns what replaces the property `name`, whose value is `original`. */
type Override = (name: string, original: AnyFunction) => unknown;

/** Far above any real descriptor. */
const FIRST_VIRTUAL_DESCRIPTOR = 2 ** 30;
const DESCRIPTOR_OPERATIONS = ["read", "fstat", "close", "readFile"];

/** A live view of `target`, so that a package which patches a built-in still patches the real one. */
export function createOverlay<Target extends object>(target: Target, override: Override): Target {
  const cache = new Map<string, { original: unknown; replacement: unknown }>();
  const get = (_: Target, name: string | symbol): unknown => {
    const original = Reflect.get(target, name) as AnyFunction;
    if (typeof name !== "string" || !original) return original;
    if (cache.get(name)?.original !== original) cache.set(name, { original, replacement: override(name, original) });
    return cache.get(name)?.replacement ?? original;
  };
  return new Proxy(target, {
    get,
    getOwnPropertyDescriptor(_, name) {
      const descriptor = Reflect.getOwnPropertyDescriptor(target, name);
      return descriptor?.configurable && "value" in descriptor ? { ...descriptor, value: get(_, name) } : descriptor;
    },
  });
}

function parseOptions(options: unknown): Options {
  return typeof options === "string" ? { encoding: options as BufferEncoding } : ((options ?? {}) as Options);
}

function createFileType(isFile: boolean): object {
  const otherTypes = ["isSymbolicLink", "isFIFO", "isSocket", "isBlockDevice", "isCharacterDevice"];
  return {
    isFile: () => isFile,
    isDirectory: () => !isFile,
    ...Object.fromEntries(otherTypes.map((name) => [name, () => false])),
  };
}

interface OpenFile {
  path: string;
  bytes: Uint8Array;
  position: number;
}

/** The `node:fs` operations on virtual files, in their synchronous form. */
function createOperations(files: VirtualFiles, openFiles: Map<unknown, OpenFile>): Record<string, AnyFunction> {
  let nextDescriptor = FIRST_VIRTUAL_DESCRIPTOR;
  const getOpenFile = (descriptor: unknown): OpenFile => openFiles.get(descriptor) as OpenFile;
  const realpath = (path: string): string => {
    if (!files.exists(path)) throw createSystemError("ENOENT", path);
    return path;
  };
  const stat = (path: string, options?: Options): object | undefined => {
    if (options?.throwIfNoEntry === false && !files.exists(path)) return undefined;
    const isFile = files.isFile(realpath(path));
    const times = ["atime", "mtime", "ctime", "birthtime"].flatMap((name) => [
      [name, new Date(0)],
      [`${name}Ms`, 0],
    ]);
    const size = isFile ? files.read(path).length : 0;
    return { ...createFileType(isFile), ...Object.fromEntries(times), size, mode: isFile ? 0o100444 : 0o40555 };
  };
  return {
    realpath,
    stat,
    lstat: stat,
    access: (path: string) => void realpath(path),
    exists: (path: string) => files.exists(path),
    readFile(file: string | number, options: unknown) {
      const buffer = Buffer.from(files.read(typeof file === "string" ? file : getOpenFile(file).path).buffer);
      const { encoding } = parseOptions(options);
      return encoding ? buffer.toString(encoding) : buffer;
    },
    readdir(path: string, options: unknown) {
      const { recursive, withFileTypes } = parseOptions(options);
      return files.list(path, recursive === true).map((entry) => {
        if (!withFileTypes) return entry;
        const entryPath = `${path}/${entry}`;
        const index = entryPath.lastIndexOf("/");
        const names = { name: entryPath.slice(index + 1), parentPath: entryPath.slice(0, index) };
        return { ...createFileType(files.isFile(entryPath)), ...names };
      });
    },
    copyFile(path: string, destination: string, mode = 0) {
      const fs = process.getBuiltinModule("node:fs");
      fs.writeFileSync(destination, files.read(path), { flag: mode & fs.constants.COPYFILE_EXCL ? "wx" : "w" });
    },
    open(path: string, flags: unknown) {
      if (flags && flags !== "r") throw createSystemError("EROFS", path);
      openFiles.set(nextDescriptor, { path, bytes: files.read(path), position: 0 });
      return nextDescriptor++;
    },
    fstat: (descriptor: number) => stat(getOpenFile(descriptor).path),
    close: (descriptor: number) => void openFiles.delete(descriptor),
    read(descriptor: number, buffer: ArrayBufferView, ...rest: unknown[]) {
      const range = typeof rest[0] === "object" ? rest[0] : { offset: rest[0], length: rest[1], position: rest[2] };
      const { offset = 0, length = buffer.byteLength - offset, position } = (range ?? {}) as Record<string, number>;
      const file = getOpenFile(descriptor);
      const isPositioned = Number(position ?? -1) >= 0;
      const start = isPositioned ? Number(position) : file.position;
      const chunk = file.bytes.subarray(start, start + length);
      new Uint8Array(buffer.buffer, buffer.byteOffset, buffer.byteLength).set(chunk, offset);
      if (!isPositioned) file.position += chunk.length;
      return chunk.length;
    },
    createReadStream(path: string, options: unknown) {
      const { encoding, start = 0, end = Infinity } = parseOptions(options);
      function* readChunks(): Generator<Buffer> {
        yield Buffer.from(files.read(path).subarray(start, end + 1));
      }
      return process.getBuiltinModule("node:stream").Readable.from(readChunks(), { objectMode: false, encoding });
    },
  };
}

function toCallbackStyle(name: string, operation: AnyFunction): AnyFunction {
  return (...args) => {
    const callback: AnyFunction | undefined = typeof args.at(-1) === "function" ? args.pop() : undefined;
    let results: unknown[];
    try {
      const value = operation(...args);
      results = name === "exists" ? [value] : name === "read" ? [null, value, args[1]] : [null, value];
    } catch (error) {
      results = [error];
    }
    setTimeout(() => callback?.(...results));
  };
}

/** Returns a function that calls `operation` for a virtual path or open descriptor, and `original` otherwise. */
function routeByPath(original: AnyFunction, operation: AnyFunction, openFiles?: Map<unknown, OpenFile>): AnyFunction {
  return new Proxy(original, {
    apply(_, receiver, args) {
      const file = openFiles?.has(args[0]) ? args[0] : toVirtualPath(args[0]);
      return file === undefined ? Reflect.apply(original, receiver, args) : operation(file, ...args.slice(1));
    },
  });
}

/** Returns the overrides for `node:fs` and `node:fs/promises`. */
export function createFsOverrides(files: VirtualFiles): { fs: Override; promises: Override } {
  const openFiles = new Map<unknown, OpenFile>();
  const operations = new Map(Object.entries(createOperations(files, openFiles)));
  const openHandle = (path: string, flags: unknown): object => {
    const fd = operations.get("open")?.(path, flags);
    const call = (name: string, ...args: unknown[]): unknown => operations.get(name)?.(fd, ...args);
    const close = async (): Promise<unknown> => call("close");
    return {
      fd,
      close,
      [Symbol.asyncDispose]: close,
      stat: async () => call("fstat"),
      readFile: async (options: unknown) => call("readFile", options),
      read: async (buffer: unknown, ...rest: unknown[]) => ({ bytesRead: call("read", buffer, ...rest), buffer }),
    };
  };
  const promises: Override = (name, original) => {
    const operation = name === "open" ? openHandle : operations.get(name);
    return operation && routeByPath(original, async (path, options, ...rest) => operation(path, options, ...rest));
  };
  const fs: Override = (name, original) => {
    if (name === "promises") return createOverlay(original, promises);
    const baseName = name.replace(/Sync$/, "");
    const operation = operations.get(baseName);
    if (!operation) return undefined;
    const isSynchronous = name !== baseName || name === "createReadStream";
    const descriptors = DESCRIPTOR_OPERATIONS.includes(baseName) ? openFiles : undefined;
    return routeByPath(original, isSynchronous ? operation : toCallbackStyle(name, operation), descriptors);
  };
  return { fs, promises };
}

/** For packages that detect Deno and read their own files through it. */
export function createDenoOverride(files: VirtualFiles): Override {
  return (name, original) => {
    const [isRead, isText, isSynchronous] = /^read(Text)?File(Sync)?$/.exec(name) ?? [];
    if (!isRead) return undefined;
    const read = (path: string): unknown => (isText ? new TextDecoder().decode(files.read(path)) : files.read(path));
    return routeByPath(original, isSynchronous ? read : async (path) => read(path));
  };
}

export function createFetch(files: VirtualFiles): AnyFunction {
  return routeByPath(fetch, async (path: string) => {
    // `WebAssembly.instantiateStreaming` requires this type.
    const headers = { "content-type": path.endsWith(".wasm") ? "application/wasm" : "application/octet-stream" };
    return new Response(files.read(path), { headers });
  });
}
