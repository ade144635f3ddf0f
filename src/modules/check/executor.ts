import { realpathSync } from "node:fs";
import { AbortRegistry } from "../../core/abort-registry.ts";
import { createRuntimeClosedError, PedelecError } from "../../core/errors.ts";
import type { Capacity, Executor } from "../../core/executor.ts";
import { createCancelledError, createQueueTimeoutError } from "../../core/outcome.ts";
import type { Job, RunHooks, RunOutcome, RunRecord } from "../../core/run.ts";
import type { Counts, Stats, StatsOptions } from "../../core/stats.ts";
import { printToolDeclarations, TOOLS_MODULE_NAME } from "../../core/tool-declarations.ts";
import type { SubprocessError } from "../../subprocess/subprocess.ts";
import type { CheckerPool } from "./pool.ts";

export interface RejectionRecordingExecutor extends Executor {
  /** Counts and reports a run that failed before it was admitted. Returns the error for its caller. */
  recordRejection(job: Job, error: PedelecError, queuedMs: number): PedelecError;
}

interface PendingCheck {
  job: Job;
  controller: AbortController;
  submittedAt: number;
  status: "queued" | "running";
}

/** Type-checks each Job that sets `check`, and forwards those without errors to the inner Executor. */
export class CheckingExecutor implements Executor {
  readonly #inner: RejectionRecordingExecutor;
  readonly #stateDirectory: string;
  readonly #capacity: Capacity;
  readonly #checks = new Set<PendingCheck>();
  readonly #aborts = new AbortRegistry<AbortController>((checks, reason) => {
    for (const check of checks) check.abort(createCancelledError("its signal fired", reason));
  });
  #pool: Promise<CheckerPool> | undefined;
  #onDrained: (() => void) | undefined;
  #closePromise: Promise<void> | undefined;

  constructor(inner: RejectionRecordingExecutor, stateDirectory: string, capacity: Capacity) {
    this.#inner = inner;
    this.#stateDirectory = realpathSync(stateDirectory);
    this.#capacity = capacity;
  }

  execute(job: Job, hooks: RunHooks): Promise<RunOutcome> {
    if (this.#closePromise) return Promise.reject(createRuntimeClosedError());
    if (!job.check || hooks.signal?.aborted) return this.#inner.execute(job, hooks);
    return this.#checkAndExecute(job, hooks);
  }

  onRun(listener: (record: RunRecord) => void): () => void {
    return this.#inner.onRun(listener);
  }

  /** Adds the runs that have not reached the inner Executor. A run counts as running during its check. */
  async getStats(options: StatsOptions): Promise<Stats> {
    const checks = [...this.#checks].map((check) => ({ ...check }));
    const stats = await this.#inner.getStats(options);
    for (const { job, status, submittedAt } of checks) {
      const allCounts = [stats, stats.byKind[job.kind]];
      if (stats.byWorkspace) {
        stats.byWorkspace[job.workspace] ??= { submitted: 0, queued: 0, running: 0, completed: 0, failed: 0 };
        allCounts.push(stats.byWorkspace[job.workspace] as Counts);
      }
      for (const counts of allCounts) {
        counts.submitted++;
        counts[status]++;
      }
      if (status === "queued") stats.oldestQueuedMs = Math.max(stats.oldestQueuedMs, performance.now() - submittedAt);
    }
    return stats;
  }

  close(drainMs: number): Promise<void> {
    this.#closePromise ??= (this.#checks.size > 0 ? this.#drain(drainMs) : this.#inner.close(drainMs)).finally(
      async () => (await this.#pool)?.close(),
    );
    return this.#closePromise;
  }

  async #drain(drainMs: number): Promise<void> {
    const deadline = performance.now() + drainMs;
    const timer = setTimeout(() => {
      for (const check of this.#checks) check.controller.abort(createCancelledError("the runtime was closed"));
    }, drainMs);
    await new Promise<void>((resolve) => {
      this.#onDrained = resolve;
    });
    clearTimeout(timer);
    await this.#inner.close(Math.max(0, deadline - performance.now()));
  }

  async #checkAndExecute(job: Job, hooks: RunHooks): Promise<RunOutcome> {
    const controller = new AbortController();
    const check: PendingCheck = { job, controller, submittedAt: performance.now(), status: "queued" };
    if (hooks.signal) this.#aborts.add(hooks.signal, controller);
    this.#checks.add(check);
    const error = await this.#runCheck(check, hooks).catch((cause) => translateCheckFailure(job, cause));
    this.#checks.delete(check);
    if (hooks.signal) this.#aborts.delete(hooks.signal, controller);
    if (this.#checks.size === 0) this.#onDrained?.();
    if (error) throw this.#inner.recordRejection(job, error, performance.now() - check.submittedAt);
    hooks.onCheck?.(false);
    return this.#inner.execute(job, hooks);
  }

  async #runCheck(check: PendingCheck, hooks: RunHooks): Promise<PedelecError | undefined> {
    const { job, controller } = check;
    const { workspace, script, file, timeoutMs, queueTimeoutMs } = job;
    const stateDirectory = this.#stateDirectory;
    this.#pool ??= import("./pool.ts").then((module) => module.createCheckerPool(stateDirectory, this.#capacity));
    const pool = await this.#pool;
    const modules = (job.modules ?? []).flatMap(({ name, types }) => (types === undefined ? [] : [{ name, types }]));
    modules.push({ name: TOOLS_MODULE_NAME, types: job.toolTypes ?? printToolDeclarations([]) });
    const input = { workspace, stateDirectory, script, file, modules };
    const queueTimer =
      queueTimeoutMs && setTimeout(() => controller.abort(createQueueTimeoutError(job)), queueTimeoutMs);
    const onStart = (): void => {
      clearTimeout(queueTimer);
      check.status = "running";
      hooks.onCheck?.(true);
    };
    const diagnostics = await pool
      .run({ workspace, input, timeoutMs, signal: controller.signal, onStart })
      .finally(() => clearTimeout(queueTimer));
    if (diagnostics.length === 0) return undefined;
    const lines = diagnostics.map(
      ({ file, line, column, code, message }) => `${file}:${line}:${column}: TS${code} ${message}`,
    );
    const message = `The script failed its type check, and did not run.\n${lines.join("\n")}`;
    return new PedelecError("TYPE_CHECK_FAILED", message, { details: { diagnostics } });
  }
}

function translateCheckFailure({ timeoutMs }: Job, cause: PedelecError | SubprocessError): PedelecError {
  if (cause instanceof PedelecError) return cause;
  if (cause.reason === "timeout") {
    const message = `The type check was stopped after ${timeoutMs} ms. Simplify the types, or raise timeoutMs.`;
    return new PedelecError("DENO_EXECUTION_TIMEOUT", message, { details: { timeoutMs } });
  }
  const message = `The type checker could not finish, and the script did not run: ${cause.message}.`;
  return new PedelecError("TYPE_CHECK_FAILED", message, { cause, details: { diagnostics: [] } });
}
