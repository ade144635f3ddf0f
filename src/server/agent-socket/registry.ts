import { readdirSync, readFileSync, realpathSync, statSync } from "node:fs";
import { dirname, join } from "node:path";

/**
 * The registry of processes that serve Threads. Each has a subdirectory with its socket's address, and an empty claim
 * file for each of its Threads. No process writes to a live process's subdirectory, so no lock is needed.
 */
export const getRegistryDirectory = (stateDirectory: string): string => join(stateDirectory, "agents-v1");

export const ADDRESS_FILE = "address";
export const CLAIM_ALL_FILE = "all";

/** Hex-encodes `threadId`, so that any id is a valid file name. */
export const getClaimFileName = (threadId: string): string =>
  `thread-${Buffer.from(threadId).toString("hex").slice(0, 240)}`;

/** Returns the directories of all registered processes, including ones that have exited. */
export function listServers(stateDirectory: string): string[] {
  const directory = getRegistryDirectory(stateDirectory);
  return readOrDefault(() => readdirSync(directory), [])
    .filter((name) => !name.includes("."))
    .map((name) => join(directory, name));
}

/** Returns the `servers` that contain the claim file `file`, most recent claim first. */
export function findClaimants(servers: string[], file: string): string[] {
  return servers
    .map((server) => ({ server, claimedAt: statSync(join(server, file), { throwIfNoEntry: false })?.mtimeMs ?? 0 }))
    .filter(({ claimedAt }) => claimedAt > 0)
    .sort((a, b) => b.claimedAt - a.claimedAt)
    .map(({ server }) => server);
}

/** Returns `undefined` if the socket no longer exists, or if another user now owns its path in /tmp. */
export function readAddress(server: string): string | undefined {
  return readOrDefault(() => {
    const address = readFileSync(join(server, ADDRESS_FILE), "utf8");
    // A copied state directory still contains the addresses of the original's processes.
    if (address.endsWith(".sock") && realpathSync(dirname(address)) !== realpathSync(dirname(server))) return undefined;
    return !process.geteuid || statSync(address).uid === process.geteuid() ? address : undefined;
  }, undefined);
}

/** Whether a connection error means that the listening process has exited. */
export const hasListenerExited = ({ code }: NodeJS.ErrnoException): boolean =>
  code === "ECONNREFUSED" || code === "ENOENT";

function readOrDefault<T>(read: () => T, defaultValue: T): T {
  try {
    return read();
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ENOENT") return defaultValue;
    throw error;
  }
}
