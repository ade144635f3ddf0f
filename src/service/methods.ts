import { runAgentScript } from "../agents/run.ts";
import type { Threads } from "../agents/threads.ts";
import type { DirectToolRuns } from "../agents/tool-run.ts";
import { addServiceTools } from "../agents/tools.ts";
import { PedelecError } from "../core/errors.ts";
import type { Executor } from "../core/executor.ts";
import { MAX_TOOL_ARGS_BYTES } from "../core/limits.ts";
import {
  validateEntryKind,
  validateFileBytes,
  validateLocation,
  validateRunRequest,
  validateStatsOptions,
} from "../core/request-validation.ts";
import type { RunHooks, RunOutcome } from "../core/run.ts";
import { validateSecrets } from "../core/run-options.ts";
import { createRunNotFoundError, hasEnded, type RunStore, type StoredRun, type Submission } from "../core/run-store.ts";
import {
  DEFAULT_PAGE_SIZE,
  validateGetRunOptions,
  validateIdentifier,
  validateListRunsOptions,
  validateSubmitRequest,
  validateUsageOptions,
} from "../core/run-store-validation.ts";
import type { RunRequest, Service, ServiceOptions, WorkspaceFiles, WorkspaceLocation } from "../core/service.ts";
import type { MethodArguments, MethodName, MethodResult } from "../core/service-methods.ts";
import { validateAgentRunRequest, validateThreadRequest } from "../core/thread-validation.ts";
import { flatMapInSlices } from "../core/time-slices.ts";
import { createMissingHandlersError } from "../core/tools.ts";
import {
  createTextValidator,
  validateNonBlankString,
  validateObject,
  validatePath,
  validateString,
} from "../core/validators.ts";
import type { AccessScope } from "./auth/access-scope.ts";
import type { RunHistory } from "./auth/history.ts";
import { assertHostsAllowed, getTokenHosts } from "./auth/network-policy.ts";
import {
  applyProviderPolicy,
  assertFullAccessAllowed,
  assertProviderAllowed,
  assertThreadAllowed,
  clampLimits,
  type Policy,
} from "./auth/policy.ts";
import { redactRecord, redactStoredRun } from "./auth/redaction.ts";
import { TokenRevocations } from "./auth/revocations.ts";
import type { JobRunner } from "./runner.ts";
import { cancelStoredRun, createSubmission, createUsageQuery, getStoredRun } from "./stored-runs.ts";
import {
  type Grant,
  getGrantKey,
  loadServiceToken,
  signToken,
  validateTokenScope,
  verifyRevocableToken,
} from "./tokens.ts";

export interface ServiceSettings extends Pick<ServiceOptions, "limits" | "provider" | "runtimeFullAccess"> {
  /** The real path of the state directory. */
  home: string;
  /** This machine's file system. A Thread and its provider stay on this machine even if its runs go to a cluster. */
  localFiles: WorkspaceFiles;
  /** The store that belongs to the Executor. */
  runStore?: RunStore;
}

/** The dependencies of `handle`. */
export interface ServiceContext {
  executor: Executor;
  files: WorkspaceFiles;
  runner: JobRunner;
  threads: Threads;
  toolRuns: DirectToolRuns;
  settings: ServiceSettings;
}

/** The dependencies of `authorize`: what one token grants, and the Service that it guards. */
export interface CallerContext {
  grant: Grant;
  accessScope: AccessScope;
  policy: Policy;
  history: RunHistory;
  service: Service;
}

/** Also lists optional parameters, so that a step which omits one does not compile. */
type AllArguments<Name extends MethodName> = MethodArguments<Name> & {
  length: Required<MethodArguments<Name>>["length"];
};

interface MethodDefinition<Name extends MethodName> {
  /** Set if the method works after `close`, or if the Executor rejects it then. */
  skipsOpenCheck?: true;
  /**
   * Middleware for a caller with a token. It runs before `validate`, so `args` is untrusted. It must not await before
   * calling `next`, so that requests keep their order.
   */
  authorize(
    caller: CallerContext,
    args: MethodArguments<Name>,
    next: (args: AllArguments<Name>) => MethodResult<Name>,
  ): MethodResult<Name>;
  /** Returns the arguments for `handle`, or throws a `PedelecError` that names the invalid field. */
  validate(args: MethodArguments<Name>): AllArguments<Name>;
  handle(context: ServiceContext, args: MethodArguments<Name>): MethodResult<Name>;
}

const validateToolArguments = createTextValidator(MAX_TOOL_ARGS_BYTES);

/** Authorization, validation and handler of every request-response method. All transports dispatch to this table. */
export const METHOD_TABLE: { readonly [Name in MethodName]: MethodDefinition<Name> } = {
  run: {
    skipsOpenCheck: true,
    authorize: (caller, [request, hooks], next) => next([authorizeRunRequest(caller, request), hooks]),
    validate: ([request, hooks]) => [validateRunRequest(request), hooks],
    handle({ runner, threads, toolRuns, settings }, [request, hooks]) {
      if (request.options?.runtimeFullAccess) assertFullAccessEnabled(settings);
      if (request.tools?.length && !hooks.handleTool) throw createMissingHandlersError();
      const job = runner.createJob(request);
      const tools = addServiceTools(threads.toolResources, request);
      return tools?.length ? toolRuns.execute(job, hooks, tools) : runner.execute(job, hooks);
    },
  },

  runInThread: {
    authorize({ grant, accessScope }, [request, hooks], next) {
      accessScope.authorizeThread(validateObject(request, "request").threadId);
      return next([{ ...request, maxAllowNet: getTokenHosts(grant) }, hooks]);
    },
    validate: ([request, hooks]) => [validateAgentRunRequest(request), hooks],
    handle({ runner, threads, settings }, [request, hooks]) {
      const thread = threads.getActive(request.threadId);
      // The Thread may have been created by a process that allowed Full Access, while this one does not.
      if (thread.record.fullAccess) assertFullAccessEnabled(settings);
      return runAgentScript(runner, thread, request, hooks);
    },
  },

  submit: {
    authorize: (caller, [request], next) =>
      next([{ ...authorizeRunRequest(caller, request), maxLimits: caller.policy.limits }]),
    validate: ([request]) => [validateSubmitRequest(request)],
    async handle(context, [request]) {
      if (request.options?.runtimeFullAccess) assertFullAccessEnabled(context.settings);
      return { runId: await getRunStore(context).submit(createSubmission(context.runner.createJob(request), request)) };
    },
  },

  getRun: {
    async authorize(caller, [runId, options, signal], next) {
      if (getGrantKey(caller.grant) === undefined) return next([runId, options, signal]);
      const { waitMs } = validateGetRunOptions(options, "options");
      const run = await getAuthorizedRun(caller, runId);
      return redactStoredRun(caller.accessScope, waitMs && !hasEnded(run) ? await next([runId, options, signal]) : run);
    },
    validate: ([runId, options, signal]) => [
      validateIdentifier(runId, "runId"),
      validateGetRunOptions(options, "options"),
      signal,
    ],
    handle: (context, [runId, { waitMs }, signal]) => getStoredRun(getRunStore(context), runId, waitMs, signal),
  },

  listRuns: {
    async authorize({ grant, accessScope }, [untrustedOptions], next) {
      const options = validateListRunsOptions(untrustedOptions, "options");
      const { threadId = grant.threadId } = options;
      if (grant.threadId !== undefined) accessScope.authorizeThread(threadId);
      const workspace = accessScope.authorizeWorkspaceFilter(options.workspace);
      const list = await next([{ ...options, threadId, workspace }]);
      return { ...list, runs: list.runs.map((run) => redactRecord(accessScope, run)) };
    },
    validate: ([options]) => [validateListRunsOptions(options, "options")],
    handle: (context, [options]) => getRunStore(context).listRuns({ limit: DEFAULT_PAGE_SIZE, ...options }),
  },

  cancelRun: {
    async authorize(caller, [runId], next) {
      if (getGrantKey(caller.grant) !== undefined && !caller.accessScope.ownsRun(await getAuthorizedRun(caller, runId)))
        throw new PedelecError("UNAUTHORIZED", "A Workspace's token cannot cancel a run that the operator started.");
      return next([runId]);
    },
    validate: ([runId]) => [validateIdentifier(runId, "runId")],
    handle: (context, [runId]) => cancelStoredRun(getRunStore(context), runId),
  },

  getUsage: {
    authorize({ grant, accessScope }, [untrustedOptions], next) {
      rejectThreadToken(grant, "read its Workspace's usage");
      const options = validateUsageOptions(untrustedOptions, "options");
      return next([{ ...options, workspace: accessScope.authorizeWorkspaceFilter(options.workspace) }]);
    },
    validate: ([options]) => [validateUsageOptions(options, "options")],
    handle: (context, [options]) => getRunStore(context).getUsage(createUsageQuery(options)),
  },

  openWorkspace: {
    authorize: (caller, [path]) => openAuthorizedWorkspace(caller, path),
    validate: ([path]) => [validatePath(path, "path")],
    handle: ({ files }, args) => files.openWorkspace(...args),
  },

  list: {
    authorize: (caller, [directory, kind], next) => next([authorizeLocation(caller, directory), kind]),
    validate: ([directory, kind]) => [validateLocation(directory), validateEntryKind(kind, "kind")],
    handle: ({ files }, args) => files.list(...args),
  },

  statFile: {
    authorize: (caller, [file], next) => next([authorizeLocation(caller, file)]),
    validate: ([file]) => [validateLocation(file)],
    handle: ({ files }, args) => files.statFile(...args),
  },

  readFile: {
    authorize: (caller, [file], next) => next([authorizeLocation(caller, file)]),
    validate: ([file]) => [validateLocation(file)],
    handle: ({ files }, args) => files.readFile(...args),
  },

  uploadFile: {
    authorize: (caller, [file, bytes], next) => next([authorizeLocation(caller, file), bytes]),
    validate: ([file, bytes]) => [validateLocation(file), validateFileBytes(bytes, "file")],
    handle: ({ files }, args) => files.uploadFile(...args),
  },

  deleteFile: {
    authorize: (caller, [file], next) => next([authorizeLocation(caller, file)]),
    validate: ([file]) => [validateLocation(file)],
    handle: ({ files }, args) => files.deleteFile(...args),
  },

  stats: {
    skipsOpenCheck: true,
    async authorize({ grant, accessScope, history, service }, [options], next) {
      const grantKey = getGrantKey(grant);
      if (grantKey === undefined) return next([options]);
      const stats = history.getStats(grantKey);
      if (!validateStatsOptions(options, "options").byWorkspace) return stats;
      const { submitted, queued, running, completed, failed } = stats;
      const workspace = grant.workspace ?? (await service.getThread(accessScope.authorizeThread(grantKey))).workspace;
      return { ...stats, byWorkspace: { [workspace]: { submitted, queued, running, completed, failed } } };
    },
    validate: ([options]) => [validateStatsOptions(options, "options")],
    handle: ({ executor }, args) => executor.getStats(...args),
  },

  createToken: {
    async authorize(caller, [scope]) {
      const { grant, accessScope, policy } = caller;
      const { workspace, threadId, ...restrictions } = validateTokenScope(scope);
      assertHostsAllowed(restrictions.allowNet, "scope.allowNet", policy.allowNet, grant);
      if (workspace !== undefined) rejectThreadToken(grant, "make a token for a Workspace");
      const target =
        workspace === undefined
          ? { threadId: accessScope.authorizeThread(threadId) }
          : { workspace: await openAuthorizedWorkspace(caller, workspace) };
      return signToken(policy.token, { ...target, ...restrictions }, grant);
    },
    validate: ([scope]) => [validateTokenScope(scope) as typeof scope],
    async handle({ files, threads, settings }, [scope]) {
      const target =
        "workspace" in scope
          ? { workspace: await files.openWorkspace(scope.workspace) }
          : { threadId: (await threads.getInfo(scope.threadId)).threadId };
      return signToken(loadServiceToken(settings.home), { ...scope, ...target });
    },
  },

  revokeToken: {
    async authorize({ grant, policy }, [token]) {
      const { tokenId, grant: revokedGrant } = verifyRevocableToken(policy.token, token);
      const callerId = grant.tokenIds?.at(-1);
      if (callerId !== undefined && !revokedGrant.tokenIds?.includes(callerId))
        throw new PedelecError("UNAUTHORIZED", "A scoped token can revoke only itself and the tokens that it created.");
      return policy.revocations.revoke(tokenId);
    },
    validate: ([token]) => [validateString(token, "token")],
    handle: async ({ settings: { home } }, [token]) =>
      new TokenRevocations(home).revoke(verifyRevocableToken(loadServiceToken(home), token).tokenId),
  },

  createThread: {
    async authorize({ grant, accessScope, policy, service }, [untrustedRequest], next) {
      rejectThreadToken(grant, "create Threads");
      const request = validateThreadRequest(untrustedRequest, "session");
      if (grant.workspace !== undefined && (request.workspace === undefined || request.runtimeFullAccess)) {
        throw new PedelecError(
          "UNAUTHORIZED",
          "A Workspace's token can create Threads only there, and in the Sandbox.",
        );
      }
      assertThreadAllowed(request, policy);
      assertHostsAllowed(request.allowNet, "session.allowNet", policy.allowNet, grant);
      const workspace = request.workspace === undefined ? undefined : accessScope.authorizeWorkspace(request.workspace);
      const limits = clampLimits(request.limits, policy.limits);
      const info = await next([{ ...request, workspace, limits, omitServiceTools: grant.workspace !== undefined }]);
      if (workspace === undefined || info.workspace === workspace) return info;
      await service.deleteThread(info.threadId);
      throw new PedelecError(
        "WORKSPACE_NOT_FOUND",
        "The Workspace was replaced by a symlink while it was being opened.",
      );
    },
    validate: ([request]) => [validateThreadRequest(request, "session")],
    async handle({ threads, settings }, [request]) {
      if (request.runtimeFullAccess) assertFullAccessEnabled(settings);
      return threads.getInfo(await threads.create(request), settings.provider);
    },
  },

  getThread: {
    authorize: authorizeThread,
    validate: validateThreadId,
    handle: async ({ threads, settings }, [threadId]) => threads.getInfo(threadId, settings.provider),
  },

  listThreads: {
    authorize: async ({ accessScope }, args, next) =>
      flatMapInSlices(await next(args), (summary) => (accessScope.canAccessThread(summary.threadId) ? [summary] : [])),
    validate: () => [],
    handle: async ({ threads }) => threads.list(),
  },

  endThread: {
    authorize: authorizeThread,
    validate: validateThreadId,
    handle: async ({ threads }, args) => void (await threads.end(...args)),
  },

  resumeThread: {
    authorize(caller, args, next) {
      rejectThreadToken(caller.grant, "resume it");
      return authorizeThread(caller, args, next);
    },
    validate: validateThreadId,
    handle: async ({ threads }, args) => void (await threads.resume(...args)),
  },

  setThreadSecrets: {
    authorize(caller, args, next) {
      rejectThreadToken(caller.grant, "set its secrets");
      return authorizeThread(caller, args, next);
    },
    validate: ([threadId, secrets]) => [
      validateString(threadId, "threadId"),
      validateSecrets(secrets, "options.secrets"),
    ],
    handle: async ({ threads }, [threadId, secrets]) => threads.get(threadId).secrets.update(secrets),
  },

  deleteThread: {
    authorize(caller, args, next) {
      rejectThreadToken(caller.grant, "delete it");
      return authorizeThread(caller, args, next);
    },
    validate: validateThreadId,
    handle: async ({ threads }, args) => void (await threads.delete(...args)),
  },

  sendText: {
    authorize: authorizeProviderUse,
    validate: ([threadId, text]) => [validateString(threadId, "threadId"), validateNonBlankString(text, "text")],
    handle: ({ threads, settings }, [threadId, text]) =>
      threads.getActive(threadId).sendText(text, settings.home, settings.provider),
  },

  prepareThread: {
    authorize: authorizeProviderUse,
    validate: validateThreadId,
    handle: ({ threads, settings }, [threadId]) =>
      threads.getActive(threadId).prepare(settings.home, settings.provider),
  },

  stopTurn: {
    authorize: authorizeThread,
    validate: validateThreadId,
    handle: ({ threads }, [threadId]) => threads.getActive(threadId).stopTurn(),
  },

  listProviders: {
    authorize: async ({ policy }, args, next) => (await next(args)).map((info) => applyProviderPolicy(info, policy)),
    validate: () => [],
    handle: async ({ settings }) => (await import("../agents/provider/discovery.ts")).listProviders(settings.provider),
  },

  moduleTypes: {
    authorize: authorizeThread,
    validate: ([threadId, name]) => [validateString(threadId, "threadId"), validateString(name, "name")],
    handle: async ({ threads }, args) => threads.getModuleTypes(...args),
  },

  callTool: {
    authorize: ({ accessScope }, [threadId, name, args, signal], next) =>
      next([accessScope.authorizeThread(threadId), name, args, signal]),
    validate: ([threadId, name, args, signal]) => [
      validateString(threadId, "threadId"),
      validateString(name, "name"),
      validateToolArguments(args, "args"),
      signal,
    ],
    handle: ({ threads }, [threadId, ...args]) => threads.getActive(threadId).callTool(...args),
  },
};

/** The run may have been accepted by a process that allowed Full Access, while this one does not. */
export async function executeSubmission(
  { runner, threads, toolRuns, settings }: ServiceContext,
  { job, useServiceTools }: Submission,
  hooks: RunHooks,
): Promise<RunOutcome> {
  if (job.fullAccess) assertFullAccessEnabled(settings);
  const tools = addServiceTools(threads.toolResources, { omitServiceTools: !useServiceTools });
  return tools?.length ? toolRuns.execute(job, hooks, tools) : runner.execute(job, hooks);
}

function getRunStore({ settings: { runStore } }: ServiceContext): RunStore {
  if (runStore) return runStore;
  throw new PedelecError("CORE_RUNTIME_UNAVAILABLE", "This Service was created without a run store.");
}

function authorizeRunRequest<Request extends RunRequest>(
  { grant, accessScope, policy }: CallerContext,
  request: Request,
): Request {
  rejectThreadToken(grant, "make direct runs");
  validateObject(request, "request");
  if (request.options?.runtimeFullAccess) {
    if (grant.workspace !== undefined)
      throw new PedelecError("UNAUTHORIZED", "A Workspace's token cannot start a run with runtimeFullAccess.");
    assertFullAccessAllowed(policy);
  }
  assertHostsAllowed(request.options?.allowNet, "options.allowNet", policy.allowNet, grant);
  const workspace = accessScope.authorizeRunWorkspace(request.workspace);
  const file = request.file === undefined ? undefined : accessScope.authorizeScriptFile(workspace, request.file);
  return { ...request, file, omitServiceTools: grant.workspace !== undefined };
}

/** An unauthorized run gets the same error as a nonexistent one. */
async function getAuthorizedRun({ accessScope, service }: CallerContext, runId: string): Promise<StoredRun> {
  const run = await service.getRun(runId, {});
  if (!accessScope.canReadRun(run)) throw createRunNotFoundError(runId);
  return run;
}

function validateThreadId([threadId]: [string]): [string] {
  return [validateString(threadId, "threadId")];
}

function assertFullAccessEnabled({ runtimeFullAccess }: ServiceSettings): void {
  if (runtimeFullAccess) return;
  const message =
    "A Full Access run or Session also needs runtimeFullAccess: true on the client, or --allow-full-access on the service.";
  throw new PedelecError("INVALID_INPUT", message, { details: { field: "runtimeFullAccess" } });
}

function rejectThreadToken({ threadId }: Grant, action: string): void {
  if (threadId !== undefined) throw new PedelecError("UNAUTHORIZED", `A Thread's token cannot ${action}.`);
}

/** The middleware for a method whose first argument is a Thread's id. */
function authorizeThread<Arguments extends [string, ...unknown[]], Result>(
  { accessScope }: CallerContext,
  args: Arguments,
  next: (args: Arguments) => Result,
): Result {
  accessScope.authorizeThread(args[0]);
  return next(args);
}

/** The middleware for a method that starts the provider of the Thread in its first argument. */
function authorizeProviderUse<Arguments extends [string, ...unknown[]], Result>(
  { accessScope, policy }: CallerContext,
  args: Arguments,
  next: (args: Arguments) => Result,
): Result {
  assertProviderAllowed(accessScope.getThreadProvider(accessScope.authorizeThread(args[0])), policy);
  return next(args);
}

function authorizeLocation({ accessScope }: CallerContext, location: unknown): WorkspaceLocation {
  const { workspace, path } = validateLocation(location);
  return { workspace: accessScope.authorizeWorkspace(workspace), path };
}

async function openAuthorizedWorkspace({ accessScope, service }: CallerContext, path: string): Promise<string> {
  const authorizedPath = accessScope.resolveDirectory(path, "path");
  const openedPath = await service.openWorkspace(authorizedPath);
  // TOCTOU: a script may have replaced the directory with a symlink since it was authorized.
  return openedPath === authorizedPath ? openedPath : accessScope.authorizeWorkspace(openedPath);
}
