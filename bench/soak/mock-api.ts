import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";

export const API_KEY = "soak-api-key";

export interface MockApi extends AsyncDisposable {
  /** The address and port, as `allowNet` takes them. */
  host: string;
}

/** Starts a loopback server that echoes the body of a request with `API_KEY`, and answers 401 to any other. */
export async function startMockApi(): Promise<MockApi> {
  const server = createServer((request, response) => {
    if (request.headers.authorization === API_KEY) request.pipe(response);
    else response.writeHead(401).end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    host: `127.0.0.1:${(server.address() as AddressInfo).port}`,
    [Symbol.asyncDispose]() {
      server.closeAllConnections();
      return server[Symbol.asyncDispose]();
    },
  };
}
