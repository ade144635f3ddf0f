import { setTimeout as sleep } from "node:timers/promises";
import type { Job as BullMqJob, Worker } from "bullmq";
import { HOUR_MS } from "../../core/run-store.ts";
import { getScopeKey } from "../../core/scope.ts";
import type { ConcurrencyLimits } from "../../scheduler/slots.ts";
import type { Connection } from "../connection.ts";
import { type JobData, KEY_PREFIX, QUEUE_NAME, type RunResponse } from "../protocol.ts";
import { loadBullMq, RETRY_DELAY_MS } from "../redis.ts";

export type QueueJob = BullMqJob<JobData, RunResponse | undefined>;

/** A job that occupies one of the node's slots. */
export interface ActiveRun {
  readonly queueJob: QueueJob;
  readonly controller: AbortController;
  /** It is started beyond the concurrency limits, because another run is blocked on a tool call. */
  readonly isOverflow: boolean;
}

export interface ConsumerOptions {
  limits: ConcurrencyLimits;
  heartbeatMs: number;
  /** Executes a claimed run, and reports its result. */
  processRun(run: ActiveRun, queuedMs: number): Promise<void>;
}

/** The maximum number of jobs that are fetched, but cannot start yet. They are not claimed, so they survive the node. */
const MAX_BUFFERED_JOBS = 64;
/** A buffered job is parked once no run of its Workspace has ended for this long, or after `MAX_BUFFER_TIME_MS`. */
const STALL_TIMEOUT_MS = 200;
/** A full buffer prevents fetching other Workspaces' jobs, so its timeout is shorter. */
const FULL_BUFFER_STALL_TIMEOUT_MS = 30;
const STALL_CHECK_INTERVAL_MS = 10;
const MAX_BUFFER_TIME_MS = 1000;
/** Gives other nodes, and the jobs behind it, a chance before a job that this node could not start is fetched again. */
const REFETCH_DELAY_MS = 100;
/** A claimed job's lock outlasts the node's lease. An unclaimed job's is short, so that another node gets it soon. */
const LOCK_HEARTBEATS = { unclaimed: 4, claimed: 12 };

/** Fetches BullMQ jobs while the node has free slots, and claims each one as it starts. */
export class JobConsumer {
  readonly activeRuns = new Map<string, ActiveRun>();
  readonly #connection: Connection;
  readonly #options: ConsumerOptions;
  readonly #worker: Worker<JobData, RunResponse | undefined>;
  readonly #runningCounts = new Map<string, number>();
  readonly #blockedRuns = new Set<ActiveRun>();
  readonly #tasks = new Set<Promise<unknown>>();
  #buffer: { queueJob: QueueJob; fetchedAt: number; progressAt: number }[] = [];
  #overflowCount = 0;
  #stallTimer: NodeJS.Timeout | undefined;
  #onCapacity: (() => void) | undefined;
  #isStopped = false;

  constructor(connection: Connection, options: ConsumerOptions) {
    const { heartbeatMs } = options;
    this.#connection = connection;
    this.#options = options;
    // Without a processor, since only manual fetching can depend on the free slots.
    this.#worker = new (loadBullMq().Worker)<JobData, RunResponse | undefined>(QUEUE_NAME, null, {
      connection: connection.redis,
      prefix: KEY_PREFIX,
      skipVersionCheck: true,
      lockDuration: heartbeatMs * LOCK_HEARTBEATS.unclaimed,
      stalledInterval: heartbeatMs,
      // A stalled job returns to the queue. If it had been claimed, the next claim fails, so it does not run again.
      maxStalledCount: Number.MAX_SAFE_INTEGER,
      // In seconds. BullMQ wakes one node for a job, and the others poll in case that one is suspended.
      drainDelay: heartbeatMs / 1000,
    }).on("error", () => {});
    connection.signal.addEventListener("abort", () => {
      void this.#stopFetching();
      this.cancelRuns();
    });
    this.#worker.startStalledCheckTimer().catch(() => {});
    void this.#fetchJobs();
  }

  /** Fetches a job that this node has just resumed, since it is the node that has a slot for that Workspace. */
  fetchResumedJob(): void {
    // The last free slot is left to `#fetchJobs`, because a surplus job would be parked and lose its position.
    if (this.#countJobsToFetch() > 1) void this.#fetchJob(false);
  }

  setBlocked(run: ActiveRun, isBlocked: boolean): void {
    if (this.activeRuns.get(run.queueJob.id as string) !== run) return;
    this.#connection.send("setBlocked", run.queueJob.id as string, isBlocked);
    if (isBlocked) this.#blockedRuns.add(run);
    else this.#blockedRuns.delete(run);
    this.#startBufferedJobs();
  }

  /** Resolves to whether this node still held every lock. Never rejects. */
  async extendLocks(runIds: string[] = [...this.activeRuns.keys()]): Promise<boolean> {
    if (runIds.length === 0) return true;
    const tokens = runIds.map(() => this.#connection.id);
    const durationMs = this.#options.heartbeatMs * LOCK_HEARTBEATS.claimed;
    const extension = this.#connection.execute(() => this.#worker.extendJobLocks(runIds, tokens, durationMs));
    return (await extension.catch(() => runIds)).length === 0;
  }

  /** Completes the job. It is retained only with a `response`. Never rejects. */
  completeJob(queueJob: QueueJob, response?: RunResponse): Promise<unknown> {
    queueJob.opts.removeOnComplete = response === undefined;
    return this.#track(async () => {
      await queueJob.moveToCompleted(response, this.#connection.id, false);
      // BullMQ copies a return value into its event stream, which `retention` does not bound.
      if (response) await this.#connection.queue.trimEvents(0);
    });
  }

  cancelRuns(): void {
    for (const { controller } of this.activeRuns.values()) controller.abort();
  }

  /** Returns the unclaimed jobs to the queue, and resolves once the claimed runs have ended. */
  async drain(): Promise<void> {
    await this.#stopFetching();
    while (this.#tasks.size > 0) await Promise.all(this.#tasks);
  }

  async #stopFetching(): Promise<void> {
    this.#isStopped = true;
    this.#parkStalledJobs();
    this.#onCapacity?.();
    // Without `force`, closing has no deadline.
    await this.#worker.close(true);
  }

  async #fetchJobs(): Promise<void> {
    for (let batchSize = 1, isQueueEmpty = false; !this.#isStopped;) {
      const count = Math.min(this.#countJobsToFetch(), batchSize);
      if (count <= 0) await new Promise<void>((resolve) => (this.#onCapacity = resolve));
      else if (isQueueEmpty) isQueueEmpty = !(await this.#fetchJob(true));
      else {
        const results = await Promise.all(Array.from({ length: count }, () => this.#fetchJob(false)));
        const fetchedCount = results.filter(Boolean).length;
        isQueueEmpty = fetchedCount < count;
        batchSize = isQueueEmpty ? Math.max(1, fetchedCount) : Math.max(batchSize, count * 2);
      }
    }
  }

  async #fetchJob(block: boolean): Promise<boolean> {
    const queueJob: QueueJob | undefined = await this.#worker
      .getNextJob(this.#connection.id, { block })
      .catch(() => sleep(RETRY_DELAY_MS, undefined, { ref: false }));
    if (!queueJob) return false;
    const now = performance.now();
    this.#buffer.push({ queueJob, fetchedAt: now, progressAt: now });
    if (this.#isStopped) this.#parkStalledJobs();
    else this.#startBufferedJobs();
    return true;
  }

  #countJobsToFetch(): number {
    const freeSlots = Math.max(0, this.#options.limits.slots - this.activeRuns.size);
    const freeOverflowSlots = Math.max(0, this.#blockedRuns.size - this.#overflowCount);
    return this.#isStopped ? 0 : Math.min(freeSlots + freeOverflowSlots, MAX_BUFFERED_JOBS - this.#buffer.length);
  }

  #startBufferedJobs(): void {
    const { slots, slotsPerWorkspace } = this.#options.limits;
    this.#buffer = this.#buffer.filter(({ queueJob }) => {
      const { job, maxRunningPerNode = slots, maxRunningPerWorkspace = slotsPerWorkspace } = queueJob.data;
      const hasSlot =
        this.activeRuns.size < Math.min(slots, maxRunningPerNode) &&
        (this.#runningCounts.get(job.workspace) ?? 0) < Math.min(slotsPerWorkspace, maxRunningPerWorkspace);
      // The same rule as the local scheduler's: a tool's handler may be awaiting a direct run.
      const canStart = hasSlot || (this.#blockedRuns.size > this.#overflowCount && getScopeKey(job) === undefined);
      if (canStart) this.#addTask(this.#runJob({ queueJob, controller: new AbortController(), isOverflow: !hasSlot }));
      return !canStart;
    });
    if (this.#buffer.length > 0)
      this.#stallTimer ??= setTimeout(() => this.#parkStalledJobs(), STALL_CHECK_INTERVAL_MS);
    this.#onCapacity?.();
  }

  async #runJob(run: ActiveRun): Promise<void> {
    const { queueJob } = run;
    const { runId, workspace } = queueJob.data.job;
    // Its lock expired and it was fetched again. It keeps this node's token, so the first copy can complete it.
    if (this.activeRuns.has(runId)) return;
    this.activeRuns.set(runId, run);
    this.#updateCounts(run, 1);
    try {
      // Only the lock's holder can store a submitted run's result.
      if (!queueJob.data.clientId && !(await this.extendLocks([runId]))) return;
      const result = await this.#connection.call("claim", runId);
      if (typeof result === "number") await this.#options.processRun(run, result);
      else if (result === "limited") this.#parkJob(queueJob, 0);
      else if (result === "ended") void this.completeJob(queueJob);
    } finally {
      this.activeRuns.delete(runId);
      this.#blockedRuns.delete(run);
      this.#updateCounts(run, -1);
      const now = performance.now();
      for (const entry of this.#buffer) if (entry.queueJob.data.job.workspace === workspace) entry.progressAt = now;
      this.#startBufferedJobs();
    }
  }

  #updateCounts({ queueJob, isOverflow }: ActiveRun, delta: 1 | -1): void {
    const { workspace } = queueJob.data.job;
    const count = (this.#runningCounts.get(workspace) ?? 0) + delta;
    if (count === 0) this.#runningCounts.delete(workspace);
    else this.#runningCounts.set(workspace, count);
    if (isOverflow) this.#overflowCount += delta;
  }

  #parkStalledJobs(): void {
    clearTimeout(this.#stallTimer);
    this.#stallTimer = undefined;
    const now = performance.now();
    const timeoutMs = this.#buffer.length < MAX_BUFFERED_JOBS ? STALL_TIMEOUT_MS : FULL_BUFFER_STALL_TIMEOUT_MS;
    this.#buffer = this.#buffer.filter(({ queueJob, fetchedAt, progressAt }) => {
      const isStalled = this.#isStopped || now - progressAt > timeoutMs || now - fetchedAt > MAX_BUFFER_TIME_MS;
      if (isStalled) this.#parkJob(queueJob, REFETCH_DELAY_MS);
      return !isStalled;
    });
    this.#startBufferedJobs();
  }

  #parkJob(queueJob: QueueJob, retryDelayMs: number): void {
    const connection = this.#connection;
    const delayed = this.#track(() => queueJob.moveToDelayed(Date.now() + 24 * HOUR_MS, connection.id));
    this.#addTask(delayed.then(() => connection.call("park", queueJob.id as string, retryDelayMs)));
  }

  /** A BullMQ call fails if the job's lock has expired. The job then stalls, and the next claim resolves its state. */
  #track(operation: () => Promise<unknown>): Promise<unknown> {
    return this.#addTask(this.#connection.execute(operation));
  }

  #addTask(promise: Promise<unknown>): Promise<unknown> {
    const deleteTask = (): boolean => this.#tasks.delete(task);
    const task: Promise<unknown> = promise.then(deleteTask, deleteTask);
    this.#tasks.add(task);
    return task;
  }
}
