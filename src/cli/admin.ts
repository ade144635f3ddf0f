import { resolve } from "node:path";
import { PedelecError } from "../core/errors.ts";
import type { StatsOptions } from "../core/stats.ts";
import type { Config } from "./config.ts";
import { preferRunningService, requireClusterOrService, resolveToken, withService } from "./connect.ts";
import { printLine } from "./terminal/process.ts";

export interface TokenFlags {
  workspace?: string;
  threadId?: string;
  allowNet?: string[];
  expiresInMs?: number;
  readOnly?: boolean;
  revoke?: string;
}

export async function runTokenCommand(flags: TokenFlags, baseConfig: Config): Promise<void> {
  const { workspace, threadId, allowNet, expiresInMs, readOnly, revoke } = flags;
  const config = preferRunningService(baseConfig);
  if (revoke !== undefined) return withService(config, (service) => service.revokeToken(revoke.trim()));
  const scope =
    workspace !== undefined ? { workspace: resolve(workspace) } : threadId !== undefined ? { threadId } : undefined;
  if (scope)
    return printLine(
      await withService(config, (service) => service.createToken({ ...scope, allowNet, expiresInMs, readOnly })),
    );
  const restrictions = { "--allow-net": allowNet, "--expires-in-ms": expiresInMs, "--read-only": readOnly };
  for (const [flag, value] of Object.entries(restrictions)) {
    if (value !== undefined) throw new PedelecError("DENO_ARGS_INVALID", `${flag} needs --workspace or --thread-id.`);
  }
  // Verifies the token: a service that was started with its own rejects the state directory's.
  if (config.url !== undefined) await withService(config, (service) => service.stats({}));
  printLine(await resolveToken(config));
}

export async function printStats(options: StatsOptions, baseConfig: Config): Promise<void> {
  const config = requireClusterOrService(baseConfig);
  printLine(JSON.stringify(await withService(config, (service) => service.stats(options)), null, 2));
}
