import { describe, expect, test } from "vitest";
import { z } from "zod";
import { PedelecError } from "../../../src/index.ts";
import { createExpectedFailure, createTool, createToolCallScript, openWithAgent } from "./agent.ts";
import { type ClientFactory, openWorkspaceWith } from "./harness.ts";

export function describeToolSuite(createClient: ClientFactory): void {
  describe("tools", () => {
    test("results and the four failures are the same from the CLI and from a script", async () => {
      const { pedelec, cli, run } = await openWithAgent(createClient);
      const signals = [];
      const argsSchema = { type: "object", properties: { n: { type: "number" } }, required: ["n"] };
      const tools = [
        createTool("double", ({ n }) => ({ n: n * 2, at: new Date(0) }), { argsSchema }),
        createTool("slow", (_, { signal }) => new Promise(() => signals.push(signal)), { timeoutMs: 20 }),
        createTool("throws", () => Promise.reject("no luck")),
        createTool("bigint", () => 1n),
      ];
      const session = await pedelec.createSession({ skills: { tools } });
      const doubled = { n: 4, at: "1970-01-01T00:00:00.000Z" };
      expect(JSON.parse((await cli(session, ["tool", "double", '{"n":2}'])).stdout)).toEqual(doubled);
      expect(JSON.parse(await run(session, createToolCallScript("double", { n: 2 })))).toEqual(doubled);
      for (const [name, code, cause] of [
        ["missing", "TOOL_NOT_FOUND", "double, slow"],
        ["double", "TOOL_ARGS_INVALID", "'n'"],
        ["slow", "TOOL_TIMEOUT", "20 ms"],
        ["throws", "TOOL_HANDLER_ERROR", "no luck"],
        ["bigint", "TOOL_HANDLER_ERROR", "BigInt"],
      ]) {
        const result = await cli(session, ["tool", name]);
        expect(result).toMatchObject(createExpectedFailure(code));
        expect(result.stderr).toContain(cause);
        expect(await run(session, createToolCallScript(name))).toBe(code);
      }
      expect(signals.map(({ aborted }) => aborted)).toEqual([true, true]);
      expect(session.getStatus()).toBe("idle");
    });

    test("a Standard Schema's refinements and transforms apply in the handler's process", async () => {
      const { pedelec, cli, run } = await openWithAgent(createClient);
      const receivedArgs = [];
      const argsSchema = z.object({
        code: z.string().refine(async (code) => code.startsWith("A"), "must start with A"),
        count: z.coerce.number().catch(1),
        date: z.string().transform((text) => new Date(text)),
      });
      const resultSchema = z.object({ total: z.number().max(10) });
      const handler = (args) => ({ total: receivedArgs.push(args) && args.count, secret: "stripped" });
      const tools = [createTool("order", handler, { argsSchema, resultSchema })];
      const session = await pedelec.createSession({ skills: { tools } });
      expect(session.hostContext.tools[0]).toMatchObject({
        argsSchema: { type: "object", properties: { code: { type: "string" }, date: { type: "string" } } },
        resultSchema: { properties: { total: { maximum: 10 } } },
      });

      const args = { code: "A1", count: "2", date: "2020-01-01" };
      expect(await run(session, createToolCallScript("order", { ...args, date: 1 }))).toBe("TOOL_ARGS_INVALID");
      const refined = await cli(session, ["tool", "order", JSON.stringify({ ...args, code: "B" })]);
      expect(refined.stderr).toMatch(/^TOOL_ARGS_INVALID: .*args\/code: must start with A/);
      expect(await run(session, createToolCallScript("order", args))).toBe('{"total":2}');
      expect(receivedArgs).toEqual([{ code: "A1", count: 2, date: new Date("2020-01-01") }]);
      expect(await run(session, createToolCallScript("order", { ...args, count: 11 }))).toBe("TOOL_HANDLER_ERROR");

      const unvalidated = pedelec.resumeSession(session.sessionId, { tools: [createTool("order", handler)] });
      await expect(unvalidated).rejects.toMatchObject({ details: { field: "options.tools[0].argsSchema" } });
    });

    test("a JSON Schema validates the result, and a nested TOOL_ARGS_INVALID is the handler's error", async () => {
      const { pedelec, run } = await openWithAgent(createClient);
      const tools = [
        createTool("echo", ({ value }) => value, { resultSchema: { type: "integer" } }),
        createTool("nested", () => Promise.reject(new PedelecError("TOOL_ARGS_INVALID", "of another tool"))),
      ];
      const session = await pedelec.createSession({ skills: { tools } });
      expect(await run(session, createToolCallScript("echo", { value: 1 }))).toBe("1");
      for (const name of ["echo", "nested"]) {
        expect(await run(session, createToolCallScript(name, { value: "1" }))).toBe("TOOL_HANDLER_ERROR");
      }
    });

    test("a handler's own runs do not deadlock with one slot", async () => {
      const { workspace, run } = await openWithAgent(
        createClient,
        {},
        { maxConcurrentRuns: 1, maxConcurrentRunsPerWorkspace: 1 },
      );
      const nested = createTool("nested", ({ n }) => workspace.call("export default (n) => n + 1", n));
      const session = await workspace.createSession({ skills: { tools: [nested] } });
      expect(await Promise.all([1, 2, 3].map((n) => run(session, createToolCallScript("nested", { n }))))).toEqual([
        "2",
        "3",
        "4",
      ]);
    });

    test("a handler's signal aborts when its script ends, and the handler may end its own Session", async () => {
      const { workspace, run, cli } = await openWithAgent(createClient);
      let signal: AbortSignal;
      let ending: Promise<void>;
      const tools = [
        createTool("hang", (_, context) => new Promise(() => (signal = context.signal))),
        createTool("quick", () => 1),
        createTool("quit", () => (ending = session.end())),
      ];
      const session = await workspace.createSession({ skills: { tools } });
      await run(
        session,
        `import { callTool } from "pedelec:tools"; callTool("hang"); await callTool("quick"); Deno.exit();`,
      );
      await expect.poll(() => signal.aborted).toBe(true);
      expect(await cli(session, ["run", "-"], createToolCallScript("quit"))).toMatchObject(
        createExpectedFailure("DENO_EXECUTION_CANCELLED"),
      );
      await ending;
      expect(session.getStatus()).toBe("ended");
    });

    test("check has declarations for pedelec:tools", async () => {
      const { workspace } = await openWorkspaceWith(createClient);
      expect((await workspace.run(createToolCallScript("t"), { check: true })).stdout).toBe("TOOL_NOT_FOUND\n");
      await expect(
        workspace.run(`import { callTool } from "pedelec:tools"; callTool(1);`, { check: true }),
      ).rejects.toMatchObject({
        details: { diagnostics: [{ code: 2345 }] },
      });
    });
  });
}
