import { type ChildProcess, fork } from "node:child_process";
import { once } from "node:events";
import type { Readable } from "node:stream";
import { type BirpcReturn, createBirpc } from "birpc";
import { CLEAN_ENV } from "../launcher/run-process.ts";
import { killIfAlive, listDescendants } from "../support/processes.ts";
import { createTempDirectory } from "../support/temp-directory.ts";
import type { ChildFunctions, ParentFunctions } from "./child.ts";

const STDERR_TAIL_LENGTH = 2000;

/** Runs a contender in a process of its own, so that its crash or hang cannot end the benchmark. */
export class ContenderProcess implements AsyncDisposable {
  /** Each call rejects if the process exits, or does not reply within `timeoutMs`. */
  readonly rpc: BirpcReturn<ChildFunctions, ParentFunctions>;
  readonly #child: ChildProcess;
  readonly #exited: Promise<void>;
  /** The child's `TMPDIR`, which is deleted even if the child is killed. */
  readonly #directory = createTempDirectory();

  constructor(label: string, functions: ParentFunctions, timeoutMs: number) {
    const child = fork(new URL("child.ts", import.meta.url), [label], {
      // isolated-vm requires this flag.
      execArgv: ["--no-node-snapshot"],
      env: { ...CLEAN_ENV, TMPDIR: this.#directory.path },
      serialization: "advanced",
      stdio: ["ignore", "ignore", "pipe", "ipc"],
    });
    this.#child = child;
    let stderrTail = "";
    (child.stderr as Readable).setEncoding("utf8").on("data", (text: string) => {
      stderrTail = (stderrTail + text).slice(-STDERR_TAIL_LENGTH);
    });
    this.rpc = createBirpc<ChildFunctions, ParentFunctions>(functions, {
      // A failed send needs no handling: the process has exited, which rejects the call.
      post: (message) => child.send(message, () => {}),
      on: (listener) => child.on("message", listener),
      timeout: timeoutMs,
      onTimeoutError(functionName) {
        throw new Error(`${functionName} timed out after ${timeoutMs} ms.`);
      },
    });
    this.#exited = once(child, "exit").then(([code, signal]) =>
      this.rpc.$close(new Error(`The process exited with ${code ?? signal}.\n${stderrTail}`)),
    );
  }

  async [Symbol.asyncDispose](): Promise<void> {
    using _directory = this.#directory;
    for (const { pid } of listDescendants(this.#child.pid)) killIfAlive(pid);
    this.#child.kill("SIGKILL");
    await this.#exited;
  }
}
