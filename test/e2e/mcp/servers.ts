import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { createTempDirectory } from "../../support/directories.ts";

export const FIXTURE_SERVER = { command: process.execPath, args: [join(import.meta.dirname, "fixture-server.mjs")] };

/** Returns the command of the reference server from npm, with an empty graph. */
export function createMemoryServer() {
  return {
    command: process.execPath,
    args: [fileURLToPath(import.meta.resolve("@modelcontextprotocol/server-memory/dist/index.js"))],
    env: { MEMORY_FILE_PATH: join(createTempDirectory(), "memory.jsonl") },
  };
}
