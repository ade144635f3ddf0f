import { resolveProvider } from "../agents/provider/presets.ts";
import type { ServiceOptions } from "../core/service.ts";
import type { Provider, Toolset } from "../core/threads.ts";
import { type RunningServer, startServer } from "../server/server.ts";
import { createEmbeddedService } from "../service/embedded/service.ts";
import { loadServiceToken } from "../service/tokens.ts";
import { prepareHome } from "../workspace/home.ts";
import { createLogger, runDaemon } from "./daemon.ts";
import { registerService } from "./service-registry.ts";

export interface ServeSettings extends Omit<ServiceOptions, "provider"> {
  host?: string;
  port?: number;
  /** Default: the working directory. */
  workspaceRoot?: readonly string[];
  allowOrigin?: readonly string[];
  /** Clients may request the presets among them. The first is the default. */
  provider?: Provider | readonly Provider[];
  allowFullAccess?: boolean;
  allowNet?: readonly string[];
}

const DEFAULT_PORT = 7335;

export async function runService(settings: ServeSettings, tools?: Toolset): Promise<void> {
  const {
    host,
    port = DEFAULT_PORT,
    workspaceRoot,
    allowOrigin,
    provider,
    allowFullAccess,
    allowNet,
    ...options
  } = settings;
  const providers = [provider ?? []].flat();
  providers.forEach(resolveProvider);
  const home = prepareHome(options.home);
  const log = createLogger();
  const token = loadServiceToken(home);
  const service = createEmbeddedService({
    ...options,
    home,
    provider: providers[0],
    runtimeFullAccess: allowFullAccess,
  });
  let server: RunningServer | undefined;
  const run = async (shutdownSignal: Promise<unknown>): Promise<void> => {
    if (tools) await service.provideTools(tools);
    server = await startServer(service, {
      home,
      token,
      host,
      port,
      workspaceRoots: workspaceRoot?.length ? workspaceRoot : [process.cwd()],
      allowOrigins: allowOrigin,
      providers: providers.filter((name) => typeof name === "string"),
      allowFullAccess,
      allowNet,
      limits: options.limits,
      log,
    });
    await service.claimAll();
    const unregister = registerService(home, server.url);
    log.info({ url: server.url }, "listening");
    process.stdout.write(`${server.url}\n`);
    await shutdownSignal;
    unregister();
  };
  await runDaemon(log, { run, close: () => (server ? server.close() : service.close({})) });
}
