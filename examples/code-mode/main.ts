// Code mode: the model writes one script that calls an MCP server's tools, instead of one request for each call.
// The model is a mock with fixed replies, so this needs no API key. Run it with `node examples/code-mode/main.ts`.
import { mkdtempDisposable } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { generateText, isStepCount } from "ai";
import { MockLanguageModelV4 } from "ai/test";
import { Pedelec } from "pedelec-runtime";
import { createCodeTool } from "pedelec-runtime/ai-sdk";
import { createToolsFromMcp } from "pedelec-runtime/mcp";

const script = `
import { tools } from "pedelec:tools";
const parts = { bell: "in stock", chain: "sold out", saddle: "sold out" };
await tools.create_entities({
  entities: Object.entries(parts).map(([name, state]) => ({ name, entityType: "part", observations: [state] })),
});
const { entities } = await tools.search_nodes({ query: "sold out" });
console.log(entities.map(({ name }) => name).join(", "));`;

const usage = {
  inputTokens: { total: 0, noCache: 0, cacheRead: 0, cacheWrite: 0 },
  outputTokens: { total: 0, text: 0, reasoning: 0 },
};
const model = new MockLanguageModelV4({
  async doGenerate({ prompt }) {
    const message = prompt.at(-1);
    const [part] = message?.role === "tool" ? message.content : [];
    const reply =
      part?.type === "tool-result"
        ? { type: "text" as const, text: `The script returned ${JSON.stringify(part.output)}` }
        : { type: "tool-call" as const, toolCallId: "1", toolName: "code", input: JSON.stringify({ script }) };
    const finishReason = { unified: part ? "stop" : "tool-calls", raw: undefined } as const;
    return { content: [reply], finishReason, usage, warnings: [] };
  },
});

await using directory = await mkdtempDisposable(join(tmpdir(), "code-mode-"));
const client = new Client({ name: "code-mode", version: "1.0.0" });
await client.connect(
  new StdioClientTransport({
    command: process.execPath,
    args: [fileURLToPath(import.meta.resolve("@modelcontextprotocol/server-memory/dist/index.js"))],
    env: { MEMORY_FILE_PATH: join(directory.path, "memory.jsonl") },
  }),
);

await using pedelec = new Pedelec();
const session = await pedelec.createSession({ skills: { tools: await createToolsFromMcp(client) } });
try {
  const { text } = await generateText({
    model,
    prompt: "Record that the bell is in stock, and that the chain and the saddle are not. What is sold out?",
    tools: { code: createCodeTool(session, { check: true }) },
    stopWhen: isStepCount(3),
  });
  console.log(text);
} finally {
  await session.delete();
  await client.close();
}
