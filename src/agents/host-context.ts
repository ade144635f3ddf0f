import { ASSET_DIRECTORY } from "../core/service.ts";
import type { HostContext } from "../core/threads.ts";
import { getDeclarationPath } from "./declarations.ts";
import type { ThreadRecord } from "./record.ts";

/** How an Agent reaches its runtime: by the Agent's CLI in a shell, or by the tools of `pedelec mcp`. */
export type RuntimeRoute = "cli" | "mcp";

/** Not `pedelec`, because Codex skips a session's server if its user has configured one of the same name. */
export const MCP_SERVER_NAME = "pedelec_thread";

/** The parts of the Host Context that depend on the route. */
interface RouteText {
  runtimeName: string;
  runInstructions: string[];
  toolInstruction: string;
  formatTypesCall(moduleName: string): string;
}

const MCP_ROUTE_TEXT: RouteText = {
  runtimeName: `the MCP server ${MCP_SERVER_NAME}`,
  runInstructions: [
    `Call its tool run (mcp__${MCP_SERVER_NAME}__run) with either path, a file's path from the Workspace's root, or script, short inline source. args become Deno.args.`,
    "Use scripts in place of shell commands, also to list, search and read files. Shell commands may be denied.",
    "If you have no tool that edits files, such as apply_patch, write them with a script (Deno.mkdir, Deno.writeTextFile). A read-only mode of your own tools does not apply to scripts.",
  ],
  toolInstruction: `Each of the application's tools is a tool of the MCP server ${MCP_SERVER_NAME}.`,
  formatTypesCall: (moduleName) => `the MCP tool types, with ${JSON.stringify({ module: moduleName })}`,
};

export function createHostContext({ threadId, workspace, guidance, modules, tools }: ThreadRecord): HostContext {
  return {
    workspacePath: workspace,
    runFileCommand: `${getCommandPrefix(threadId)} run path/to/script.ts`,
    runStdinCommand: `${getCommandPrefix(threadId)} run -`,
    guidance,
    modules: modules.map(({ name, description, usage, preferStdinExecution }) => ({
      name,
      description,
      usage,
      types: getDeclarationPath(threadId, name),
      ...(preferStdinExecution && { preferredExecution: "stdin" as const }),
    })),
    tools: structuredClone(tools),
  };
}

/** Formats the Host Context for the system prompt of an Agent that reaches its runtime by `route`. */
export function formatHostContext(record: ThreadRecord, route: RuntimeRoute = "cli"): string {
  const hostContext = createHostContext(record);
  const { workspacePath, guidance, modules, tools } = hostContext;
  const text = route === "mcp" ? MCP_ROUTE_TEXT : createCliRouteText(record.threadId, hostContext);
  const parts = [
    "# Running JavaScript and TypeScript",
    `Your Workspace is ${workspacePath}. Scripts run there on Deno, through ${text.runtimeName}.`,
    ...text.runInstructions,
    "Each run starts fresh, and only files outlive it.",
    describeAccess(record),
    `If ${text.runtimeName} is unavailable or fails, report the failure. Do not use Node.js, Bun, Deno itself or any other runtime in its place.`,
  ];
  if (guidance) parts.push("# Guidance", guidance);
  if (modules.length > 0) parts.push("# Runtime Modules", "A script imports these by name.");
  for (const { name, description, usage, types, preferredExecution } of modules) {
    parts.push(`## ${name}`, description, `Usage:\n${usage}`);
    parts.push(`Its declarations are in ${types}, and are printed by:\n${text.formatTypesCall(name)}`);
    if (preferredExecution)
      parts.push(`Prefer ${route === "mcp" ? "inline source" : "stdin"} for short code that uses it.`);
  }
  if (tools.length > 0) {
    parts.push(
      "# Tools",
      text.toolInstruction,
      'Or from a script:\nimport { callTool } from "pedelec:tools";\nconst result = await callTool(name, args);',
      `That module also exports tools, with a function for each. Its declarations are printed by:\n${text.formatTypesCall("pedelec:tools")}`,
    );
  }
  for (const { name, description, argsSchema, resultSchema } of tools) {
    parts.push(`## ${name}`, description, `The JSON Schema of its arguments: ${JSON.stringify(argsSchema)}`);
    if (resultSchema) parts.push(`The JSON Schema of its result: ${JSON.stringify(resultSchema)}`);
  }
  return `${parts.join("\n\n")}\n`;
}

/** Describes what scripts can access, independently of how the Agent starts them. */
export function describeAccess(record: ThreadRecord): string {
  const parts = [record.fullAccess ? "Scripts have Full Access: all of Deno's permissions." : describeSandbox(record)];
  const variableNames = Object.keys(record.env ?? {});
  if (variableNames.length > 0) parts.push(`Scripts have these environment variables: ${variableNames.join(", ")}`);
  parts.push(
    `An asset path such as /a.png, which the application may give or ask for, is the file ${ASSET_DIRECTORY}/a.png.`,
  );
  return parts.join("\n\n");
}

function describeSandbox({ allowNet = [], secretHosts = {} }: ThreadRecord): string {
  const files = "Scripts can read and write inside the Workspace, and import its files and node: built-ins.";
  const imports = "and no npm:, jsr: or remote imports.";
  if (allowNet.length === 0) return `${files} They have no network, subprocesses or host environment, ${imports}`;
  const secrets = Object.entries(secretHosts).map(
    ([name, hosts]) =>
      `Deno.env.get("${name}") is a placeholder for a secret. It works in a request header to: ${hosts.join(", ")}`,
  );
  const network = `Their only network access is fetch, to: ${allowNet.join(", ")}`;
  return [`${files} They have no subprocesses, ${imports}`, network, ...secrets].join("\n");
}

function createCliRouteText(threadId: string, { runFileCommand, runStdinCommand }: HostContext): RouteText {
  const command = getCommandPrefix(threadId);
  return {
    runtimeName: "pedelec-ts-runtime",
    runInstructions: [
      `Run a file, by its path from the Workspace's root:\n${runFileCommand}`,
      `Run short code, given on stdin:\n${runStdinCommand}`,
      "Arguments after -- become Deno.args.",
      "In a POSIX shell, give stdin as a heredoc with a quoted delimiter (<<'EOF'), or pipe it from echo or printf. " +
        "Send one call per shell command, with literal arguments. cd, &&, variables, redirections, other pipes and other programs may be denied.",
    ],
    toolInstruction: `Call one of the application's tools with its arguments as one JSON text:\n${command} tool NAME JSON`,
    formatTypesCall: (moduleName) => `${command} types ${moduleName}`,
  };
}

function getCommandPrefix(threadId: string): string {
  return `pedelec-ts-runtime --thread-id ${threadId}`;
}
