import { printComment, printPropertyName, SchemaTypePrinter } from "./schema-types.ts";
import type { JsonSchema, ToolSpec } from "./threads.ts";

/** The specifier of the module through which scripts call tools. */
export const TOOLS_MODULE_NAME = "pedelec:tools";

const INDENT = "  ";
const CALL_TOOL_DECLARATION =
  "export declare function callTool<Result = any>(name: string, args?: unknown): Promise<Result>;\n";
/** The keywords with which a schema can reject `{}`, other than `type` and `required`. */
const CONSTRAINING_KEYWORDS = ["$ref", "allOf", "anyOf", "oneOf", "const", "enum", "minProperties"];

/** Returns the `index.d.ts` of `pedelec:tools` for a run that has `tools`. */
export function printToolDeclarations(tools: readonly ToolSpec[]): string {
  const printer = new SchemaTypePrinter();
  const members = tools.map(({ name, description, argsSchema, resultSchema = {} }) => {
    const parameter = `args${acceptsOmittedArguments(argsSchema) ? "?" : ""}: ${printer.printType(argsSchema, INDENT)}`;
    const type = `(${parameter}) => Promise<${printer.printType(resultSchema, INDENT)}>`;
    return `${printComment(description, INDENT)}${INDENT}${printPropertyName(name)}: ${type};\n`;
  });
  return `export declare const tools: {\n${members.join("")}};\n${printer.printAliases()}${CALL_TOOL_DECLARATION}`;
}

/** Omitted arguments default to `{}`. */
function acceptsOmittedArguments(schema: JsonSchema): boolean {
  const { type = "object", required } = schema;
  if (type !== "object" || (Array.isArray(required) && required.length > 0)) return false;
  return !CONSTRAINING_KEYWORDS.some((keyword) => keyword in schema);
}
