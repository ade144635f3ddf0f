import { readFile } from "node:fs/promises";
import { dirname, resolve } from "node:path";
import { PedelecError } from "../core/errors.ts";
import { LIMIT_NAMES } from "../core/limits.ts";
import { decodeText } from "../core/text.ts";
import { registerProtectedFile } from "../workspace/protected-paths.ts";
import type { Config } from "./config-schema.ts";
import { parseJson } from "./json.ts";

export type { Config };

/** The settings that a flag of the same name overrides. */
const FLAG_SETTINGS: readonly (keyof Config)[] = [
  "url",
  "redis",
  "host",
  "port",
  "workspaceRoot",
  "allowOrigin",
  "provider",
  "allowFullAccess",
  "allowNet",
  "maxConcurrentRuns",
  "maxConcurrentRunsPerWorkspace",
  "maxQueuedRuns",
  "maxQueuedRunsPerWorkspace",
];

/** Merges `flags` over the named config file. No file is searched for, since scripts can write to a Workspace. */
export async function loadConfig(flags: Record<string, unknown>): Promise<Config> {
  const path = (flags.config as string | undefined) ?? (process.env.PEDELEC_CONFIG || undefined);
  const fileConfig = path === undefined ? {} : await readConfigFile(resolve(path));
  const flagConfig = await parseFlags(flags);
  const token = process.env.PEDELEC_TOKEN?.trim() || fileConfig.token;
  // A client prefers `url` to `redis`, which must not let the file override a flag.
  if (flagConfig.redis !== undefined) delete fileConfig.url;
  if (flagConfig.retention) flagConfig.retention = { ...fileConfig.retention, ...flagConfig.retention };
  return { ...fileConfig, ...flagConfig, token, limits: { ...fileConfig.limits, ...flagConfig.limits } };
}

async function readConfigFile(path: string): Promise<Config> {
  registerProtectedFile(path);
  try {
    return await validateSettings(parseJson(decodeText(await readFile(path)), "config"), "config", dirname(path));
  } catch (cause) {
    const { message } = cause as Error;
    const [problem, details] =
      cause instanceof PedelecError ? [message, cause.details] : [`the config file cannot be read (${message}).`];
    throw new PedelecError("INVALID_INPUT", `${path}: ${problem}`, { details, cause });
  }
}

async function parseFlags(flags: Record<string, unknown>): Promise<Config> {
  const selectFlags = (names: readonly string[]): object =>
    Object.fromEntries(names.filter((name) => flags[name] !== undefined).map((name) => [name, flags[name]]));
  const [settings, limits] = [selectFlags(FLAG_SETTINGS), selectFlags(LIMIT_NAMES)];
  const retention = Object.entries({ maxAgeMs: flags.retentionMs, maxMb: flags.retentionMb }).filter(
    ([, value]) => value !== undefined,
  );
  if (retention.length > 0) Object.assign(settings, { retention: Object.fromEntries(retention) });
  return Object.keys({ ...settings, ...limits }).length > 0
    ? validateSettings({ ...settings, limits }, "flags", ".")
    : {};
}

/** Imports the schema on demand, so that a command without settings does not load zod. */
async function validateSettings(value: unknown, field: string, baseDirectory: string): Promise<Config> {
  return (await import("./config-schema.ts")).parseConfig(value, field, baseDirectory);
}
