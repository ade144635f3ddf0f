// An MCP server with the results and failures that the reference server does not have. Run directly, it serves stdio.
import { Server } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";

const TOOL_NAMES = ["text", "image", "fail", "hang", "abort-count", "exit", "files/read graph", "read_graph"];
const IMAGE = { type: "image", data: "AA==", mimeType: "image/png" };
const createText = (text) => ({ content: [{ type: "text", text }] });
let abortCount = 0;

export function createFixtureServer() {
  const server = new Server({ name: "fixture", version: "1" }, { capabilities: { tools: {} } });
  server.setRequestHandler("tools/list", ({ params }) => {
    const start = Number(params?.cursor ?? 0);
    const tools = TOOL_NAMES.slice(start, start + 3).map((name) => ({ name, inputSchema: { type: "object" } }));
    return { tools, nextCursor: start + 3 < TOOL_NAMES.length ? String(start + 3) : undefined };
  });
  server.setRequestHandler("tools/call", ({ params: { name } }, { mcpReq: { signal } }) => {
    if (name === "image") return { content: [IMAGE] };
    if (name === "fail") return { ...createText("the disk is full"), isError: true };
    if (name === "hang") return new Promise(() => signal.addEventListener("abort", () => abortCount++));
    if (name === "exit") process.exit();
    return createText(name === "abort-count" ? String(abortCount) : name);
  });
  return server;
}

if (import.meta.main) serveStdio(createFixtureServer);
