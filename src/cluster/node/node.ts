import { hostname } from "node:os";
import { createRuntimeClosedError, type PedelecError } from "../../core/errors.ts";
import type { RedisTarget } from "../../core/redis-options.ts";
import type { RunRecord } from "../../core/run.ts";
import type { WorkspaceFiles, WorkspaceLocation } from "../../core/service.ts";
import { invokeMethod } from "../../core/service-methods.ts";
import type { WorkerStats } from "../../core/stats.ts";
import type { ConcurrencyLimits } from "../../scheduler/slots.ts";
import { Connection, DEFAULT_HEARTBEAT_MS } from "../connection.ts";
import { readTransfer, type Transfer, writeTransfer } from "../file-transfer.ts";
import type { NodeDetails, Request } from "../protocol.ts";
import { RETRY_DELAY_MS } from "../redis.ts";
import { JobConsumer } from "./consumer.ts";
import { type ProcessorOptions, RunProcessor } from "./processor.ts";

export interface NodeSettings extends ProcessorOptions {
  redis: RedisTarget;
  limits: ConcurrencyLimits;
  heartbeatMs?: number;
  /** Returns the file methods for a client with this state directory. */
  getFiles(clientHome: string): WorkspaceFiles;
  /** The node has lost its membership or failed to join. It has cancelled its runs, and is joining again. */
  onDisconnect?(error: PedelecError): void;
}

const LEASE_HEARTBEATS = 10;

/** Processes the cluster's jobs on a local Executor. Each membership has its own Connection and JobConsumer. */
export class ClusterNode {
  readonly #settings: NodeSettings;
  readonly #processor: RunProcessor;
  /** The values of the workers' counters that have been added to the cluster's. */
  readonly #reportedCounts = new Map<string, number>();
  #connection: Connection;
  #consumer: JobConsumer | undefined;
  #joinResult = Promise.withResolvers<boolean>();
  #reconnectTimer: NodeJS.Timeout | undefined;
  #drainTimer: NodeJS.Timeout | undefined;
  #closePromise: Promise<void> | undefined;

  constructor(settings: NodeSettings) {
    this.#settings = settings;
    this.#processor = new RunProcessor(settings);
    this.#connection = this.#connect(undefined);
  }

  get id(): string {
    return this.#connection.id;
  }

  /** Resolves to true once the node is a member, however long Redis is unavailable, or to false if it is closed first. */
  waitUntilJoined(): Promise<boolean> {
    return this.#closePromise ? Promise.resolve(false) : this.#joinResult.promise;
  }

  onRun(listener: (record: RunRecord) => void): () => void {
    return this.#settings.executor.onRun(listener);
  }

  /** Stops fetching jobs, and cancels the runs that remain after `drainMs`. A later call with 0 cancels them now. */
  close(drainMs: number): Promise<void> {
    if (!this.#closePromise || drainMs === 0) {
      clearTimeout(this.#drainTimer);
      this.#drainTimer = setTimeout(() => this.#consumer?.cancelRuns(), drainMs).unref();
    }
    this.#closePromise ??= this.#drain();
    return this.#closePromise;
  }

  async #drain(): Promise<void> {
    clearTimeout(this.#reconnectTimer);
    this.#joinResult.resolve(false);
    this.#connection.send("register", 0, 0);
    await this.#consumer?.drain();
    await this.#settings.executor.close(0);
    // The eviction in `close` has a short timeout, and results must be delivered before it.
    if (this.#consumer) await this.#reportWorkerCounts().then(() => this.#connection.call("heartbeat").catch(() => {}));
    await this.#connection.close(createRuntimeClosedError());
  }

  #connect(previousId: string | undefined): Connection {
    const { redis, limits, heartbeatMs = DEFAULT_HEARTBEAT_MS } = this.#settings;
    let consumer: JobConsumer | undefined;
    const connection: Connection = new Connection(
      {
        redis,
        heartbeatMs,
        leaseHeartbeats: LEASE_HEARTBEATS,
        onMessage: ([, runId]) => consumer?.activeRuns.get(runId)?.controller.abort(),
        onRequest: (request) => this.#handleRequest(connection, request),
        onJobResumed: () => consumer?.fetchResumedJob(),
        onHeartbeat: () => {
          void consumer?.extendLocks();
          if (consumer) void this.#reportWorkerCounts();
        },
        onDisconnect: (error) => {
          if (this.#closePromise) return;
          if (consumer) this.#joinResult = Promise.withResolvers();
          this.#reconnectTimer = setTimeout(() => {
            this.#connection = this.#connect(connection.hasJoined ? connection.id : previousId);
          }, RETRY_DELAY_MS);
          this.#settings.onDisconnect?.(error);
        },
      },
      previousId,
    );
    const startConsumer = (): void => {
      if (this.#closePromise || connection.signal.aborted) return;
      this.#consumer = consumer = new JobConsumer(connection, {
        limits,
        heartbeatMs,
        processRun: (run, queuedMs) => this.#processor.processRun(connection, consumer as JobConsumer, run, queuedMs),
      });
      this.#joinResult.resolve(true);
    };
    connection.ref();
    connection.call("register", limits.slots, limits.slotsPerWorkspace).then(startConsumer, () => {});
    return connection;
  }

  async #handleRequest(connection: Connection, request: Request): Promise<unknown> {
    if (request.type !== "file") {
      const samples = this.#processor.latencies.getSamples(performance.now());
      const workers = await this.#reportWorkerCounts();
      return { host: hostname(), pid: process.pid, workers, samples } satisfies NodeDetails;
    }
    const files = this.#settings.getFiles(request.clientHome);
    const [file, transfer] = request.args as [WorkspaceLocation, Transfer];
    if (request.method === "readFile") return writeTransfer(connection, await files.readFile(file));
    if (request.method === "uploadFile") return files.uploadFile(file, await readTransfer(connection, transfer));
    return invokeMethod(files, request.method, request.args);
  }

  /** Redis accumulates the increments, so that the cluster's counters do not decrease when a node is absent. */
  async #reportWorkerCounts(): Promise<WorkerStats> {
    const { workers } = await this.#settings.executor.getStats({});
    for (const [name, count] of Object.entries({ ...workers.retired, started: workers.started })) {
      const increment = count - (this.#reportedCounts.get(name) ?? 0);
      if (increment > 0) this.#connection.send("countWorkers", name, increment);
      this.#reportedCounts.set(name, count);
    }
    return workers;
  }
}
