import { createRuntimeClosedError, PedelecError } from "../core/errors.ts";
import { getHostMemoryBytes } from "../core/host-memory.ts";
import { MIB } from "../core/limits.ts";
import { RoundRobinQueue } from "./round-robin-queue.ts";
import { Subprocess, type SubprocessOptions } from "./subprocess.ts";

export interface PoolOptions extends SubprocessOptions {
  /** Names the queue in errors, as in "a type check". */
  taskName: string;
  maxProcesses: number;
  /** Below `maxProcesses`, so that one Workspace cannot occupy every process. */
  maxProcessesPerWorkspace: number;
  maxQueuedTasks: number;
  maxQueuedTasksPerWorkspace: number;
  idleTimeoutMs: number;
}

export interface TaskRequest<Input> {
  workspace: string;
  input: Input;
  /** Excludes the time in the queue and the process's startup. */
  timeoutMs: number;
  /** Rejects the task with its reason. */
  signal?: AbortSignal;
  /** Called when the task leaves the queue. */
  onStart?(): void;
}

interface Task<Input, Output> extends TaskRequest<Input>, PromiseWithResolvers<Output> {}

/** An aborted task usually ends within this time, which is cheaper than replacing its process. */
const ABORT_GRACE_MS = 250;

/** The memory limit of one process: a quarter of the host's memory, from 384 to 1,024 MiB. */
export function getSubprocessMemoryMb(): number {
  return Math.min(1024, Math.max(384, Math.floor(getHostMemoryBytes() / MIB / 4)));
}

/** Runs CPU-bound tasks of tenants in child processes, round-robin by Workspace. Processes start on demand. */
export class SubprocessPool<Input, Output> {
  readonly #options: PoolOptions;
  readonly #queue = new RoundRobinQueue<Task<Input, Output>>();
  readonly #processes = new Set<Subprocess<Input, Output>>();
  /** A stack, so that surplus processes reach their idle timeout. */
  readonly #idle: { subprocess: Subprocess<Input, Output>; timer: NodeJS.Timeout }[] = [];
  readonly #activeTasks = new Set<Task<Input, Output>>();
  #isClosed = false;

  constructor(options: PoolOptions) {
    this.#options = options;
  }

  /** Rejects with a `SubprocessError`, with `QUEUE_FULL`, or with the reason of `request.signal`. */
  async run(request: TaskRequest<Input>): Promise<Output> {
    const { workspace, signal } = request;
    if (this.#isClosed) throw createRuntimeClosedError();
    signal?.throwIfAborted();
    const task: Task<Input, Output> = { ...request, ...Promise.withResolvers<Output>() };
    const abort = (): void => this.#rejectTask(task, signal?.reason);
    signal?.addEventListener("abort", abort);
    this.#queue.enqueue(workspace, task);
    this.#dispatchTasks();
    this.#enforceQueueLimits(task);
    return task.promise.finally(() => signal?.removeEventListener("abort", abort));
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    for (let task = this.#queue.dequeue(); task; task = this.#queue.dequeue()) task.reject(createRuntimeClosedError());
    for (const { timer } of this.#idle.splice(0)) clearTimeout(timer);
    for (const subprocess of this.#processes) subprocess.kill();
    await Promise.all([...this.#processes].map(({ exited }) => exited));
  }

  #enforceQueueLimits(task: Task<Input, Output>): void {
    const { maxQueuedTasks, maxQueuedTasksPerWorkspace, taskName } = this.#options;
    const isWorkspaceFull = this.#queue.getLength(task.workspace) > maxQueuedTasksPerWorkspace;
    if (!isWorkspaceFull && this.#queue.size <= maxQueuedTasks) return;
    const limit = isWorkspaceFull ? `${maxQueuedTasksPerWorkspace} for one Workspace` : maxQueuedTasks;
    const message = `The queue for ${taskName} is at its limit of ${limit}. Nothing has run; try it again later.`;
    const evictedTask = isWorkspaceFull ? task : this.#queue.selectEvictionCandidate(task.workspace);
    this.#rejectTask(evictedTask ?? task, new PedelecError("QUEUE_FULL", message));
  }

  #rejectTask(task: Task<Input, Output>, error: unknown): void {
    this.#queue.delete(task.workspace, task);
    task.reject(error);
  }

  #dispatchTasks(): void {
    const { maxProcesses, maxProcessesPerWorkspace } = this.#options;
    const isEligible = (workspace: string): boolean =>
      [...this.#activeTasks].filter((task) => task.workspace === workspace).length < maxProcessesPerWorkspace;
    while (this.#activeTasks.size < maxProcesses) {
      const task = this.#queue.dequeue(isEligible);
      if (!task) return;
      this.#activeTasks.add(task);
      this.#runTask(task)
        .finally(() => {
          this.#activeTasks.delete(task);
          this.#dispatchTasks();
        })
        .then(task.resolve, task.reject);
    }
  }

  async #runTask({ input, timeoutMs, signal, onStart }: Task<Input, Output>): Promise<Output> {
    onStart?.();
    const subprocess = this.#acquireProcess();
    let killTimer: NodeJS.Timeout | undefined;
    const scheduleKill = (): void => {
      killTimer = setTimeout(() => subprocess.kill(), ABORT_GRACE_MS);
    };
    try {
      await subprocess.ready;
      signal?.throwIfAborted();
      signal?.addEventListener("abort", scheduleKill);
      return await subprocess.run(input, timeoutMs);
    } finally {
      signal?.removeEventListener("abort", scheduleKill);
      clearTimeout(killTimer);
      if (subprocess.isAlive) {
        this.#idle.push({
          subprocess,
          timer: setTimeout(() => subprocess.kill(), this.#options.idleTimeoutMs).unref(),
        });
      }
    }
  }

  #acquireProcess(): Subprocess<Input, Output> {
    for (let entry = this.#idle.pop(); entry; entry = this.#idle.pop()) {
      clearTimeout(entry.timer);
      if (entry.subprocess.isAlive) return entry.subprocess;
    }
    const subprocess = new Subprocess<Input, Output>(this.#options);
    this.#processes.add(subprocess);
    void subprocess.exited.then(() => this.#processes.delete(subprocess));
    return subprocess;
  }
}
