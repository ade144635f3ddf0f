import { statSync } from "node:fs";
import { type Context, createVm, hostDirMount, type Vm } from "secure-exec";
import { createScriptProgram } from "../script-program.ts";
import type { OpenPeer } from "./types.ts";

const MOUNT_PATH = "/mnt/workspace";
const FILE_FUNCTIONS = `(path) => process.getBuiltinModule("fs").readFileSync("${MOUNT_PATH}/" + path, "utf8"),
(path, text) => process.getBuiltinModule("fs").writeFileSync("${MOUNT_PATH}/" + path, text)`;

async function evaluateProgram(target: Context | Vm["javascript"], program: string, input: string): Promise<string> {
  const result = await target.evaluate<string>(`${program}(${JSON.stringify(input)}, ${FILE_FUNCTIONS})`, {
    output: { capture: "stderr" },
  });
  if (result.outcome !== "succeeded") throw new Error(result.stderr?.trim() || result.error.message);
  return result.value;
}

/**
 * Keeps one VM, which is much faster than a VM for each call. A call on the VM starts with fresh JavaScript memory.
 * A context retains its memory and runs one call at a time, so the reused mode has one for each call in flight.
 */
export const openSecureExec: OpenPeer = async ({ workspace, bundle, isReused }) => {
  const vm = await createVm({
    defaultSoftware: false,
    // The VM enforces the permissions of the mounted directory, which only its owner may access.
    user: { uid: statSync(workspace).uid },
    mounts: [hostDirMount(MOUNT_PATH, workspace, { readOnly: false })],
  });
  const idleContexts: Context[] = [];
  return {
    async run(request) {
      const program = bundle ?? createScriptProgram(request);
      if (!isReused) return evaluateProgram(vm.javascript, program, request);
      const idleContext = idleContexts.pop();
      const context = idleContext ?? (await vm.createContext());
      const retainedProgram = idleContext ? "globalThis.main" : `(globalThis.main = ${program})`;
      const output = await evaluateProgram(context, bundle ? retainedProgram : program, request);
      idleContexts.push(context);
      return output;
    },
    [Symbol.asyncDispose]: () => vm.dispose(),
  };
};
