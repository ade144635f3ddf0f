import type { PermissionRequest } from "../../core/threads.ts";
import { AGENT_COMMANDS } from "./cli-symlinks.ts";

/** One part of a word that sh, bash and zsh all take literally, or a separator. zsh expands a leading `=`. */
const LITERAL_TOKEN = /[\w@%+:,./-][\w@%+:,./=-]*|'([^']*)'|"((?:[^"\\$`!]|\\[^\n!])*)"|\\(['"\\])|([ \t]+)/y;
/** In double quotes, a backslash before any other character is literal. */
const DOUBLE_QUOTED_ESCAPE = /\\(["\\$`])/g;
const HEREDOC = /^<<[ \t]*(['"])(\w+)\1[ \t]*\n/;
const CONTROL = /[^\P{Cc}\t\n\r]/u;
const SHELL = /^(?:(?:\/usr)?\/bin\/)?(?:ba|z)?sh$/;
const MAX_LINE_LENGTH = 128 * 1024;

/** Whether a request is for one call of this Thread's CLI and nothing else. Its title is not trusted. */
export function isAgentCliCommand(
  { kind, input }: Pick<PermissionRequest, "kind" | "input">,
  threadId: string,
): boolean {
  if (kind !== "execute" || typeof input !== "object" || input === null) return false;
  // These could make the same words start another program.
  if ("env" in input || "shell" in input || "args" in input || !("command" in input)) return false;
  const { command } = input;
  const words = typeof command === "string" ? parseCommand(command) : command;
  if (!Array.isArray(words) || !words.every((word) => typeof word === "string")) return false;
  return targetsThread(unwrapShell(words), threadId);
}

/** Some providers show the shell that they will start. */
function unwrapShell(words: string[]): string[] {
  const [shell = "", flag = "", script = ""] = words;
  return words.length === 3 && SHELL.test(shell) && /^-l?c$/.test(flag) ? (parseCommand(script) ?? []) : words;
}

function targetsThread([program, ...rest]: string[], threadId: string): boolean {
  if (!AGENT_COMMANDS.some((name) => name === program)) return false;
  const commandIndex = rest.findIndex((word) => word === "run" || word === "types" || word === "tool");
  if (commandIndex < 0) return false;
  const flags = rest.slice(0, commandIndex).filter((word) => word !== "--json");
  const end = rest.indexOf("--", commandIndex);
  const overridesThreadId = rest
    .slice(commandIndex, end < 0 ? undefined : end)
    .some((word) => word.startsWith("--thread-id"));
  return flags.join("=") === `--thread-id=${threadId}` && !overridesThreadId;
}

/**
 * Returns the words of one simple command that has no shell expansion, or else undefined. If the command is `run -`,
 * its stdin may be a quoted heredoc, or a pipe from `echo` or `printf`.
 */
function parseCommand(source: string): string[] | undefined {
  if (CONTROL.test(source)) return undefined;
  const first = parseLiteralWords(source);
  const isPiped = first.rest.startsWith("|") && isLiteralOutputCommand(first.words);
  const { words, rest } = isPiped ? parseLiteralWords(first.rest.slice(1)) : first;
  const readsStdin = words[words.indexOf("run") + 1] === "-";
  if (/^\n*$/.test(rest)) return !isPiped || readsStdin ? words : undefined;
  return !isPiped && readsStdin && isQuotedHeredoc(rest) ? words : undefined;
}

/** Parses the literal words at the start of `source`. `rest` starts at the first other shell syntax. */
function parseLiteralWords(source: string): { words: string[]; rest: string } {
  // No system takes a longer argument. The limit also bounds the pattern's stack.
  const line = source.slice(0, MAX_LINE_LENGTH);
  const words: string[] = [];
  let isInWord = false;
  let offset = 0;
  LITERAL_TOKEN.lastIndex = 0;
  for (let match = LITERAL_TOKEN.exec(line); match; match = LITERAL_TOKEN.exec(line)) {
    offset = LITERAL_TOKEN.lastIndex;
    const [bare, singleQuoted, doubleQuoted, escaped, space] = match;
    const text = singleQuoted ?? doubleQuoted?.replace(DOUBLE_QUOTED_ESCAPE, "$1") ?? escaped ?? bare;
    if (!space) words.push((isInWord ? words.pop() : "") + text);
    isInWord = !space;
  }
  return { words, rest: source.slice(offset) };
}

/** The built-in `printf` evaluates its operands as expressions under `-v`, `%n` and, in zsh, `%d`. */
function isLiteralOutputCommand([program, format = "", ...operands]: string[]): boolean {
  if (program !== "printf") return program === "echo";
  return operands.length === 0 ? !format.startsWith("-") : format === "%s" || format === "%s\\n";
}

/** A shell ends the text at the first line that is the delimiter, and runs whatever follows. */
function isQuotedHeredoc(text: string): boolean {
  const delimiter = HEREDOC.exec(text)?.[2];
  if (delimiter === undefined) return false;
  const lines = text.split("\n");
  const end = lines.indexOf(delimiter);
  return end > 0 && lines.slice(end + 1).every((line) => line === "");
}
