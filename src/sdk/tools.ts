import type { StandardSchemaV1 } from "@standard-schema/spec";
import { validateUniqueNames } from "../core/modules.ts";
import type { JsonSchema, ToolSpec, Toolset } from "../core/threads.ts";
import type { ToolCallContext as ToolCallOrigin } from "../core/tool-handler.ts";
import {
  createResultError,
  InvalidToolArgumentsError,
  TOOL_FIELD_VALIDATORS,
  TOOL_SCHEMA_NAMES,
  validateJsonSchema,
  validateToolSpec,
} from "../core/tools.ts";
import {
  createArrayValidator,
  createInvalidInputError,
  createObjectValidator,
  type Validator,
  validateFunction,
  validateObject,
} from "../core/validators.ts";
import type { PedelecEventContext } from "./event-context.ts";
import { generateRandomId } from "./random-id.ts";
import { convertToJsonSchema, isStandardSchema, parseWithSchema } from "./standard-schema.ts";

/** A handler's second argument. In a Session it is a `ToolCallContext`. */
export interface ToolContext extends ToolCallOrigin, Partial<PedelecEventContext> {
  type: "tool_call";
  /** The tool's name. */
  tool: string;
  /** Identifies this call. */
  toolRequestId: string;
  /** Aborts when the result is no longer awaited: at the timeout, or when the run or the Thread ends. */
  signal: AbortSignal;
}

/** The second argument of a Session's tool handlers. */
export type ToolCallContext = ToolContext & PedelecEventContext;

/** The union of the names of `Tools`. */
export type ToolNameOf<Tools extends readonly ToolDefinition[]> = Tools[number]["name"];

/** A tool whose handler is optional, since a Session can get one from `onTool`. */
export interface ToolDefinition<Args = unknown, Result = unknown, Name extends string = string>
  extends Pick<ToolSpec, "description"> {
  /** The name by which scripts call the tool: up to 128 letters, digits, `_`, `.` and `-`. */
  name: Name;
  /** A JSON Schema, or a Standard Schema such as zod's. Arguments that violate it are `TOOL_ARGS_INVALID`. */
  argsSchema: StandardSchemaV1<unknown, Args> | JsonSchema;
  /** A JSON Schema or a Standard Schema for the handler's result. A result that violates it is `TOOL_HANDLER_ERROR`. */
  resultSchema?: StandardSchemaV1<Result, unknown> | JsonSchema;
  /**
   * The handler's time limit in milliseconds, after which the call is `TOOL_TIMEOUT`.
   *
   * @defaultValue 60,000
   */
  timeoutMs?: number;
  /** Receives the validated arguments, with a Standard Schema's defaults and transforms applied, and returns JSON. */
  handler?(args: Args, context: ToolContext): NoInfer<Result> | Promise<NoInfer<Result>>;
}

/** A tool with an inline handler. */
export interface Tool<Args = unknown, Result = unknown, Name extends string = string>
  extends Omit<ToolDefinition<Args, Result, Name>, "handler">,
    Required<Pick<ToolDefinition<Args, Result>, "handler">> {}

// biome-ignore lint/suspicious/noExplicitAny: A JSON Schema validates the arguments but cannot type them.
type UntypedArgs = any;

const validateSchema: Validator<StandardSchemaV1 | JsonSchema> = (value, field) =>
  isStandardSchema(value) ? value : validateJsonSchema(value, field);

const validateToolFields = createObjectValidator<Omit<Tool, "handler">>({
  ...TOOL_FIELD_VALIDATORS,
  argsSchema: validateSchema,
  resultSchema: validateSchema,
});

// Validating a tool and converting its Standard Schemas can cost more than a run, so a frozen tool's results are cached.
const validatedTools = new WeakMap<object, ToolDefinition>();
const specsByTool = new WeakMap<ToolDefinition, ToolSpec>();

const validateTool: Validator<ToolDefinition> = (value, field) => {
  const cached = validatedTools.get(value as object);
  if (cached) return cached;
  const { handler, ...fields } = validateObject(value, field);
  if (handler !== undefined) validateFunction(handler, `${field}.handler`);
  const tool = { ...validateToolFields(fields, field), handler: handler as ToolDefinition["handler"] };
  specsByTool.set(tool, validateToolSpec(createToolSpec(tool), field));
  validatedTools.set(Object.freeze(tool), tool);
  if (Object.isFrozen(value)) validatedTools.set(value as object, tool);
  return tool;
};

export const validateToolDefinitions: Validator<ToolDefinition[]> = (value, field) =>
  validateUniqueNames(createArrayValidator(validateTool)(value, field), field);

/** Also requires each tool's handler. */
export const validateTools: Validator<Tool[]> = (value, field) => {
  const tools = validateToolDefinitions(value, field);
  for (const [index, { handler }] of tools.entries()) validateFunction(handler, `${field}[${index}].handler`);
  return tools as Tool[];
};

/**
 * Declares an application function that scripts and Agents may call.
 *
 * @throws {PedelecError} `INVALID_INPUT` if a field is missing, unknown or invalid.
 * @example
 * ```ts
 * const price = defineTool({
 *   name: "price",
 *   description: "Returns the price of a part, in cents.",
 *   argsSchema: z.object({ part: z.string() }),
 *   handler: ({ part }) => prices.get(part),
 * });
 * ```
 */
export function defineTool<Args = UntypedArgs, Result = unknown, const Name extends string = string>(
  tool: Tool<Args, Result, Name>,
): Tool<Args, Result, Name>;
/** Declares a tool for a Session, which gets its handler from `session.onTool`. */
export function defineTool<Args = UntypedArgs, Result = unknown, const Name extends string = string>(
  tool: ToolDefinition<Args, Result, Name>,
): ToolDefinition<Args, Result, Name>;
export function defineTool(tool: ToolDefinition): ToolDefinition {
  return validateTool(tool, "tool");
}

/** Returns the serializable part of a tool, which is sent to the Service and stored with the Thread. */
export function createToolSpec(tool: ToolDefinition): ToolSpec {
  const cached = specsByTool.get(tool);
  if (cached) return cached;
  const { handler: _, ...fields } = tool;
  const spec = { ...fields } as ToolSpec;
  for (const name of TOOL_SCHEMA_NAMES) {
    const schema = fields[name];
    if (!isStandardSchema(schema)) continue;
    spec[name] = convertToJsonSchema(schema, name === "argsSchema" ? "input" : "output");
    spec.standardSchemas = [...(spec.standardSchemas ?? []), name];
  }
  return spec;
}

/** `tools` must be validated. */
export function createToolset(tools: readonly Tool[]): Toolset {
  return {
    specs: tools.map(createToolSpec),
    handler: (name, args, signal, context) =>
      runHandler(
        tools.find((tool) => tool.name === name) as Tool,
        JSON.parse(args),
        createToolContext(name, signal, context),
      ),
  };
}

export function createToolContext(tool: string, signal: AbortSignal, origin: ToolCallOrigin): ToolContext {
  return { ...origin, type: "tool_call", tool, toolRequestId: `tool_${generateRandomId()}`, signal };
}

/** A Thread's tools are fixed, so a handler for any other tool would never be called. */
export function assertToolsDeclared(tools: readonly ToolDefinition[], declaredTools: readonly ToolSpec[]): void {
  for (const [index, tool] of tools.entries()) {
    const declared = declaredTools.find(({ name }) => name === tool.name);
    if (!declared) {
      const names = declaredTools.map(({ name }) => name).join(", ") || "none";
      throw createInvalidInputError("options.tools", `the Thread's own tools (${names})`, tool.name);
    }
    // The Service does not enforce these, so without them nothing would.
    const missing = declared.standardSchemas?.find((name) => !isStandardSchema(tool[name]));
    if (!missing) continue;
    const expected = "a Standard Schema, as when the Thread was created";
    throw createInvalidInputError(`options.tools[${index}].${missing}`, expected, tool[missing]);
  }
}

/**
 * Calls the handler between its Standard Schemas, whose refinements and transforms exist only in this process.
 * Resolves to the result's JSON text, or "" for `undefined`, and rejects only with an `Error`.
 */
export async function runHandler(tool: Tool, args: unknown, context: ToolContext): Promise<string> {
  const { argsSchema, resultSchema } = tool;
  try {
    const input = isStandardSchema(argsSchema)
      ? await parseWithSchema(argsSchema, args, "args", (problems) => new InvalidToolArgumentsError(problems))
      : args;
    // An asynchronous refinement may have outlasted the timeout.
    context.signal.throwIfAborted();
    const result = await tool.handler(input, context);
    const json = JSON.stringify(
      isStandardSchema(resultSchema)
        ? await parseWithSchema(resultSchema, result, "result", createResultError)
        : result,
    );
    return json ?? "";
  } catch (cause) {
    throw cause instanceof Error
      ? cause
      : new Error(typeof cause === "string" ? cause : JSON.stringify(cause), { cause });
  }
}
