import { createRequire } from "node:module";
import { availableParallelism } from "node:os";
import type { Piscina } from "piscina";
import { deserializeError, PedelecError } from "../core/errors.ts";
import type { Task, TaskInput, TaskOutput, TaskResult } from "./thread.ts";

/** A thread holds a loaded compiler of a few hundred MiB, which is worth keeping between an Agent's turns. */
const IDLE_TIMEOUT_MS = 5 * 60_000;
const MAX_THREADS = 2;

let pool: Promise<Piscina> | undefined;

/** Runs `task` off the host's event loop. Idle threads do not keep the process alive. */
export async function runOnPool<Name extends Task>(task: Name, input: TaskInput<Name>): Promise<TaskOutput<Name>> {
  pool ??= createPool();
  const result: TaskResult = await (await pool).run({ task, input }).catch((cause: Error) => {
    throw new PedelecError("MODULE_PREPARATION_FAILED", `The module's preparation did not finish: ${cause.message}`, {
      cause,
    });
  });
  if ("value" in result) return result.value as TaskOutput<Name>;
  throw deserializeError(result.error);
}

async function createPool(): Promise<Piscina> {
  const { Piscina } = await import("piscina");
  const threads = new Piscina({
    filename: createRequire(import.meta.url).resolve("#modules/thread"),
    minThreads: 0,
    maxThreads: Math.min(MAX_THREADS, availableParallelism()),
    idleTimeout: IDLE_TIMEOUT_MS,
    // The host's flags, such as --input-type or a loader, must not apply to these threads.
    execArgv: [],
  });
  // Emitted when a thread without a task fails, as at startup. Without a listener it would crash the host.
  threads.on("error", () => void threads.destroy());
  // Piscina replaces a terminated thread only when a task is submitted, so queued tasks would never run.
  threads.on("workerDestroy", () =>
    setImmediate(() => threads.queueSize > 0 && threads.run({ task: "noop" }).catch(() => {})),
  );
  return threads;
}
