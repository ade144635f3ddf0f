import { rmSync, writeFileSync } from "node:fs";
import type { Socket } from "node:net";
import { join } from "node:path";
import { PedelecError } from "../core/errors.ts";
import type { LocalService } from "../service/service.ts";
import { serveAgentConnection } from "./agent-handler.ts";
import { CLAIM_ALL_FILE, getClaimFileName } from "./agent-socket/registry.ts";
import { type SocketListener, startListener } from "./socket-listener.ts";

/** A request names its Thread only once it has been read, so the socket's clients share one part of the byte budget. */
const LOCAL_TENANT = "local socket";

/** Serves this process's Threads to the Agent's CLI. Only a request in progress keeps the event loop alive. */
export class LocalSocket {
  readonly #stateDirectory: string;
  readonly #service: LocalService;
  #listener: Promise<SocketListener> | undefined;
  #isClosed = false;

  constructor(stateDirectory: string, service: LocalService) {
    this.#stateDirectory = stateDirectory;
    this.#service = service;
  }

  /** If several live processes claim a Thread, the most recent claim wins. */
  claim(threadId: string): Promise<void> {
    return this.#writeClaimFile(getClaimFileName(threadId));
  }

  /** Also serves every Thread that no live process has claimed. */
  claimAll(): Promise<void> {
    return this.#writeClaimFile(CLAIM_ALL_FILE);
  }

  async release(threadId: string): Promise<void> {
    const listener = await this.#listener;
    if (listener) rmSync(join(listener.directory, getClaimFileName(threadId)), { force: true });
  }

  /** Releases every claim. Requests in progress end when the Service ends them. */
  async close(): Promise<void> {
    this.#isClosed = true;
    (await this.#listener?.catch(() => undefined))?.close();
  }

  // File operations are synchronous, so that claims and releases take effect in call order.
  async #writeClaimFile(file: string): Promise<void> {
    if (this.#isClosed) throw new PedelecError("CORE_RUNTIME_UNAVAILABLE", "The service is closed.");
    this.#listener ??= startListener(this.#stateDirectory, (socket) => this.#acceptConnection(socket)).catch(
      (cause: Error) => {
        this.#listener = undefined;
        const message = `The socket for the Agent's CLI cannot be opened (${cause.message}).`;
        throw new PedelecError("CORE_RUNTIME_UNAVAILABLE", message, { cause });
      },
    );
    writeFileSync(join((await this.#listener).directory, file), "");
  }

  #acceptConnection(socket: Socket): void {
    socket.unref().once("data", () => socket.ref());
    serveAgentConnection(socket, this.#service, this.#service.byteBudget.createLease(LOCAL_TENANT));
  }
}
