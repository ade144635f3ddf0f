import { once } from "node:events";
import { createServer, type RequestListener, type Server } from "node:http";
import type { AddressInfo } from "node:net";
import { onTestFinished } from "vitest";

export interface LoopbackServer {
  server: Server;
  port: number;
  /** `127.0.0.1:port`, for `allowNet`. */
  host: string;
  origin: string;
}

/** Starts an HTTP server on a free loopback port. It is closed after the test. */
export async function startLoopbackServer(listener: RequestListener): Promise<LoopbackServer> {
  const server = createServer(listener).listen(0, "127.0.0.1");
  await once(server, "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  const { port } = server.address() as AddressInfo;
  return { server, port, host: `127.0.0.1:${port}`, origin: `http://127.0.0.1:${port}` };
}
