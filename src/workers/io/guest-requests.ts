import type { MountedModule } from "../../core/modules.ts";
import type { InFlightRun } from "../in-flight-run.ts";
import type { GuestProcess } from "../process/guest-process.ts";
import type { GuestMessage } from "../wire.ts";
import { encodeFrame } from "./channel.ts";
import { openGuestPipe, writeStdin } from "./stdin.ts";
import { findTopLevelAwaits, listImports, transpile } from "./transpile.ts";

/** Fits the pipelined jobs, and the remainder of one large job. */
const MAX_UNREAD_BYTES = 8 * 2 ** 20;
/** A module's code is requested by every run that has no checkpoint for it. */
const moduleFrames = new WeakMap<MountedModule, Buffer>();

/** Handles a guest's requests. At most one may be pending. */
export class GuestRequests {
  latestReplyTime = -Infinity;
  readonly #guest: GuestProcess;
  readonly #runs: readonly InFlightRun[];
  readonly #onProtocolError: () => void;
  #hasPendingRequest = false;

  /** `runs` is the worker's live array of in-flight runs. A guest can request only their modules. */
  constructor(guest: GuestProcess, runs: readonly InFlightRun[], onProtocolError: () => void) {
    this.#guest = guest;
    this.#runs = runs;
    this.#onProtocolError = onProtocolError;
  }

  async handleRequest(request: GuestMessage): Promise<void> {
    if (this.#hasPendingRequest) return this.#onProtocolError();
    this.#hasPendingRequest = true;
    const frame = await this.#createReply(request);
    this.#hasPendingRequest = false;
    // Bounds the write buffer for a guest that sends requests without reading the replies.
    if (!frame || this.#guest.channel.writableLength > MAX_UNREAD_BYTES) this.#onProtocolError();
    else this.#guest.channel.write(frame);
    this.latestReplyTime = performance.now();
  }

  /** Returns `undefined` if `request` violates the protocol. */
  async #createReply(request: GuestMessage): Promise<string | Buffer | undefined> {
    const { checkpoints } = this.#guest;
    if (request.type === "transpile") {
      return transpile(request).then(encodeReply, (error: Error) =>
        encodeFrame({ type: "reply", error: error.message }),
      );
    }
    if (request.type === "findAwaits") return encodeReply(await findTopLevelAwaits(request.code));
    if (request.type === "listImports") return encodeReply(await listImports(request.code));
    if (request.type === "attach") return checkpoints && encodeReply(await checkpoints.attach(request.checkpointId));
    if (request.type === "stdin") return this.#connectStdin(request);
    if (request.type === "module") {
      const modules = this.#runs.flatMap(({ task }) => task.job.modules ?? []);
      const module = modules.find(({ hash }) => hash === request.hash);
      return module && moduleFrames.getOrInsertComputed(module, ({ code }) => Buffer.from(encodeReply(code)));
    }
    if (request.type !== "select" || !Array.isArray(request.imports)) return undefined;
    const job = this.#runs.find(({ sequence }) => sequence === request.sequence)?.task.job;
    const isMounted = (name: string): boolean => job?.modules?.some((module) => module.name === name) === true;
    if (!job || !checkpoints || !request.imports.every(isMounted)) return undefined;
    return encodeReply(checkpoints.selectForImports(job, request.sequence, request.imports));
  }

  #connectStdin({ sequence, fd }: Extract<GuestMessage, { type: "stdin" }>): string | undefined {
    const run = this.#runs.find((other) => other.sequence === sequence);
    if (!run || run.stdin) return undefined;
    try {
      run.stdin = this.#guest.stdin ?? openGuestPipe(this.#guest.pid as number, fd as number);
      writeStdin(run.task, run.stdin);
      return encodeReply(true);
    } catch {
      return undefined;
    }
  }
}

function encodeReply(value: unknown): string {
  return encodeFrame({ type: "reply", value });
}
