import type { ByteBudget } from "../core/byte-budget.ts";
import { PedelecError } from "../core/errors.ts";
import { assertValidJson } from "../core/json-scanner.ts";
import { MAX_TOOL_ARGS_BYTES, MAX_TOOL_RESULT_BYTES } from "../core/limits.ts";
import type { ToolSchemaName, ToolSpec, Toolset } from "../core/threads.ts";
import type { ToolCallContext, ToolHandler } from "../core/tool-handler.ts";
import {
  createResultError,
  DEFAULT_TOOL_TIMEOUT_MS,
  InvalidToolArgumentsError,
  MAX_TOOL_FAILURE_LENGTH,
  truncateProblems,
} from "../core/tools.ts";
import { createTextValidator } from "../core/validators.ts";
import type { ToolSchemas } from "./tool-schemas.ts";

/** What the tool calls of all Threads and runs share. */
export interface ToolResources {
  schemas: ToolSchemas;
  byteBudget: ByteBudget;
  /** The service's own tools. Each spec has `providedByService`. */
  serviceTools?: Toolset;
}

export interface ToolCall {
  /** The tools that the caller may use. */
  tools: readonly ToolSpec[];
  name: string;
  /** JSON text. Omitted arguments are "", and default to `{}`. */
  args: string;
  context: ToolCallContext;
  /** Aborts the call. */
  controller: AbortController;
  /** The application's handler, if it has one attached. */
  handler: ToolHandler | undefined;
  /** Called with 1 once the arguments are valid, and with -1 when the call then settles. */
  onHandlerCountChange?(change: 1 | -1): void;
}

/** Resolves to the violations of one of a tool's schemas in `json`. */
type ProblemFinder = (field: ToolSchemaName, json: string) => Promise<string[]>;

const validateArgumentsSize = createTextValidator(MAX_TOOL_ARGS_BYTES);
const validateResultSize = createTextValidator(MAX_TOOL_RESULT_BYTES);

/** Appends the service's tools to a request's own, which take precedence. */
export function addServiceTools(
  { serviceTools }: ToolResources,
  { tools, omitServiceTools }: { tools?: readonly ToolSpec[]; omitServiceTools?: boolean },
): readonly ToolSpec[] | undefined {
  if (!serviceTools || omitServiceTools) return tools;
  if (!tools) return serviceTools.specs;
  const ownNames = new Set(tools.map(({ name }) => name));
  return [...tools, ...serviceTools.specs.filter(({ name }) => !ownNames.has(name))];
}

/** Validates the arguments, calls the handler and validates its result. Resolves to JSON text, or "" for `undefined`. */
export async function performToolCall(resources: ToolResources, call: ToolCall): Promise<string> {
  const { context, controller, onHandlerCountChange } = call;
  const tool = findTool(call);
  const args = call.args || "{}";
  const lease = resources.byteBudget.createLease(context.workspace);
  const findProblems: ProblemFinder = (field, value) => {
    // A result may wait for its validation, and is held until then.
    if (field === "resultSchema" && tool.resultSchema) {
      lease.assertReplyFits(value.length);
      lease.setUnsentBytes(value.length);
    }
    return resources.schemas.findProblems(context.workspace, tool, field, value, controller.signal);
  };
  try {
    lease.reserve(args.length);
    await validateToolArguments(tool, args, findProblems);
    const handler = selectHandler(tool, call, resources);
    onHandlerCountChange?.(1);
    return await invokeTool(tool, { ...call, args }, handler, findProblems).finally(() => onHandlerCountChange?.(-1));
  } finally {
    lease.release();
  }
}

function findTool({ tools, name, context }: ToolCall): ToolSpec {
  const tool = tools.find((tool) => tool.name === name);
  if (tool) return tool;
  const hint = tools.length > 0 ? `Use one of: ${tools.map((tool) => tool.name).join(", ")}.` : "It has no tools.";
  const owner = context.sessionId === undefined ? "run" : "Thread";
  throw new PedelecError("TOOL_NOT_FOUND", `The ${owner} has no tool ${JSON.stringify(name.slice(0, 128))}. ${hint}`);
}

function selectHandler({ name, providedByService }: ToolSpec, call: ToolCall, resources: ToolResources): ToolHandler {
  const { serviceTools } = resources;
  if (providedByService && serviceTools?.specs.some((spec) => spec.name === name)) return serviceTools.handler;
  if (call.handler) return call.handler;
  const advice = providedByService
    ? "It needs a service whose mcpServers provide it"
    : "The application must attach one with session.onTool or resumeSession(id, { tools })";
  const message = `The tool "${name}" has no handler now. ${advice}.`;
  throw new PedelecError("TOOL_NOT_FOUND", message, { details: { tool: name } });
}

async function validateToolArguments(tool: ToolSpec, args: string, findProblems: ProblemFinder): Promise<void> {
  // Transports splice the text into their messages, so its syntax matters even without a schema.
  await assertValidJson(validateArgumentsSize(args, "args")).catch((cause: Error) => {
    throw new PedelecError("TOOL_ARGS_INVALID", `A tool's arguments must be JSON (${cause.message}).`, { cause });
  });
  const problems = await findProblems("argsSchema", args);
  if (problems.length > 0) throw createArgumentsError(tool, problems);
}

/** Settles when the handler does, or when `controller` aborts: at the tool's timeout, or by the caller. */
async function invokeTool(
  tool: ToolSpec,
  { args, context, controller }: ToolCall,
  handler: ToolHandler,
  findProblems: ProblemFinder,
): Promise<string> {
  const { name, timeoutMs = DEFAULT_TOOL_TIMEOUT_MS } = tool;
  const details = { tool: name };
  const { signal } = controller;
  signal.throwIfAborted();
  const timer = setTimeout(() => {
    const message = `The tool "${name}" did not return within ${timeoutMs} ms. It may have had effects, so check before calling it again.`;
    controller.abort(new PedelecError("TOOL_TIMEOUT", message, { details: { ...details, timeoutMs } }));
  }, timeoutMs);
  try {
    const result = await new Promise<string>((resolve, reject) => {
      signal.addEventListener("abort", reject);
      handler(name, args, signal, context).then(resolve, reject);
    });
    clearTimeout(timer);
    const problems = await findProblems("resultSchema", validateResultSize(result, "result"));
    if (problems.length > 0) throw createResultError(problems);
    return result;
  } catch (cause) {
    signal.throwIfAborted();
    if (cause instanceof InvalidToolArgumentsError) throw createArgumentsError(tool, truncateProblems(cause.problems));
    const message = `The tool "${name}" failed: ${cause instanceof Error ? cause.message.slice(0, MAX_TOOL_FAILURE_LENGTH) : "its handler threw"}`;
    throw new PedelecError("TOOL_HANDLER_ERROR", message, { details, cause });
  } finally {
    clearTimeout(timer);
  }
}

function createArgumentsError({ name }: ToolSpec, problems: readonly string[]): PedelecError {
  const message = `The arguments do not match the schema of the tool "${name}": ${problems.join("; ")}. Correct them, and call it again.`;
  return new PedelecError("TOOL_ARGS_INVALID", message, { details: { tool: name, problems } });
}
