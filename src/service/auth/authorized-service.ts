import type { ByteLease } from "../../core/byte-budget.ts";
import { PedelecError } from "../../core/errors.ts";
import type { Service } from "../../core/service.ts";
import type { ServiceInfo } from "../../core/service-info.ts";
import { createServiceMethods, invokeMethod } from "../../core/service-methods.ts";
import type { ThreadClient } from "../../core/threads.ts";
import type { RunCursor } from "../../core/websocket/messages.ts";
import { type CallerContext, METHOD_TABLE } from "../methods.ts";
import { type Grant, getGrantKey } from "../tokens.ts";
import { AccessScope } from "./access-scope.ts";
import type { FailedRun, RunHistory } from "./history.ts";
import type { Policy } from "./policy.ts";
import { createReadOnlyError, restrictToReadOnly } from "./read-only.ts";
import { redactRecord } from "./redaction.ts";
import type { RunSubscriber } from "./run-event-log.ts";
import type { RunMetrics } from "./run-metrics.ts";

/** A Service restricted to what one token grants. Every network transport calls this, and never the Service itself. */
export interface AuthorizedService extends Service {
  /** The Thread of a Thread's token. */
  readonly grantedThreadId: string | undefined;
  /** Like `onRun`, but first replays the records after `cursor`. Returns a disposer. */
  subscribeToRuns(cursor: RunCursor | undefined, subscriber: RunSubscriber): () => void;
  /** Returns the latest runs that were rejected or had a nonzero exit code, newest first. */
  getFailures(): FailedRun[];
  getRunMetrics(): RunMetrics;
  /** @throws `THREAD_NOT_FOUND` for the token of a deleted Thread. */
  getInfo(): ServiceInfo;
  /** Returns an empty lease on the token's share of the byte budget. */
  createLease(): ByteLease;
  /** Calls `listener` once, when the token expires or is revoked. Returns a disposer. */
  watchAccess(listener: (error: PedelecError) => void): () => void;
}

export function createAuthorizedService(
  service: Service,
  grant: Grant,
  policy: Policy,
  history: RunHistory,
): AuthorizedService {
  const accessScope = new AccessScope(grant, policy.home, policy.roots);
  const caller: CallerContext = { grant, accessScope, policy, history, service };
  let tenant: string | undefined;
  const subscribeToRuns: AuthorizedService["subscribeToRuns"] = (cursor, { onSubscribe, onRecord }) =>
    history.eventLog.subscribe(cursor, {
      onSubscribe,
      onRecord: (record, position) =>
        accessScope.canReadRun(record) && onRecord(redactRecord(accessScope, record), position),
    });

  // `Object.assign`, because a spread would copy every method.
  return Object.assign(
    createServiceMethods((name, args) => {
      policy.revocations.assertActive(grant);
      const allowedArgs = grant.readOnly ? restrictToReadOnly(name, args) : args;
      return METHOD_TABLE[name].authorize(caller, allowedArgs, (authorizedArgs) =>
        invokeMethod(service, name, authorizedArgs),
      );
    }),
    {
      watchAccess: (listener) => policy.revocations.watchGrant(grant, listener),
      subscribeToRuns,
      grantedThreadId: grant.threadId,
      getFailures: () => history.getFailures(grant).map((run) => redactRecord(accessScope, run)),
      getRunMetrics: () => history.getMetrics(grant),
      getInfo() {
        if (grant.threadId !== undefined) accessScope.authorizeThread(grant.threadId);
        const { nonzeroExitCount } = history.getMetrics(grant);
        const { startedAt } = history;
        return { time: new Date().toISOString(), startedAt, nonzeroExitCount, token: describeGrant(grant) };
      },
      createLease() {
        tenant ??= accessScope.getTenant();
        return policy.byteBudget.createLease(tenant);
      },
      onRun: (onRecord) => subscribeToRuns(undefined, { onSubscribe: () => {}, onRecord }),

      async attachThread(threadId, client) {
        policy.revocations.assertActive(grant);
        // A handler's results would steer an Agent that can write.
        if (grant.readOnly && client.tools.length > 0) throw createReadOnlyError("handle a Thread's tool calls");
        const authorizedClient = getGrantKey(grant) === undefined ? client : omitPermissionHandler(client);
        return service.attachThread(accessScope.authorizeThread(threadId), authorizedClient);
      },

      async close() {
        throw new PedelecError("UNAUTHORIZED", "No client can close the service.");
      },
    } satisfies Partial<AuthorizedService>,
  );
}

function describeGrant({ workspace, threadId, readOnly = false, expiresAt }: Grant): ServiceInfo["token"] {
  return {
    scope: workspace !== undefined ? "workspace" : threadId !== undefined ? "thread" : "service",
    workspace,
    readOnly,
    expiresAt: expiresAt === undefined ? undefined : new Date(expiresAt).toISOString(),
  };
}

/** A provider is not confined, so a scoped token that could grant its requests could escape the Workspace. */
function omitPermissionHandler(client: ThreadClient): ThreadClient {
  return {
    tools: client.tools,
    onEvent: (event) => client.onEvent(event),
    callTool: (...args) => client.callTool(...args),
  };
}
