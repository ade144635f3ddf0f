import { MAX_DELAY_MS } from "../core/limits.ts";
import { DEFAULT_TOOL_TIMEOUT_MS } from "../core/tools.ts";
import type { Tool } from "../sdk/tools.ts";

/** A connected `Client` of `@modelcontextprotocol/client` 2 or `@modelcontextprotocol/sdk` 1. */
export interface McpClient {
  listTools(params?: { cursor?: string }): Promise<{ tools: McpToolDefinition[]; nextCursor?: string }>;
  /** The two versions take the request's options at different positions. */
  callTool(params: { name: string; arguments?: Record<string, unknown> }, ...options: never[]): Promise<unknown>;
}

interface McpToolDefinition {
  name: string;
  title?: string;
  description?: string;
  inputSchema: Record<string, unknown>;
  outputSchema?: Record<string, unknown>;
}

interface McpToolResult {
  content?: { type: string; text?: string }[];
  structuredContent?: unknown;
  isError?: boolean;
}

/** The options of `createToolsFromMcp`. */
export interface McpToolOptions {
  /**
   * Precedes each tool's name, for combining servers whose tools have the same names.
   *
   * @defaultValue `""`
   */
  prefix?: string;
  /**
   * The time limit of each call in milliseconds, after which it is `TOOL_TIMEOUT`.
   *
   * @defaultValue 60,000
   */
  timeoutMs?: number;
}

const MAX_NAME_LENGTH = 128;

/**
 * Lists an MCP server's tools, and returns them for a run's or a Session's `tools`. The caller closes `client`.
 *
 * A call resolves to the result's `structuredContent`, else to its text if it has only text, else to its `content`. A
 * result with `isError` is a `TOOL_HANDLER_ERROR`.
 *
 * @throws The error of `client.listTools`, or an `Error` if the server repeats a cursor.
 * @example
 * ```ts
 * const tools = await createToolsFromMcp(client);
 * await workspace.run(script, { tools });
 * ```
 */
export async function createToolsFromMcp(client: McpClient, options: McpToolOptions = {}): Promise<Tool[]> {
  const { prefix = "", timeoutMs = DEFAULT_TOOL_TIMEOUT_MS } = options;
  return (await listAllTools(client)).map(({ name, title, description, inputSchema, outputSchema }) =>
    Object.freeze<Tool>({
      name: toToolName(prefix + name),
      description: description?.trim() || title?.trim() || name,
      argsSchema: inputSchema,
      resultSchema: outputSchema,
      timeoutMs,
      handler: async (args, { signal }) => unwrapResult(await callMcpTool(client, name, args, signal)),
    }),
  );
}

/** Replaces the characters that a tool's name cannot have. */
export function toToolName(text: string): string {
  return text.replace(/^[.-]|[^\w.-]/gu, "_").slice(0, MAX_NAME_LENGTH);
}

async function listAllTools(client: McpClient): Promise<McpToolDefinition[]> {
  let { tools, nextCursor } = await client.listTools();
  const seenCursors = new Set<string>();
  while (nextCursor) {
    if (seenCursors.has(nextCursor)) {
      throw new Error(`The MCP server repeated the cursor ${JSON.stringify(nextCursor)} in its list of tools.`);
    }
    seenCursors.add(nextCursor);
    const page = await client.listTools({ cursor: nextCursor });
    tools = tools.concat(page.tools);
    nextCursor = page.nextCursor;
  }
  return tools;
}

function callMcpTool(client: McpClient, name: string, args: unknown, signal: AbortSignal): Promise<unknown> {
  // Disables the SDK's own timeout, since `signal` aborts at the tool's.
  const options = { signal, timeout: MAX_DELAY_MS };
  // Only version 2 has `getProtocolEra`. Version 1 takes a result schema before the options.
  const trailingArguments = "getProtocolEra" in client ? [options] : [undefined, options];
  return client.callTool({ name, arguments: args as Record<string, unknown> }, ...(trailingArguments as never[]));
}

function unwrapResult(result: unknown): unknown {
  const { content = [], structuredContent, isError } = result as McpToolResult;
  const texts = content.filter(({ type }) => type === "text").map(({ text }) => text);
  if (isError) throw new Error(texts.join("\n") || "the MCP server reported an error with no text");
  if (structuredContent !== undefined) return structuredContent;
  return texts.length === content.length ? texts.join("\n") : content;
}
