import type { CallToolResult } from "@modelcontextprotocol/server";
import { MIB } from "../../core/limits.ts";
import type { RunOutput, RunResult } from "../../core/run.ts";
import { toClientError } from "../unexpected-errors.ts";
import { truncateTexts } from "./truncation.ts";

/** The SDK's clients close the connection at a message of 10 MiB. The rest is for the envelope. */
const MAX_RESULT_BYTES = 9 * MIB;
/** The start of every JSON text but an object's, and of few other texts. */
const NON_OBJECT_JSON_START = /^\s*(?:["[]|(?:-?\d[\d.eE+-]*|true|false|null)\s*$)/;

/** Truncates `texts` to fit one message. */
export function createTextResult(texts: readonly string[], isError = false): CallToolResult {
  // Without `structuredContent`, Gemini CLI parses the first text to supply it, and then fails unless that is an object.
  const needsStructuredContent = NON_OBJECT_JSON_START.test(texts[0] ?? "");
  const fittedTexts = truncateTexts(texts, needsStructuredContent ? MAX_RESULT_BYTES / 2 : MAX_RESULT_BYTES);
  const content = fittedTexts.map((text) => ({ type: "text" as const, text }));
  // Other clients show their model only `structuredContent` if it is present, so it has every text.
  return needsStructuredContent
    ? { content, structuredContent: { output: fittedTexts.join("\n") }, isError }
    : { content, isError };
}

export function createRunResult(result: RunResult): CallToolResult {
  const texts = describeOutput(result);
  if (result.exitCode !== 0)
    return createTextResult([`The script exited with code ${result.exitCode}.`, ...texts], true);
  return createTextResult(texts.length > 0 ? texts : ["The script exited with code 0, and printed nothing."]);
}

/** A result and not a protocol error, because only results reach the model. */
export function createErrorResult(cause: unknown): CallToolResult {
  const error = toClientError(cause, "mcp");
  return createTextResult([`${error.code}: ${error.message}`, ...describeOutput(error.details ?? {})], true);
}

function describeOutput(output: Partial<RunOutput>): string[] {
  const texts: string[] = [];
  for (const stream of ["stdout", "stderr"] as const) {
    const text = output[stream];
    if (text) texts.push(stream === "stdout" ? text : `stderr:\n${text}`);
    if (!output[`${stream}Truncated`]) continue;
    const tail = output[`${stream}Tail`];
    texts.push(`${stream} was truncated. Print less, or write to a file.${tail ? ` It ended with:\n${tail}` : ""}`);
  }
  return texts;
}
