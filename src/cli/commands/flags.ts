import { type Command, InvalidArgumentError, Option } from "commander";
import { DEFAULT_LIMITS } from "../../core/limits.ts";
import type { Secret } from "../../core/run.ts";
import type { RuntimeModule } from "../../sdk/modules.ts";
import type { Config } from "../config.ts";

/** Loads the config file's settings, overridden by the command's flags. */
export async function loadCommandConfig(command: Command): Promise<Config> {
  const { loadConfig } = await import("../config.ts");
  return loadConfig(command.optsWithGlobals());
}

/** The config schema validates the range. */
export function parseInteger(text: string): number {
  if (!/^\d+$/.test(text)) throw new InvalidArgumentError("It takes a whole number.");
  return Number(text);
}

export function appendValue(text: string, previous: string[] = []): string[] {
  return [...previous, text];
}

// No flag that the config file can set has a default here, since that would override the file.
export function addLimitFlags(
  command: Command,
  defaultOutputLimit: string = `${DEFAULT_LIMITS.maxOutputBytes}`,
): Command {
  const { timeoutMs, maxMemoryMb, maxWriteMb } = DEFAULT_LIMITS;
  return command
    .option("--timeout-ms <ms>", `stop a script after this long (default: ${timeoutMs})`, parseInteger)
    .option(
      "--max-output-bytes <bytes>",
      `keep this much of each stream (default: ${defaultOutputLimit})`,
      parseInteger,
    )
    .option("--max-memory-mb <mb>", `the limit on heap, buffers and Wasm (default: ${maxMemoryMb})`, parseInteger)
    .option("--cpu-timeout-ms <ms>", "stop a script after this much CPU time (default: no limit)", parseInteger)
    .option("--max-write-mb <mb>", `the limit on data written to files (default: ${maxWriteMb})`, parseInteger);
}

export function addConcurrencyFlags(command: Command): Command {
  return command
    .option("--max-concurrent-runs <n>", "runs executing at once (default: fits the machine)", parseInteger)
    .option("--max-concurrent-runs-per-workspace <n>", "the same, in one Workspace", parseInteger);
}

export function addQueueFlags(command: Command): Command {
  return command
    .option("--max-queued-runs <n>", "runs waiting, past which one is QUEUE_FULL (default: 100000)", parseInteger)
    .option("--max-queued-runs-per-workspace <n>", "the same, in one Workspace", parseInteger);
}

/** For a command that is a client. */
export function addUrlFlag(command: Command): Command {
  return command.option("--url <url>", "use the service at this address");
}

export function addRedisFlag(command: Command): Command {
  return command.addOption(new Option("--redis <url>", "use the cluster on this Redis").conflicts("url"));
}

export function addRunFlags(command: Command, defaultOutputLimit?: string): Command {
  return addNetworkFlags(addRedisFlag(addUrlFlag(addLimitFlags(command, defaultOutputLimit))))
    .option("--module <name=entry>", "let scripts import a file or package by this name (repeatable)", appendModule)
    .option("--check", "type-check first, and run nothing if there are errors")
    .option("--read-only", "do not let scripts write to the Workspace")
    .addOption(createEnvOption())
    .addOption(new Option("--format <format>", "the scripts' module system").choices(["module", "commonjs"]))
    .option("--label <name=value>", "copy this to each run's record (repeatable)", addLabel)
    .option("--track-changes", "report the files that each run created, modified and deleted")
    .option("--full-access", "run outside the Sandbox; needs runtimeFullAccess in the config file");
}

export function createEnvOption(): Option {
  const description = "set a variable for scripts; a name alone copies this process's (repeatable)";
  return new Option("--env <name[=value]>", description).argParser(addVariable);
}

function addVariable(text: string, previous: Record<string, string> = {}): Record<string, string> {
  const [name, value = process.env[name]] = splitAssignment(text);
  if (typeof value !== "string") throw new InvalidArgumentError(`${name} is not set. Give name=value.`);
  // A copy for each flag would take quadratic time. An assignment would drop the name `__proto__`.
  return Object.defineProperty(previous, name, { value, enumerable: true, writable: true, configurable: true });
}

function addLabel(text: string, previous: Record<string, string> = {}): Record<string, string> {
  const [name, value] = splitAssignment(text);
  if (value === undefined) throw new InvalidArgumentError("It takes name=value, such as tenant=acme.");
  return { ...previous, [name]: value };
}

function splitAssignment(text: string): [name: string, value?: string] {
  const separatorIndex = text.indexOf("=");
  return separatorIndex < 0 ? [text] : [text.slice(0, separatorIndex), text.slice(separatorIndex + 1)];
}

export function addAllowNetFlag(command: Command, description: string): Command {
  const appendHosts = (text: string, previous: string[] = []): string[] => [...previous, ...text.split(",")];
  return command.option("--allow-net <hosts>", `${description} (comma-separated, repeatable)`, appendHosts);
}

export function addNetworkFlags(command: Command): Command {
  return addAllowNetFlag(command, "hosts that fetch may reach").option(
    "--secret <NAME=hosts>",
    "let scripts send the variable $NAME to these hosts, but not read it (repeatable)",
    appendSecret,
  );
}

/** The value comes from the environment, since other users can read a command line. */
function appendSecret(text: string, previous: Record<string, Secret> = {}): Record<string, Secret> {
  const [, name, hosts] = /^(\w+)=(.+)$/.exec(text) ?? [];
  if (!name || !hosts) throw new InvalidArgumentError("It takes NAME=hosts, such as API_KEY=api.example.com.");
  const value = process.env[name]?.trim();
  if (!value) throw new InvalidArgumentError(`The environment variable ${name} must hold the secret's value.`);
  return { ...previous, [name]: { value, hosts: hosts.split(",") } };
}

function appendModule(text: string, previous: RuntimeModule[] = []): RuntimeModule[] {
  const [name, entry] = splitAssignment(text);
  if (entry === undefined) throw new InvalidArgumentError("It takes name=entry, such as tools=./tools.ts.");
  return [...previous, { name, entry }];
}
