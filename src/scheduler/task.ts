// The scheduler's data model. Its types refer to each other: a task is linked into a scope's queue or holds a slot.
import { PedelecError } from "../core/errors.ts";
import type { Job, RunHooks, RunOutcome } from "../core/run.ts";
import type { TaskResult, WorkerHandle, WorkerTask } from "../core/workers.ts";

/**
 * - `waiting`: in its scope's queue. Counted as queued.
 * - `pipelined`: sent to a worker behind another task. Counted as queued, and revocable.
 * - `running`: the first task of its slot.
 */
export type TaskState = "new" | "waiting" | "pipelined" | "running" | "settled";

/** One unit of concurrency: a worker, for as long as it has tasks. */
export interface Slot {
  readonly worker: WorkerHandle;
  readonly poolKey: string | undefined;
  readonly scope: ScopeQueue;
  /** The running task, followed by the pipelined ones. */
  readonly tasks: Task[];
  /** The running task has exceeded the stall threshold, so no task is pipelined behind it. */
  isStalled: boolean;
  /** Opened beyond the concurrency limits, because another task is blocked on a tool call. */
  isOverflow?: boolean;
}

export interface QueueSize {
  runs: number;
  bytes: number;
}

export interface TaskListener {
  onStart(task: Task): void;
  onEnd(task: Task, result: TaskResult): void;
  onRequeue(task: Task): void;
  /** `delta` is 1 when a tool call starts, and -1 when it settles. */
  onToolCallCountChange(task: Task, delta: 1 | -1): void;
}

/** The size of a job's script and inputs, without its modules. */
export function estimateJobBytes({ script, input, args, stdin = "", env }: Job): number {
  const stdinLength = (typeof stdin === "string" ? stdin : stdin.base64).length;
  const envLength = env ? JSON.stringify(env).length : 0;
  return args.reduce((sum, arg) => sum + arg.length, script.length + (input?.length ?? 0) + stdinLength + envLength);
}

/** One run, from admission until it settles. */
export class Task implements WorkerTask {
  readonly job: Job;
  readonly hooks: RunHooks;
  readonly scope: ScopeQueue;
  /** An estimate of the memory that the task retains while queued. */
  readonly bytes: number;
  readonly submittedAt: number = performance.now();
  readonly promise: Promise<RunOutcome>;
  readonly resolve: (outcome: RunOutcome) => void;
  readonly reject: (error: PedelecError) => void;
  state: TaskState = "new";
  slot: Slot | undefined;
  startedAt: number | undefined;
  /** A requeued task gets `onStart` again, but `hooks.onStart` is called only once. */
  hasReportedStart = false;
  /** The `queueTimeoutMs` timer while the task is queued, and the `timeoutMs` timer once it has started. */
  timer: NodeJS.Timeout | undefined;
  stopError: PedelecError | undefined;
  /** It has a slot, but is not sent to the worker until the promise of `hooks.onDispatch` resolves. */
  isAwaitingDispatch = false;
  pendingToolCallCount = 0;
  previous: Task | undefined;
  next: Task | undefined;
  readonly #listener: TaskListener;

  constructor(job: Job, hooks: RunHooks, scope: ScopeQueue, listener: TaskListener) {
    this.job = job;
    this.hooks = hooks;
    this.scope = scope;
    this.bytes = estimateJobBytes(job);
    this.#listener = listener;
    ({ promise: this.promise, resolve: this.resolve, reject: this.reject } = Promise.withResolvers<RunOutcome>());
  }

  /** See `RunHooks.onDispatch`. */
  get isStored(): boolean {
    return this.hooks.onDispatch !== undefined;
  }

  onStart(): void {
    this.#listener.onStart(this);
  }

  async callTool(name: string, args: string): Promise<string> {
    if (!this.hooks.callTool) throw new PedelecError("TOOL_NOT_FOUND", "The run was started without options.tools.");
    this.#listener.onToolCallCountChange(this, 1);
    try {
      return await this.hooks.callTool(name, args);
    } finally {
      this.#listener.onToolCallCountChange(this, -1);
    }
  }

  onEnd(result: TaskResult): void {
    this.#listener.onEnd(this, result);
  }

  onRequeue(): void {
    this.#listener.onRequeue(this);
  }
}

/** The scheduling state of one Workspace. It exists while the Workspace has unsettled tasks. */
export class WorkspaceQueue {
  readonly path: string;
  /** Keyed by Thread id, or by `undefined` for direct runs. */
  readonly scopes = new Map<string | undefined, ScopeQueue>();
  /** The scopes that may dispatch a task, in round-robin order. */
  readonly readyScopes = new Set<ScopeQueue>();
  readonly queued: QueueSize = { runs: 0, bytes: 0 };
  slotCount = 0;

  constructor(path: string) {
    this.path = path;
  }
}

/** The runs of a Workspace that have one `getScopeKey`. Waiting tasks form a doubly linked list. */
export class ScopeQueue {
  readonly workspace: WorkspaceQueue;
  readonly key: string | undefined;
  readonly slots: Slot[] = [];
  first: Task | undefined;
  last: Task | undefined;
  /** The exponential moving average, from 0 to 1, of how many of its runs waited on a timer or a tool. */
  ioWaitRatio = 0;

  constructor(workspace: WorkspaceQueue, key: string | undefined) {
    this.workspace = workspace;
    this.key = key;
  }

  insert(task: Task, before: Task | undefined): void {
    task.next = before;
    task.previous = before ? before.previous : this.last;
    if (task.previous) task.previous.next = task;
    else this.first = task;
    if (before) before.previous = task;
    else this.last = task;
  }

  remove(task: Task): void {
    if (task.previous) task.previous.next = task.next;
    else this.first = task.next;
    if (task.next) task.next.previous = task.previous;
    else this.last = task.previous;
    task.previous = task.next = undefined;
  }
}
