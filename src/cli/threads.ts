import { resolve } from "node:path";
import { ThreadStore } from "../agents/store.ts";
import { PedelecError } from "../core/errors.ts";
import type { NetworkOptions } from "../core/run.ts";
import type { Service } from "../core/service.ts";
import type { ThreadModule, ToolSpec } from "../core/threads.ts";
import { prepareHome } from "../workspace/home.ts";
import type { Config } from "./config.ts";
import { preferRunningService, withService } from "./connect.ts";
import { printLine, printRow } from "./terminal/process.ts";

export interface CreateFlags {
  workspace?: string;
  env?: Record<string, string>;
  fullAccess?: boolean;
  secret?: NetworkOptions["secrets"];
}

export async function printNewThread(flags: CreateFlags, config: Config): Promise<void> {
  const serviceConfig = preferRunningService(config);
  if (flags.secret && serviceConfig.url === undefined)
    throw new PedelecError("DENO_ARGS_INVALID", "--secret needs a running service, since its value is never stored.");
  printLine(await withService(serviceConfig, (service) => createThread(service, flags, config)));
}

export async function printThreads(json: boolean, config: Config): Promise<void> {
  const threads = await withService(preferRunningService(config), (service) => service.listThreads());
  if (json) printLine(JSON.stringify(threads, null, 2));
  for (const { threadId, status, createdAt, workspace } of json ? [] : threads) {
    printRow([threadId, status, createdAt, workspace]);
  }
  if (config.url === undefined) await assertRecordsReadable(prepareHome(config.home));
}

export async function printHostContext(threadId: string, json: boolean, config: Config): Promise<void> {
  const thread = await withThreadService(config, (service) => service.getThread(threadId));
  printLine(json ? JSON.stringify(thread.hostContext, null, 2) : thread.hostContextText);
}

export function updateThread(
  method: "endThread" | "resumeThread" | "deleteThread",
  threadId: string,
  config: Config,
): Promise<void> {
  return withThreadService(config, (service) => service[method](threadId));
}

/** Creates a Thread with the config's skills and limits, and resolves to its id. */
export async function createThread(
  service: Service,
  flags: CreateFlags,
  config: Config,
  extraTools: readonly ToolSpec[] = [],
): Promise<string> {
  const { threadId } = await service.createThread({
    workspace: flags.workspace === undefined ? undefined : await service.openWorkspace(resolve(flags.workspace)),
    guidance: config.skills?.guidance,
    tools: [...(config.skills?.tools ?? []), ...extraTools],
    modules: await prepareModules(config),
    limits: config.limits,
    // A Full Access Thread needs no list, and a shared config file may have one.
    allowNet: flags.fullAccess ? undefined : config.allowNet,
    secrets: flags.secret,
    env: flags.env,
    runtimeFullAccess: flags.fullAccess,
  });
  return threadId;
}

/** Falls back to the state directory, since the running service hides an embedded client's Thread outside its roots. */
async function withThreadService<T>(baseConfig: Config, operation: (service: Service) => Promise<T>): Promise<T> {
  const config = preferRunningService(baseConfig);
  try {
    return await withService(config, operation);
  } catch (error) {
    const isNotFound = error instanceof PedelecError && error.code === "THREAD_NOT_FOUND";
    if (!isNotFound || config.url === baseConfig.url) throw error;
    return withService(baseConfig, operation);
  }
}

/** `listThreads` skips an unreadable record, which would make an incomplete list look complete. */
async function assertRecordsReadable(stateDirectory: string): Promise<void> {
  const store = new ThreadStore(stateDirectory);
  for (const threadId of await store.listIds()) {
    try {
      store.read(threadId);
    } catch (cause) {
      const { code, message } = cause as PedelecError;
      if (code !== "THREAD_NOT_FOUND")
        throw new PedelecError(code, `The list omits ${threadId}. ${message}`, { cause });
    }
  }
}

function prepareModules({ skills, home }: Config): Promise<ThreadModule[]> {
  return Promise.all(
    (skills?.runtimeModules ?? []).map(async ({ entry, baseDirectory, ...declaration }) => {
      const { prepareModule } = await import("../modules/prepare.ts");
      const source = { name: declaration.name, specifier: entry, from: baseDirectory };
      const { hash, code, types } = await prepareModule(source, { types: true, home: prepareHome(home) });
      return { ...declaration, hash, code, types: types as string };
    }),
  );
}
