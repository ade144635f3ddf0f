import { PedelecError } from "../core/errors.ts";
import { DEFAULT_DRAIN_MS } from "../core/limits.ts";
import { describeRedisTarget } from "../core/redis-options.ts";
import { logRun } from "../server/log.ts";
import { createNode } from "../service/embedded/node.ts";
import type { Config } from "./config.ts";
import { createLogger, runDaemon } from "./daemon.ts";

/** A reachable Redis responds well within this time. */
const REDIS_WARNING_DELAY_MS = 2000;

/** Runs a cluster node, which prints its id once it has joined. */
export async function runNode(config: Config): Promise<void> {
  const { redis, workspaceRoot, home, allowFullAccess, maxConcurrentRuns, maxConcurrentRunsPerWorkspace } = config;
  if (redis === undefined) throw createMissingSettingError("--redis <url>", "redis");
  if (!workspaceRoot?.length) throw createMissingSettingError("--workspace-root <dir>", "workspaceRoot");
  const log = createLogger().child({ redis: describeRedisTarget(redis) });
  let pendingJoin: Promise<boolean> | undefined;

  const node = createNode({
    redis,
    home,
    workspaceRoots: workspaceRoot,
    allowFullAccess,
    allowNet: config.allowNet,
    maxConcurrentRuns,
    maxConcurrentRunsPerWorkspace,
    // It repeats, with the cause, for as long as Redis is unreachable.
    onDisconnect: ({ message }) => {
      log.warn({ reason: message }, pendingJoin ? "waiting for Redis" : "left the cluster");
      void join();
    },
  });
  node.onRun((record) => logRun(log, record));
  const join = (): Promise<boolean> => {
    pendingJoin ??= node.waitUntilJoined().then((joined) => {
      pendingJoin = undefined;
      if (joined) log.info({ node: node.id }, "joined");
      return joined;
    });
    return pendingJoin;
  };

  await runDaemon(log, {
    async run(shutdownSignal) {
      const warningTimer = setTimeout(() => log.warn("waiting for Redis"), REDIS_WARNING_DELAY_MS);
      await Promise.race([join().then((joined) => joined && process.stdout.write(`${node.id}\n`)), shutdownSignal]);
      clearTimeout(warningTimer);
      await shutdownSignal;
    },
    close: () => node.close(DEFAULT_DRAIN_MS),
  });
}

function createMissingSettingError(flag: string, setting: string): PedelecError {
  return new PedelecError("DENO_ARGS_INVALID", `A node needs ${flag}, or "${setting}" in the config file.`);
}
