import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import type { BenchmarkCase, Implementation } from "../harness/types.ts";
import { CLI_PATH } from "../implementations/command.ts";
import { connectPlainClient, connectSdkClient, createMcpFleet, toOutput } from "../implementations/mcp-fleet.ts";
import { createTempDirectory } from "../support/temp-directory.ts";
import { small } from "./small.ts";

const FLEET_SIZE = 200;

const overMcp: Implementation = {
  name: "pedelec mcp",
  async open(workspace) {
    const stateDirectory = createTempDirectory();
    const client = new Client({ name: "bench", version: "1" });
    const args = [CLI_PATH, "mcp", "--workspace", workspace];
    await client.connect(
      new StdioClientTransport({ command: process.execPath, args, env: { PEDELEC_HOME: stateDirectory.path } }),
    );
    return {
      run: async (script) => toOutput(await client.callTool({ name: "run", arguments: { script } })),
      async [Symbol.asyncDispose]() {
        await client.close();
        stateDirectory[Symbol.dispose]();
      },
    };
  },
};

/** The small script, from the official client to `pedelec mcp` in a child process. */
export const mcp: BenchmarkCase = { ...small, name: "mcp", inFlight: 64, implementations: [overMcp] };

/** The small script over Streamable HTTP, with one run in flight in each of many Threads. */
export const mcpFleet: BenchmarkCase = {
  ...small,
  name: "mcp-fleet",
  inFlight: FLEET_SIZE,
  // Each Thread needs a worker of its own.
  warmUpRuns: 50 * FLEET_SIZE,
  implementations: [
    createMcpFleet("POST /mcp", FLEET_SIZE, connectPlainClient),
    createMcpFleet("MCP SDK client", FLEET_SIZE, connectSdkClient),
  ],
};
