import { jsonSchema, type Tool, tool } from "ai";
import type { PedelecError } from "../core/errors.ts";
import type { RunOutput } from "../core/run.ts";
import type { HostContext } from "../core/threads.ts";
import { printToolDeclarations, TOOLS_MODULE_NAME } from "../core/tool-declarations.ts";
import type { SessionRunOptions } from "../sdk/session.ts";
import type { PedelecSession } from "../sdk/workspace.ts";

export interface CodeToolInput {
  script: string;
}

/** What the model gets. It has `exitCode` if the script ran to its end, and otherwise `error`. */
export interface CodeToolOutput {
  exitCode?: number;
  /** The error's code and message, such as a timeout's or a failed type check's. */
  error?: string;
  stdout: string;
  stderr: string;
}

const inputSchema = jsonSchema<CodeToolInput>({
  type: "object",
  properties: { script: { type: "string", description: "The source of a TypeScript module." } },
  required: ["script"],
  additionalProperties: false,
});

/**
 * Returns one tool for the Vercel AI SDK, with which a model runs scripts in `session`. Its description has the
 * Session's guidance, its modules, and the types of its tools.
 *
 * @param options - The options of each run, such as `check` or `labels`.
 * @example
 * ```ts
 * await generateText({ model, prompt, tools: { code: createCodeTool(session) }, stopWhen: isStepCount(5) });
 * ```
 */
export function createCodeTool(
  session: Pick<PedelecSession, "hostContext" | "run">,
  options: Omit<SessionRunOptions, "signal" | "input"> = {},
): Tool<CodeToolInput, CodeToolOutput> {
  return tool({
    description: formatDescription(session.hostContext),
    inputSchema,
    async execute({ script }, { abortSignal }): Promise<CodeToolOutput> {
      try {
        const result = await session.run(script, { ...options, signal: abortSignal });
        return { exitCode: result.exitCode, ...selectOutput(result) };
      } catch (error) {
        if (abortSignal?.aborted) throw error;
        // A result and not an exception, so that the model also gets the output of a stopped run.
        const { code, message, details = {} } = error as PedelecError;
        return { error: `${code}: ${message}`, ...selectOutput(details) };
      }
    },
  });
}

function formatDescription({ guidance, modules, tools }: HostContext): string {
  const parts = [
    "Runs a TypeScript module on Deno, and returns its exit code and output. Print what you need with console.log. " +
      "Top-level await and node: built-ins work. Each run starts fresh: only the files in the working directory persist.",
  ];
  if (guidance) parts.push(guidance);
  for (const { name, description, usage, types } of modules) {
    parts.push(`A script can import "${name}", whose declarations are in the file ${types}. ${description}\n${usage}`);
  }
  if (tools.length > 0) {
    parts.push(
      `A script calls the application's tools through \`import { tools } from "${TOOLS_MODULE_NAME}"\`. Combine ` +
        "several calls in one script, and print only the final result. The module's declarations are:",
      `\`\`\`ts\n${printToolDeclarations(tools)}\`\`\``,
    );
  }
  return parts.join("\n\n");
}

function selectOutput(output: Partial<RunOutput>): Pick<CodeToolOutput, "stdout" | "stderr"> {
  const formatStream = (stream: "stdout" | "stderr"): string => {
    const text = output[stream] ?? "";
    if (!output[`${stream}Truncated`]) return text;
    return `${text}\n[${stream} was truncated. It ended with:]\n${output[`${stream}Tail`] ?? ""}`;
  };
  return { stdout: formatStream("stdout"), stderr: formatStream("stderr") };
}
