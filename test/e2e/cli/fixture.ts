import { once } from "node:events";
import { expect } from "vitest";
import { createTempDirectory } from "../../support/directories.ts";
import { pedelec } from "./command.ts";

/** Creates a working directory and a state directory, and functions that run `pedelec` in them. */
export function createCliFixture() {
  const cwd = createTempDirectory({ "a/name.txt": "a", "b/name.txt": "b" });
  const home = createTempDirectory();
  const cli = (args: string[], { input = undefined, env = {} } = {}) =>
    pedelec(args, { cwd, input, env: { PEDELEC_HOME: home, ...env } });
  const readStdout = async (...args: string[]) => {
    const { stdout, stderr, exitCode } = await cli(args);
    expect([stderr, exitCode]).toEqual(["", 0]);
    return stdout.trim();
  };
  const start = async (args: string[], env = {}) => {
    const child = cli(args, { env });
    const exited = child.then(({ stderr }) => Promise.reject(new Error(`${args[0]} exited: ${stderr}`)));
    const [line] = await Promise.race([once(child.stdout, "data"), exited]);
    return { child, line: String(line).trim() };
  };
  const serve = async (flags: string[] = [], env = {}) => {
    const { child, line } = await start(["serve", "--port", "0", ...flags], env);
    return { child, url: line };
  };
  return { cwd, home, cli, readStdout, start, serve };
}
