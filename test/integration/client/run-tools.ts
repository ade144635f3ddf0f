import { describe, expect, test } from "vitest";
import { z } from "zod";
import { HAS_CHECKPOINTS } from "../../unit/workers/fixture.ts";
import { createModule, createTool, createToolCallScript, openWithAgent } from "./agent.ts";
import { type ClientFactory, openWorkspaceWith } from "./harness.ts";

const CALL_FIELDS = { type: "tool_call", tool: "context", toolRequestId: expect.any(String) };
const IMPORT = 'import { callTool, tools } from "pedelec:tools";';
const numberArgs = { type: "object", properties: { n: { type: "number" } }, required: ["n"] };
const double = createTool("double", ({ n }) => n * 2, { argsSchema: numberArgs, resultSchema: { type: "number" } });
const hasCheckpoints = HAS_CHECKPOINTS && process.env.PEDELEC_CHECKPOINT !== "off";

export function describeRunToolSuite(createClient: ClientFactory): void {
  describe("a direct run's tools", () => {
    test("are that run's alone, in its script and its modules", async () => {
      const { workspace } = await openWorkspaceWith(createClient);
      const source = `${IMPORT} export const names = Object.keys(tools); export const owner = await tools.owner?.();`;
      const runtimeModules = [createModule("loader", source)];
      const script = 'import { names, owner } from "loader"; export default () => [names, owner];';
      const results = await Promise.all(
        Array.from({ length: 12 }, (_, index) => {
          const tools = [createTool("owner", () => index), createTool(`only-${index}`, () => {})];
          return workspace.call(script, undefined, { runtimeModules, tools });
        }),
      );
      expect(results).toEqual(results.map((_, index) => [["owner", `only-${index}`], index]));
      expect(await workspace.call(script, undefined, { runtimeModules })).toEqual([[], null]);
      expect((await workspace.run(createToolCallScript("owner"))).stdout).toBe("TOOL_NOT_FOUND\n");
    });

    test("give the handler the run's context, and report each failure", async () => {
      const { pedelec, workspace } = await openWorkspaceWith(createClient);
      const tools = [
        double,
        createTool("context", (_, { signal, ...context }) => ({ ...context, aborted: signal.aborted })),
        createTool("refined", (args) => args, { argsSchema: z.object({ n: z.number().min(5) }) }),
        createTool("mistyped", () => "text", { resultSchema: { type: "number" } }),
        createTool("slow", () => new Promise(() => {}), { timeoutMs: 20 }),
      ];
      const script = `${IMPORT} export default async () => ({
        printed: Deno.inspect(tools).includes("double"),
        context: await tools.context(),
        doubled: await tools.double({ n: 2 }),
        codes: await Promise.all(["missing", "double", "refined", "mistyped", "slow"].map(
          (name) => callTool(name).catch((error) => error.code))),
      });`;
      const { value, runId } = await workspace.run(script, { tools, input: null, labels: { tenant: "a" } });
      expect(value).toEqual({
        context: { ...CALL_FIELDS, runId, workspace: workspace.path, labels: { tenant: "a" }, aborted: false },
        doubled: 4,
        printed: true,
        codes: ["TOOL_NOT_FOUND", "TOOL_ARGS_INVALID", "TOOL_ARGS_INVALID", "TOOL_HANDLER_ERROR", "TOOL_TIMEOUT"],
      });
      expect((await pedelec.stats()).byKind).toMatchObject({ direct: { completed: 1 }, agent: { submitted: 0 } });
    });

    test("are validated before the script starts", async () => {
      const { workspace } = await openWorkspaceWith(createClient);
      const script = 'Deno.writeTextFileSync("started", "")';
      for (const [tools, cause] of [
        [[createTool("t", () => {}, { argsSchema: { type: "integr" } })], 'argsSchema of the tool "t"'],
        [[double, double], "twice"],
        [[{ ...double, handler: undefined }], "options.tools[0].handler"],
        [{ double }, "an array"],
      ]) {
        const expected = { code: "INVALID_INPUT", message: expect.stringContaining(cause) };
        await expect(workspace.run(script, { tools })).rejects.toMatchObject(expected);
      }
      expect(await workspace.listFiles()).toEqual([]);
    });

    test("a handler's signal aborts when its run is cancelled, or exits", async () => {
      const { workspace } = await openWorkspaceWith(createClient);
      const signals = [];
      const controller = new AbortController();
      const tools = [
        createTool("hang", (_, { signal }) => new Promise(() => signals.push(signal))),
        createTool("cancel", () => controller.abort()),
        createTool("echo", () => {}),
      ];
      const cancelled = workspace.run(`${IMPORT} await Promise.all([tools.hang(), tools.cancel()]);`, {
        tools,
        signal: controller.signal,
      });
      await expect(cancelled).rejects.toMatchObject({ code: "DENO_EXECUTION_CANCELLED" });
      await workspace.run(`${IMPORT} tools.hang(); await tools.echo(); Deno.exit();`, { tools });
      await expect.poll(() => signals.map(({ aborted }) => aborted)).toEqual([true, true]);
    });

    test("reuse keeps the instance, and calls each run's own handlers", async () => {
      const { workspace } = await openWorkspaceWith(createClient, {}, { maxConcurrentRuns: 1 });
      const script = `${IMPORT} const { owner } = tools; const names = Object.keys(tools); let count = 0;
        export default async () => [++count, await owner(), names.length];`;
      const call = (owner: string, ...otherTools) =>
        workspace.call(script, undefined, { reuse: true, tools: [createTool("owner", () => owner), ...otherTools] });
      expect(await call("a")).toEqual([1, "a", 1]);
      expect(await call("b")).toEqual([2, "b", 1]);
      expect(await call("c", double)).toEqual([1, "c", 2]);
    });

    test.runIf(hasCheckpoints)("fresh runs with different tools share a process", async () => {
      const { workspace } = await openWorkspaceWith(createClient, {}, { maxConcurrentRuns: 1 });
      const pids = new Set();
      for (let index = 0; index < 12; index++) {
        const script = `${IMPORT} export default async () => [Deno.pid, await Object.values(tools)[0]()];`;
        const [pid, result] = await workspace.call(script, 0, { tools: [createTool(`t${index}`, () => index)] });
        expect(result).toBe(index);
        pids.add(pid);
      }
      expect(pids.size).toBe(1);
    });

    test("a handler can await a run while all slots are taken, and runs with tools stay within the limit", async () => {
      const { workspace } = await openWorkspaceWith(createClient, {}, { maxConcurrentRuns: 1 });
      const activeCounts = [];
      let activeCount = 0;
      const nested = createTool("nested", () => {
        activeCounts.push(++activeCount);
        return workspace.call("export default () => 7").finally(() => activeCount--);
      });
      const call = () => workspace.call(`${IMPORT} export default () => tools.nested();`, 0, { tools: [nested] });
      expect(await Promise.all([call(), call(), call()])).toEqual([7, 7, 7]);
      expect(activeCounts).toEqual([1, 1, 1]);
    });

    test("check uses the types of the schemas", async () => {
      const { workspace } = await openWorkspaceWith(createClient);
      const options = { tools: [double], check: true };
      const valid = `${IMPORT} const n: number = await tools.double({ n: 2 }); console.log(n);`;
      expect((await workspace.run(valid, options)).stdout).toBe("4\n");
      const invalid = `${IMPORT}\ntools.double({ n: "2" });\n(await tools.double({ n: 2 })).length;\ntools.triple();`;
      await expect(workspace.run(invalid, options)).rejects.toMatchObject({
        code: "TYPE_CHECK_FAILED",
        details: { diagnostics: [{ line: 2 }, { line: 3 }, { line: 4 }] },
      });
    });

    test("close drains a run whose schemas are still compiling", async () => {
      const { pedelec, workspace } = await openWorkspaceWith(createClient);
      const result = workspace.call(`${IMPORT} export default () => tools.double({ n: 4 });`, 0, { tools: [double] });
      expect((await Promise.all([result, pedelec.close()]))[0]).toBe(8);
    });

    test("a Full Access run has them too", async () => {
      const { workspace } = await openWorkspaceWith(createClient, {}, { runtimeFullAccess: true });
      const script = `${IMPORT} console.log(Object.keys(tools).join(), await tools.double({ n: 2 }));`;
      expect((await workspace.run(script, { tools: [double], runtimeFullAccess: true })).stdout).toBe("double 4\n");
    });
  });
}

export function describeSessionRunSuite(createClient: ClientFactory): void {
  describe("session.run and session.call", () => {
    test("make an Agent's run with the Thread's modules and tools", async () => {
      const { workspace, cli } = await openWithAgent(createClient);
      const context = createTool("context", (_, { signal: _signal, ...fields }) => fields);
      const runtimeModules = [createModule("numbers", "export const two: number = 2;")];
      const session = await workspace.createSession({ skills: { tools: [double, context], runtimeModules } });
      const { sessionId } = session;
      const records = [];
      session.onRun((record) => records.push(record));

      const script = `${IMPORT} import { two } from "numbers";
        export default async (n: number) => [await tools.double({ n: n * two }), await tools.context()];`;
      const { value, runId } = await session.run(script, { input: 3, check: true, labels: { step: "1" } });
      const [provider, source, time] = ["", "core", expect.any(Number)];
      const times = { sessionCreatedAt: session.sessionCreatedAt, eventReceivedAt: time, eventEmittedAt: time };
      const sessionFields = { ...CALL_FIELDS, ...times, sessionId, provider, source };
      expect(value).toEqual([12, { ...sessionFields, runId, workspace: workspace.path, labels: { step: "1" } }]);
      await expect.poll(() => records).toMatchObject([{ runId, kind: "agent", threadId: sessionId }]);
      const largeInput = "é".repeat(2 ** 21);
      expect((await session.call("export default (text) => text", largeInput)) === largeInput).toBe(true);
      const chunks = [];
      await session.run("console.log(Deno.args[0])", { args: ["a"], onStdout: (text) => chunks.push(text) });
      expect(chunks.join("")).toBe("a\n");
      await expect(session.call("export default () => { throw 1 }")).rejects.toMatchObject({ code: "SCRIPT_FAILED" });
      const mistyped = session.run('import { two } from "numbers"; two.length;', { check: true });
      await expect(mistyped).rejects.toMatchObject({ code: "TYPE_CHECK_FAILED" });

      expect((await cli(session, ["types", "pedelec:tools"])).stdout).toContain(
        "  /** About double. */\n  double: (args: {\n    n: number;\n  }) => Promise<number>;",
      );
      const cliContext = JSON.parse((await cli(session, ["tool", "context"])).stdout);
      expect(cliContext).toEqual({ ...sessionFields, workspace: workspace.path, labels: {} });
      await session.end();
      await expect(session.run("")).rejects.toMatchObject({ code: "THREAD_ENDED" });
    });

    test("can lower the Thread's limits, and widen nothing", async () => {
      const { workspace } = await openWorkspaceWith(createClient);
      const session = await workspace.createSession({ limits: { maxOutputBytes: 4 } });
      const script = 'console.log("abcdefgh")';
      expect((await session.run(script, { maxOutputBytes: 2 })).stdout).toBe("ab");
      expect((await session.run(script, { maxOutputBytes: 100 })).stdout).toBe("abcd");
      const options = { tools: [double], runtimeModules: [], allowNet: ["a.test"], runtimeFullAccess: true };
      for (const [name, value] of Object.entries(options)) {
        const expected = { code: "INVALID_INPUT", details: { field: `options.${name}` } };
        await expect(session.run(script, { [name]: value })).rejects.toMatchObject(expected);
      }
    });
  });
}
