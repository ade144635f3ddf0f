import { createRequire } from "node:module";
import {
  Client,
  SSEClientTransport,
  StreamableHTTPClientTransport,
  type Transport,
} from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { createToolsFromMcp, toToolName } from "../../adapters/mcp.ts";
import { PedelecError } from "../../core/errors.ts";
import { MAX_TOOL_RESULT_BYTES } from "../../core/limits.ts";
import type { Tool } from "../../sdk/tools.ts";
import type { Config } from "../config.ts";

export type McpServerConfig = NonNullable<Config["mcpServers"]>[string];

const { name: packageName, version } = createRequire(import.meta.url)("#package") as { name: string; version: string };

/** A result often carries its value twice: as text, and as structured content. */
const MAX_MESSAGE_BYTES = 2 * MAX_TOOL_RESULT_BYTES;

/** The connection to one of the config's `mcpServers`. If it closes, the next call opens another. */
export class McpServerConnection {
  readonly name: string;
  readonly #config: McpServerConfig;
  #client: Promise<Client> | undefined;
  #isClosed = false;

  constructor(name: string, config: McpServerConfig) {
    this.name = name;
    this.#config = config;
  }

  /** Rejects with `INVALID_INPUT` if the server cannot be reached. */
  async listTools(): Promise<Tool[]> {
    try {
      const client = await this.#getClient();
      const reconnectingClient = {
        getProtocolEra: () => client.getProtocolEra(),
        listTools: client.listTools.bind(client),
        callTool: async (...args: Parameters<Client["callTool"]>) => (await this.#getClient()).callTool(...args),
      };
      return await createToolsFromMcp(reconnectingClient, { timeoutMs: this.#config.timeoutMs });
    } catch (cause) {
      const field = `config.mcpServers.${this.name}`;
      const message = `${field} takes an MCP server that lists its tools, but: ${(cause as Error).message}`;
      throw new PedelecError("INVALID_INPUT", message, { details: { field }, cause });
    }
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    const client = await this.#client?.catch(() => undefined);
    await client?.close();
  }

  #getClient(): Promise<Client> {
    if (this.#isClosed) throw new Error(`the connection to the MCP server "${this.name}" is closed`);
    if (this.#client) return this.#client;
    const client = new Client({ name: packageName, version });
    const discard = (): void => {
      if (this.#client === connecting) this.#client = undefined;
    };
    const connecting = client.connect(createTransport(this.#config)).then(
      () => client,
      async (error: unknown) => {
        discard();
        await client.close();
        throw error;
      },
    );
    client.onclose = discard;
    this.#client = connecting;
    return connecting;
  }
}

/** A name that several servers use gets each one's name as a prefix, as does a name in `reservedNames`. */
export async function listServerTools(connections: McpServerConnection[], reservedNames: string[]): Promise<Tool[]> {
  const toolLists = await Promise.all(connections.map((connection) => connection.listTools()));
  const usesByName = Map.groupBy([...reservedNames, ...toolLists.flat().map(({ name }) => name)], (name) => name);
  return toolLists.flatMap((tools, index) =>
    tools.map((tool) =>
      usesByName.get(tool.name)?.length === 1
        ? tool
        : { ...tool, name: toToolName(`${connections[index]?.name}_${tool.name}`) },
    ),
  );
}

function createTransport(config: McpServerConfig): Transport {
  if ("command" in config) {
    const { command, args, env, cwd } = config;
    return new StdioClientTransport({ command, args, env, cwd, maxBufferSize: MAX_MESSAGE_BYTES });
  }
  const HttpTransport = config.type === "sse" ? SSEClientTransport : StreamableHTTPClientTransport;
  return new HttpTransport(new URL(config.url), { requestInit: { headers: config.headers } });
}
