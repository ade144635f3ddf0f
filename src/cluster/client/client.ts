import { setTimeout as sleep } from "node:timers/promises";
import { createRuntimeClosedError, type PedelecError } from "../../core/errors.ts";
import type { RedisTarget } from "../../core/redis-options.ts";
import { Connection, type ConnectionOptions, DEFAULT_HEARTBEAT_MS, NodeLeftError } from "../connection.ts";
import { toPedelecError } from "../protocol.ts";
import { RETRY_DELAY_MS } from "../redis.ts";

/** Much longer than a node's lease, since an application may block its event loop. */
const LEASE_HEARTBEATS = 60;

export type ClientListener = Pick<ConnectionOptions, "onMessage" | "onRequest" | "onHeartbeat" | "onDisconnect">;

/** Provides a client's current Connection, and replaces one that has ended. */
export class ClusterClient {
  readonly home: string;
  readonly heartbeatMs: number;
  readonly #options: ConnectionOptions;
  #connection: Connection | undefined;
  #previousId: string | undefined;
  #isClosed = false;

  constructor(redis: RedisTarget, home: string, listener: ClientListener, heartbeatMs: number = DEFAULT_HEARTBEAT_MS) {
    this.home = home;
    this.heartbeatMs = heartbeatMs;
    const onDisconnect = (error: PedelecError): void => {
      listener.onDisconnect(error);
      void sleep(RETRY_DELAY_MS, undefined, { ref: false }).then(() => this.#isClosed || this.getConnection());
    };
    this.#options = { ...listener, redis, heartbeatMs, leaseHeartbeats: LEASE_HEARTBEATS, onDisconnect };
  }

  getConnection(): Connection {
    if (this.#isClosed) throw createRuntimeClosedError();
    if (this.#connection?.signal.aborted === false) return this.#connection;
    if (this.#connection?.hasJoined) this.#previousId = this.#connection.id;
    this.#connection = new Connection(this.#options, this.#previousId);
    return this.#connection;
  }

  /** Executes an idempotent operation, and repeats it if its node left or its connection was evicted. */
  async retry<Value>(operation: (connection: Connection) => Promise<Value>): Promise<Value> {
    for (;;) {
      let connection: Connection | undefined;
      try {
        connection = this.getConnection();
        return await operation(connection);
      } catch (error) {
        const isTransient = connection?.wasEvicted && error === connection.signal.reason;
        if (!isTransient && !(error instanceof NodeLeftError)) throw toPedelecError(error);
      }
    }
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await this.#connection?.close(createRuntimeClosedError());
  }
}
