import type { Writable } from "node:stream";
import { getDestination } from "../../core/host-patterns.ts";
import { MIB } from "../../core/limits.ts";
import type { Job } from "../../core/run.ts";
import {
  FETCH_FRAME_HEADER_BYTES,
  type FetchCommand,
  MAX_OPEN_EXCHANGES,
  MAX_UPLOAD_CHUNK_BYTES,
  type OpenCommand,
} from "../fetch-wire.ts";
import { ConnectionPool } from "./connection-pool.ts";
import { DestinationPolicy } from "./destination-policy.ts";
import { FetchError } from "./errors.ts";
import { Exchange, type ExchangeContext } from "./exchange.ts";
import { type OutgoingRequest, prepareRequest } from "./request.ts";
import type { HostnameResolver } from "./resolver.ts";
import { SecretSet } from "./secrets.ts";

/** What all the runs of a pool share. */
export interface NetworkSettings {
  resolver: HostnameResolver;
  /** The limit on the data that one run sends and receives, in MiB. */
  maxTransferMb?: number;
}

const DEFAULT_MAX_TRANSFER_MB = 1024;
const MAX_BASE64_LENGTH = Math.ceil(MAX_UPLOAD_CHUNK_BYTES / 3) * 4;

/** Performs one run's requests. It trusts nothing that the guest sends. */
export class RunNetwork implements ExchangeContext {
  readonly connections: ConnectionPool;
  readonly #token: string;
  readonly #socket: Writable;
  readonly #policy: DestinationPolicy;
  readonly #secrets: SecretSet;
  readonly #maxTransferMb: number;
  readonly #exchanges = new Map<number, Exchange>();
  readonly #resumeExchanges = (): void => {
    for (const exchange of [...this.#exchanges.values()]) exchange.resume();
    this.#startNextExchange();
  };
  #transferredBytes = 0;
  #hasWrittenToken = false;
  #isClosed = false;
  #hasStartedInThisTurn = false;

  constructor(job: Job, token: string, socket: Writable, { resolver, maxTransferMb }: NetworkSettings) {
    this.#token = token;
    this.#socket = socket.on("drain", this.#resumeExchanges);
    this.#policy = new DestinationPolicy(job.allowNet ?? []);
    this.#secrets = new SecretSet(job.secrets ?? {});
    this.#maxTransferMb = maxTransferMb ?? DEFAULT_MAX_TRANSFER_MB;
    this.connections = new ConnectionPool(async (url, signal) =>
      this.#policy.filterAddresses(getDestination(url), await resolver.resolve(job.workspace, url.hostname, signal)),
    );
  }

  get isWritable(): boolean {
    return !this.#socket.writableNeedDrain;
  }

  /** Returns false if `command` violates the protocol. One for a closed exchange was sent before the guest knew that. */
  handleCommand(command: FetchCommand): boolean {
    if (this.#isClosed || typeof command?.id !== "number") return false;
    const exchange = this.#exchanges.get(command.id);
    switch (command.action) {
      case "open":
        return !exchange && this.#openExchange(command);
      case "write":
        return isBodyChunk(command.data) && (exchange?.writeBody(Buffer.from(command.data, "base64")) ?? true);
      case "end":
        return exchange?.writeBody(null) ?? true;
      case "credit":
        if (typeof command.byteCount !== "number") return false;
        exchange?.addCredit(command.byteCount);
        return true;
      case "cancel":
        exchange?.close();
        return true;
      default:
        return false;
    }
  }

  close(): void {
    this.#isClosed = true;
    this.#socket.off("drain", this.#resumeExchanges);
    for (const exchange of this.#exchanges.values()) exchange.close();
    this.connections.close();
  }

  prepareRequest(command: OpenCommand): OutgoingRequest {
    return prepareRequest(command, this.#policy, this.#secrets);
  }

  writeFrame(id: number, kind: number, payload?: Buffer): void {
    const socket = this.#socket;
    // A small response then takes one system call, and wakes the guest once.
    if (!socket.writableCorked) {
      socket.cork();
      process.nextTick(() => socket.uncork());
    }
    if (!this.#hasWrittenToken) socket.write(this.#token);
    this.#hasWrittenToken = true;
    const header = Buffer.allocUnsafe(FETCH_FRAME_HEADER_BYTES);
    header.writeUInt8(kind, header.writeUInt32LE(payload?.length ?? 0, header.writeDoubleLE(id)));
    socket.write(header);
    if (payload) socket.write(payload);
  }

  countBytes(byteCount: number): void {
    this.#transferredBytes += byteCount;
    if (this.#transferredBytes > this.#maxTransferMb * MIB)
      throw new FetchError("request", `The run has exceeded its limit of ${this.#maxTransferMb} MiB of fetched data`);
  }

  onClose(id: number): void {
    this.#exchanges.delete(id);
  }

  /** A start can cost milliseconds, for TLS and secrets, so a run gets one in each turn of the event loop. */
  #startNextExchange(): void {
    if (this.#hasStartedInThisTurn || !this.isWritable) return;
    const exchange = this.#exchanges.values().find(({ hasStarted }) => !hasStarted);
    if (!exchange) return;
    this.#hasStartedInThisTurn = true;
    setImmediate(() => {
      this.#hasStartedInThisTurn = false;
      this.#startNextExchange();
    });
    exchange.start();
  }

  #openExchange(command: OpenCommand): boolean {
    const { id, method, url, headers, body = "" } = command;
    const isWellFormed = [method, url, headers].every((field) => typeof field === "string") && isBodyChunk(body);
    if (!isWellFormed || this.#exchanges.size >= MAX_OPEN_EXCHANGES) return false;
    const exchange = new Exchange(command, this);
    this.#exchanges.set(id, exchange);
    // The rest of this read from the channel comes first, so a burst of cancelled requests opens no socket.
    queueMicrotask(() => this.#startNextExchange());
    return true;
  }
}

function isBodyChunk(value: unknown): boolean {
  return typeof value === "string" && value.length <= MAX_BASE64_LENGTH;
}
