import { AbortRegistry } from "../../core/abort-registry.ts";
import { createRuntimeClosedError, deserializeError, PedelecError } from "../../core/errors.ts";
import type { Executor } from "../../core/executor.ts";
import { createCancelledError, createOutcome, createRunRecord } from "../../core/outcome.ts";
import type { RedisTarget } from "../../core/redis-options.ts";
import { type Job, NO_OUTPUT, type RunHooks, type RunOutcome, type RunRecord } from "../../core/run.ts";
import type { Stats, StatsOptions } from "../../core/stats.ts";
import { RunEventEmitter } from "../../scheduler/run-events.ts";
import { type Connection, TIMEOUT_HEARTBEATS } from "../connection.ts";
import { type JobData, type Request, type RunMessage, toPedelecError } from "../protocol.ts";
import { ClusterClient } from "./client.ts";
import { createRunError, createRunLostError } from "./errors.ts";
import { JobProducer, type ProducerOptions } from "./producer.ts";
import { getClusterStats } from "./stats.ts";

const HOOK_NAMES = ["onStart", "onOutput", "readStdin"] as const;
const MODULE_RENEWAL_HEARTBEATS = 60;

interface PendingRun extends PromiseWithResolvers<RunOutcome> {
  job: Job;
  hooks: RunHooks;
  connection: Connection;
  submittedAt: number;
  submissionHeartbeat: number;
  /** It is present once the job may be in Redis, so that the run may have started. */
  data?: JobData;
  stopError?: PedelecError;
  queueTimer?: NodeJS.Timeout;
}

/** The Executor whose runs are BullMQ jobs, which the cluster's nodes process. */
export class ClusterExecutor implements Executor {
  readonly client: ClusterClient;
  readonly producer: JobProducer;
  readonly #runs = new Map<string, PendingRun>();
  readonly #runEvents = new RunEventEmitter();
  readonly #abortRegistry = new AbortRegistry<PendingRun>((runs, reason) => {
    for (const run of runs) this.#stopRun(run, createCancelledError("its signal fired", reason));
  });
  #heartbeatCount = 0;
  #lastHeartbeatWithNodes = 0;
  #onDrained: (() => void) | undefined;
  #closePromise: Promise<void> | undefined;

  constructor(redis: RedisTarget, home: string, options: ProducerOptions, heartbeatMs?: number) {
    const listener = {
      onMessage: (message: RunMessage) => this.#handleMessage(message),
      onRequest: (request: Request) => this.#handleRequest(request),
      onHeartbeat: () => this.#handleHeartbeat(),
      onDisconnect: (error: PedelecError) => this.#handleDisconnect(error),
    };
    this.client = new ClusterClient(redis, home, listener, heartbeatMs);
    this.producer = new JobProducer(home, options);
  }

  async execute(job: Job, hooks: RunHooks): Promise<RunOutcome> {
    if (this.#closePromise) throw createRuntimeClosedError();
    const run: PendingRun = {
      ...Promise.withResolvers<RunOutcome>(),
      job,
      hooks,
      connection: this.client.getConnection(),
      submittedAt: performance.now(),
      submissionHeartbeat: this.#heartbeatCount,
    };
    this.#runs.set(job.runId, run);
    if (hooks.signal?.aborted) run.stopError = createCancelledError("its signal fired", hooks.signal.reason);
    else if (hooks.signal) this.#abortRegistry.add(hooks.signal, run);
    if (job.queueTimeoutMs !== undefined) {
      run.queueTimer = setTimeout(() => run.connection.send("stop", job.runId, "QUEUE_TIMEOUT"), job.queueTimeoutMs);
    }
    void this.#enqueueRun(run);
    return run.promise;
  }

  onRun(listener: (record: RunRecord) => void): () => void {
    return this.#runEvents.subscribe(listener);
  }

  getStats(options: StatsOptions): Promise<Stats> {
    return this.client.retry((connection) => getClusterStats(connection, options, this.client.heartbeatMs));
  }

  close(drainMs: number): Promise<void> {
    this.#closePromise ??= this.#drainRuns(drainMs).then(() => this.client.close());
    return this.#closePromise;
  }

  async #drainRuns(drainMs: number): Promise<void> {
    if (this.#runs.size === 0) return;
    const timer = setTimeout(() => {
      for (const run of this.#runs.values()) this.#stopRun(run, createCancelledError("the runtime was closed"));
    }, drainMs);
    await new Promise<void>((resolve) => (this.#onDrained = resolve));
    clearTimeout(timer);
  }

  async #enqueueRun(run: PendingRun): Promise<void> {
    const { job, hooks, connection } = run;
    connection.ref();
    let encoded: ReturnType<JobProducer["createJobData"]> | undefined;
    try {
      encoded = this.producer.createJobData(job, {
        clientId: connection.id,
        hookNames: HOOK_NAMES.filter((name) => hooks[name]),
      });
    } catch (error) {
      run.stopError ??= toPedelecError(error);
    }
    try {
      const details = { byteCount: encoded?.byteCount ?? 0, error: run.stopError };
      const { priority, ...rejection } = await this.producer.admit(connection, job, details);
      if (priority === undefined) return this.#failRun(run, createRunError(rejection, job, this.producer.limits));
      // A `stop` that was sent after `admit` ends the run.
      if (!encoded || run.stopError) return;
      run.data = encoded.data;
      await this.producer.addJob(connection, job, encoded.data, priority);
    } catch (error) {
      if (!connection.signal.aborted) this.#stopRun(run, this.producer.toSubmissionError(error));
    }
  }

  #stopRun(run: PendingRun, error: PedelecError): void {
    run.stopError ??= error;
    run.connection.send("stop", run.job.runId, error.code);
  }

  #handleMessage(message: RunMessage): void {
    const run = this.#runs.get(message[1]);
    if (!run) return;
    switch (message[0]) {
      case "start":
        return run.hooks.onStart?.();
      case "output":
        return void run.hooks.onOutput?.(message[2], Uint8Array.fromBase64(message[3]));
      case "fail": {
        const [, , errorCode, limitName] = message;
        return this.#failRun(run, createRunError({ errorCode, limitName }, run.job, this.producer.limits));
      }
      case "end": {
        const [, , record, response] = message;
        if (!response.error) return this.#settleRun(run, response.value, record);
        // The node does not know why the run was cancelled.
        const { code, details } = response.error;
        const { stopError } = run;
        if (stopError?.code !== code) return this.#settleRun(run, deserializeError(response.error), record);
        return this.#settleRun(
          run,
          new PedelecError(code, stopError.message, { details, cause: stopError.cause }),
          record,
        );
      }
    }
  }

  async #handleRequest(request: Request): Promise<unknown> {
    const hooks = "runId" in request ? this.#runs.get(request.runId)?.hooks : undefined;
    if (request.type === "tool") return hooks?.callTool?.(request.name, request.args);
    return (await hooks?.readStdin?.())?.toBase64() ?? "";
  }

  #handleHeartbeat(): void {
    const count = ++this.#heartbeatCount;
    if (this.#runs.size === 0 || this.client.getConnection().nodeIds.length > 0) this.#lastHeartbeatWithNodes = count;
    if (this.#lastHeartbeatWithNodes === count && count % MODULE_RENEWAL_HEARTBEATS !== 0) return;
    for (const { job, data, connection, submissionHeartbeat } of this.#runs.values()) {
      if (data?.modules) this.producer.uploadModules(connection, job, data).catch(() => {});
      const heartbeatsWithoutNodes = count - Math.max(submissionHeartbeat, this.#lastHeartbeatWithNodes);
      if (heartbeatsWithoutNodes > TIMEOUT_HEARTBEATS) connection.send("stop", job.runId, "CORE_RUNTIME_UNAVAILABLE");
    }
  }

  #handleDisconnect(error: PedelecError): void {
    for (const run of [...this.#runs.values()]) {
      if (run.data) this.#failRun(run, createRunLostError(error.message));
      else if (!run.connection.wasEvicted) this.#failRun(run, run.stopError ?? error);
      else void this.#enqueueRun(Object.assign(run, { connection: this.client.getConnection() }));
    }
  }

  #failRun(run: PendingRun, cause: PedelecError): void {
    const error = run.stopError?.code === cause.code ? run.stopError : cause;
    const timing = { queuedMs: performance.now() - run.submittedAt, durationMs: 0 };
    const outcome = createOutcome(run.job, { error, output: NO_OUTPUT }, timing);
    this.#settleRun(run, outcome, createRunRecord(run.job, outcome, timing));
  }

  #settleRun(run: PendingRun, outcome: RunOutcome | PedelecError, record: RunRecord): void {
    if (!this.#runs.delete(run.job.runId)) return;
    run.connection.unref();
    clearTimeout(run.queueTimer);
    if (run.hooks.signal) this.#abortRegistry.delete(run.hooks.signal, run);
    if (outcome instanceof PedelecError) run.reject(outcome);
    else run.resolve(outcome);
    this.#runEvents.emit(record);
    if (this.#runs.size === 0) this.#onDrained?.();
  }
}
