import { Socket } from "node:net";
import { constants } from "node:os";
import { ClaimTokens } from "../io/claim-tokens.ts";
import type { Exit } from "../process/child.ts";
import type { CheckpointClient, GuestProcess } from "../process/guest-process.ts";
import { CLAIM_TOKENS_FD } from "../wire.ts";

/** What a fork needs of its server. Each promise gives `undefined` if the server cannot answer. */
export interface ForkParent {
  address: Promise<string | undefined>;
  /** Connects the sockets, and resolves to the new process's ID. */
  start(address: string, sockets: Socket[]): Promise<number | undefined>;
  kill(pid: number): void;
  /** Resolves to its status as `wait4` gives it. Until then, its ID can be no other process's. */
  reap(pid: number): Promise<number | undefined>;
}

const KILLED: Exit = { signal: "SIGKILL" };

/** A worker's process that a fork server makes. It has exited when all its sockets have closed. */
export class Fork implements GuestProcess {
  readonly stdout: Socket = new Socket().unref();
  readonly stderr: Socket = new Socket().unref();
  readonly channel: Socket = new Socket().unref();
  readonly fetchFrames: Socket = new Socket().unref().resume();
  readonly toolAnswers: Socket | undefined;
  readonly claimTokens: ClaimTokens = ClaimTokens.createInPipe(() => `/proc/${this.pid}/fd/${CLAIM_TOKENS_FD}`);
  readonly checkpoints: CheckpointClient;
  readonly exited: Promise<Exit>;
  pid: number | undefined;
  readonly #parent: ForkParent;
  #state: "alive" | "killed" | "exited" = "alive";
  #onConnected: (() => void) | undefined;
  #abortStart: ((address: undefined) => void) | undefined;

  constructor(hasTools: boolean, parent: ForkParent, checkpoints: CheckpointClient) {
    this.#parent = parent;
    this.checkpoints = checkpoints;
    this.toolAnswers = hasTools ? new Socket().unref().resume() : undefined;
    this.exited = this.#runToExit();
  }

  whenConnected(listener: () => void): void {
    this.#onConnected = listener;
  }

  kill(): void {
    if (this.#state === "exited") return;
    this.#state = "killed";
    this.#abortStart?.(undefined);
    if (this.pid) this.#parent.kill(this.pid);
  }

  async #runToExit(): Promise<Exit> {
    const sockets = [
      this.stdout,
      this.stderr,
      this.channel,
      this.fetchFrames,
      ...(this.toolAnswers ? [this.toolAnswers] : []),
    ];
    const closed = Promise.all(sockets.map((socket) => new Promise((resolve) => socket.on("close", resolve))));
    const address = await new Promise<string | undefined>((resolve) => {
      this.#abortStart = resolve;
      void this.#parent.address.then(resolve);
    });
    this.pid = address === undefined ? undefined : await this.#parent.start(address, sockets);
    if (this.pid === undefined) {
      for (const socket of sockets) socket.destroy();
      return KILLED;
    }
    if (this.#state === "killed") this.kill();
    else this.#onConnected?.();
    await closed;
    this.#state = "exited";
    return parseWaitStatus(await this.#parent.reap(this.pid));
  }
}

function parseWaitStatus(status: number | undefined): Exit {
  if (status === undefined) return KILLED;
  const number = status & 0x7f;
  if (number === 0) return { exitCode: status >> 8 };
  return { signal: Object.entries(constants.signals).find(([, value]) => value === number)?.[0] ?? `signal ${number}` };
}
