import { createEmbeddedMounter, createEmbeddedService } from "#embedded";
import type { Service, ServiceOptions } from "../core/service.ts";
import { validateObject } from "../core/validators.ts";
import type { Mounter } from "../modules/mounter.ts";
import type { RemoteOptions } from "./remote/options.ts";
import { createRemoteService } from "./remote/service.ts";

/** The options of `Pedelec`. With `url` it is a client of a running service, and otherwise it owns a worker pool. */
export type PedelecOptions = ServiceOptions & Partial<Pick<RemoteOptions, "url" | "token">>;

export interface Transport {
  service: Service;
  /** Modules are always prepared by the client. */
  mounter: Mounter;
}

/** Selects the transport from `url` and `token`. The transport validates the remaining options. */
export function createTransport(options: PedelecOptions): Transport {
  const { url, token } = validateObject(options, "options");
  if (url !== undefined || token !== undefined) {
    return { service: createRemoteService(options as RemoteOptions), mounter: createEmbeddedMounter({}) };
  }
  return { service: createEmbeddedService(options), mounter: createEmbeddedMounter(options) };
}
