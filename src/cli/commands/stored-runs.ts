import { type Command, Option } from "commander";
import { type GetRunOptions, RUN_STATES } from "../../core/run-store.ts";
import type { ListFlags, UsageFlags } from "../stored-runs.ts";
import { addRedisFlag, addUrlFlag, loadCommandConfig, parseInteger } from "./flags.ts";

const importStoredRuns = (): Promise<typeof import("../stored-runs.ts")> => import("../stored-runs.ts");

export function addStoredRunCommands(program: Command): void {
  const runs = program
    .command("runs")
    .description("read and cancel runs, in the running service or the state directory");
  const addCommand = (parent: Command, name: string, description: string): Command =>
    addRedisFlag(addUrlFlag(parent.command(name).description(description)));

  const get = addCommand(runs, "get", "print a run's record, and a submitted run's result or error, as JSON")
    .argument("<id>", "the run")
    .option("--wait-ms <ms>", "wait up to this long for the run to end", parseInteger)
    .action(async (id: string, { waitMs }: GetRunOptions) =>
      (await importStoredRuns()).printRun(id, { waitMs }, await loadCommandConfig(get)),
    );

  const list = addCommand(
    runs,
    "list",
    "print each run's id, state, submission time, Workspace and failure, newest first",
  )
    .addOption(new Option("--state <state>", "only the runs in this state").choices(RUN_STATES))
    .option("--workspace <dir>", "only this Workspace's runs")
    .option("--thread-id <id>", "only this Thread's runs")
    .option("--only-failures", "only the runs that were rejected or had a nonzero exit code")
    .option("--limit <n>", "the runs in one page (default: 100, at most 1000)", parseInteger)
    .option("--cursor <cursor>", "continue after the page that printed this")
    .option("--json", "print { runs, nextCursor } as JSON")
    .action(async (flags: ListFlags) => (await importStoredRuns()).printRuns(flags, await loadCommandConfig(list)));

  const cancel = addCommand(runs, "cancel", "cancel a queued or running run, and print its record as JSON")
    .argument("<id>", "the run")
    .action(async (id: string) => (await importStoredRuns()).cancelRun(id, await loadCommandConfig(cancel)));

  const usage = addCommand(program, "usage", "print the runs, failures and CPU milliseconds of each hour and Workspace")
    .option("--workspace <dir>", "only this Workspace's usage")
    .option("--from <time>", "begin with the hour that contains this ISO 8601 time")
    .option("--to <time>", "omit the hours that begin at or after this ISO 8601 time")
    .option("--json", "print a JSON array")
    .action(async (flags: UsageFlags) => (await importStoredRuns()).printUsage(flags, await loadCommandConfig(usage)));
}
