import { ClusterExecutor } from "../../cluster/client/executor.ts";
import { createClusterFiles } from "../../cluster/client/files.ts";
import { ClusterRunStore } from "../../cluster/client/run-store.ts";
import { validateServiceOptions } from "../../core/request-validation.ts";
import type { ServiceOptions } from "../../core/service.ts";
import { createMounter, type Mounter } from "../../modules/mounter.ts";
import { LocalRunStore } from "../../runs/local-store.ts";
import { LocalFiles } from "../../workspace/files.ts";
import { prepareHome } from "../../workspace/home.ts";
import { createService } from "../service.ts";
import { type AgentSocketService, addAgentSocket } from "./agent-socket.ts";
import { createLocalExecutor } from "./executor.ts";

/** Returns a Mounter that prepares Runtime Modules on this machine and caches them in the state directory. */
export function createEmbeddedMounter({ home }: ServiceOptions): Mounter {
  return createMounter(() => prepareHome(home));
}

/** Creates a Service that this process owns. Runs and file operations are local, or go to the cluster given `redis`. */
export function createEmbeddedService(options: ServiceOptions, heartbeatMs?: number): AgentSocketService {
  const validated = validateServiceOptions(options, "options");
  const { home: requestedHome, limits, provider, retention, runtimeFullAccess, redis, ...capacity } = validated;
  const home = prepareHome(requestedHome);
  const localFiles = new LocalFiles(home);
  const settings = { home, localFiles, limits, provider, runtimeFullAccess };
  if (redis === undefined) {
    const runStore = new LocalRunStore(createLocalExecutor(home, capacity).executor, { home, capacity, retention });
    return addAgentSocket(createService(runStore, localFiles, { ...settings, runStore }), home);
  }
  const executor = new ClusterExecutor(redis, home, validated, heartbeatMs);
  const runStore = new ClusterRunStore(executor.client, executor.producer);
  return addAgentSocket(createService(executor, createClusterFiles(executor.client), { ...settings, runStore }), home);
}
