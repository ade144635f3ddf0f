import Piscina from "piscina";
import { getQuickJS, type QuickJSContext, type QuickJSHandle, Scope } from "quickjs-emscripten";
import type { PeerOptions } from "../adapters/types.ts";
import { createHostFiles } from "../host-files.ts";
import { createScriptProgram } from "../script-program.ts";

const { workspace, bundle, isReused }: PeerOptions = Piscina.workerData;
const { readFile, writeFile } = createHostFiles(workspace);
const runtime = (await getQuickJS()).newRuntime();

/** quickjs-emscripten exposes neither bytecode nor snapshots, so each new context parses the program. */
const evaluateProgram = (context: QuickJSContext, program: string): QuickJSHandle =>
  context.unwrapResult(context.evalCode(program, "program.js", { type: "global" }));

/** Creates a context that lives as long as `scope`, and returns a function that runs a request in it. */
function createRealm(scope: Scope): (request: string) => string {
  const context = scope.manage(runtime.newContext());
  const fileFunctions = [
    context.newFunction("readFile", (path) => context.newString(readFile(context.getString(path)))),
    context.newFunction("writeFile", (path, text) => writeFile(context.getString(path), context.getString(text))),
  ].map((handle) => scope.manage(handle));
  const bundleMain = bundle ? scope.manage(evaluateProgram(context, bundle)) : undefined;
  return (request) => {
    using main = bundleMain?.dup() ?? evaluateProgram(context, createScriptProgram(request));
    using input = context.newString(request);
    using returned = context.unwrapResult(context.callFunction(main, context.undefined, input, ...fileFunctions));
    if (!bundle) return context.getString(returned);
    runtime.executePendingJobs().unwrap();
    const state = context.getPromiseState(returned);
    if (state.type === "pending") throw state.error;
    using result = context.unwrapResult(state);
    return context.getString(result);
  };
}

export default isReused
  ? createRealm(new Scope())
  : (request: string): string => Scope.withScope((scope) => createRealm(scope)(request));
