import { Redis } from "ioredis";
import { Pedelec } from "pedelec-runtime";
import type { Implementation, Runner } from "../harness/types.ts";
import { startRedis } from "../support/redis.ts";
import { createTempDirectory } from "../support/temp-directory.ts";
import { startCommand } from "./command.ts";

export interface Cluster extends AsyncDisposable {
  /** The options of a client. */
  address: { redis: string; home: string };
}

/** Starts Redis, and `nodeCount` local `pedelec worker` processes. */
export async function startCluster(root: string, nodeCount = 1, flags: string[] = []): Promise<Cluster> {
  const stateDirectory = createTempDirectory();
  const redis = await startRedis(stateDirectory.path);
  const args = ["worker", "--redis", redis.url, "--workspace-root", root, ...flags];
  const nodes = await Promise.all(Array.from({ length: nodeCount }, () => startCommand(args)));
  return {
    address: { redis: redis.url, home: stateDirectory.path },
    async [Symbol.asyncDispose]() {
      await Promise.all(nodes.map((node) => node[Symbol.asyncDispose]()));
      await redis.stop();
      stateDirectory[Symbol.dispose]();
    },
  };
}

export type RunnerFactory = (pedelec: Pedelec, path: string) => Promise<Runner["run"]>;

const createScriptRunner: RunnerFactory = async (pedelec, path) => {
  const workspace = await pedelec.openWorkspace(path);
  return (script) => workspace.run(script);
};

/** A client of a local cluster. By default it calls `workspace.run`. */
export const createCluster = (
  nodeCount: number,
  flags: string[] = [],
  createRunner: RunnerFactory = createScriptRunner,
): Implementation => ({
  name: nodeCount === 1 ? "1 node" : `${nodeCount} nodes`,
  async open(path) {
    const cluster = await startCluster(path, nodeCount, flags);
    const pedelec = new Pedelec(cluster.address);
    const infoClient = new Redis(cluster.address.redis);
    return {
      run: await createRunner(pedelec, path),
      async startMeter() {
        const before = await infoClient.info("everything");
        return {
          formatNote: async (runCount) => formatCostPerRun(before, await infoClient.info("everything"), runCount),
        };
      },
      async [Symbol.asyncDispose]() {
        infoClient.disconnect();
        await pedelec.close();
        await cluster[Symbol.asyncDispose]();
      },
    };
  },
});

/** `before` and `after` are replies to INFO. Redis counts both a Lua script and the commands that it calls. */
function formatCostPerRun(before: string, after: string, runCount: number): string {
  const readInfoField = (info: string, name: string): number =>
    Number(new RegExp(`^${name}[:=]([\\d.]+)`, "m").exec(info)?.[1]);
  const getDeltaPerRun = (...names: string[]): number =>
    names.reduce((sum, name) => sum + readInfoField(after, name) - readInfoField(before, name), 0) / runCount;
  const commands = getDeltaPerRun("total_commands_processed").toFixed(1);
  const scripts = getDeltaPerRun("cmdstat_evalsha:calls").toFixed(2);
  const bytes = getDeltaPerRun("total_net_input_bytes", "total_net_output_bytes").toFixed(0);
  const cpuMicroseconds = (getDeltaPerRun("used_cpu_sys", "used_cpu_user") * 1e6).toFixed(0);
  return `Redis, per run: ${commands} commands (${scripts} EVALSHA), ${bytes} bytes, ${cpuMicroseconds} µs of CPU`;
}
