import { type Context, constants, createContext, runInContext, Script } from "node:vm";
import Piscina from "piscina";
import type { PeerOptions } from "../adapters/types.ts";
import type { GuestMain } from "../guest/types.ts";
import { createHostFiles } from "../host-files.ts";
import { createScriptProgram } from "../script-program.ts";

const { workspace, bundle, isReused }: PeerOptions = Piscina.workerData;
const { readFile, writeFile } = createHostFiles(workspace);
/** Compiled once. All contexts share its bytecode. */
const script = bundle ? new Script(bundle) : undefined;

/** `DONT_CONTEXTIFY` creates an ordinary global object, which is faster than a contextified one. */
function createRealm(): { context: Context; main?: GuestMain } {
  const context = createContext(constants.DONT_CONTEXTIFY);
  return { context, main: script?.runInContext(context) };
}

const sharedRealm = isReused ? createRealm() : undefined;

export default function handleRequest(request: string): ReturnType<GuestMain> {
  const { context, main = runInContext(createScriptProgram(request), context) } = sharedRealm ?? createRealm();
  return main(request, readFile, writeFile);
}
