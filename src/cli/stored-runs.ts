import { realpath } from "node:fs/promises";
import { resolve } from "node:path";
import type { GetRunOptions, ListRunsOptions, UsageOptions } from "../core/run-store.ts";
import type { Service } from "../core/service.ts";
import { parseStoredRun } from "../sdk/stored-runs.ts";
import type { Config } from "./config.ts";
import { preferClusterOrService, withService } from "./connect.ts";
import { getOutputStream, printLine, printRow } from "./terminal/process.ts";

export type ListFlags = ListRunsOptions & { json?: boolean };
export type UsageFlags = UsageOptions & { json?: boolean };

export async function printRun(runId: string, options: GetRunOptions, config: Config): Promise<void> {
  printJson(parseStoredRun(await withRunStore(config, (service) => service.getRun(runId, options))));
}

export async function printRuns(flags: ListFlags, config: Config): Promise<void> {
  const { state, threadId, onlyFailures, limit, cursor } = flags;
  const options = { state, workspace: await resolveWorkspace(flags.workspace), threadId, onlyFailures, limit, cursor };
  const page = await withRunStore(config, (service) => service.listRuns(options));
  if (flags.json) return printJson(page);
  for (const { runId, state, queuedAt, workspace, failure } of page.runs)
    printRow([runId, state, queuedAt, workspace, failure ? `${failure.name}: ${failure.message}` : ""]);
  if (page.nextCursor) getOutputStream("stderr").write(`pedelec: for more runs, add --cursor ${page.nextCursor}\n`);
}

export async function cancelRun(runId: string, config: Config): Promise<void> {
  printJson(await withRunStore(config, (service) => service.cancelRun(runId)));
}

export async function printUsage(flags: UsageFlags, config: Config): Promise<void> {
  const options = { workspace: await resolveWorkspace(flags.workspace), from: flags.from, to: flags.to };
  const entries = await withRunStore(config, (service) => service.getUsage(options));
  if (flags.json) return printJson(entries);
  for (const { hour, workspace, runs, failures, cpuTimeMs } of entries)
    printRow([hour, workspace, runs, failures, cpuTimeMs]);
}

function withRunStore<Result>(config: Config, operation: (service: Service) => Promise<Result>): Promise<Result> {
  return withService(preferClusterOrService(config), operation);
}

/** A deleted Workspace still has records. */
async function resolveWorkspace(path: string | undefined): Promise<string | undefined> {
  return path && realpath(path).catch(() => resolve(path));
}

function printJson(value: unknown): void {
  printLine(JSON.stringify(value, null, 2));
}
