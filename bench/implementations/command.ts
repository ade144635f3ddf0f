import { join } from "node:path";
import { createInterface } from "node:readline";
import { execa } from "execa";
import { createTempDirectory } from "../support/temp-directory.ts";

export const CLI_PATH: string = join(import.meta.dirname, "../../dist/cli/main.js");

export interface CommandProcess extends AsyncDisposable {
  pid: number;
  stateDirectory: string;
  /** The first line of its stdout. */
  firstLine: string;
  readLine(): Promise<string>;
  /** Sends SIGKILL, and resolves once the process has exited. */
  kill(): Promise<void>;
}

/** Starts `pedelec serve` or `pedelec worker` with a temporary state directory. Resolves once it prints its first line. */
export async function startCommand(args: string[], env: Record<string, string> = {}): Promise<CommandProcess> {
  const stateDirectory = createTempDirectory();
  const child = execa(process.execPath, [CLI_PATH, ...args], { env: { PEDELEC_HOME: stateDirectory.path, ...env } });
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  // Stdout closes when the child exits. Awaiting the child then reports the cause.
  const readLine = async (): Promise<string> => (await lines.next()).value ?? (await child).stderr;
  let wasKilled = false;
  return {
    pid: child.pid as number,
    stateDirectory: stateDirectory.path,
    firstLine: await readLine(),
    readLine,
    async kill() {
      wasKilled = true;
      child.kill("SIGKILL");
      await child.catch(() => {});
    },
    async [Symbol.asyncDispose]() {
      child.kill();
      if (!wasKilled) await child;
      stateDirectory[Symbol.dispose]();
    },
  };
}
