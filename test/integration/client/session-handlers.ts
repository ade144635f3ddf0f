import { describe, expect, test } from "vitest";
import { z } from "zod";
import { defineTool } from "../../../src/index.ts";
import { createTool, createToolCallScript } from "./agent.ts";
import { type ClientFactory, openWorkspaceWith } from "./harness.ts";

const callFromScript = async (session, name: string, args?: unknown): Promise<string> =>
  (await session.run(createToolCallScript(name, args))).stdout.trim();

export function describeOnToolSuite(createClient: ClientFactory): void {
  describe("session.onTool", () => {
    test("a named handler precedes an inline one, which precedes the fallback", async () => {
      const { workspace } = await openWorkspaceWith(createClient);
      const tools = [createTool("inline", () => "inline"), createTool("declared", undefined)];
      const session = await workspace.createSession({ skills: { tools } });
      const callBoth = async () => [await callFromScript(session, "inline"), await callFromScript(session, "declared")];
      expect(await callBoth()).toEqual(['"inline"', "TOOL_NOT_FOUND"]);

      const removeReplacedFallback = session.onTool(() => "replaced");
      const removeFallback = session.onTool((name, args, { tool }) => [name, args, tool]);
      removeReplacedFallback();
      expect(await callBoth()).toEqual(['"inline"', '["declared",{},"declared"]']);

      const handler = () => "named";
      const removeReplacedNamed = session.onTool("declared", handler);
      const disposers = [session.onTool("inline", handler), session.onTool("declared", handler), removeFallback];
      removeReplacedNamed();
      expect(await callBoth()).toEqual(['"named"', '"named"']);

      for (const dispose of disposers) dispose();
      expect(await callBoth()).toEqual(['"inline"', "TOOL_NOT_FOUND"]);
    });

    test("a resumed handle takes over only the tools that it has handlers for", async () => {
      const { pedelec, workspace } = await openWorkspaceWith(createClient);
      const session = await workspace.createSession({
        skills: { tools: [createTool("a", () => "first"), createTool("b", () => "first")] },
      });
      const resumed = await pedelec.resumeSession(session.sessionId);
      const removeHandler = resumed.onTool("a", () => "second");
      expect([await callFromScript(session, "a"), await callFromScript(session, "b")]).toEqual(['"second"', '"first"']);
      removeHandler();
      expect(await callFromScript(session, "a")).toBe('"first"');
    });

    test("a handler gets validated arguments, and its exception is TOOL_HANDLER_ERROR", async () => {
      const { pedelec, workspace } = await openWorkspaceWith(createClient);
      const order = defineTool({
        name: "order",
        description: "Orders.",
        argsSchema: z.object({ n: z.int().default(3) }),
      });
      const session = await workspace.createSession({ skills: { tools: [order] } });
      session.onTool("order", ({ n }) => (n > 0 ? n : Promise.reject(new Error("n must be positive"))));
      expect(await callFromScript(session, "order")).toBe("3");
      expect(await callFromScript(session, "order", { n: "x" })).toBe("TOOL_ARGS_INVALID");
      expect(await callFromScript(session, "order", { n: 0 })).toBe("TOOL_HANDLER_ERROR");

      // Without the definition, this handle could not enforce the Standard Schema.
      const resumed = await pedelec.resumeSession(session.sessionId);
      expect(() => resumed.onTool("order", () => 1)).toThrow(/Standard Schema to resumeSession/);
      resumed.onTool(() => "unvalidated");
      expect(await callFromScript(session, "order", { n: "x" })).toBe("TOOL_ARGS_INVALID");
    });

    test("invalid input is rejected", async () => {
      const { workspace } = await openWorkspaceWith(createClient);
      const tools = [createTool("declared", undefined)];
      const session = await workspace.createSession({ skills: { tools } });
      expect(() => session.onTool("other", () => 1)).toThrow(/toolName takes .*\(declared\)/);
      expect(() => session.onTool("declared", undefined)).toThrow(/onTool's handler/);
      await expect(workspace.run("", { tools })).rejects.toThrow(/options\.tools\[0\]\.handler/);
    });
  });
}
