import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import { execa } from "execa";

export interface RedisServer {
  url: string;
  port: number;
  pid: number;
  /** Sends SIGKILL, so that the server persists nothing. */
  stop(): Promise<void>;
}

/** Starts `redis-server` on loopback, with `directory` as its data directory. */
export async function startRedis(directory: string, requestedPort?: number): Promise<RedisServer> {
  const port = requestedPort ?? (await findFreePort());
  const args = ["--port", String(port), "--bind", "127.0.0.1", "--save", "", "--dir", directory];
  const server = execa("redis-server", args, { reject: false });
  await new Promise<void>((resolve, reject) => {
    server.stdout.on("data", (text) => String(text).includes("Ready to accept connections") && resolve());
    void server.then(({ message, stdout }) => reject(new Error(`redis-server failed to start: ${message ?? stdout}`)));
  });
  const stop = async (): Promise<void> => {
    server.kill("SIGKILL");
    await server;
  };
  return { url: `redis://127.0.0.1:${port}`, port, pid: server.pid as number, stop };
}

async function findFreePort(): Promise<number> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}
