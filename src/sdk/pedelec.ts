/// <reference lib="esnext.disposable" preserve="true" />
import type { ProviderInfo } from "../core/provider.ts";
import type { RunRecord } from "../core/run.ts";
import type { GetRunOptions, ListRunsOptions, RunInfo, RunList, UsageEntry } from "../core/run-store.ts";
import type { CloseOptions, Service, TokenScope } from "../core/service.ts";
import type { Stats, StatsOptions } from "../core/stats.ts";
import type { ThreadInfo } from "../core/threads.ts";
import { type ApprovalStatus, checkAvailability, getApprovalStatus, type PedelecAvailability } from "./availability.ts";
import { catchListenerErrors } from "./listeners.ts";
import { RunSubmitter } from "./run-submitter.ts";
import { SessionHandle } from "./session.ts";
import { prepareSession, type ResumeOptions, type SessionInput, validateResumeOptions } from "./session-input.ts";
import {
  type GetUsageOptions,
  parseStoredRun,
  type RunDetails,
  resolveWorkspaceFilter,
  serializeUsageOptions,
} from "./stored-runs.ts";
import { assertToolsDeclared, type ToolDefinition, type ToolNameOf } from "./tools.ts";
import { createTransport, type PedelecOptions } from "./transport.ts";
import { type PedelecSession, PedelecWorkspace } from "./workspace.ts";

/**
 * The client. By default it owns a pool of Deno workers. With the `url` option it uses the pool of a running `pedelec
 * serve` instead. Workers and connections start on demand, and do not keep an idle process alive.
 *
 * Every asynchronous method rejects with a `PedelecError`, whose code is `CORE_RUNTIME_UNAVAILABLE` if the client is
 * closed or the service is unreachable.
 *
 * @example
 * ```ts
 * await using pedelec = new Pedelec({ limits: { timeoutMs: 10_000 } });
 * const workspace = await pedelec.openWorkspace(".");
 * const { stdout } = await workspace.run("console.log(6 * 7)");
 * ```
 */
export class Pedelec {
  readonly #service: Service;
  readonly #submitter: RunSubmitter;

  /** @throws {PedelecError} `INVALID_INPUT` if an option is unknown or has an invalid value. */
  constructor(options: PedelecOptions = {}) {
    const { service, mounter } = createTransport(options);
    this.#service = service;
    this.#submitter = new RunSubmitter(service, mounter);
  }

  /**
   * Opens an existing directory as a Workspace. The runtime never deletes it.
   *
   * @param path - A relative path is resolved against the working directory or, with `url`, the service's first root.
   * @throws {PedelecError} `WORKSPACE_NOT_FOUND` if the directory does not exist, or `WORKSPACE_ACCESS_DENIED` if it is
   * outside the service's roots or the token's scope.
   */
  async openWorkspace(path: string): Promise<PedelecWorkspace> {
    return new PedelecWorkspace(this.#service, this.#submitter, await this.#service.openWorkspace(path));
  }

  /**
   * Creates a Thread in a new managed Workspace, which exists until the Session is deleted.
   *
   * @throws {PedelecError} `INVALID_INPUT` if `input` is invalid, or `MODULE_PREPARATION_FAILED` if a Runtime Module
   * cannot be bundled.
   * @example
   * ```ts
   * const session = await pedelec.createSession({ provider: "claude" });
   * session.onChat(console.log);
   * await session.sendText("Write the first 10 primes to primes.txt.");
   * await session.delete();
   * ```
   */
  async createSession<const Tools extends readonly ToolDefinition[] = readonly ToolDefinition[]>(
    input: SessionInput<Tools> = {},
  ): Promise<PedelecSession<ToolNameOf<Tools>>> {
    const { request, handlers } = await prepareSession(this.#submitter, input);
    return this.#attachSession(await this.#service.createThread(request), handlers);
  }

  /**
   * Returns a new handle on an existing Thread, without changing its status. Functions and secret values are not
   * stored with a Thread, so pass them again in `options.tools` and `options.secrets`.
   *
   * @throws {PedelecError} `THREAD_NOT_FOUND` if `sessionId` is unknown, or `INVALID_INPUT` if `options` has a
   * tool or a secret that the Thread was not created with.
   */
  async resumeSession(sessionId: string, options: ResumeOptions = {}): Promise<PedelecSession> {
    const { secrets, ...handlers } = validateResumeOptions(options, "options");
    const info = await this.#service.getThread(sessionId);
    assertToolsDeclared(handlers.tools ?? [], info.hostContext.tools);
    if (secrets) await this.#service.setThreadSecrets(sessionId, secrets);
    return this.#attachSession(info, handlers);
  }

  /**
   * Calls `listener` as each run ends, whether it resolved or rejected. A listener's error is logged with
   * `console.error`, and affects no run.
   *
   * @returns A function that removes the listener.
   * @example
   * ```ts
   * pedelec.onRun(({ workspace, durationMs }) => console.log(workspace, durationMs));
   * ```
   */
  onRun(listener: (record: RunRecord) => void): () => void {
    return this.#service.onRun(catchListenerErrors(listener, "onRun's listener"));
  }

  /**
   * Returns a run's state and record, and the `result` or `error` of a submitted run that has ended. A service knows
   * every run, and an embedded client only submitted ones.
   *
   * @throws {PedelecError} `RUN_NOT_FOUND` if the id is unknown, has expired, or is outside the token's scope.
   */
  async getRun<Value = unknown>(runId: string, options: GetRunOptions = {}): Promise<RunDetails<Value>> {
    return parseStoredRun(await this.#service.getRun(runId, options));
  }

  /**
   * Returns one page of run records, newest first.
   *
   * @throws {PedelecError} `INVALID_INPUT` if `options.cursor` is not the `nextCursor` of an earlier page.
   * @example
   * ```ts
   * const { runs, nextCursor } = await pedelec.listRuns({ state: "running" });
   * ```
   */
  async listRuns(options: ListRunsOptions = {}): Promise<RunList> {
    return this.#service.listRuns(await resolveWorkspaceFilter(this.#service, options));
  }

  /**
   * Cancels a queued or running run, and resolves to its record. A run that has already ended is not changed.
   *
   * @throws {PedelecError} `RUN_NOT_FOUND` if the id is unknown, has expired, or is outside the token's scope.
   */
  cancelRun(runId: string): Promise<RunInfo> {
    return this.#service.cancelRun(runId);
  }

  /**
   * Returns the numbers of runs and failures and the CPU time, by Workspace and hour, oldest first.
   *
   * @throws {PedelecError} `INVALID_INPUT` if `options.from` or `options.to` is not a valid time, or `UNAUTHORIZED` if
   * this client's token is a Thread's.
   */
  async getUsage(options: GetUsageOptions = {}): Promise<UsageEntry[]> {
    return this.#service.getUsage(serializeUsageOptions(await resolveWorkspaceFilter(this.#service, options)));
  }

  /** Lists the provider presets, and whether each is installed where this client's Sessions run. */
  listProviders(): Promise<ProviderInfo[]> {
    return this.#service.listProviders();
  }

  /** Reports whether the service responds and accepts this client. If it does not, the result has an `error`. */
  checkAvailability(): Promise<PedelecAvailability> {
    return checkAvailability(this.#service);
  }

  /** Reports what `checkAvailability` does, in the shape of Pedelec's `ApprovalStatus`. */
  getApprovalStatus(): Promise<ApprovalStatus> {
    return getApprovalStatus(this.#service);
  }

  /** Returns the counts of runs and workers, and percentiles of queue time and duration in milliseconds. */
  stats(options: StatsOptions = {}): Promise<Stats> {
    return this.#service.stats(options);
  }

  /**
   * Creates a scoped token that grants access to one Workspace or one Thread, for a browser, a tenant or an Agent. It
   * is valid until it expires, is revoked, or the service's own token changes.
   *
   * @throws {PedelecError} `WORKSPACE_NOT_FOUND` or `THREAD_NOT_FOUND` if the scope does not exist, or `UNAUTHORIZED`
   * if this client's token is a Thread's and `scope` is a Workspace.
   */
  createToken(scope: TokenScope): Promise<string> {
    return this.#service.createToken(scope);
  }

  /**
   * Permanently revokes a scoped token, and every token that was created with it. Their connections are closed, which
   * cancels the runs that wait on them. It is idempotent.
   *
   * @throws {PedelecError} `INVALID_INPUT` if `token` is not a scoped token of this service, or `UNAUTHORIZED` if this
   * client has a scoped token that neither is nor created `token`.
   */
  revokeToken(token: string): Promise<void> {
    return this.#service.revokeToken(token);
  }

  /**
   * Rejects new requests, waits up to `options.drainMs` milliseconds (30,000 by default) for accepted runs, cancels the
   * remaining ones, and stops the workers that this client owns. It is idempotent.
   */
  close(options: CloseOptions = {}): Promise<void> {
    const close = (): Promise<void> => this.#service.close(options);
    // A run that is waiting for its modules has been accepted, so it is drained too.
    return this.#submitter.hasPendingRuns && options?.drainMs !== 0
      ? this.#submitter.waitForPendingRuns().then(close)
      : close();
  }

  /** Calls `close` with its defaults, which enables `await using`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #attachSession(info: ThreadInfo, handlers: ResumeOptions): Promise<PedelecSession> {
    return SessionHandle.attach(
      this.#service,
      info,
      handlers,
      ({ workspace, managed }) =>
        new PedelecWorkspace<string | null>(this.#service, this.#submitter, workspace, managed),
    );
  }
}
