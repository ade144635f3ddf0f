import { type CallToolResult, Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { Pedelec } from "pedelec-runtime";
import { Client as HttpClient } from "undici";
import type { Implementation, Output } from "../harness/types.ts";
import { startService } from "./service.ts";

const PROTOCOL_VERSION = "2026-07-28";

export interface McpConnection {
  runScript(script: string): Promise<CallToolResult>;
  close(): Promise<void>;
}

type Connector = (url: string, authorization: string) => Promise<McpConnection>;

export function toOutput({ content, isError }: CallToolResult): Output {
  return { stdout: (content as { text: string }[]).map(({ text }) => text).join(""), exitCode: isError ? 1 : 0 };
}

/** Sends the protocol's requests on one keep-alive connection, which leaves most of the CPU to the service. */
export const connectPlainClient: Connector = async (url, authorization) => {
  const client = new HttpClient(url);
  const headers = {
    authorization,
    accept: "application/json, text/event-stream",
    "content-type": "application/json",
    "mcp-protocol-version": PROTOCOL_VERSION,
    "mcp-method": "tools/call",
    "mcp-name": "run",
  };
  const _meta = {
    "io.modelcontextprotocol/protocolVersion": PROTOCOL_VERSION,
    "io.modelcontextprotocol/clientCapabilities": {},
  };
  let id = 0;
  return {
    async runScript(script) {
      const params = { name: "run", arguments: { script }, _meta };
      const body = JSON.stringify({ jsonrpc: "2.0", id: ++id, method: "tools/call", params });
      const response = await client.request({ path: "/mcp", method: "POST", headers, body });
      const text = await response.body.text();
      // The reply to a long call is an event stream, whose only data is the result.
      return JSON.parse(text.slice(text.indexOf("{"))).result;
    },
    close: () => client.close(),
  };
};

/** The SDK's client, whose own CPU time competes with the service's on one machine. */
export const connectSdkClient: Connector = async (url, authorization) => {
  const client = new Client(
    { name: "bench", version: "1" },
    { versionNegotiation: { mode: { pin: PROTOCOL_VERSION } } },
  );
  const requestInit = { headers: { authorization } };
  await client.connect(new StreamableHTTPClientTransport(new URL("/mcp", url), { requestInit }));
  return {
    runScript: (script) => client.callTool({ name: "run", arguments: { script } }),
    close: () => client.close(),
  };
};

/** Threads on `pedelec serve`, each with its own token and connection. A run goes to the longest idle one. */
export const createMcpFleet = (name: string, threadCount: number, connect: Connector): Implementation => ({
  name,
  async open(path) {
    const service = await startService(path);
    const idleConnections: McpConnection[] = [];
    // Closed before the runs, so that the service sends no Session events.
    await using pedelec = new Pedelec(service.address);
    const workspace = await pedelec.openWorkspace(path);
    while (idleConnections.length < threadCount) {
      const token = await pedelec.createToken({ threadId: (await workspace.createSession()).sessionId });
      idleConnections.push(await connect(service.address.url, `Bearer ${token}`));
    }
    return {
      async run(script) {
        const connection = idleConnections.shift() as McpConnection;
        return toOutput(await connection.runScript(script).finally(() => idleConnections.push(connection)));
      },
      async [Symbol.asyncDispose]() {
        await Promise.all(idleConnections.map((connection) => connection.close()));
        await service[Symbol.asyncDispose]();
      },
    };
  },
});
