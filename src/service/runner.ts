import type { Runner } from "../agents/run.ts";
import type { Executor, RunTracker, Trackable } from "../core/executor.ts";
import { DEFAULT_LIMITS } from "../core/limits.ts";
import type { Job, Limits, RunHooks, RunOutcome } from "../core/run.ts";
import { addPlaceholders } from "../core/secrets.ts";
import type { RunRequest, WorkspaceFiles } from "../core/service.ts";
import { captureTraceContext, executeInSpan } from "../core/spans.ts";

const NO_ARGS: readonly string[] = Object.freeze([]);

/** Converts validated requests to Jobs, and submits them to the Executor. Direct runs and Agent runs share it. */
export class JobRunner implements Runner, Trackable {
  readonly files: WorkspaceFiles;
  readonly limits: Limits;
  readonly #executor: Executor;
  /** Unique to this Service, so that appending a counter gives a globally unique run id. */
  readonly #runIdPrefix = `run_${crypto.randomUUID().replaceAll("-", "").slice(-15)}_`;
  #runCount = 0;
  #tracker: RunTracker | undefined;

  constructor(executor: Executor, files: WorkspaceFiles, limits: Partial<Limits> = {}) {
    this.files = files;
    this.#executor = executor;
    this.limits = { ...DEFAULT_LIMITS, ...limits };
  }

  track(tracker: RunTracker): void {
    this.#tracker = tracker;
  }

  execute(job: Job, hooks: RunHooks): Promise<RunOutcome> {
    return executeInSpan("pedelec.run", job, hooks, this.#executeTracked);
  }

  readonly #executeTracked: Executor["execute"] = (job, hooks) =>
    this.#tracker ? this.#tracker(job, hooks, this.#executor) : this.#executor.execute(job, hooks);

  createJob(request: RunRequest): Job {
    const { workspace, script, file, input, resolveOnFailure, modules, options, passthrough } = request;
    return {
      runId: this.#runIdPrefix + (++this.#runCount).toString(36),
      kind: "direct",
      workspace,
      script,
      file,
      input,
      args: options?.args ?? NO_ARGS,
      timeoutMs: options?.timeoutMs ?? this.limits.timeoutMs,
      maxOutputBytes: options?.maxOutputBytes ?? this.limits.maxOutputBytes,
      maxMemoryMb: options?.maxMemoryMb ?? this.limits.maxMemoryMb,
      cpuTimeoutMs: options?.cpuTimeoutMs ?? this.limits.cpuTimeoutMs,
      maxWriteMb: options?.maxWriteMb ?? this.limits.maxWriteMb,
      queueTimeoutMs: options?.queueTimeoutMs,
      readOnly: options?.readOnly ?? false,
      dedicated: options?.dedicated ?? false,
      reuse: options?.reuse,
      modules,
      check: options?.check,
      passthrough,
      traceContext: request.traceContext ?? captureTraceContext(),
      resolveOnFailure,
      format: options?.format,
      stdin: options?.stdin,
      env: options && addPlaceholders(options),
      allowNet: options?.allowNet,
      secrets: options?.secrets,
      labels: options?.labels,
      scopedToken: request.omitServiceTools || undefined,
      trackChanges: options?.trackChanges,
      fullAccess: options?.runtimeFullAccess,
    };
  }
}
