import { type ChildProcess, fork, type Serializable } from "node:child_process";
import { MIB } from "../core/limits.ts";
import { lowerPriority } from "../core/priority.ts";
import type { ChildMessage } from "./child.ts";

export interface SubprocessOptions {
  /** The path of a module that calls `serveTasks`. */
  entryPath: string;
  /** Its `process.argv`, from index 4. */
  args?: readonly string[];
  maxMemoryMb: number;
}

/** Why a task has no output. */
export class SubprocessError extends Error {
  readonly reason: "timeout" | "memory" | "crash";

  constructor(reason: SubprocessError["reason"], message: string) {
    super(message);
    this.reason = reason;
  }
}

const START_TIMEOUT_MS = 60_000;
/** The part of `maxMemoryMb` that is left for Node.js itself and the young generation. */
const NON_HEAP_MB = 128;
/** V8 aborts or traps at its heap limit. The watchdog and the OOM killer send SIGKILL. */
const OUT_OF_MEMORY_SIGNALS = new Set(["SIGABRT", "SIGTRAP", "SIGKILL"]);

/**
 * A Node.js process that runs one task at a time. It is not a worker thread, because a thread that exhausts its heap
 * in one large allocation aborts the whole process.
 */
export class Subprocess<Input, Output> {
  /** Resolves when the process can take a task. Rejects with a `SubprocessError`. */
  readonly ready: Promise<unknown>;
  readonly exited: Promise<void>;
  readonly #child: ChildProcess;
  #pending: PromiseWithResolvers<Output> | undefined;
  #failure: SubprocessError | undefined;

  constructor({ entryPath, args = [], maxMemoryMb }: SubprocessOptions) {
    this.#child = fork(entryPath, [`${process.pid}`, `${maxMemoryMb * MIB}`, ...args], {
      execArgv: [`--max-old-space-size=${maxMemoryMb - NON_HEAP_MB}`, "--max-semi-space-size=8"],
      stdio: ["ignore", "ignore", "ignore", "ipc"],
      serialization: "advanced",
      // A terminal's SIGINT must not fail the tasks that the host is draining.
      detached: true,
      windowsHide: true,
    } as Parameters<typeof fork>[2]);
    lowerPriority(this.#child.pid);
    this.#child.on("message", (message: ChildMessage<Output>) =>
      this.#pending?.resolve((message.type === "output" ? message.output : undefined) as Output),
    );
    this.exited = new Promise((resolve) => {
      this.#child.on("error", ({ message }) => {
        this.kill(new SubprocessError("crash", `its process failed (${message})`));
        if (this.#child.pid === undefined) resolve();
      });
      this.#child.on("exit", (code, signal) => {
        this.kill(
          OUT_OF_MEMORY_SIGNALS.has(signal ?? "")
            ? new SubprocessError("memory", `it ran out of memory, with a limit of ${maxMemoryMb} MiB`)
            : new SubprocessError("crash", `its process exited with ${signal ?? `code ${code}`}`),
        );
        resolve();
      });
    });
    this.ready = this.#waitForMessage(START_TIMEOUT_MS);
  }

  get isAlive(): boolean {
    return this.#failure === undefined;
  }

  /** Rejects with a `SubprocessError`, after which the process is dead. */
  run(input: Input, timeoutMs: number): Promise<Output> {
    if (this.#failure) return Promise.reject(this.#failure);
    this.#child.send(input as Serializable);
    return this.#waitForMessage(timeoutMs);
  }

  kill(failure: SubprocessError = new SubprocessError("crash", "its process was stopped")): void {
    this.#failure ??= failure;
    this.#pending?.reject(this.#failure);
    // Referenced again, so that the event loop lasts until `exited` resolves.
    this.#child.ref();
    this.#child.kill("SIGKILL");
  }

  /** The timer keeps the event loop alive, so that an idle process does not. */
  #waitForMessage(timeoutMs: number): Promise<Output> {
    this.#child.unref();
    this.#child.channel?.unref();
    const pending = Promise.withResolvers<Output>();
    this.#pending = pending;
    const timeout = (): void => {
      if (this.#pending === pending) this.kill(new SubprocessError("timeout", `it took more than ${timeoutMs} ms`));
    };
    // The poll phase comes first, so that output which arrived while the event loop was blocked is not a timeout.
    const timer = setTimeout(() => setImmediate(timeout), timeoutMs);
    return pending.promise.finally(() => {
      clearTimeout(timer);
      this.#pending = undefined;
    });
  }
}
