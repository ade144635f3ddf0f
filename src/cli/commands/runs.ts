import type { Command } from "commander";
import type { BatchFlags } from "../batch/batch.ts";
import type { RunFlags } from "../run.ts";
import { addConcurrencyFlags, addRunFlags, loadCommandConfig, parseInteger } from "./flags.ts";
import { addStoredRunCommands } from "./stored-runs.ts";

const RUN_NOTES = `
The script's output and exit code pass through. The command's own failures print
"CODE: message" on stderr, and exit 124 for a timeout, else 125. Truncated
output never exits 0. A script file gets this command's stdin, if that is piped.

Examples:
  pedelec run report.ts --workspace ./data -- --month 2025-01
  echo 'console.log(Deno.cwd())' | pedelec run - --workspace ./data --read-only`;

const BATCH_NOTES = `
A job is a line of JSON with "script" or "file", and any of "id", "input",
"workspace" and the run options. Results come a line each, as the jobs end:
{"id","ok":true,"line","result"} or {"id","ok":false,"line","started","error"}.

Exits 0 when every line has its result, and 125 if the batch could not start, was
interrupted, or lost its runtime.

Examples:
  echo '{"id":1,"script":"console.log(6 * 7)"}' | pedelec batch - --workspace ./data
  pedelec batch jobs.jsonl --workspace ./data --resume results.jsonl >> results.jsonl`;

export function addRunCommands(program: Command): void {
  const run = program
    .command("run")
    .description("run one script in a Workspace")
    .usage("<file | -> [options] [-- args...]")
    .argument("<file>", "the script, or - to read it from stdin")
    .argument("[args...]", "the script's Deno.args, after --")
    .option("--workspace <dir>", "the directory that the script works in and cannot leave", ".")
    .option("--input <json>", "call the default export with this, and print its value as JSON after the output")
    .option("--detach", "submit the run to the running service or a cluster, print its id and exit")
    .option("--idempotency-key <key>", "with --detach: a repeat with this key prints the same id, and starts nothing");
  addRunFlags(run, "all of it")
    .addHelpText("after", RUN_NOTES)
    .action(async (target: string, args: string[], flags: RunFlags) => {
      const config = await loadCommandConfig(run);
      using _worker = (await import("../prestart.ts")).prestartRunWorker(flags, config);
      process.exitCode = await (await import("../run.ts")).runScript(target, args, flags, config);
    });

  const batch = program
    .command("batch")
    .description("run a job for each line of JSON, and print a result for each")
    .usage("<jobs.jsonl | -> [options]")
    .argument("<jobs>", "the file of jobs, or - to read them from stdin")
    .option("--workspace <dir>", "the Workspace of each job that names none (default: the working directory)")
    .option("--reuse", "let calls of the same script share a module instance, and so its top-level state")
    .option("--strict", "exit 1 if any job had an error, a non-zero exit code or truncated output")
    .option("--resume <results>", "skip the jobs that these results of an earlier batch show as started")
    .option(
      "--in-flight <n>",
      "jobs read ahead of their results (default: 256, or twice the runs at once)",
      parseInteger,
    );
  addConcurrencyFlags(addRunFlags(batch))
    .addHelpText("after", BATCH_NOTES)
    .action(async (target: string, flags: BatchFlags) => {
      process.exitCode = await (await import("../batch/batch.ts")).runBatch(
        target,
        flags,
        await loadCommandConfig(batch),
      );
    });

  addStoredRunCommands(program);
}
