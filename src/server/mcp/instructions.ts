import type { ThreadInfo } from "../../core/threads.ts";
import { TOOLS_MODULE_NAME } from "../../core/tool-declarations.ts";

/** Keeps a long list of modules from displacing the rules that follow it. */
const MAX_NAME_LIST_LENGTH = 300;

/**
 * Words the Host Context for an Agent that has MCP tools and no command line. Codex shows its model only the first
 * line, and Claude Code only the first 2 KB, so the parts are in order of importance, and those of unbounded length last.
 */
export function formatInstructions({ hostContext, accessText }: ThreadInfo): string {
  const { workspacePath, guidance, modules, tools } = hostContext;
  const parts = [
    "Run all JavaScript and TypeScript with this server's `run` tool, never with Node.js, Bun or Deno itself; if it fails, report the failure.",
    `Scripts run on Deno in your Workspace, ${workspacePath}. Give \`run\` the source as \`script\`, or a file as \`path\`. ` +
      "It returns what the script printed. Each run starts fresh, and only files outlive it.",
  ];
  if (modules.length > 0) {
    const names = modules.map(({ name }) => name).join(", ");
    const list = names.length > MAX_NAME_LIST_LENGTH ? "listed below" : names;
    parts.push(
      `Scripts can import Runtime Modules by name: ${list}. The \`types\` tool returns a module's declarations.`,
    );
  }
  if (tools.length > 0) {
    parts.push(
      "This server's other tools are the application's. To combine several calls, make them in one script: " +
        `\`import { tools } from "${TOOLS_MODULE_NAME}"\`, whose declarations the \`types\` tool returns.`,
    );
  }
  parts.push(accessText);
  if (guidance) parts.push("# Guidance", guidance);
  if (modules.length > 0) parts.push("# Runtime Modules");
  for (const { name, description, usage, preferredExecution } of modules) {
    parts.push(`## ${name}`, description, `Usage:\n${usage}`);
    if (preferredExecution) parts.push("Prefer `script` to a file for short code that uses it.");
  }
  return `${parts.join("\n\n")}\n`;
}
