import type { Toolset } from "../core/threads.ts";
import { createToolset, validateTools } from "../sdk/tools.ts";
import type { Config } from "./config.ts";

/** Connects to the config's `mcpServers` for the duration of `operation`, which gets their tools if there are any. */
export async function withMcpTools<T>(
  { mcpServers = {}, skills }: Pick<Config, "mcpServers" | "skills">,
  operation: (tools: Toolset | undefined) => Promise<T>,
): Promise<T> {
  const entries = Object.entries(mcpServers).filter(([, { disabled }]) => !disabled);
  if (entries.length === 0) return operation(undefined);
  const { listServerTools, McpServerConnection } = await import("./mcp/servers.ts");
  const connections = entries.map(([name, server]) => new McpServerConnection(name, server));
  try {
    const tools = await listServerTools(connections, skills?.tools?.map(({ name }) => name) ?? []);
    return await operation(createToolset(validateTools(tools, "config.mcpServers' tools")));
  } finally {
    await Promise.all(connections.map((connection) => connection.close()));
  }
}
