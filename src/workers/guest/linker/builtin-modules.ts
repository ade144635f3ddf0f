/** The namespaces of `node:` modules, which hold the Sandbox's guarded functions. */
import { getBuiltinModule } from "../builtins.ts";
import { createDictionary, keys, startsWith } from "../primordials.ts";
import { nodeProcess, type PropertyBag } from "../runtime.ts";
import { LoadFailure } from "./load-failure.ts";
import { type Module, SyntheticModule } from "./vm.ts";

const { getOwnPropertyNames } = Object;
/** Named exports that are inherited or non-enumerable properties of the default export. */
const ADDITIONAL_EXPORT_NAMES = createDictionary({
  "node:_stream_duplex": ["Duplex"],
  "node:_stream_passthrough": ["PassThrough"],
  "node:_stream_readable": ["Readable"],
  "node:_stream_transform": ["Transform"],
  "node:_stream_writable": ["Writable"],
  "node:crypto": ["pseudoRandomBytes"],
  "node:module": ["_stat", "wrap"],
  "node:process": ["removeListener", "removeAllListeners", "on", "once", "off", "emit"],
});
const modulesByUrl = createDictionary<SyntheticModule>();

export function loadBuiltinModule(url: string): Module {
  modulesByUrl[url] ??= createBuiltinModule(url);
  return modulesByUrl[url];
}

/** Replaces the `pid` binding of `node:process`, if that is loaded. A checkpoint's is another process's. */
export function setPidExport(pid: number): void {
  modulesByUrl["node:process"]?.setExport("pid", pid);
}

function createBuiltinModule(url: string): SyntheticModule {
  const exports = loadExports(url);
  if (!exports) throw new LoadFailure("graph", `No such built-in module: ${url}`);
  const nameSet = createDictionary({ default: true });
  const addNames = (names: string[]): void => {
    for (let index = 0; index < names.length; index++) nameSet[names[index] as string] = true;
  };
  addNames(exports === (nodeProcess as unknown) ? getOwnPropertyNames(exports) : keys(exports));
  addNames(ADDITIONAL_EXPORT_NAMES[url] ?? []);
  const names = keys(nameSet);
  const module = new SyntheticModule(names, () => {});
  for (let index = 0; index < names.length; index++) {
    const name = names[index] as string;
    module.setExport(name, name === "default" ? exports : exports[name]);
  }
  return module;
}

function loadExports(url: string): PropertyBag | undefined {
  // Deno can import this module, but not require it.
  if (url === "node:_http_incoming") return { IncomingMessage: getBuiltinModule("node:http")?.IncomingMessage };
  // These inherit their own names from `Stream`, once that has loaded.
  if (startsWith(url, "node:_stream_")) getBuiltinModule("node:stream");
  return getBuiltinModule(url);
}
