import { getBuiltinModule, guardAllBuiltins, guardBuiltin } from "../builtins.ts";
import { installCpuUsage } from "../cpu-usage.ts";
import { setSourceRegistry } from "../errors/positions.ts";
import { installStackFormatter } from "../errors/stack.ts";
import { redefineProperty } from "../intercept.ts";
import { confinePackageScopes } from "../linker/commonjs.ts";
import { Linker } from "../linker/linker.ts";
import { LoadFailure } from "../linker/load-failure.ts";
import { getMediaTypeLanguage } from "../linker/sources.ts";
import { installRelayedTransport } from "../network/thread-relay.ts";
import { NativeSyntaxError } from "../primordials.ts";
import { applyThreadContext } from "../run-context/run-context.ts";
import { core, hasOwn, nodeProcess } from "../runtime.ts";
import { guardDescriptors } from "../sandbox/descriptors.ts";
import { installSandbox } from "../sandbox/sandbox.ts";
import { guardThreads, type ThreadOptions } from "./spawn.ts";

/** Confines a Web Worker or a worker thread, and evaluates its script before any message can be dispatched. */
export function startThread(options: ThreadOptions): Promise<void> | undefined {
  const { bounds, context, cpuTimeOrigin, transpiled, url, code, blob } = options;
  const linker = new Linker((request) => {
    const output = hasOwn(transpiled, request.url) ? transpiled[request.url] : undefined;
    if (output) return output;
    throw new NativeSyntaxError(`A Worker must import a module with JSX or decorators statically: ${request.url}`);
  });
  confinePackageScopes();
  installSandbox(bounds);
  applyThreadContext(context);
  if (options.hasNetwork) installRelayedTransport();
  installCpuUsage(() => cpuTimeOrigin);
  guardThreads(linker);
  guardBuiltin("fs", (fs) => guardDescriptors(fs, true));
  guardAllBuiltins();
  nodeProcess.getBuiltinModule = getBuiltinModule as never;
  setSourceRegistry(linker);
  installStackFormatter();
  // biome-ignore lint/security/noGlobalEval: the script passed `eval: true`
  if (url === undefined) return void globalThis.eval(code as string);
  if (globalThis.location) redefineProperty(globalThis, "location", { value: new URL(url) });
  const source = blob && { language: getMediaTypeLanguage(blob.mediaType), bytes: core.encode(blob.text) };
  try {
    return linker.linkThreadMain(url, source).evaluate();
  } catch (error) {
    throw LoadFailure.isInstance(error) ? error.toError() : error;
  }
}
