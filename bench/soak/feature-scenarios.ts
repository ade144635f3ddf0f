/** Scenarios for the run options and interfaces beyond a plain run. None terminates its worker. */
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { dirname } from "node:path";
import { type ErrorCode, PedelecError } from "pedelec-runtime";
import { incrementTool } from "../implementations/agent.ts";
import { toOutput } from "../implementations/mcp-fleet.ts";
import { API_KEY } from "./mock-api.ts";
import { createPrelude, PRINT, type Scenario } from "./scenario.ts";

const RESULT_TIMEOUT_MS = 120_000;
const CPU_TIMEOUT_MS = 30_000;
/** The "global" scenario fails if `leaked` reaches a fresh run. */
const REUSED_SCRIPT = `const loadedName = Deno.readTextFileSync("name");
  export default (runIndex: number) => {
    ${createPrelude("runIndex")}
    Object.assign(globalThis, { leaked: true });
    return { loadedName, expectedLine };
  };`;

export const FEATURE_SCENARIOS: Scenario[] = [
  {
    name: "submit",
    weight: 20,
    async submit({ client, workspace }, prelude, runIndex) {
      const submitRun = () => workspace.submit(`${prelude} ${PRINT}`, { idempotencyKey: `${runIndex}` });
      const [{ runId }, repetition] = await Promise.all([submitRun(), submitRun()]);
      assert.equal(repetition.runId, runId, "An idempotencyKey must give one runId");
      const { state, result, error } = await client.getRun(runId, { waitMs: RESULT_TIMEOUT_MS });
      if (error) throw new PedelecError(error.code, error.message, { details: error.details });
      return result ?? assert.fail(`The submitted run has no result in the state ${state}`);
    },
  },
  {
    name: "tools",
    weight: 20,
    submit: ({ workspace }, prelude, runIndex) =>
      workspace.run(
        `import { tools } from "pedelec:tools"; ${prelude}
        if ((await tools.next({ n: ${runIndex} })) === ${runIndex + 1}) ${PRINT}`,
        { tools: [incrementTool] },
      ),
  },
  {
    name: "fetch",
    weight: 10,
    submit: ({ workspace, apiHost }, prelude) =>
      workspace.run(
        `${prelude} const headers = { authorization: Deno.env.get("KEY") };
        const response = await fetch("http://${apiHost}", { method: "POST", headers, body: expectedLine });
        if (headers.authorization !== "${API_KEY}") console.log(await response.text());`,
        { allowNet: [apiHost], secrets: { KEY: { value: API_KEY, hosts: [apiHost] } } },
      ),
  },
  {
    name: "env",
    weight: 20,
    submit: ({ workspace, name }, prelude, runIndex) =>
      workspace.run(`${prelude} console.log(Object.values(Deno.env.toObject()).join()); Deno.env.set("LEAKED", "1");`, {
        env: { [`LINE_${runIndex % 8}`]: `${name} ${runIndex}` },
      }),
  },
  {
    name: "stdin",
    weight: 20,
    submit: ({ workspace, name }, prelude, runIndex) =>
      workspace.run(`${prelude} console.log(await new Response(Deno.stdin.readable).text());`, {
        stdin: `${name} ${runIndex}`,
      }),
  },
  {
    name: "trackChanges",
    weight: 10,
    async submit({ workspace }, prelude, runIndex) {
      const path = `file-${runIndex}`;
      const script = `${prelude} Deno.writeTextFileSync("${path}", ""); ${PRINT}`;
      const result = await workspace.run(script, { trackChanges: true });
      assert.deepEqual(result.changes, [
        { path, type: "created" },
        { path: "log", type: "modified" },
      ]);
      await workspace.deleteFile(path);
      return result;
    },
  },
  {
    name: "temp directory",
    weight: 10,
    async submit({ workspace }, prelude) {
      const result = await workspace.run(`import { tmpdir } from "node:os"; ${prelude}
        console.error(Deno.makeTempFileSync());
        if ([...Deno.readDirSync(tmpdir())].length === 1) ${PRINT}`);
      assert(!existsSync(dirname(result.stderr)), `The directory of ${result.stderr} outlived its run`);
      return result;
    },
  },
  {
    name: "reuse",
    weight: 50,
    async submit({ workspace, name }, _prelude, runIndex) {
      const value = await workspace.call<Record<string, string>>(REUSED_SCRIPT, runIndex, { reuse: true });
      assert.equal(value.loadedName, name, "An instance must belong to one Workspace");
      return { exitCode: 0, stdout: `${value.expectedLine}\n` };
    },
  },
  {
    name: "CPU time",
    weight: 10,
    async submit({ workspace }, prelude) {
      const script = `${prelude} while (process.cpuUsage().user + process.cpuUsage().system < 1000); ${PRINT}`;
      const result = await workspace.run(script, { cpuTimeoutMs: CPU_TIMEOUT_MS });
      assert(result.cpuTimeMs >= 0.5, `cpuTimeMs is ${result.cpuTimeMs}, although the script used 1 ms`);
      return result;
    },
  },
  {
    name: "scoped token",
    weight: 20,
    async submit({ scopedClient, scopedWorkspace, path }, prelude) {
      await assert.rejects(scopedClient.openWorkspace(dirname(path)), { code: "WORKSPACE_ACCESS_DENIED" });
      return scopedWorkspace.run(`${prelude} ${PRINT}`);
    },
  },
  {
    name: "MCP",
    weight: 10,
    async submit({ mcp }, prelude) {
      const output = toOutput(await mcp.runScript(`${prelude} ${PRINT}`));
      const errorCode = output.exitCode !== 0 && /^[A-Z_]+(?=: )/.exec(output.stdout)?.[0];
      if (errorCode) throw new PedelecError(errorCode as ErrorCode, output.stdout);
      return output;
    },
  },
];
