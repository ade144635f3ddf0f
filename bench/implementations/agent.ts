import { fileURLToPath } from "node:url";
import { defineTool, type PedelecWorkspace } from "pedelec-runtime";
import { AgentConnection } from "../../src/server/agent-socket/connection.ts";
import type { Implementation, Runner } from "../harness/types.ts";
import { withLauncher } from "../launcher/launcher.ts";
import { createTempDirectory } from "../support/temp-directory.ts";
import { createClientImplementation } from "./embedded.ts";

const AGENT_CLI_PATH = fileURLToPath(new URL("../../dist/agent-cli/main.cjs", import.meta.url));
const binary = process.execPath;

export const incrementTool = defineTool({
  name: "next",
  description: "Adds one.",
  argsSchema: { type: "object", properties: { n: { type: "number" } }, required: ["n"] },
  handler: ({ n }: { n: number }) => n + 1,
});

type SessionInput = Parameters<PedelecWorkspace["createSession"]>[0];

/** Returns the function through which the Agent of `threadId` submits scripts. */
type Connector = (stateDirectory: string, threadId: string) => Runner["run"];

/** Assigns each run to the least recently used idle Thread, so that concurrent runs are in different Threads. */
export const createThreadImplementation = (
  name: string,
  threadCount: number,
  connect: Connector,
  input?: SessionInput,
): Implementation =>
  createClientImplementation(name, async (pedelec, path, stateDirectory) => {
    const workspace = await pedelec.openWorkspace(path);
    const sessions = await Promise.all(Array.from({ length: threadCount }, () => workspace.createSession(input)));
    const idleThreads = sessions.map((session) => connect(stateDirectory, session.sessionId));
    return (script) => {
      const run = idleThreads.shift() as Runner["run"];
      return run(script).finally(() => idleThreads.push(run));
    };
  });

/** Spawns a `pedelec-ts-runtime run -` process for each script. */
export const createAgentCli = (threadCount: number): Implementation =>
  withLauncher((launch) =>
    createThreadImplementation("pedelec-ts-runtime", threadCount, (stateDirectory, threadId) => {
      const args = [AGENT_CLI_PATH, "--thread-id", threadId, "run", "-"];
      return (stdin) => launch({ binary, args, cwd: stateDirectory, env: { PEDELEC_HOME: stateDirectory }, stdin });
    }),
  );

/** Sends the CLI's requests directly to the socket, which isolates the cost on the service side. */
export const createAgentSocket = (threadCount: number): Implementation =>
  createThreadImplementation(
    "local socket",
    threadCount,
    (stateDirectory, threadId) => (script) =>
      new AgentConnection(threadId, { home: stateDirectory, url: "" }).run({ script }),
  );

/** Runs Node on an empty file: the lower bound for any Node CLI. It ignores the script, so tasks must expect no output. */
export const emptyNode: Implementation = withLauncher((launch) => ({
  name: "empty Node process",
  async open() {
    const directory = createTempDirectory({ "empty.cjs": "" });
    return {
      run: (stdin) => launch({ binary, args: ["empty.cjs"], cwd: directory.path, stdin }),
      [Symbol.asyncDispose]: async () => directory[Symbol.dispose](),
    };
  },
}));
