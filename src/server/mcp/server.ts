import { type Implementation, Server } from "@modelcontextprotocol/server";
import { require } from "../../core/package-require.ts";
import type { ThreadInfo } from "../../core/threads.ts";
import { formatInstructions } from "./instructions.ts";
import type { ThreadAccess } from "./thread-access.ts";
import { callTool, listTools } from "./tools.ts";

export const SERVER_INFO: Implementation = { name: "pedelec-runtime", version: require("#package").version };

/** Uses the SDK's low-level server, because the process that serves the Thread validates the arguments. */
export function createMcpServer(thread: ThreadAccess, info: ThreadInfo): Server {
  const server = new Server(SERVER_INFO, { capabilities: { tools: {} }, instructions: formatInstructions(info) });
  server.setRequestHandler("tools/list", () => ({ tools: listTools(info.hostContext.tools) }));
  // A Thread's tools are fixed, so `info` need not be requested again.
  const cachingThread = { ...thread, context: async () => info };
  server.setRequestHandler("tools/call", ({ params }, { mcpReq }) =>
    callTool(cachingThread, params, {
      signal: mcpReq.signal,
      // It fails only if the connection has closed, which also aborts the call.
      sendProgress: (notification) => void mcpReq.notify(notification).catch(() => {}),
    }),
  );
  return server;
}
