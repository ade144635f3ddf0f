import { PedelecError } from "./errors.ts";
import { MAX_DELAY_MS, MAX_SESSION_BYTES } from "./limits.ts";
import { validateUniqueNames } from "./modules.ts";
import type { JsonSchema, ToolSchemaName, ToolSpec } from "./threads.ts";
import {
  createArrayValidator,
  createEnumValidator,
  createIntegerValidator,
  createInvalidInputError,
  createObjectValidator,
  type FieldValidators,
  getUtf8Length,
  type Validator,
  validateNonBlankString,
  validateObject,
  validateSize,
} from "./validators.ts";

export const DEFAULT_TOOL_TIMEOUT_MS = 60_000;

export const TOOL_SCHEMA_NAMES: readonly ToolSchemaName[] = ["argsSchema", "resultSchema"];

/** Valid both as a command-line argument and as an MCP tool name. */
export const TOOL_NAME_PATTERN: RegExp = /^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$/;

/** Thrown by a `ThreadClient` whose own schema rejected the arguments, before it called the handler. */
export class InvalidToolArgumentsError extends Error {
  readonly problems: readonly string[];

  constructor(problems: readonly string[]) {
    super(problems.join("; "));
    this.problems = problems;
  }
}

/** The maximum length of a handler's error message. */
export const MAX_TOOL_FAILURE_LENGTH = 65_536;
const MAX_PROBLEMS = 50;
const MAX_PROBLEM_LENGTH = 2000;

export function truncateProblems(problems: readonly string[]): string[] {
  return problems.slice(0, MAX_PROBLEMS).map((problem) => problem.slice(0, MAX_PROBLEM_LENGTH));
}

export function createResultError(problems: readonly string[]): Error {
  return new Error(`its result does not match its resultSchema: ${problems.join("; ")}`);
}

export function isToolName(value: unknown): value is string {
  return typeof value === "string" && TOOL_NAME_PATTERN.test(value);
}

const validateToolName: Validator<string> = (value, field) => {
  if (isToolName(value)) return value;
  const expected = 'a name such as "get_user", of up to 128 letters, digits, "_", "." and "-"';
  throw createInvalidInputError(field, expected, value);
};

/** Returns a copy, as it will be stored. */
export const validateJsonSchema: Validator<JsonSchema> = (value, field) => {
  validateObject(value, field);
  try {
    return JSON.parse(JSON.stringify(value, rejectNonJsonValue));
  } catch (error) {
    const reason = (error as Error).message.split("\n")[0];
    throw createInvalidInputError(field, `a Standard Schema, or a JSON Schema of plain JSON (${reason})`, value);
  }
};

/** A nested zod schema or a `RegExp` would be serialized as a schema that means something else. */
function rejectNonJsonValue(this: Record<string, unknown>, key: string, serialized: unknown): unknown {
  const value = this[key];
  const prototype = typeof value === "object" && value !== null ? Object.getPrototypeOf(value) : null;
  // Compares no prototype with `Object.prototype`, since the value may be from another realm.
  const isInstance = prototype !== null && Object.getPrototypeOf(prototype) !== null;
  const isDate = typeof serialized === "string";
  if (typeof value !== "function" && (!isInstance || isDate || Array.isArray(value))) return serialized;
  throw new Error(`${key === "" ? "it" : JSON.stringify(key)} is a function or a class instance`);
}

/** The fields that the application writes. */
export const TOOL_FIELD_VALIDATORS: FieldValidators<Omit<ToolSpec, "standardSchemas" | "providedByService">> = {
  name: validateToolName,
  description: validateNonBlankString,
  argsSchema: validateJsonSchema,
  resultSchema: validateJsonSchema,
  timeoutMs: createIntegerValidator(1, MAX_DELAY_MS),
};

const validateToolFields = createObjectValidator<Partial<Omit<ToolSpec, "providedByService">>>({
  ...TOOL_FIELD_VALIDATORS,
  standardSchemas: createArrayValidator(createEnumValidator(TOOL_SCHEMA_NAMES)),
});

export const validateToolSpec: Validator<ToolSpec> = (value, field) => {
  const { name, description, argsSchema, ...optionalFields } = validateToolFields(value, field);
  return {
    name: validateToolName(name, `${field}.name`),
    description: validateNonBlankString(description, `${field}.description`),
    argsSchema: validateObject(argsSchema, `${field}.argsSchema`),
    ...optionalFields,
  };
};

export const validateToolSpecs: Validator<ToolSpec[]> = (value, field) => {
  let byteCount = 0;
  const validateSpec: Validator<ToolSpec> = (item, itemField) => {
    const spec = validateToolSpec(item, itemField);
    byteCount += getUtf8Length(JSON.stringify(spec));
    validateSize(byteCount, MAX_SESSION_BYTES, field);
    return spec;
  };
  return validateUniqueNames(createArrayValidator(validateSpec)(value, field), field);
};

/** For a run that has `tools`, but no caller to run their handlers. */
export function createMissingHandlersError(): PedelecError {
  const message =
    "options.tools needs handlers, which run in the caller's process. Only the SDK's run and call take it: not HTTP, and not pedelec batch.";
  return new PedelecError("INVALID_INPUT", message, { details: { field: "options.tools" } });
}
