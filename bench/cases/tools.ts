import { defineTool, type Tool } from "pedelec-runtime";
import { z } from "zod";
import type { BenchmarkCase, Implementation } from "../harness/types.ts";
import { incrementTool } from "../implementations/agent.ts";
import { createClientImplementation } from "../implementations/embedded.ts";

const CALL_COUNT = 100;
const IMPORT = 'import { tools } from "pedelec:tools";';

const zodTool = defineTool({ ...incrementTool, argsSchema: z.object({ n: z.number() }) });

/** Runs each script directly, preceded by `prelude`, which must define `tools`. */
const createImplementation = (name: string, prelude: string, tools?: Tool[]): Implementation =>
  createClientImplementation(name, async (pedelec, path) => {
    const workspace = await pedelec.openWorkspace(path);
    return (script) => workspace.run(`${prelude}\n${script}`, { tools });
  });

/** Sequential tool calls, compared with a local function. One call costs the latency difference / `CALL_COUNT`. */
export const tools: BenchmarkCase = {
  name: "tools",
  files: {},
  createTask: (index) => ({
    script: `let n = ${index};\nfor (let i = 0; i < ${CALL_COUNT}; i++) n = await tools.next({ n });\nconsole.log(n);`,
    stdout: `${index + CALL_COUNT}\n`,
    exitCode: 0,
  }),
  inFlight: 1,
  baseline: createImplementation("no tool calls", "const tools = { next: async ({ n }) => n + 1 };"),
  implementations: [
    createImplementation(`${CALL_COUNT} calls, JSON Schema`, IMPORT, [incrementTool]),
    createImplementation(`${CALL_COUNT} calls, zod`, IMPORT, [zodTool]),
  ],
};
