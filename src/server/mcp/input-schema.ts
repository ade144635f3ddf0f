import type { Tool } from "@modelcontextprotocol/server";
import { parsePointer } from "../../core/schema-types.ts";
import type { JsonSchema } from "../../core/threads.ts";

const OBJECT_KEYWORDS = ["properties", "required", "additionalProperties", "patternProperties", "propertyNames"];
/** The keywords that describe a value of another type, or particular values. */
const VALUE_KEYWORDS = [
  ...["const", "enum", "not", "items", "prefixItems", "contains", "minItems", "maxItems", "uniqueItems"],
  ...["pattern", "format", "minLength", "maxLength", "multipleOf"],
  ...["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"],
];
/** Bounds the work on cyclic or branching references. Past it the schema is wrapped, which is always callable. */
const MAX_VISITED_SCHEMAS = 1000;

/** MCP's arguments are always an object, so the arguments of a schema that describes other values go in `value`. */
export function needsValueWrapper(root: JsonSchema): boolean {
  let visitedCount = 0;
  const describesObjects = (value: unknown): boolean => {
    if (typeof value !== "object" || value === null || ++visitedCount > MAX_VISITED_SCHEMAS) return false;
    const schema = value as JsonSchema;
    const { type, $ref, allOf, anyOf, oneOf } = schema;
    if (type !== undefined) return type === "object";
    const alternatives = anyOf ?? oneOf;
    const hasKeyword = (keyword: string): boolean => keyword in schema;
    if (OBJECT_KEYWORDS.some(hasKeyword)) return true;
    if (typeof $ref === "string")
      return describesObjects(parsePointer($ref)?.reduce<unknown>((parent, key) => Object(parent)[key], root));
    if (Array.isArray(alternatives)) return alternatives.every(describesObjects);
    if (Array.isArray(allOf)) return allOf.some(describesObjects);
    // A root without constraints is that of a tool without arguments, or of a Standard Schema without a description.
    return schema === root && !VALUE_KEYWORDS.some(hasKeyword);
  };
  return !describesObjects(root);
}

/** Returns the schema that `tools/list` gives for `argsSchema`. */
export function createInputSchema(argsSchema: JsonSchema): Tool["inputSchema"] {
  // A server must validate the HTTP headers that this annotation asks for, and this one reads only the body.
  const json = JSON.stringify(argsSchema, (key, value) =>
    key === "x-mcp-header" && typeof value === "string" ? undefined : value,
  );
  const schema = JSON.parse(json) as JsonSchema;
  // With an id of its own, a nested schema's references still start at its root.
  if (needsValueWrapper(schema))
    return { type: "object", properties: { value: { $id: "urn:pedelec:value", ...schema } }, required: ["value"] };
  // The SDK's client refuses the whole list if one property's schema is `true` or `false`.
  const properties = Object.fromEntries(
    Object.entries(schema.properties ?? {}).map(([key, property]) => [
      key,
      property === true ? {} : property || { not: {} },
    ]),
  );
  return { ...schema, properties, type: "object" };
}
