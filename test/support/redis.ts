import { tmpdir } from "node:os";
import { Redis } from "ioredis";
import { onTestFinished } from "vitest";
import { type RedisServer, startRedis } from "../../bench/support/redis.ts";
import type { ClusterNode } from "../../src/cluster/node/node.ts";
import { Pedelec, type PedelecOptions } from "../../src/index.ts";
import { createNode, type NodeOptions } from "../../src/service/embedded/node.ts";
import { createTempDirectory } from "./directories.ts";
import { reservePort } from "./ports.ts";

/** Starts a real Redis server, stopped after the test. */
export async function startTestRedis(directory = createTempDirectory(), port?: number): Promise<RedisServer> {
  const server = await startRedis(directory, port ?? (await reservePort()));
  onTestFinished(() => server.stop());
  return server;
}

/** Opens a connection for inspecting Redis, closed after the test. */
export function openRedisClient(url: string): Redis {
  const redis = new Redis(url, { protocol: 2, disconnectTimeout: 0 }).on("error", () => {});
  onTestFinished(() => redis.disconnect());
  return redis;
}

/** Starts a node in this process, closed after the test. Its root is the temporary directory. */
export async function startTestNode(
  redis: NodeOptions["redis"],
  options: Partial<NodeOptions> = {},
): Promise<ClusterNode> {
  const node = createNode({
    redis,
    workspaceRoots: [tmpdir()],
    ...options,
    home: options.home ?? createTempDirectory(),
  });
  onTestFinished(() => node.close(0));
  await node.waitUntilJoined();
  return node;
}

/** Creates a client with its own Redis server and node. */
export async function createClusterClient({ maxConcurrentRuns, ...options }: PedelecOptions = {}): Promise<Pedelec> {
  const { home = createTempDirectory(), runtimeFullAccess } = options;
  const { url } = await startTestRedis();
  await startTestNode(url, { home, maxConcurrentRuns, allowFullAccess: runtimeFullAccess });
  const pedelec = new Pedelec({ ...options, home, redis: url });
  onTestFinished(() => pedelec.close({ drainMs: 0 }));
  return pedelec;
}
