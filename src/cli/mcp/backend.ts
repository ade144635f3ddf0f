import { PedelecError } from "../../core/errors.ts";
import type { Service, ServiceOptions } from "../../core/service.ts";
import { AgentConnection } from "../../server/agent-socket/connection.ts";
import { createThreadAccess, type ThreadAccess } from "../../server/mcp/thread-access.ts";

const RECORD_POLL_INTERVAL_MS = 100;

export interface Backend extends ThreadAccess {
  close(): Promise<void>;
}

/** Prefers the process that has the tools' handlers. It is looked up for each call, since it may start or exit. */
export function openExistingThread(threadId: string, fallbackOptions: ServiceOptions = {}): Backend {
  const connection = new AgentConnection(threadId);
  let fallbackService: Promise<Service> | undefined;
  const dispatch = async <T>(operation: (thread: ThreadAccess) => Promise<T>): Promise<T> => {
    try {
      return await operation(connection);
    } catch (error) {
      // A run that may have started fails as RUN_LOST, so none is repeated here.
      const isUnserved = error instanceof PedelecError && error.code === "CORE_RUNTIME_UNAVAILABLE";
      if (!isUnserved || process.env.PEDELEC_URL) throw error;
      fallbackService ??= startService(fallbackOptions);
      return operation(createPollingAccess(await fallbackService, threadId));
    }
  };
  return {
    getInfo: () => dispatch((thread) => thread.getInfo()),
    run: (request, hooks) => dispatch((thread) => thread.run(request, hooks)),
    getModuleTypes: (name) => dispatch((thread) => thread.getModuleTypes(name)),
    callTool: (name, args, signal) => dispatch((thread) => thread.callTool(name, args, signal)),
    close: async () => (await fallbackService)?.close({ drainMs: 0 }),
  };
}

async function startService(options: ServiceOptions): Promise<Service> {
  const { createEmbeddedService } = await import("../../service/embedded/service.ts");
  return createEmbeddedService(options);
}

/** This process claims no Thread, so it is not notified of an end. Rereading the record during a run applies one. */
function createPollingAccess(service: Service, threadId: string): ThreadAccess {
  const thread = createThreadAccess(service, threadId);
  return {
    ...thread,
    run(request, hooks) {
      const poll = setInterval(() => thread.getInfo().catch(() => {}), RECORD_POLL_INTERVAL_MS);
      return thread.run(request, hooks).finally(() => clearInterval(poll));
    },
  };
}
