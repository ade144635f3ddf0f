import type { Command } from "commander";
import type { McpFlags } from "../mcp/command.ts";
import type { CreateFlags } from "../threads.ts";
import {
  addLimitFlags,
  addNetworkFlags,
  addRedisFlag,
  addUrlFlag,
  createEnvOption,
  loadCommandConfig,
} from "./flags.ts";

const UPDATE_COMMANDS = [
  ["end", "endThread", "cancel a Thread's runs, and refuse new ones"],
  ["resume", "resumeThread", "let an ended Thread run again"],
  ["delete", "deleteThread", "remove a Thread, and its Workspace if that is a managed one"],
] as const;

const importThreads = (): Promise<typeof import("../threads.ts")> => import("../threads.ts");

export function addThreadCommands(program: Command): void {
  const thread = program.command("thread").description("manage Threads, in the running service or the state directory");
  const addSubcommand = (name: string, description: string): Command =>
    addUrlFlag(thread.command(name).description(description));

  const create = addLimitFlags(
    addNetworkFlags(addSubcommand("create", "create a Thread with the config file's skills, and print its id")),
  )
    .option("--workspace <dir>", "an existing directory (default: a new managed Workspace)")
    .addOption(createEnvOption())
    .option("--full-access", "give its runs all permissions; needs runtimeFullAccess in the config file")
    .action(async (flags: CreateFlags) =>
      (await importThreads()).printNewThread(flags, await loadCommandConfig(create)),
    );

  const list = addSubcommand("list", "print each Thread's id, status, creation time and Workspace")
    .option("--json", "print a JSON array")
    .action(async ({ json = false }) => (await importThreads()).printThreads(json, await loadCommandConfig(list)));

  const context = addSubcommand("context", "print a Thread's Host Context, formatted for a system prompt")
    .argument("<id>", "the Thread")
    .option("--json", "print it as JSON")
    .action(async (id: string, { json = false }) =>
      (await importThreads()).printHostContext(id, json, await loadCommandConfig(context)),
    );

  for (const [name, method, description] of UPDATE_COMMANDS) {
    const update = addSubcommand(name, description)
      .argument("<id>", "the Thread")
      .action(async (id: string) => (await importThreads()).updateThread(method, id, await loadCommandConfig(update)));
  }

  const mcp = addNetworkFlags(addRedisFlag(program.command("mcp")))
    .description("serve a Thread's runtime and tools over the Model Context Protocol, on stdio")
    .usage("--thread-id <id> | --workspace <dir>")
    .option("--thread-id <id>", "an existing Thread")
    .option("--workspace <dir>", "a new Thread in this directory, which is deleted at exit")
    .action(async (flags: McpFlags) =>
      (await import("../mcp/command.ts")).serveMcp(flags, await loadCommandConfig(mcp)),
    );
}
