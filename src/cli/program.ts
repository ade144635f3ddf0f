import { createRequire } from "node:module";
import { Command, CommanderError } from "commander";
import { PedelecError } from "../core/errors.ts";
import { addRunCommands } from "./commands/runs.ts";
import { addServiceCommands } from "./commands/service.ts";
import { addThreadCommands } from "./commands/threads.ts";
import { reportFailure } from "./terminal/output.ts";
import { getOutputStream } from "./terminal/process.ts";

const { version } = createRequire(import.meta.url)("#package") as { version: string };

const LONG_RUNNING_COMMANDS = ["batch", "mcp", "serve", "worker"];

const ENVIRONMENT = `
Environment:
  PEDELEC_CHECKPOINT
                  whether workers restore checkpoints: on, off or verify (default: on for x64, off for arm64)
  PEDELEC_CONFIG  the config file, when there is no --config
  PEDELEC_HOME    the state directory (default: the platform's state directory)
  PEDELEC_LOG     the level of a service's or a node's log (default: info)
  PEDELEC_SECRETS_KEY
                  the key that encrypts the secrets of submitted and clustered runs
  PEDELEC_START   how workers start: auto, fork or spawn (default: auto)
  PEDELEC_TOKEN   the service's token (default: the one in the state directory)
  PEDELEC_URL     the service of the Thread, for mcp --thread-id`;

const program = new Command("pedelec")
  .description("Runs JavaScript and TypeScript in a Workspace directory, on confined Deno workers.")
  .version(version)
  .option("--config <file>", "a JSON file of settings, which flags override")
  .addHelpText("after", ENVIRONMENT)
  .configureHelp({ showGlobalOptions: true })
  .configureOutput({ writeOut: (text) => getOutputStream("stdout").write(text), outputError: () => {} })
  .exitOverride();

// These only declare. Each command is imported when it is chosen, so that none loads another's dependencies.
addRunCommands(program);
addServiceCommands(program);
addThreadCommands(program);

program.hook("preSubcommand", async (_program, command) => {
  if (process.pid !== 1 || !LONG_RUNNING_COMMANDS.includes(command.name())) return;
  (await import("../workers/process/init.ts")).restartUnderInit();
});

try {
  await program.parseAsync();
} catch (error) {
  process.exitCode = error instanceof CommanderError ? reportUsageError(error) : reportFailure(error);
}

/** Commander also ends this way after it has printed the help or the version. */
function reportUsageError(error: CommanderError): number {
  if (error.exitCode === 0) return 0;
  const problem = error.code === "commander.help" ? "a command is needed" : error.message.replace(/^error: /, "");
  return reportFailure(new PedelecError("DENO_ARGS_INVALID", `${problem}\nSee "pedelec help [command]".`));
}
