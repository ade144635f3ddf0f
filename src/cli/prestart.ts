/** It imports little, since it runs before the rest of `pedelec run` is loaded. */
import { realpathSync } from "node:fs";
import { DEFAULT_LIMITS } from "../core/limits.ts";
import { getJobLocale } from "../workers/process/environment.ts";
import { prestartWorker } from "../workers/process/prestart.ts";
import { prepareHome } from "../workspace/home.ts";
import type { Config } from "./config.ts";
import type { RunFlags } from "./run.ts";

/** Starts the worker of a run that an embedded pool will execute in the Sandbox. */
export function prestartRunWorker(flags: RunFlags, config: Config): Disposable | undefined {
  if (config.url !== undefined || config.redis !== undefined || flags.detach || flags.fullAccess) return undefined;
  try {
    return prestartWorker(prepareHome(config.home), {
      workspace: realpathSync.native(flags.workspace),
      readOnly: flags.readOnly ?? false,
      maxMemoryMb: config.limits?.maxMemoryMb ?? DEFAULT_LIMITS.maxMemoryMb,
      dedicated: true,
      locale: getJobLocale(flags),
      toolNames: config.mcpServers && [],
    });
  } catch {
    // The run gets the same error, and reports it.
    return undefined;
  }
}
