/** The implementation of `pedelec:tools` for a Full Access run, which has no guest around it. */
import { Buffer } from "node:buffer";
import { writeSync } from "node:fs";
import { isMainThread } from "node:worker_threads";
import { CHANNEL_FD } from "../../wire.ts";
import { type CallTool, createToolError, ToolClient } from "./client.ts";

export { defineToolFunctions } from "./functions.ts";

const client = new ToolClient((call) => {
  const bytes = Buffer.from(`${JSON.stringify({ ...call, sequence: 1 })}\n`);
  for (let offset = 0; offset < bytes.length;) offset += writeSync(CHANNEL_FD, bytes, offset);
});

export const callTool: CallTool = async (name, args) => {
  // Two threads would read each other's answers. To Node's API, a Web Worker is a main thread.
  if (!isMainThread || "WorkerGlobalScope" in globalThis)
    throw createToolError("TOOL_NOT_FOUND", "Only a script's main thread has tools.");
  return client.call(name, args);
};
