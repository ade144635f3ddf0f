import { Threads } from "../agents/threads.ts";
import { DirectToolRuns } from "../agents/tool-run.ts";
import { ByteBudget } from "../core/byte-budget.ts";
import { createRuntimeClosedError } from "../core/errors.ts";
import type { Executor, Trackable } from "../core/executor.ts";
import { getHostMemoryBytes } from "../core/host-memory.ts";
import { DEFAULT_DRAIN_MS } from "../core/limits.ts";
import { validateCloseOptions } from "../core/request-validation.ts";
import type { RunStore } from "../core/run-store.ts";
import type { Service, WorkspaceFiles } from "../core/service.ts";
import { createServiceMethods } from "../core/service-methods.ts";
import type { Toolset } from "../core/threads.ts";
import { validateString } from "../core/validators.ts";
import { executeSubmission, METHOD_TABLE, type ServiceContext, type ServiceSettings } from "./methods.ts";
import { JobRunner } from "./runner.ts";

/** A Service in this process. It trusts its caller: `createAuthorizedService` adds authorization. */
export interface LocalService extends Service, Trackable {
  /** Shared by every transport and by tool calls. */
  readonly byteBudget: ByteBudget;
  /** @throws `CORE_RUNTIME_UNAVAILABLE` once `close` has been called. */
  assertOpen(): void;
  /** Gives `tools` to later runs and Threads, except a scoped token's. Rejects if a schema does not compile. */
  provideTools(tools: Toolset): Promise<void>;
  /** See `RunStore.setRole`. */
  setRunStoreRole: NonNullable<RunStore["setRole"]>;
}

/** Composes a Service from `METHOD_TABLE`. Every request is validated here, whichever transport delivered it. */
export function createService(executor: Executor, files: WorkspaceFiles, settings: ServiceSettings): LocalService {
  const runner = new JobRunner(executor, files, settings.limits);
  const byteBudget = new ByteBudget(getHostMemoryBytes());
  const threads = new Threads(settings.home, executor, settings.localFiles, byteBudget);
  const toolRuns = new DirectToolRuns(runner, threads.toolResources);
  const context: ServiceContext = { executor, files, runner, threads, toolRuns, settings };
  let isClosed = false;

  settings.runStore?.setSubmissionExecutor?.((submission, hooks) => executeSubmission(context, submission, hooks));

  function assertOpen(): void {
    if (isClosed) throw createRuntimeClosedError();
  }

  return {
    ...createServiceMethods((name, args) => {
      const method = METHOD_TABLE[name];
      if (!method.skipsOpenCheck) assertOpen();
      return method.handle(context, method.validate(args));
    }),
    assertOpen,
    byteBudget,
    track: (tracker) => runner.track(tracker),
    setRunStoreRole: async (role, onError) => settings.runStore?.setRole?.(role, onError),
    onRun: (listener) => executor.onRun(listener),

    async provideTools({ specs, handler }) {
      for (const spec of specs) await threads.toolResources.schemas.compile("", spec);
      const providedSpecs = specs.map((spec) => ({ ...spec, providedByService: true as const }));
      threads.toolResources.serviceTools = { specs: providedSpecs, handler };
    },

    async attachThread(threadId, client) {
      assertOpen();
      return threads.get(validateString(threadId, "threadId")).attach(client);
    },

    async close(options) {
      const { drainMs = DEFAULT_DRAIN_MS } = validateCloseOptions(options, "options");
      isClosed = true;
      if (toolRuns.hasPendingRuns && drainMs > 0) await toolRuns.waitForPendingRuns();
      await executor.close(drainMs);
      // Threads close last, because draining runs may still call tools.
      await threads.close();
    },
  };
}
