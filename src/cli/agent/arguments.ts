import { PedelecError } from "../../core/errors.ts";

export type Command = { threadId: string } & (
  | { op: "run"; target: string; args: string[] }
  | { op: "types"; name: string }
  | { op: "tool"; name: string; args: unknown }
);

const USAGE = `Use one of:
  pedelec-ts-runtime [--json] --thread-id <id> run <path | -> [-- <script arguments>]
  pedelec-ts-runtime [--json] --thread-id <id> types <module>
  pedelec-ts-runtime [--json] --thread-id <id> tool <name> [<json>]`;

const NO_FLAGS = "The Thread sets the permissions and limits, and no flag changes them.";

/** The flags before the command, each with its value, and the words from the command on. */
export interface CommandLine {
  flags: [name: string, value?: string][];
  words: string[];
}

/** Never throws, so that `--json` also applies to a usage error. */
export function splitCommandLine(argv: readonly string[]): CommandLine {
  const flags: CommandLine["flags"] = [];
  const words = [...argv];
  while (words[0]?.startsWith("-")) {
    const flag = words.shift() as string;
    if (flag.startsWith("--thread-id=")) flags.push(["--thread-id", flag.slice("--thread-id=".length)]);
    else flags.push([flag, flag === "--thread-id" && !words[0]?.startsWith("--") ? words.shift() : undefined]);
  }
  return { flags, words };
}

export function parseCommand({ flags, words }: CommandLine): Command {
  const unknownFlag = flags.find(([name]) => name !== "--json" && name !== "--thread-id");
  if (unknownFlag) throw createUsageError(`There is no flag ${quote(unknownFlag[0])}. ${NO_FLAGS}`);
  const threadIdFlags = flags.filter(([name]) => name === "--thread-id");
  const threadId = threadIdFlags[0]?.[1];
  if (!threadId || threadIdFlags.length > 1)
    throw createUsageError("Give --thread-id once, before the command, with the Host Context's id.");

  const [op, target, ...rest] = words;
  if (op === "eval") throw createUsageError('There is no eval. Send the code on stdin to "run -".');
  if (op !== "run" && op !== "types" && op !== "tool") {
    throw createUsageError(op === undefined ? "A command is needed." : `There is no command ${quote(op)}.`);
  }
  if (!target) throw createUsageError(`${op} needs ${op === "run" ? "a script's path, or - for stdin" : "a name"}.`);
  if (target.startsWith("-") && (op !== "run" || target !== "-")) {
    throw createUsageError(`${op} takes no flag such as ${quote(target)}. ${NO_FLAGS}`);
  }

  if (op === "run") {
    if (rest[0] !== "--") rejectExtraArgument(rest[0], "Put the script's arguments after --, and use no shell syntax.");
    return { threadId, op, target, args: rest.slice(1) };
  }
  if (op === "types") {
    rejectExtraArgument(rest[0], "Name one module.");
    return { threadId, op, name: target };
  }
  rejectExtraArgument(rest[0]?.startsWith("--") ? rest[0] : rest[1], "Quote the JSON, so that it is one argument.");
  return { threadId, op, name: target, args: parseToolArguments(rest[0] ?? "{}") };
}

function parseToolArguments(json: string): unknown {
  try {
    return JSON.parse(json);
  } catch (cause) {
    const problem = `The tool's arguments are not JSON (${(cause as Error).message}).`;
    const advice = 'Quote them for your shell, or use callTool from "pedelec:tools" in a script.';
    throw new PedelecError("TOOL_ARGS_INVALID", `${problem} ${advice}`);
  }
}

function rejectExtraArgument(extra: string | undefined, advice: string): void {
  if (extra !== undefined) throw createUsageError(`The argument ${quote(extra)} is not allowed there. ${advice}`);
}

const createUsageError = (problem: string): PedelecError =>
  new PedelecError("DENO_ARGS_INVALID", `${problem}\n${USAGE}`);
const quote = (text: string): string => JSON.stringify(text);
