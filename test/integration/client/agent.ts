import { join } from "node:path";
import { execa } from "execa";
import { expect } from "vitest";
import { defineRuntimeModule, defineTool, type PedelecOptions } from "../../../src/index.ts";
import { getBinPath } from "../../e2e/agent-cli/command.ts";
import { createTempDirectory, type Files } from "../../support/directories.ts";
import { type ClientFactory, openWorkspaceWith } from "./harness.ts";

/** A client and a Workspace, with an Agent that finds them through their state directory. */
export async function openWithAgent(createClient: ClientFactory, files: Files = {}, options: PedelecOptions = {}) {
  const home = options.home ?? createTempDirectory();
  const cli = (session, args: string[], input = "", name = "pedelec-ts-runtime") =>
    execa(getBinPath(name), ["--thread-id", session.sessionId, ...args], {
      env: { PEDELEC_HOME: home },
      input,
      reject: false,
    });
  /** What a script prints, which must succeed. */
  const run = async (session, script: string) => {
    const { stdout, stderr, exitCode } = await cli(session, ["run", "-"], script);
    expect(exitCode, stderr).toBe(0);
    return stdout;
  };
  return { ...(await openWorkspaceWith(createClient, files, { ...options, home })), home, cli, run };
}

/** What the CLI gives for a failure of its own. */
export const createExpectedFailure = (code: string, exitCode = 125) => ({
  exitCode,
  stderr: expect.stringContaining(`${code}: `),
});

export function createModule(name: string, source: string) {
  const entry = join(createTempDirectory({ "entry.ts": source }), "entry.ts");
  return defineRuntimeModule({ name, entry, description: `About ${name}.`, usage: `import "${name}";` });
}

export const createTool = (name: string, handler, more = {}) =>
  defineTool({ name, description: `About ${name}.`, argsSchema: { type: "object" }, handler, ...more });

/** A script that prints a tool's result, or the code of its failure. */
export const createToolCallScript = (name: string, args: unknown = {}) => `
  import { callTool } from "pedelec:tools";
  console.log(await callTool("${name}", ${JSON.stringify(args)}).then(JSON.stringify, (error) => error.code));`;
