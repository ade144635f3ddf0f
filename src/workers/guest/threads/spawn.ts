/** Web Workers and `node:worker_threads` have realms of their own, so each starts as a copy of this guest. */
import type { Bounds, Transpiled } from "../../wire.ts";
import { guardBuiltin } from "../builtins.ts";
import { type CpuTime, getCpuTimeOrigin } from "../cpu-usage.ts";
import { adaptPropertyLazily, type Callable } from "../intercept.ts";
import type { Linker } from "../linker/linker.ts";
import { resolveBlobUrl } from "../linker/sources.ts";
import { toFileUrl } from "../linker/urls.ts";
import { getFetchTransport } from "../network/fetch.ts";
import { startRelay } from "../network/thread-relay.ts";
import { type Dictionary, slice, startsWith, stringifyJson, uncurryGetter, uncurryThis } from "../primordials.ts";
import { exportThreadContext, type ThreadContext } from "../run-context/run-context.ts";
import { encodeUriComponent, type PropertyBag } from "../runtime.ts";
import { createGuardedClass } from "../sandbox/guard.ts";
import { getSerializedBounds, toAbsolutePath } from "../sandbox/path-validation.ts";

/** Has either the `url` of a module, or `code` to evaluate as a script. */
export interface ThreadOptions {
  bounds: Bounds;
  context: ThreadContext;
  cpuTimeOrigin: CpuTime;
  /** The main thread relays this thread's `fetch` requests. */
  hasNetwork: boolean;
  /** A thread has no channel to the host, so the host transpiles its modules before it starts. */
  transpiled: Dictionary<Transpiled>;
  url?: string;
  code?: string;
  blob?: { mediaType: string; text: string };
}

const THREAD_URL = "pedelec:guest";
const globalObject = globalThis;
const NativeUrl = URL;
const { createObjectURL } = URL;
const getHref = uncurryGetter(URL.prototype, "href");
const getFunctionSource = uncurryThis(Function.prototype.toString);

export function guardThreads(linker: Linker): void {
  adaptPropertyLazily<Callable>(globalThis, "Worker", (original) =>
    createGuardedClass(original, (args) => {
      const url = getHref(new NativeUrl(`${args[0]}`, globalObject.location?.href));
      return [createBootstrapUrl(linker, url), args[1]];
    }),
  );
  guardBuiltin("worker_threads", (threads) => {
    threads.Worker = createGuardedClass(threads.Worker as Callable, (args) => {
      const options: PropertyBag = { __proto__: null, ...(args[1] as object) };
      if (options.eval) return [createGuestCall(`code: ${stringifyJson(`${args[0]}`)}, transpiled: {}`), options];
      const moduleUrl = typeof args[0] === "string" ? toFileUrl(toAbsolutePath(args[0])) : `${args[0]}`;
      const url = createBootstrapUrl(linker, moduleUrl);
      return [{ __proto__: null, protocol: "data:", toString: () => url }, options];
    });
  });
}

/** Returns the URL of a module that starts the guest, which then evaluates the module at `url`. */
function createBootstrapUrl(linker: Linker, url: string): string {
  const transpiledJson = stringifyJson(linker.transpileGraph(url));
  let imports = "";
  let properties = `url: ${stringifyJson(url)}, transpiled: JSON.parse(${stringifyJson(transpiledJson)})`;
  const resolved = startsWith(url, "blob:") ? resolveBlobUrl(url) : undefined;
  if (resolved) {
    // The Blob gets a second URL, since scripts revoke theirs immediately.
    const blobUrl = `blob:${slice(`${createObjectURL(resolved.blob)}`, "blob:".length)}`;
    imports = `import text from ${stringifyJson(blobUrl)} with { type: "text" };`;
    properties += `, blob: { mediaType: ${stringifyJson(`${resolved.mediaType}`)}, text }`;
  }
  return `data:text/javascript,${encodeUriComponent(`${imports}await ${createGuestCall(properties)}`)}`;
}

/** `properties` is the source text of the `ThreadOptions` that describe the script. */
function createGuestCall(properties: string): string {
  const { user, system } = getCpuTimeOrigin();
  const transport = getFetchTransport();
  if (transport && !guestThread) startRelay(transport);
  const context = `JSON.parse(${stringifyJson(exportThreadContext())})`;
  const options = `{ bounds: ${getSerializedBounds()}, context: ${context}, hasNetwork: ${transport !== undefined}, cpuTimeOrigin: { user: ${user}, system: ${system} }, ${properties} }`;
  return `(${getFunctionSource(guest)})("${THREAD_URL}", ${options})\n//# sourceURL=${THREAD_URL}`;
}
