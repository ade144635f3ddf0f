import type { SpawnedProcess } from "../process/guest-process.ts";

const TICK_MS = 500;
/** Counted in ticks, so that a host which was itself suspended or blocked does not blame the server. */
const RESPONSE_TIMEOUT_TICKS = 20;
const REPLY_BYTES = 8;

/** Two integers, or `undefined` if the server exited first. */
export type Reply = [first: number, second: number] | undefined;

/** Sends commands to a fork server, which replies to each in order. */
export class ForkServerClient {
  readonly #process: SpawnedProcess;
  readonly #pendingReplies: ((reply: Reply) => void)[] = [];
  #readBuffer: Buffer = Buffer.alloc(0);
  #silentTickCount = 0;
  #isAlive = true;

  /** `onTimeout` must kill the process. */
  constructor(server: SpawnedProcess, onTimeout: () => void) {
    this.#process = server;
    const timer = setInterval(() => this.#checkResponsiveness(onTimeout), TICK_MS).unref();
    server.channel.on("data", (chunk: Buffer) => this.#readReplies(chunk));
    void server.exited.then(() => {
      this.#isAlive = false;
      clearInterval(timer);
      for (const resolve of this.#pendingReplies.splice(0)) resolve(undefined);
    });
  }

  get isAlive(): boolean {
    return this.#isAlive;
  }

  sendCommand(command: number, first = 0, second = 0): Promise<Reply> {
    if (!this.#isAlive) return Promise.resolve(undefined);
    this.#process.channel.write(new Uint8Array(Int32Array.of(command, first, second).buffer));
    return this.readNextReply();
  }

  readNextReply(): Promise<Reply> {
    return new Promise((resolve) => this.#pendingReplies.push(resolve));
  }

  /** Signals the server or one of its forks. Once the server has exited, their IDs may be other processes'. */
  sendSignal(pid: number | undefined, signal: NodeJS.Signals): void {
    try {
      if (this.#isAlive && pid) process.kill(pid, signal);
    } catch {
      // The server has just died, and its forks with it.
    }
  }

  #checkResponsiveness(onTimeout: () => void): void {
    if (this.#pendingReplies.length === 0) return;
    if (++this.#silentTickCount > RESPONSE_TIMEOUT_TICKS) onTimeout();
    // It may only have been stopped, and killing it would lose the runs of all its forks.
    else if (this.#silentTickCount > 1) this.sendSignal(this.#process.pid, "SIGCONT");
  }

  #readReplies(chunk: Buffer): void {
    this.#silentTickCount = 0;
    this.#readBuffer = Buffer.concat([this.#readBuffer, chunk]);
    for (; this.#readBuffer.length >= REPLY_BYTES; this.#readBuffer = this.#readBuffer.subarray(REPLY_BYTES)) {
      this.#pendingReplies.shift()?.([this.#readBuffer.readInt32LE(0), this.#readBuffer.readInt32LE(4)]);
    }
  }
}
