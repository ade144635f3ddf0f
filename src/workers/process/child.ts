/** Spawns child processes. A library for this would take longer to load than Deno takes to start. */
import { type ChildProcess, execFile, spawn } from "node:child_process";
import type { Socket } from "node:net";
import { PassThrough } from "node:stream";
import { getSystemErrorMessage } from "node:util";

export interface Exit {
  exitCode?: number;
  signal?: string;
  /** The error message, if the process could not be spawned. */
  failure?: string;
}

export interface DetachedOptions {
  cwd: string;
  /** The whole environment. */
  env: NodeJS.ProcessEnv;
  stdio: ("pipe" | "ignore" | number)[];
}

export interface DetachedProcess {
  /** Undefined if the process could not be spawned. */
  readonly child: ChildProcess | undefined;
  /** By descriptor number, for each `"pipe"` in `stdio`. Their errors are ignored, since `exited` says more. */
  readonly pipes: Socket[];
  /** Resolves once the pipes have closed too. It never rejects. */
  readonly exited: Promise<Exit>;
}

/** Spawns the leader of a new process group, which the signals sent to the host's group do not reach. */
export function spawnDetached(file: string, args: string[], options: DetachedOptions): DetachedProcess {
  let child: ChildProcess;
  try {
    child = spawn(file, args, { ...options, detached: true });
  } catch (error) {
    if ((error as NodeJS.ErrnoException).errno === undefined) throw error;
    return createFailedProcess(options, Promise.resolve(error as Error));
  }
  const errorEvent = new Promise<Error>((resolve) => child.on("error", resolve));
  if (child.pid === undefined) return createFailedProcess(options, errorEvent);
  const pipes = child.stdio as unknown as Socket[];
  for (const pipe of pipes) pipe?.on("error", () => {});
  const exited = new Promise<Exit>((resolve) =>
    child.once("close", (exitCode, signal) =>
      resolve({ exitCode: exitCode ?? undefined, signal: signal ?? undefined }),
    ),
  );
  return { child, pipes, exited };
}

/** Keeps a process and its pipes from holding the host's event loop open. */
export function unrefProcess({ child, pipes }: DetachedProcess): void {
  if (!child) return;
  child.unref();
  for (const pipe of pipes) pipe?.unref();
}

/** Returns the `fields` that `ps` prints for a process, or `undefined` if it has exited. */
export function readPsFields(pid: number | undefined, fields: string): Promise<string | undefined> {
  return new Promise<string | undefined>((resolve) => {
    execFile("ps", ["-o", fields, "-p", String(pid)], (error, stdout) => resolve(error ? undefined : stdout));
  }).catch(() => undefined);
}

/** Its pipes are closed, so that callers need no separate path for a failure. */
function createFailedProcess({ stdio }: DetachedOptions, error: Promise<NodeJS.ErrnoException>): DetachedProcess {
  const pipes = stdio.map(() => new PassThrough().on("error", () => {}).end() as unknown as Socket);
  const exited = error.then(({ errno, message }) => ({
    failure: errno ? `${message} (${getSystemErrorMessage(errno)})` : message,
  }));
  return { child: undefined, pipes, exited };
}
