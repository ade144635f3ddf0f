#!/usr/bin/env node
import { PedelecError } from "../../core/errors.ts";
import type { RunHooks } from "../../core/run.ts";
import { readSource } from "../../core/source.ts";
import { AgentConnection, type AgentRun } from "../../server/agent-socket/connection.ts";
import { OutputForwarder, reportFailure, toPedelecError } from "../terminal/output.ts";
import { StdinReader } from "../terminal/stdin.ts";
import { type Command, parseCommand, splitCommandLine } from "./arguments.ts";
import { readStdin, writeAll } from "./stdio.ts";

// No signal is handled: however this process dies, its connection closes, and that cancels the run.
main().then(process.exit);

async function main(): Promise<number> {
  const commandLine = splitCommandLine(process.argv.slice(2));
  const json = commandLine.flags.some(([name]) => name === "--json");
  try {
    const command = parseCommand(commandLine);
    if (!json && command.op === "run") return await runAttached(command);
    const result = (await sendRequest(command)) ?? null;
    if (json) return printJson({ ok: true, result });
    return command.op === "types" ? printText(result as string) : printJson(result);
  } catch (error) {
    if (json) {
      const { code, message, details = {} } = toPedelecError(error);
      if (writeAll("stdout", `${JSON.stringify({ ok: false, error: { code, message, details } })}\n`)) return 0;
    }
    return reportFailure(error, (text) => writeAll("stderr", text));
  }
}

async function sendRequest(command: Command): Promise<unknown> {
  const thread = new AgentConnection(command.threadId);
  if (command.op === "run") return thread.run(await createAgentRun(command), createStdinHooks(command));
  return command.op === "types" ? thread.getModuleTypes(command.name) : thread.callTool(command.name, command.args);
}

async function runAttached(command: Command & { op: "run" }): Promise<number> {
  const run = await createAgentRun(command);
  const forwarder = new OutputForwarder(writeOrThrow);
  return forwarder.forward((onOutput) =>
    new AgentConnection(command.threadId).run(run, { ...createStdinHooks(command), onOutput }),
  );
}

async function createAgentRun({ target, args }: Command & { op: "run" }): Promise<AgentRun> {
  return target === "-" ? { script: await readSource(readStdin()), args } : { path: target, args };
}

/** This process exits with the run, so the reader needs no disposal. */
function createStdinHooks({ target }: Command & { op: "run" }): Pick<RunHooks, "readStdin"> {
  if (target === "-") return {};
  const createError = (): PedelecError =>
    new PedelecError("DENO_EXECUTION_CANCELLED", "The run was cancelled without its input.");
  return { readStdin: new StdinReader(() => process.exit(reportFailure(createError()))).readChunk };
}

function writeOrThrow(...[stream, data]: Parameters<typeof writeAll>): void {
  if (writeAll(stream, data)) return;
  const message = `${stream} cannot be written, so the command was cancelled. Read all of the output, or print less.`;
  throw new PedelecError("DENO_EXECUTION_CANCELLED", message);
}

function printText(text: string): number {
  writeOrThrow("stdout", text.endsWith("\n") ? text : `${text}\n`);
  return 0;
}

function printJson(value: unknown): number {
  return printText(JSON.stringify(value));
}
