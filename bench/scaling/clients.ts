import { Pedelec, type PedelecWorkspace } from "pedelec-runtime";
import { startCommand } from "../implementations/command.ts";
import { startService } from "../implementations/service.ts";
import { startRedis } from "../support/redis.ts";
import { createTempDirectory } from "../support/temp-directory.ts";

export type Transport = "embedded" | "service" | "Redis";

export interface Client extends AsyncDisposable {
  pedelec: Pedelec;
  workspace: PedelecWorkspace;
}

/** Opens a client and starts its backend. Except with "service", it has one slot, so that one run blocks the others. */
export async function openClient(transport: Transport, root: string): Promise<Client> {
  const stateDirectory = createTempDirectory();
  const redis = transport === "Redis" ? await startRedis(stateDirectory.path) : undefined;
  const node = redis && (await startCommand(["worker", "--redis", redis.url, "--workspace-root", root]));
  const service = transport === "service" ? await startService(root) : undefined;
  const pedelec = new Pedelec(
    service?.address ?? { home: stateDirectory.path, redis: redis?.url, maxConcurrentRuns: 1 },
  );
  return {
    pedelec,
    workspace: await pedelec.openWorkspace(root),
    async [Symbol.asyncDispose]() {
      await pedelec.close({ drainMs: 0 });
      await (node ?? service)?.[Symbol.asyncDispose]();
      await redis?.stop();
      stateDirectory[Symbol.dispose]();
    },
  };
}
