// A small Agent Client Protocol agent. Its prompt is a command name and an argument.
// With $HISTORY_FILE it stores its conversation, and supports `session/load`.
import { exec, spawn } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { Readable, Writable } from "node:stream";
import * as acp from "@agentclientprotocol/sdk";

const { HISTORY_FILE } = process.env;
const SESSION_ID = "only";
const TOKENS_PER_TURN = 10;
const PERMISSION_OPTIONS = ["allow_always", "allow_once", "reject_once"].map((kind) => ({
  kind,
  name: kind,
  optionId: kind,
}));
const CONFIG_OPTIONS = ["model", "thought_level"].map((id) => ({
  id,
  name: id,
  category: id,
  type: "select",
  currentValue: "",
  options: [],
}));

const receivedTexts = [];
const settings = {};
let toolCallCount = 0;
let cancellation = Promise.withResolvers();

const sendUpdate = (client, update) => client.notify("session/update", { sessionId: SESSION_ID, update });
const sendChunk = (client, text) =>
  sendUpdate(client, { sessionUpdate: "agent_message_chunk", content: { type: "text", text } });

async function requestPermission(client, toolCall) {
  const toolCallId = `call-${toolCallCount++}`;
  await sendUpdate(client, { sessionUpdate: "tool_call", toolCallId, ...toolCall });
  const request = { sessionId: SESSION_ID, toolCall: { toolCallId }, options: PERMISSION_OPTIONS };
  const { outcome } = await client.request("session/request_permission", request);
  return outcome.optionId ?? outcome.outcome;
}

async function handlePrompt({ params: { prompt }, client }) {
  receivedTexts.push(...prompt.map(({ text }) => text));
  if (HISTORY_FILE) writeFileSync(HISTORY_FILE, JSON.stringify(receivedTexts));
  cancellation = Promise.withResolvers();
  const [, name, argument] = /^(\w+) ?(.*)$/s.exec(receivedTexts.at(-1));
  const say = (text) => sendChunk(client, text);

  if (name === "say") for (const word of argument.split(/(?<= )/)) await say(word);
  if (name === "report") {
    const child = spawn("sleep", ["300"], { stdio: "ignore" }).pid;
    await say(
      JSON.stringify({ receivedTexts, cwd: process.cwd(), env: process.env.PEDELEC_HOME, pid: process.pid, child }),
    );
  }
  if (name === "setup") {
    const env = Object.fromEntries(argument.split(" ").map((name) => [name, process.env[name]]));
    await say(JSON.stringify({ ...settings, ...env }));
  }
  if (name === "update") for (const update of JSON.parse(argument)) await sendUpdate(client, update);
  if (name === "respond") return JSON.parse(argument);
  if (name === "stop") return { stopReason: argument };
  if (name === "wait") {
    await say("waiting");
    await cancellation.promise;
    return { stopReason: "cancelled" };
  }
  if (name === "flood") await say("x".repeat(acp.DEFAULT_MAX_MESSAGE_BYTES));
  if (name === "refuse") throw new acp.RequestError(-32000, argument);
  if (name === "die" || name === "hang") {
    process.on("SIGTERM", () => {});
    await say("so far");
    await new Promise(() => process.stderr.write(argument, () => name === "die" && process.exit(7)));
  }
  if (name === "edit")
    await say(await requestPermission(client, { title: "Edit", kind: "edit", locations: [{ path: argument }] }));
  // As Codex does, it cancels the turn after a denial. `insist` repeats the request in each continuation.
  if (name === "attempt" || receivedTexts.some((text) => text === "insist")) {
    await requestPermission(client, { title: "Shell", kind: "execute", rawInput: { command: "rm data" } });
    return { stopReason: "cancelled" };
  }
  if (name === "shell") {
    const command = argument.replace(
      "RUN_STDIN",
      () => /pedelec-ts-runtime --thread-id \S+ run -/.exec(receivedTexts[0])[0],
    );
    const fields = process.argv.includes("--acp") ? { title: command } : { title: "Shell", rawInput: { command } };
    const outcome = await requestPermission(client, { kind: "execute", ...fields });
    if (outcome === "cancelled") return { stopReason: "cancelled" };
    if (outcome !== "allow_once") await say(outcome);
    else await say(await new Promise((resolve) => exec(command, (_, stdout, stderr) => resolve(stdout + stderr))));
  }
  return { stopReason: "end_turn", usage: { totalTokens: TOKENS_PER_TURN } };
}

acp
  .agent({ name: "test-agent" })
  .onRequest("initialize", () => ({
    protocolVersion: acp.PROTOCOL_VERSION,
    agentCapabilities: { loadSession: HISTORY_FILE !== undefined },
  }))
  .onRequest("session/new", ({ params }) => {
    settings.meta = params._meta;
    settings.mcpServer = params.mcpServers[0]?.name;
    return { sessionId: SESSION_ID, configOptions: CONFIG_OPTIONS };
  })
  .onRequest("session/load", async ({ client }) => {
    receivedTexts.push(...JSON.parse(readFileSync(HISTORY_FILE, "utf8")));
    await sendChunk(client, "replayed");
    return { configOptions: CONFIG_OPTIONS };
  })
  .onRequest("session/set_mode", ({ params }) => {
    settings.modeId = params.modeId;
    return {};
  })
  .onRequest("session/set_config_option", ({ params: { configId, value } }) => {
    if (value === "unknown") throw acp.RequestError.invalidParams();
    settings[configId] = value;
    return { configOptions: CONFIG_OPTIONS };
  })
  .onRequest("session/prompt", handlePrompt)
  .onNotification("session/cancel", () => cancellation.resolve())
  .connect(acp.ndJsonStream(Writable.toWeb(process.stdout), Readable.toWeb(process.stdin)));
