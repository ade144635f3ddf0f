import { randomUUID } from "node:crypto";
import { tmpdir } from "node:os";
import { onTestFinished } from "vitest";
import { MAX_DELAY_MS, MAX_MEMORY_MB, MAX_OUTPUT_BYTES, MAX_WRITE_MB } from "../../src/core/limits.ts";
import type { ServiceOptions } from "../../src/core/service.ts";
import { Pedelec } from "../../src/index.ts";
import { type RunningServer, type ServerOptions, startServer } from "../../src/server/server.ts";
import { createEmbeddedService } from "../../src/service/embedded/service.ts";
import type { LocalService } from "../../src/service/service.ts";
import { createTempDirectory } from "./directories.ts";

export interface Served extends RunningServer {
  token: string;
  home: string;
  /** The Service behind the server, without authorization. `close` closes it too. */
  service: LocalService;
}

/** A server on a free port, closed after the test. Its root is the temporary directory, and `limits` are only defaults. */
export async function startTestServer(
  options: ServiceOptions = {},
  server: Partial<ServerOptions> = {},
): Promise<Served> {
  const { home = createTempDirectory() } = options;
  const { token = randomUUID() } = server;
  const service = createEmbeddedService({ ...options, home });
  const running = await startServer(service, {
    workspaceRoots: [tmpdir()],
    allowFullAccess: options.runtimeFullAccess,
    limits: {
      timeoutMs: MAX_DELAY_MS,
      maxOutputBytes: MAX_OUTPUT_BYTES,
      maxMemoryMb: MAX_MEMORY_MB,
      maxWriteMb: MAX_WRITE_MB,
    },
    ...server,
    home,
    token,
  });
  onTestFinished(() => running.close(0));
  return { ...running, token, home, service };
}

/** A remote client on a server of its own, both closed after the test. */
export async function createRemoteClient(options: ServiceOptions = {}): Promise<Pedelec> {
  const { url, token } = await startTestServer(options);
  const pedelec = new Pedelec({ url, token, runtimeFullAccess: options.runtimeFullAccess });
  onTestFinished(() => pedelec.close({ drainMs: 0 }));
  return pedelec;
}
