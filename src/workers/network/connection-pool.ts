import type { LookupAddress } from "node:dns";
import type { LookupFunction } from "node:net";
import type { Client } from "undici";
import { MAX_OPEN_EXCHANGES } from "../fetch-wire.ts";
import { loadLibraries } from "./libraries.ts";

/** Returns the addresses that a connection to `url` may use, or rejects. */
export type AddressLookup = (url: URL, signal: AbortSignal) => Promise<LookupAddress[]>;

/** At most one socket, which serves one exchange at a time. */
export interface Connection {
  readonly origin: string;
  readonly client: Client;
  destroy(): void;
}

const MAX_RESPONSE_HEADER_BYTES = 2 ** 16;

/**
 * One run's connections. undici's own `Agent` bounds neither its idle sockets over all origins, nor the sockets that
 * are still connecting for aborted requests.
 */
export class ConnectionPool {
  readonly #lookupAddresses: AddressLookup;
  /** Least recently used first. */
  readonly #idleConnections: Connection[] = [];

  constructor(lookupAddresses: AddressLookup) {
    this.#lookupAddresses = lookupAddresses;
  }

  /** The caller must release or destroy the connection. */
  acquire(url: URL): Connection {
    const index = this.#idleConnections.findLastIndex(({ origin }) => origin === url.origin);
    return index < 0 ? this.#createConnection(url) : (this.#idleConnections.splice(index, 1)[0] as Connection);
  }

  release(connection: Connection): void {
    if (this.#idleConnections.push(connection) > MAX_OPEN_EXCHANGES) this.#idleConnections.shift()?.destroy();
  }

  close(): void {
    for (const connection of this.#idleConnections.splice(0)) connection.destroy();
  }

  #createConnection(url: URL): Connection {
    const controller = new AbortController();
    const { signal } = controller;
    // With `autoSelectFamily`, Node always asks for all addresses. It makes no lookup for an IP address.
    const lookup: LookupFunction = (_hostname, _options, callback) =>
      void this.#lookupAddresses(url, signal).then(
        (addresses) => callback(null, addresses),
        (error) => callback(error, []),
      );
    const client = new (loadLibraries().Client)(url.origin, {
      connect: { lookup, signal, autoSelectFamily: true },
      allowH2: false,
      maxHeaderSize: MAX_RESPONSE_HEADER_BYTES,
      // The run's own timeout applies.
      headersTimeout: 0,
      bodyTimeout: 0,
    });
    const destroy = (): void => {
      client.destroy(null, () => {});
      controller.abort();
    };
    return { origin: url.origin, client, destroy };
  }
}
