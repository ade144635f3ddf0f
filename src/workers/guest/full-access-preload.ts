/**
 * Runs before a Full Access script that has `env` or `input`. The variables are set here, after Deno has read its
 * configuration.
 */
import { Buffer } from "node:buffer";
import { writeSync } from "node:fs";
import { CHANNEL_FD, type JobMessage } from "../wire.ts";

const { env = {}, input }: Pick<JobMessage, "env" | "input"> = JSON.parse(
  Deno.readTextFileSync(new URL("./run.json", import.meta.url)),
);

for (const [name, value] of Object.entries(env)) Deno.env.set(name, value);
if (input !== undefined) addEventListener("load", callDefaultExport);

async function callDefaultExport(): Promise<void> {
  try {
    const { default: target } = await import(Deno.mainModule);
    if (typeof target !== "function") throw new TypeError("The script must export a function as its default.");
    const result = await (input ? target(JSON.parse(input)) : target());
    postAnswer("returned", JSON.stringify(result) ?? "");
  } catch (error) {
    postAnswer("threw", String(error));
    throw error;
  }
}

function postAnswer(type: "returned" | "threw", text: string): void {
  const bytes = Buffer.from(`${JSON.stringify({ type, sequence: 1, text })}\n`);
  for (let offset = 0; offset < bytes.length;) offset += writeSync(CHANNEL_FD, bytes, offset);
}
