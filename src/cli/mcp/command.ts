import { StdioServerTransport, serveStdio } from "@modelcontextprotocol/server/stdio";
import { PedelecError } from "../../core/errors.ts";
import { MAX_SCRIPT_BYTES } from "../../core/limits.ts";
import type { Toolset } from "../../core/threads.ts";
import { createMcpServer } from "../../server/mcp/server.ts";
import type { Config } from "../config.ts";
import { withMcpTools } from "../config-tools.ts";
import { openService, resolveToken } from "../connect.ts";
import { type CreateFlags, createThread } from "../threads.ts";
import { type Backend, openExistingThread } from "./backend.ts";

/** Enough for the largest script with its JSON escapes. The SDK ends the connection past this. */
const MAX_MESSAGE_BYTES = 2 * MAX_SCRIPT_BYTES;

export interface McpFlags extends Pick<CreateFlags, "secret"> {
  threadId?: string;
  workspace?: string;
  allowNet?: string[];
}

/** Serves until the client disconnects or a signal arrives, which cancels the calls in flight. */
export async function serveMcp(flags: McpFlags, config: Config): Promise<void> {
  if (!flags.threadId === !flags.workspace) {
    throw new PedelecError("DENO_ARGS_INVALID", "Give either --thread-id <id> or --workspace <dir>.");
  }
  if (flags.threadId && (flags.allowNet || flags.secret))
    throw new PedelecError("DENO_ARGS_INVALID", "--allow-net and --secret need --workspace, for a new Thread.");
  const shutdown = waitForShutdown();
  // An existing Thread's tools are fixed.
  await withMcpTools(flags.threadId ? {} : config, async (tools) =>
    serveBackend(await openBackend(flags, config, tools), shutdown),
  );
}

async function serveBackend(backend: Backend, shutdown: Promise<unknown>): Promise<void> {
  try {
    const info = await backend.getInfo();
    const transport = new StdioServerTransport(process.stdin, process.stdout, { maxBufferSize: MAX_MESSAGE_BYTES });
    const server = serveStdio(() => createMcpServer(backend, info), {
      transport,
      onerror: (error) => process.stderr.write(`pedelec mcp: ${error.message}\n`),
    });
    // Apart from the events that resolve `shutdown` first, only an oversized message closes the transport.
    const closed = new Promise<"closed">((resolve) => {
      const { onclose } = transport;
      transport.onclose = () => {
        onclose?.();
        resolve("closed");
      };
    });
    if ((await Promise.race([shutdown, closed])) === "closed") {
      const message = `The server stopped, because a message was larger than ${MAX_MESSAGE_BYTES} bytes.`;
      throw new PedelecError("MESSAGE_TOO_LARGE", message);
    }
    await server.close();
  } finally {
    process.stdin.destroy();
    await backend.close();
  }
}

async function openBackend(
  { threadId, workspace, secret }: McpFlags,
  config: Config,
  tools?: Toolset,
): Promise<Backend> {
  // A backend finds its Thread as the Agent's CLI does, through the environment.
  if (config.home) process.env.PEDELEC_HOME = config.home;
  if (config.url) Object.assign(process.env, { PEDELEC_URL: config.url, PEDELEC_TOKEN: await resolveToken(config) });
  if (threadId) return openExistingThread(threadId, { redis: config.redis });
  return openTemporaryThread({ workspace, secret }, config, tools);
}

/** Creates a Thread that `close` deletes. */
async function openTemporaryThread(flags: CreateFlags, config: Config, tools?: Toolset): Promise<Backend> {
  if (!config.url) delete process.env.PEDELEC_URL;
  const service = await openService(config);
  const closeService = (): Promise<void> => service.close({ drainMs: 0 });
  try {
    const threadId = await createThread(service, flags, config, tools?.specs);
    if (tools) {
      const names = tools.specs.map(({ name }) => name);
      await service.attachThread(threadId, { tools: names, callTool: tools.handler, onEvent: () => {} });
    }
    return { ...openExistingThread(threadId), close: () => service.deleteThread(threadId).finally(closeService) };
  } catch (error) {
    await closeService();
    throw error;
  }
}

function waitForShutdown(): Promise<unknown> {
  return new Promise((resolve) => {
    for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.once(signal, resolve);
    process.stdin.on("end", resolve).on("close", resolve);
    process.stdout.on("error", resolve);
  });
}
