import { readFileSync } from "node:fs";
import { isIP } from "node:net";
import type { Redis } from "ioredis";
import { require } from "../core/package-require.ts";
import type { RedisTarget } from "../core/redis-options.ts";
import { KEY_PREFIX } from "./protocol.ts";

export const RETRY_DELAY_MS = 200;

/** In the order of `KEYS` in lua/state.lua. */
const KEY_NAMES = ["leases", "replies", "nodes", "records", "workspaces", "backlogged", "usage", "metadata", "index"];
export const SCRIPT_KEYS: string[] = [...KEY_NAMES, "modules", "inbox:"].map(getKey);

export function getKey(name: string): string {
  return `${KEY_PREFIX}:${name}`;
}

export function readScript(): string {
  const fileNames = ["state", "runs", "admission", "members", "batch"];
  return fileNames.map((name) => readFileSync(require.resolve(`#lua/${name}.lua`), "utf8")).join("\n");
}

/** Loaded on demand, because most programs do not use a cluster. */
export function loadBullMq(): typeof import("bullmq") {
  return require("bullmq");
}

/** Creates a client that reconnects and resends commands until `signal` fires. Its socket keeps no process alive. */
export function createRedisClient(target: RedisTarget, signal: AbortSignal): Redis {
  const ioredis: typeof import("ioredis") = require("ioredis");
  /** Writes the commands of one event loop iteration together. `enableAutoPipelining` copies every script each time. */
  class CorkedRedis extends ioredis.Redis {
    override sendCommand(...args: Parameters<Redis["sendCommand"]>): unknown {
      const { stream } = this;
      if (this.status === "ready" && stream.writableCorked === 0) {
        stream.cork();
        setImmediate(() => stream.uncork());
      }
      return super.sendCommand(...args);
    }

    /** BullMQ removes its listener from its blocking connection as it closes, and ioredis would print later errors. */
    override duplicate: Redis["duplicate"] = (options) => super.duplicate(options).on("error", () => {});
  }
  const getRetryDelay = (): number | null => (signal.aborted ? null : RETRY_DELAY_MS);
  const options = {
    protocol: 2,
    disableClientInfo: true,
    maxRetriesPerRequest: null,
    connectTimeout: 3000,
    disconnectTimeout: 0,
    retryStrategy: getRetryDelay,
    sentinelRetryStrategy: getRetryDelay,
  } as const;
  const client =
    typeof target === "string"
      ? new CorkedRedis(target, { ...options, tls: getTlsOptions(new URL(target)) })
      : new CorkedRedis({ sentinelCommandTimeout: 1000, ...target, ...options });
  signal.addEventListener("abort", () => client.disconnect());
  return client.on("connect", () => client.stream.unref());
}

/** ioredis does not send SNI by default, which a hosted Redis behind a shared address requires. */
function getTlsOptions({ protocol, hostname }: URL): { servername: string } | undefined {
  return protocol === "rediss:" && !isIP(hostname.replace(/^\[|]$/g, "")) ? { servername: hostname } : undefined;
}
