import { PedelecError } from "../../../src/core/errors.ts";
import { type Job, NO_OUTPUT } from "../../../src/core/run.ts";
import type { TaskResult, WorkerHandle, WorkerProvider, WorkerTask } from "../../../src/core/workers.ts";

interface AssignedTask {
  task: WorkerTask;
  isStartReported?: boolean;
  isExecuting?: boolean;
  error?: PedelecError;
}

export function createJob(runId: string, fields: Partial<Job> = {}): Job {
  const limits = { timeoutMs: 60_000, maxOutputBytes: 1024, maxMemoryMb: 64, maxWriteMb: 64 };
  const kind = fields.threadId ? "agent" : "direct";
  return {
    runId,
    kind,
    workspace: "/a",
    script: "",
    args: [],
    readOnly: false,
    dedicated: false,
    ...limits,
    ...fields,
  };
}

/** A worker that the test steps manually. As in a real one, the guest can be ahead of the host, or behind it. */
export class FakeWorker implements WorkerHandle {
  isOpen = true;
  isAcquired = false;
  isReady = false;
  readonly assigned: AssignedTask[] = [];
  readonly pool: FakePool;
  readonly key: string | undefined;

  constructor(pool: FakePool, key: string | undefined) {
    this.pool = pool;
    this.key = key;
  }

  send(task: WorkerTask) {
    if (!this.isOpen || !this.isAcquired) throw new Error("sent to a worker that is closed or not acquired");
    if (this.pool.getPoolKey(task.job) !== this.key) throw new Error("sent to a worker with another pool key");
    if (this.key === undefined && this.isReady) throw new Error("a dedicated worker was reused");
    if (this.key === undefined && this.assigned.length > 0) throw new Error("a dedicated worker was shared");
    if (--this.pool.remainingSendCount < 0) throw new Error("livelock: tasks are sent and revoked indefinitely");
    this.assigned.push({ task });
  }

  revokePendingTasks() {
    this.#requeueTasks(this.#takeUnstartedTasks());
  }

  stop(task: WorkerTask, error: PedelecError) {
    const entry = this.assigned.find((other) => other.task === task);
    if (!entry) return;
    entry.error ??= error;
    const unstarted = this.#takeUnstartedTasks();
    if (this.assigned.at(-1) === entry) this.isOpen = false;
    this.#requeueTasks(unstarted);
  }

  /** The host reports the start of the first task. */
  reportStart() {
    const [first] = this.assigned;
    this.isReady = true;
    if (!first || first.isStartReported) return;
    first.isStartReported = true;
    first.task.onStart();
  }

  /** The guest starts executing its next script. */
  executeNext() {
    const next = this.assigned.find((entry) => !entry.isExecuting);
    if (!next || !this.isOpen) return;
    next.isExecuting = true;
    this.pool.executedRunIds.push(next.task.job.runId);
  }

  /** Runs the first task to completion. */
  finishTask(waited = false) {
    this.reportStart();
    if (!this.assigned[0]?.isExecuting) this.executeNext();
    if (!this.assigned[0]?.isExecuting || !this.assigned[0].isStartReported) return;
    this.#endTask(this.assigned.shift() as AssignedTask, { output: NO_OUTPUT, exitCode: 0, waited });
  }

  crash() {
    this.isOpen = false;
    this.pool.workers.delete(this);
    this.#requeueTasks(this.#takeUnstartedTasks());
    for (const entry of this.assigned.splice(0)) {
      this.#endTask(entry, { output: NO_OUTPUT, error: new PedelecError("RUN_LOST", "The worker died.") });
    }
  }

  #takeUnstartedTasks() {
    return this.assigned.splice(this.assigned.filter((entry) => entry.isExecuting).length);
  }

  #requeueTasks(unstarted: AssignedTask[]) {
    for (const { task, error } of unstarted.reverse()) {
      if (error) task.onEnd({ output: NO_OUTPUT, error });
      else task.onRequeue();
    }
  }

  #endTask({ task, error }: AssignedTask, result: TaskResult) {
    task.onEnd(error ? { output: NO_OUTPUT, error } : result);
  }
}

export class FakePool implements WorkerProvider {
  readonly defaultSlots = 4;
  readonly workers = new Set<FakeWorker>();
  /** The ids of the runs whose scripts started, in order. */
  readonly executedRunIds: string[] = [];
  isSpawnFailing = false;
  capacity = Infinity;
  blockedMs = 0;
  closeCount = 0;
  /** Turns a livelock into a test failure. */
  remainingSendCount = 50_000;

  get busyWorkers() {
    return [...this.workers].filter((worker) => worker.isAcquired);
  }

  getPoolKey({ dedicated, workspace, threadId, readOnly }: Job) {
    return dedicated ? undefined : `${workspace}:${threadId}:${readOnly}`;
  }

  getBlockedMs() {
    return this.blockedMs;
  }

  acquire(job: Job) {
    if (this.busyWorkers.length >= this.capacity) return undefined;
    const worker = this.#findIdleWorker(job) ?? this.#spawnWorker(job);
    worker.isAcquired = true;
    return worker;
  }

  acquireWarm(job: Job) {
    const worker = this.#findIdleWorker(job);
    if (!worker && !this.isSpawnFailing) this.#spawnWorker(job);
    return worker?.isReady ? this.acquire(job) : undefined;
  }

  release(worker: FakeWorker) {
    if (!worker.isAcquired || worker.assigned.length > 0)
      throw new Error("released a worker twice, or while it had tasks");
    worker.isAcquired = false;
    if (worker.key === undefined || !worker.isOpen) this.workers.delete(worker);
  }

  getStats() {
    return { total: this.workers.size, idle: this.workers.size - this.busyWorkers.length, started: 0, retired: {} };
  }

  async close() {
    this.closeCount++;
  }

  #findIdleWorker(job: Job) {
    return [...this.workers].find(
      (worker) => worker.isOpen && !worker.isAcquired && worker.key === this.getPoolKey(job),
    );
  }

  #spawnWorker(job: Job) {
    if (this.isSpawnFailing) throw new PedelecError("DENO_RUNTIME_UNAVAILABLE", "Deno will not start.");
    const worker = new FakeWorker(this, this.getPoolKey(job));
    this.workers.add(worker);
    return worker;
  }
}
