import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { execa } from "execa";
import { onTestFinished } from "vitest";
import { createTestClient } from "../../support/client.ts";
import { createTempDirectory } from "../../support/directories.ts";

const ROOT = new URL("../../../", import.meta.url);
const { bin } = JSON.parse(readFileSync(new URL("package.json", ROOT), "utf8"));

export const getBinPath = (name = "pedelec-ts-runtime") => fileURLToPath(new URL(bin[name], ROOT));

/** Starts the built CLI. It resolves whatever the exit code. */
export function spawnAgentCli(home, args, { env = {}, ...options } = {}) {
  const child = execa(process.execPath, [getBinPath(), ...args], {
    env: { PEDELEC_HOME: home, PEDELEC_URL: "", ...env },
    reject: false,
    stripFinalNewline: false,
    ...options,
  });
  onTestFinished(() => void child.kill("SIGKILL"));
  return child;
}

/** A Session on a Workspace that holds `files`, and the CLI for its Thread. */
export async function createTestThread(files = {}, input = {}) {
  const home = createTempDirectory();
  const directory = createTempDirectory(files);
  const pedelec = createTestClient({ home });
  const session = await (await pedelec.openWorkspace(directory)).createSession(input);
  const cli = (args, options = {}) => spawnAgentCli(home, ["--thread-id", session.sessionId, ...args], options);
  return { home, directory, pedelec, session, cli, run: (script) => cli(["run", "-"], { input: script }) };
}
