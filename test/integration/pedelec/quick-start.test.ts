import { join } from "node:path";
import { execa } from "execa";
import { expect, onTestFinished, test } from "vitest";
import { defineTool, Pedelec } from "../../../src/index.ts";
import { createTestClient } from "../../support/client.ts";
import { startTestServer } from "../../support/served.ts";
import { stubPreset } from "../provider/test-agent.ts";

async function createServiceClient(): Promise<Pedelec> {
  const { url, token } = await startTestServer({}, { providers: ["claude"] });
  const pedelec = new Pedelec({ url, token });
  onTestFinished(() => pedelec.close({ drainMs: 0 }));
  return pedelec;
}

test.for([
  ["embedded", createTestClient],
  ["on a service", createServiceClient],
] as const)("a program like Pedelec's quick start works %s", { timeout: 60_000 }, async ([, createClient]) => {
  stubPreset("claude");
  const startTime = Date.now();
  const pedelec = await createClient();
  expect(await pedelec.getApprovalStatus()).toMatchObject({ installed: true, approved: true });
  const provider = (await pedelec.listProviders()).find(({ code }) => code === "claude");
  expect(provider.available).toBe(true);
  const tools = [defineTool({ name: "count", description: "Counts.", argsSchema: { type: "object" } })];
  const session = await pedelec.createSession({ provider: provider.code, skills: { guidance: "Be brief.", tools } });

  const events = [];
  const recordEvent = (...args) => void events.push({ value: args.at(-2), ...args.at(-1) });
  const disposers = ["onChatDelta", "onChat", "onStatus", "onError", "onEnded"].map((name) =>
    session[name](recordEvent),
  );
  session.onTool("count", recordEvent);

  await session.sendText("say good day");
  const { sessionId, sessionCreatedAt } = session;
  const time = expect.toSatisfy((value) => value >= startTime && value <= Date.now());
  const common = {
    sessionId,
    provider: "claude",
    sessionCreatedAt,
    source: "core",
    eventReceivedAt: time,
    eventEmittedAt: time,
  };
  const turn = { ...common, turnId: events[0].turnId, turnStartedAt: time, turnKind: "user" };
  expect([sessionCreatedAt, turn.turnId]).toEqual([time, expect.any(String)]);
  expect(events.splice(0)).toEqual([
    { ...turn, type: "status_changed", value: "running", status: "running", previousStatus: "idle" },
    { ...turn, type: "chat_delta", value: "good " },
    { ...turn, type: "chat_delta", value: "day" },
    { ...turn, type: "chat_message", value: "good day" },
    { ...turn, type: "status_changed", value: "idle", status: "idle", previousStatus: "running" },
  ]);

  await session.sendText(`shell pedelec-ts-runtime --thread-id ${sessionId} tool count '{"n":1}'`);
  const { turnId } = events[0];
  expect(turnId).not.toBe(turn.turnId);
  expect(events.splice(0).filter(({ type }) => type === "tool_call")).toMatchObject([
    { ...turn, turnId, tool: "count", toolRequestId: expect.any(String), value: { n: 1 } },
  ]);

  await expect(session.sendText("refuse no credit")).rejects.toMatchObject({ code: "PROVIDER_FAILED" });
  expect(events.splice(0).at(-1)).toMatchObject({ ...common, type: "error", value: { code: "PROVIDER_FAILED" } });

  await session.end();
  expect(events.splice(0).at(-1)).toEqual({ ...common, type: "ended" });
  for (const dispose of disposers) dispose();
  await session.resume();
  expect([session.getStatus(), events]).toEqual(["idle", []]);
});

test("Pedelec's type names and generics compile", { timeout: 60_000 }, async () => {
  const flags = ["--ignoreConfig", "--noEmit", "--strict", "--skipLibCheck", "--module", "nodenext", "--types", "node"];
  const path = join(import.meta.dirname, "typed-program.ts");
  const { stdout, exitCode } = await execa("tsc", [...flags, path], { preferLocal: true, reject: false });
  expect([stdout, exitCode]).toEqual(["", 0]);
});
