import { expect, onTestFinished, test } from "vitest";
import { defineTool, Pedelec } from "../../../src/index.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { stubPreset, testAgent } from "./test-agent.ts";

test.for([
  ["a command", () => testAgent],
  // The test agent then asks by title alone, as Gemini CLI does.
  ["a preset", () => stubPreset("gemini")],
] as const)("%s uses the Thread's CLI, and is granted nothing else", { timeout: 60_000 }, async ([, provider]) => {
  const pedelec = new Pedelec({ home: createTempDirectory() });
  onTestFinished(() => pedelec.close());
  const tools = [defineTool({ name: "answer", description: "Answers.", argsSchema: {}, handler: () => 42 })];
  const session = await pedelec.createSession({ provider: provider(), skills: { tools } });
  const chat: unknown[] = [];
  session.onChat((text) => chat.push(text));

  await session.sendText("shell RUN_STDIN <<'EOF'\nconsole.log('$HOME', 6 * 7)\nEOF");
  await session.sendText(`shell pedelec-deno --thread-id ${session.sessionId} tool answer '{}'`);
  await session.sendText("shell RUN_STDIN; echo more");
  expect(chat).toEqual(["$HOME 42\n", "42\n", "reject_once"]);

  await expect(session.sendText("die no credit")).rejects.toMatchObject({ code: "PROVIDER_FAILED" });
  await session.sendText("say back");
  expect(chat.at(-1)).toBe("back");
});
