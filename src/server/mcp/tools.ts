import type { CallToolRequestParams, CallToolResult, ProgressNotification, Tool } from "@modelcontextprotocol/server";
import { PedelecError } from "../../core/errors.ts";
import { validateScript } from "../../core/request-validation.ts";
import type { ToolSpec } from "../../core/threads.ts";
import { parseTraceContext } from "../../core/trace-context.ts";
import { createArrayValidator, createObjectValidator, validateBoolean, validateString } from "../../core/validators.ts";
import { createInputSchema, needsValueWrapper } from "./input-schema.ts";
import { createErrorResult, createRunResult, createTextResult } from "./results.ts";
import type { McpRunRequest, ThreadAccess } from "./thread-access.ts";

/** The transport's side of one `tools/call`. */
export interface CallChannel {
  signal: AbortSignal;
  /** Must not throw. */
  sendProgress(notification: ProgressNotification): void;
}

const PROGRESS_INTERVAL_MS = 1000;

const RUN_TOOL: Tool = {
  name: "run",
  description:
    "Runs JavaScript or TypeScript on Deno in the Workspace, and returns what it printed. " +
    "Give either script or path. Every run starts fresh; only files outlive it.",
  inputSchema: {
    type: "object",
    properties: {
      script: { type: "string", description: "The source of a TypeScript module." },
      path: { type: "string", description: "A script file, from the Workspace's root." },
      args: { type: "array", items: { type: "string" }, description: "The script's Deno.args." },
      check: { type: "boolean", description: "Type-checks the script first, and does not run it if that fails." },
    },
    additionalProperties: false,
  },
};

const TYPES_TOOL: Tool = {
  name: "types",
  description: "Returns the TypeScript declarations of a Runtime Module that scripts can import, or of pedelec:tools.",
  inputSchema: { type: "object", properties: { module: { type: "string" } }, required: ["module"] },
  annotations: { readOnlyHint: true },
};

const BUILT_IN_NAMES = [RUN_TOOL.name, TYPES_TOOL.name];

const validateRunArguments = createObjectValidator<Pick<McpRunRequest, "script" | "path" | "args" | "check">>({
  script: validateScript,
  path: validateString,
  args: createArrayValidator(validateString),
  check: validateBoolean,
});

/** Returns the runtime's two tools, and then the Thread's own. */
export function listTools(specs: readonly ToolSpec[]): Tool[] {
  const threadTools = [...mapSpecsByMcpName(specs)].map(([name, { description, argsSchema }]) => ({
    name,
    description,
    inputSchema: createInputSchema(argsSchema),
  }));
  return [RUN_TOOL, TYPES_TOOL, ...threadTools];
}

/** Handles `tools/call`, and never rejects. If the request has a progress token, the elapsed seconds are reported. */
export async function callTool(
  thread: ThreadAccess,
  params: CallToolRequestParams,
  channel: CallChannel,
): Promise<CallToolResult> {
  const progressToken = params._meta?.progressToken;
  let progress = 0;
  const timer =
    progressToken === undefined
      ? undefined
      : setInterval(() => {
          const message = `In progress for ${++progress} s`;
          channel.sendProgress({ method: "notifications/progress", params: { progressToken, progress, message } });
        }, PROGRESS_INTERVAL_MS);
  try {
    return await dispatchCall(thread, params, channel.signal);
  } catch (error) {
    return createErrorResult(error);
  } finally {
    clearInterval(timer);
  }
}

async function dispatchCall(
  thread: ThreadAccess,
  { name, arguments: args = {}, _meta }: CallToolRequestParams,
  signal: AbortSignal,
): Promise<CallToolResult> {
  if (name === RUN_TOOL.name) {
    const request = { ...validateRunArguments(args, "arguments"), traceContext: parseTraceContext(_meta) };
    return createRunResult(await thread.run(request, { signal }));
  }
  if (name === TYPES_TOOL.name)
    return createTextResult([await thread.getModuleTypes(validateString(args.module, "arguments.module"))]);
  const specs = mapSpecsByMcpName((await thread.getInfo()).hostContext.tools);
  const spec = specs.get(name);
  if (!spec) {
    const names = [...BUILT_IN_NAMES, ...specs.keys()].join(", ");
    throw new PedelecError(
      "TOOL_NOT_FOUND",
      `There is no tool ${JSON.stringify(name.slice(0, 128))}. Use one of: ${names}.`,
    );
  }
  const result = await thread.callTool(spec.name, needsValueWrapper(spec.argsSchema) ? args.value : args, signal);
  return createTextResult([JSON.stringify(result ?? null)]);
}

/** A tool that has a built-in tool's name gets a prefix. */
function mapSpecsByMcpName(specs: readonly ToolSpec[]): Map<string, ToolSpec> {
  const usedNames = new Set([...BUILT_IN_NAMES, ...specs.map(({ name }) => name)]);
  return new Map(
    specs.map((spec) => {
      let { name } = spec;
      if (BUILT_IN_NAMES.includes(name)) while (usedNames.has(name)) name = `tool_${name}`;
      return [name, spec];
    }),
  );
}
