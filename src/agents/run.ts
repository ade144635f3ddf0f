import { PedelecError } from "../core/errors.ts";
import type { Executor } from "../core/executor.ts";
import { intersectHosts } from "../core/host-patterns.ts";
import { LIMIT_NAMES } from "../core/limits.ts";
import type { Job, Limits, NetworkOptions, RunHooks, RunOutcome } from "../core/run.ts";
import type { RunRequest, WorkspaceFiles } from "../core/service.ts";
import type { AgentRunRequest } from "../core/threads.ts";
import { readEntrypoint } from "./entrypoint.ts";
import type { Thread } from "./thread.ts";
import { executeWithTools } from "./tool-run.ts";

/** The dependencies of an Agent's run, other than its Thread. */
export interface Runner {
  execute: Executor["execute"];
  files: WorkspaceFiles;
  /** The Service's defaults. */
  limits: Limits;
  /** Assigns the run's id and applies the Service's defaults. */
  createJob(request: RunRequest): Job;
}

export function runAgentScript(
  runner: Runner,
  thread: Thread,
  request: AgentRunRequest,
  hooks: RunHooks,
): Promise<RunOutcome> {
  const { threadId, workspace, limits, env, fullAccess, tools: specs } = thread.record;
  const { script = "", path, args, input, resolveOnFailure, options } = request;
  return thread.operations.track(hooks.signal, async ({ signal }) => {
    const modules = options?.check ? thread.loadTypedModules() : thread.modules;
    const source = path === undefined ? { script } : await readEntrypoint(runner.files, workspace, path);
    const job = runner.createJob({
      workspace,
      ...source,
      input,
      resolveOnFailure,
      traceContext: request.traceContext,
      modules: modules.length > 0 ? modules : undefined,
      options: {
        args,
        ...options,
        env,
        ...lowerLimits({ ...runner.limits, ...limits }, options),
        ...getNetworkOptions(thread, request),
      },
    });
    try {
      return await executeWithTools(
        runner,
        { ...job, kind: "agent", threadId, fullAccess },
        { ...hooks, signal },
        { specs, resources: thread.toolResources, callTool: (...call) => thread.callTool(...call) },
      );
    } catch (error) {
      const { code, details } = error as PedelecError;
      if (code !== "DENO_EXECUTION_CANCELLED" || !signal.aborted) throw error;
      // The Executor knows only that a signal fired, and not that the Thread was ended.
      const { message, cause } = signal.reason as PedelecError;
      throw new PedelecError(code, message, { details, cause });
    }
  });
}

/** Returns `maxLimits`, except where `requested` has a lower value. */
function lowerLimits(maxLimits: Limits, requested: Partial<Limits> = {}): Limits {
  const limits = { ...maxLimits };
  for (const name of LIMIT_NAMES) {
    const value = requested[name];
    if (value !== undefined) limits[name] = Math.min(value, maxLimits[name] ?? value);
  }
  return limits;
}

function getNetworkOptions(
  { record: { allowNet }, secrets }: Thread,
  { maxAllowNet }: AgentRunRequest,
): NetworkOptions {
  return {
    allowNet: allowNet && maxAllowNet ? intersectHosts(allowNet, maxAllowNet) : allowNet,
    secrets: secrets.current,
  };
}
