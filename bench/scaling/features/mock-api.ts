import { once } from "node:events";
import { createServer, type IncomingMessage } from "node:http";
import type { AddressInfo } from "node:net";

/** Starts the loopback server that scripts fetch from. */
export async function startMockApi(): Promise<AsyncDisposable & { host: string }> {
  const server = createServer(async (request, response) => response.end(await createResponseBody(request)));
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    host: `127.0.0.1:${(server.address() as AddressInfo).port}`,
    [Symbol.asyncDispose]: () => server[Symbol.asyncDispose](),
  };
}

/** `/repeat/N` gives the header `x-text` N times. Any other path gives the length of the request's body. */
async function createResponseBody(request: IncomingMessage): Promise<string> {
  const [, route, count] = (request.url as string).split("/");
  if (route === "repeat") return `${request.headers["x-text"]}`.repeat(Number(count));
  return `${await request.reduce((byteCount: number, chunk: Buffer) => byteCount + chunk.length, 0)}`;
}
