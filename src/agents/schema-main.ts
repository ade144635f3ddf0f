// The entry point of a schema validator's process.
import { MAX_TOOL_FAILURE_LENGTH, truncateProblems } from "../core/tools.ts";
import { serveTasks } from "../subprocess/child.ts";
import { compileJsonSchema } from "./json-schema.ts";

export interface SchemaTask {
  /** JSON text. */
  schema: string;
  /** JSON text, or "" for `undefined`. Without it, the schema is only compiled. */
  value?: string;
  rootName: string;
}

/** `error` says why the schema does not compile, or why its validator threw. */
export type SchemaVerdict = { problems: string[] } | { error: string };

function runSchemaTask({ schema, value, rootName }: SchemaTask): SchemaVerdict {
  try {
    const validate = compileJsonSchema(JSON.parse(schema));
    const problems = value === undefined ? [] : validate(value === "" ? undefined : JSON.parse(value), rootName);
    return { problems: truncateProblems(problems) };
  } catch (error) {
    return { error: (error as Error).message.slice(0, MAX_TOOL_FAILURE_LENGTH) };
  }
}

serveTasks(runSchemaTask, () => compileJsonSchema({}));
