import { PedelecError } from "../core/errors.ts";
import type { Service, ServiceOptions } from "../core/service.ts";
import { prepareHome } from "../workspace/home.ts";
import type { Config } from "./config.ts";
import { listServiceUrls } from "./service-registry.ts";

/** Opens the service at the config's `url`, else the cluster at its `redis`, else an embedded pool. */
export async function openService(config: Config): Promise<Service> {
  if (config.url === undefined) {
    const { createEmbeddedService } = await import("../service/embedded/service.ts");
    const service = createEmbeddedService(selectServiceOptions(config));
    await service.setRunStoreRole("viewer");
    return service;
  }
  const { createRemoteService } = await import("../sdk/remote/service.ts");
  const { url, runtimeFullAccess } = config;
  return createRemoteService({ url, token: await resolveToken(config), runtimeFullAccess });
}

export async function withService<T>(config: Config, operation: (service: Service) => Promise<T>): Promise<T> {
  const service = await openService(config);
  try {
    return await operation(service);
  } finally {
    await service.close({ drainMs: 0 });
  }
}

/** Defaults `url` to the service that is running on the state directory, if there is one. */
export function preferRunningService(config: Config): Config {
  return { ...config, url: config.url ?? listServiceUrls(prepareHome(config.home))[0] };
}

/** Defaults `url` as `preferRunningService` does, unless the config names a cluster. */
export function preferClusterOrService(config: Config): Config {
  return config.redis === undefined ? preferRunningService(config) : config;
}

/** As `preferClusterOrService`, for a command that an embedded pool cannot serve. */
export function requireClusterOrService(baseConfig: Config): Config {
  const config = preferClusterOrService(baseConfig);
  if (config.url !== undefined || config.redis !== undefined) return config;
  const problem = `No service is running on the state directory ${prepareHome(config.home)}.`;
  throw new PedelecError("CORE_RUNTIME_UNAVAILABLE", `${problem} Start "pedelec serve", or give --url or --redis.`);
}

/** Returns the configured token, else the state directory's, which is sent only to that directory's own services. */
export async function resolveToken({ url, token, home }: Config): Promise<string> {
  if (token !== undefined) return token;
  const stateDirectory = prepareHome(home);
  const localOrigins = listServiceUrls(stateDirectory).map((localUrl) => new URL(localUrl).origin);
  if (url !== undefined && !localOrigins.includes(new URL(url).origin)) {
    const message = `The service at ${url} needs its token. Give it in $PEDELEC_TOKEN, or as "token" in the config file.`;
    throw new PedelecError("UNAUTHORIZED", message);
  }
  return (await import("../service/tokens.ts")).loadServiceToken(stateDirectory);
}

function selectServiceOptions(config: Config): ServiceOptions {
  const {
    url,
    token,
    host,
    port,
    workspaceRoot,
    allowOrigin,
    allowFullAccess,
    allowNet,
    skills,
    mcpServers,
    provider,
    ...options
  } = config;
  return { ...options, provider: provider?.[0] };
}
