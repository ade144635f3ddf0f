import type { Executor } from "../core/executor.ts";
import { createCancelledError } from "../core/outcome.ts";
import type { Job, RunHooks, RunOutcome } from "../core/run.ts";
import type { ToolSpec } from "../core/threads.ts";
import { printToolDeclarations } from "../core/tool-declarations.ts";
import type { ToolCallContext, ToolHandler } from "../core/tool-handler.ts";
import { ActiveOperations } from "./operations.ts";
import { performToolCall, type ToolResources } from "./tools.ts";

type JobExecutor = Pick<Executor, "execute">;

/** The tools of one run. `callTool` validates a call and performs it. */
export interface RunTools {
  specs: readonly ToolSpec[];
  resources: ToolResources;
  callTool: ToolHandler;
}

/** Executes `job` with `pedelec:tools` connected to `tools`, and aborts the calls that are pending when it ends. */
export async function executeWithTools(
  executor: JobExecutor,
  job: Job,
  hooks: RunHooks,
  { specs, resources, callTool }: RunTools,
): Promise<RunOutcome> {
  const { runId, workspace, threadId: sessionId, labels = {} } = job;
  const context: ToolCallContext = { runId, workspace, labels, ...(sessionId && { sessionId }) };
  const lease = resources.byteBudget.createLease(workspace);
  const controller = new AbortController();
  let pendingCallCount = 0;
  let hasEnded = false;
  const toolHooks: RunHooks = {
    ...hooks,
    onToolBacklog: (byteCount) => lease.setUnsentBytes(hasEnded ? 0 : byteCount),
    async callTool(name, args) {
      pendingCallCount++;
      try {
        const result = await callTool(name, args, controller.signal, context);
        lease.assertReplyFits(result.length);
        return result;
      } finally {
        pendingCallCount--;
      }
    },
  };
  const toolNames = specs.length > 0 ? specs.map(({ name }) => name) : undefined;
  const toolTypes = job.check ? printToolDeclarations(specs) : undefined;
  try {
    return await executor.execute({ ...job, toolNames, toolTypes }, toolHooks);
  } finally {
    hasEnded = true;
    lease.release();
    if (pendingCallCount > 0) controller.abort(createCancelledError("its script has exited"));
  }
}

/** Executes the direct runs that have tools. */
export class DirectToolRuns {
  readonly #executor: JobExecutor;
  readonly #resources: ToolResources;
  readonly #compilations = new Set<Promise<void>>();

  constructor(executor: JobExecutor, resources: ToolResources) {
    this.#executor = executor;
    this.#resources = resources;
  }

  /** Whether a run was accepted, and has not reached the Executor yet. */
  get hasPendingRuns(): boolean {
    return this.#compilations.size > 0;
  }

  async waitForPendingRuns(): Promise<void> {
    await Promise.allSettled(this.#compilations);
  }

  /** Rejects with `INVALID_INPUT`, before the script starts, if one of the schemas does not compile. */
  async execute(job: Job, hooks: RunHooks, specs: readonly ToolSpec[]): Promise<RunOutcome> {
    const compilation = this.#compileSchemas(job.workspace, specs, hooks.signal);
    this.#compilations.add(compilation);
    try {
      await compilation;
    } finally {
      this.#compilations.delete(compilation);
    }
    const resources = this.#resources;
    const operations = new ActiveOperations();
    const callTool: ToolHandler = (name, args, signal, context) =>
      operations.track(signal, (controller) =>
        performToolCall(resources, { tools: specs, name, args, context, controller, handler: hooks.handleTool }),
      );
    return executeWithTools(this.#executor, job, hooks, { specs, resources, callTool });
  }

  async #compileSchemas(workspace: string, specs: readonly ToolSpec[], signal?: AbortSignal): Promise<void> {
    for (const spec of specs) {
      // The Executor rejects and records an aborted run.
      if (signal?.aborted) return;
      await this.#resources.schemas.compile(workspace, spec);
    }
  }
}
