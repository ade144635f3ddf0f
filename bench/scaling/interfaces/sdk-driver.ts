import { defineRuntimeModule, type Pedelec } from "pedelec-runtime";
import { type Driver, MAX_OUTPUT_BYTES, RUN_WAIT_MS } from "./driver.ts";

export async function createSdkDriver(pedelec: Pedelec, path: string): Promise<Driver> {
  const workspace = await pedelec.openWorkspace(path);
  return {
    async run({ script, module, streamsOutput, ...options }) {
      let streamedText = "";
      const result = await workspace.run(script, {
        ...options,
        maxOutputBytes: MAX_OUTPUT_BYTES,
        runtimeModules: module && [defineRuntimeModule(module)],
        onStdout: streamsOutput ? (text) => (streamedText += text) : undefined,
      });
      return streamsOutput ? { ...result, stdout: streamedText } : result;
    },
    submit: async (script, input) => (await workspace.submit(script, { input })).runId,
    getRun: (runId) => pedelec.getRun(runId, { waitMs: RUN_WAIT_MS }),
    cancelRun: (runId) => pedelec.cancelRun(runId),
    listRuns: (limit, cursor) => pedelec.listRuns({ workspace: path, limit, cursor }),
    getUsage: () => pedelec.getUsage(),
    uploadFile: (bytes, filePath) => workspace.uploadFile(bytes, filePath),
    readFile: async (filePath) => (await workspace.readFile(filePath, "file")).bytes(),
    listFiles: () => workspace.listFiles(),
  };
}
