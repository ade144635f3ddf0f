import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { rmSync } from "node:fs";
import { chmod, mkdir, rename, writeFile } from "node:fs/promises";
import { createServer, type Server, type Socket } from "node:net";
import { basename, join } from "node:path";
import { dialLocal } from "./agent-socket/dial.ts";
import { ADDRESS_FILE, getRegistryDirectory, listServers } from "./agent-socket/registry.ts";

/** macOS has the shortest limit: 104 bytes including the NUL. A longer path is silently truncated. */
const MAX_SOCKET_PATH_BYTES = 103;
const BACKLOG = 4096;

/** The directories of this process's listeners, which are removed if it exits without closing them. */
const activeDirectories = new Set<string>();
process.on("exit", () => activeDirectories.forEach(removeListenerFiles));

export interface SocketListener {
  /** The directory that contains its claim files. */
  directory: string;
  /** Stops accepting connections. Open connections continue. */
  close(): void;
}

/** Listens on a socket that only this user can open, and registers it in the state directory. */
export async function startListener(
  stateDirectory: string,
  onConnection: (socket: Socket) => void,
): Promise<SocketListener> {
  await mkdir(getRegistryDirectory(stateDirectory), { recursive: true, mode: 0o700 });
  await removeStaleListeners(stateDirectory);
  const directory = join(getRegistryDirectory(stateDirectory), randomBytes(8).toString("hex"));
  const server = createServer(onConnection).unref();
  const close = (): void => {
    server.close();
    activeDirectories.delete(directory);
    removeListenerFiles(directory);
  };
  activeDirectories.add(directory);
  try {
    const address = await bindSocket(server, directory);
    // Publish atomically, and only once listening, so that no other process removes the entry as stale.
    await mkdir(getStagingPath(directory));
    await writeFile(join(getStagingPath(directory), ADDRESS_FILE), address);
    await rename(getStagingPath(directory), directory);
  } catch (error) {
    close();
    throw error;
  }
  // A failed `accept` is reported to its client, and must not crash this process.
  server.on("error", () => {});
  return { directory, close };
}

const getStagingPath = (directory: string): string => `${directory}.draft`;
const getSocketPath = (directory: string): string => `${directory}.sock`;
/** Not under $TMPDIR, whose path can be as long as the state directory's. */
const getFallbackDirectory = (directory: string): string => `/tmp/pedelec-${basename(directory)}`;
const isSocketPathShortEnough = (directory: string): boolean =>
  Buffer.byteLength(getSocketPath(directory)) <= MAX_SOCKET_PATH_BYTES;

async function bindSocket(server: Server, directory: string): Promise<string> {
  const isWindows = process.platform === "win32";
  let path = isWindows ? `\\\\.\\pipe\\pedelec-${basename(directory)}` : getSocketPath(directory);
  if (!isWindows && !isSocketPathShortEnough(directory)) {
    await mkdir(getFallbackDirectory(directory), { mode: 0o700 });
    path = join(getFallbackDirectory(directory), "sock");
  }
  await once(server.listen({ path, backlog: BACKLOG, exclusive: true }), "listening");
  if (!isWindows) await chmod(path, 0o600);
  return path;
}

async function removeStaleListeners(stateDirectory: string): Promise<void> {
  await Promise.allSettled(
    listServers(stateDirectory).map(async (directory) => {
      const connection = await dialLocal([directory]);
      if (connection) connection.destroy();
      else removeListenerFiles(directory);
    }),
  );
}

function removeListenerFiles(directory: string): void {
  for (const path of [
    isSocketPathShortEnough(directory) ? getSocketPath(directory) : getFallbackDirectory(directory),
    getStagingPath(directory),
    directory,
  ]) {
    rmSync(path, { recursive: true, force: true });
  }
}
