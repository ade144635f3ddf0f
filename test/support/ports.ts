import { once } from "node:events";
import { createServer, type Server } from "node:net";
import { onTestFinished } from "vitest";

/** Below the ephemeral port range. */
const FIRST_PORT = 20_000;
const PAIR_COUNT = 5000;
let nextPairIndex = process.pid;

async function listenOn(port: number): Promise<Server | undefined> {
  const server = createServer().listen(port, "127.0.0.1");
  try {
    await once(server, "listening");
    return server;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "EADDRINUSE") throw error;
  }
}

/** Reserves a free port for the current test, by listening on the following port as a lock. */
export async function reservePort(): Promise<number> {
  for (let attempt = 0; attempt < PAIR_COUNT; attempt++) {
    const port = FIRST_PORT + 2 * (nextPairIndex++ % PAIR_COUNT);
    const lock = await listenOn(port + 1);
    if (!lock) continue;
    onTestFinished(() => void lock.close());
    const probe = await listenOn(port);
    if (!probe) continue;
    await once(probe.close(), "close");
    return port;
  }
  throw new Error("No port is free");
}
