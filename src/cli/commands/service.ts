import { type Command, Option } from "commander";
import type { TokenFlags } from "../admin.ts";
import type { Config } from "../config.ts";
import {
  addAllowNetFlag,
  addConcurrencyFlags,
  addLimitFlags,
  addQueueFlags,
  addRedisFlag,
  addUrlFlag,
  appendValue,
  loadCommandConfig,
  parseInteger,
} from "./flags.ts";

export function addServiceCommands(program: Command): void {
  const serve = program
    .command("serve")
    .description("serve one pool to applications, browsers and fleets, until SIGTERM drains it")
    .option("--host <host>", "the address to listen on (default: 127.0.0.1)")
    .option("--port <port>", "the port to listen on, or 0 for any free one (default: 7335)", parseInteger)
    .option("--workspace-root <dir>", "a directory that Workspaces may be in (repeatable; default: .)", appendValue)
    .option("--allow-origin <origin>", "a web origin whose pages may connect (repeatable)", appendValue)
    .option("--provider <name>", "a provider that Sessions may name (repeatable)", appendValue)
    .option("--retention-ms <ms>", "keep an ended run's record and result this long (default: 24 hours)", parseInteger)
    .option(
      "--retention-mb <mb>",
      "the size of the run store, past which old runs are deleted (default: 1024)",
      parseInteger,
    )
    .option("--allow-full-access", "let clients create Full Access Sessions");
  addAllowNetFlag(serve, "hosts that clients may put in allowNet");
  addQueueFlags(addConcurrencyFlags(addLimitFlags(addRedisFlag(serve)))).action(async () => {
    const { url, token, skills, mcpServers, ...settings } = await loadConfigAndExportToken(serve);
    const [{ runService }, { withMcpTools }] = await Promise.all([import("../serve.ts"), import("../config-tools.ts")]);
    await withMcpTools({ mcpServers, skills }, (tools) => runService(settings, tools));
  });

  const worker = program
    .command("worker")
    .description("run a cluster's scripts as one of its nodes, until SIGTERM drains it")
    .usage("--redis <url> --workspace-root <dir> [options]")
    .option("--redis <url>", "the cluster's Redis")
    .option("--workspace-root <dir>", "a directory that Workspaces may be in (repeatable)", appendValue)
    .option("--allow-full-access", "accept Full Access runs");
  addAllowNetFlag(worker, "hosts that runs may have in allowNet");
  addConcurrencyFlags(worker).action(async () =>
    (await import("../worker.ts")).runNode(await loadCommandConfig(worker)),
  );

  const token = addAllowNetFlag(addUrlFlag(program.command("token")), "hosts that a scoped token may use")
    .description("print the service's token, or create or revoke a scoped one")
    .addOption(new Option("--workspace <dir>", "a token for this Workspace alone").conflicts("threadId"))
    .option("--thread-id <id>", "a token for this Thread alone")
    .option("--expires-in-ms <ms>", "the lifetime of a scoped token", parseInteger)
    .option("--read-only", "a scoped token that cannot modify files or Threads")
    .addOption(
      new Option("--revoke <token>", "revoke a scoped token").conflicts([
        "workspace",
        "threadId",
        "allowNet",
        "expiresInMs",
        "readOnly",
      ]),
    )
    .action(async (flags: TokenFlags) =>
      (await import("../admin.ts")).runTokenCommand(flags, await loadConfigAndExportToken(token)),
    );

  const stats = addRedisFlag(addUrlFlag(program.command("stats")))
    .description("print the counters of the running service or a cluster, as JSON")
    .option("--by-workspace", "add the counts of each Workspace")
    .action(async ({ byWorkspace }: { byWorkspace?: boolean }) => {
      await (await import("../admin.ts")).printStats({ byWorkspace }, await loadCommandConfig(stats));
    });

  const doctor = program
    .command("doctor")
    .description("start a worker, and show the Deno version, the state directory and the confinement in force")
    .action(async () => (await import("../doctor.ts")).printDiagnostics(await loadCommandConfig(doctor)));
}

/** The service verifies and signs tokens with `$PEDELEC_TOKEN`, so the config file's token is copied there. */
async function loadConfigAndExportToken(command: Command): Promise<Config> {
  const config = await loadCommandConfig(command);
  if (config.token !== undefined) process.env.PEDELEC_TOKEN = config.token;
  return config;
}
