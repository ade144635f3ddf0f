import { join } from "node:path";
import { Pedelec, type PedelecWorkspace } from "pedelec-runtime";
import type { Implementation, Meter, Runner } from "../harness/types.ts";
import { createTempDirectory } from "../support/temp-directory.ts";

type RunOptions = Parameters<PedelecWorkspace["run"]>[1];

/** Opens an embedded client of the built package, with a temporary state directory. `prepare` returns its `run`. */
export const createClientImplementation = (
  name: string,
  prepare: (pedelec: Pedelec, path: string, stateDirectory: string) => Promise<Runner["run"]>,
): Implementation => ({
  name,
  async open(path) {
    const stateDirectory = createTempDirectory();
    const pedelec = new Pedelec({ home: stateDirectory.path });
    return {
      run: await prepare(pedelec, path, stateDirectory.path),
      startMeter: () => startReuseMeter(pedelec),
      async [Symbol.asyncDispose]() {
        await pedelec.close();
        stateDirectory[Symbol.dispose]();
      },
    };
  },
});

/** `workspace.run`, with the run options that `createOptions` returns once for the Workspace. */
export const createEmbedded = (createOptions: (workspace: string) => RunOptions): Implementation =>
  createClientImplementation("workspace.run", async (pedelec, path) => {
    const workspace = await pedelec.openWorkspace(path);
    const options = createOptions(path);
    return (script) => workspace.run(script, options);
  });

export const embedded: Implementation = createEmbedded(() => undefined);

/** `workspace.run` in the Workspace that each task names. The first run's latency includes opening it. */
export const embeddedMultiWorkspace: Implementation = createClientImplementation(
  "workspace.run",
  async (pedelec, path) => {
    const workspaces = new Map<string, PedelecWorkspace>();
    return async (script, directory = "") => {
      const workspace = workspaces.get(directory) ?? (await pedelec.openWorkspace(join(path, directory)));
      workspaces.set(directory, workspace);
      return workspace.run(script);
    };
  },
);

async function startReuseMeter(pedelec: Pedelec): Promise<Meter> {
  const initial = (await pedelec.stats()).workers;
  return {
    async formatNote(runCount) {
      const { started, retired } = (await pedelec.stats()).workers;
      if (started === initial.started) return undefined;
      const reasons = Object.entries(retired)
        .map(([reason, count]): [string, number] => [reason, count - (initial.retired[reason] ?? 0)])
        .filter(([, count]) => count > 0)
        .sort((a, b) => b[1] - a[1]);
      const reuseRatio = Math.max(0, 1 - (started - initial.started) / runCount);
      const reasonSummary = reasons.map(([reason, count]) => `${reason} ${count}`).join(", ") || "none";
      return `${(reuseRatio * 100).toFixed(1)}% of ${runCount} runs reused a process; retired: ${reasonSummary}`;
    },
  };
}
