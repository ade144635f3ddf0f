import type { RunSettings } from "../core/service.ts";
import type { Config } from "./config.ts";

/** The flags of `run` and `batch` that are options of each run. */
export interface RunSettingFlags extends Pick<RunSettings, "env" | "format" | "trackChanges"> {
  label?: Record<string, string>;
  secret?: RunSettings["secrets"];
  fullAccess?: boolean;
}

export function getRunSettings(
  { env, format, trackChanges, label, secret, fullAccess }: RunSettingFlags,
  config: Config,
): RunSettings {
  // A Full Access run needs no list, and a shared config file may have one.
  const allowNet = fullAccess ? undefined : config.allowNet;
  return { env, format, trackChanges, allowNet, secrets: secret, labels: label, runtimeFullAccess: fullAccess };
}
