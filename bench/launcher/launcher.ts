import { fork } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { build } from "esbuild";
import type { Implementation, Output } from "../harness/types.ts";
import { createTempDirectory } from "../support/temp-directory.ts";
import type { Reply, Request } from "./child.ts";
import { CLEAN_ENV, type ProcessOptions, runProcess } from "./run-process.ts";

interface Launcher extends AsyncDisposable {
  run(options: ProcessOptions): Promise<Output>;
}

/** Creates an implementation that spawns its processes through a launcher, which lives until the runner is disposed. */
export const withLauncher = (createImplementation: (launch: Launcher["run"]) => Implementation): Implementation => ({
  ...createImplementation(runProcess),
  async open(workspace) {
    const launcher = await startLauncher();
    const runner = await createImplementation(launcher.run).open(workspace);
    return {
      ...runner,
      async [Symbol.asyncDispose]() {
        await using _launcher = launcher;
        await runner[Symbol.asyncDispose]();
      },
    };
  },
});

/**
 * Starts a minimal Node process that spawns the timed processes. The cost of a spawn grows with the parent's memory,
 * so spawning from the harness would penalize the baseline for type stripping and the other implementations' heaps.
 */
async function startLauncher(): Promise<Launcher> {
  const directory = createTempDirectory();
  const programPath = join(directory.path, "launcher.mjs");
  await build({
    entryPoints: [join(import.meta.dirname, "child.ts")],
    outfile: programPath,
    bundle: true,
    platform: "node",
    format: "esm",
  });
  const child = fork(programPath, { execArgv: [], env: CLEAN_ENV, serialization: "advanced" });
  const pendingRequests = new Map<number, (reply: Reply) => void>();
  let requestCount = 0;
  child.on("message", (reply: Reply) => {
    pendingRequests.get(reply.id)?.(reply);
    pendingRequests.delete(reply.id);
  });
  const exited = once(child, "exit").then(() => {
    for (const [id, settle] of pendingRequests)
      settle({ id, error: new Error("The launcher process exited before it replied.") });
  });
  return {
    run: (launch) =>
      new Promise((resolve, reject) => {
        const id = requestCount++;
        pendingRequests.set(id, (reply) => ("output" in reply ? resolve(reply.output) : reject(reply.error)));
        child.send({ id, launch } satisfies Request);
      }),
    async [Symbol.asyncDispose]() {
      child.kill();
      await exited;
      directory[Symbol.dispose]();
    },
  };
}
