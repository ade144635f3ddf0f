// Pedelec's types for the subset of JSON Schema that it accepts. `defineTool` here takes any JSON Schema. They are type
// aliases, since an interface is not assignable to `JsonSchema`'s index signature.

export type JsonPrimitive = string | number | boolean | null;
export type JsonValue = JsonPrimitive | JsonValue[] | { [key: string]: JsonValue };

/** The annotations that every schema may have. */
export type ToolArgsSchemaMeta<Value extends JsonValue = JsonValue> = {
  description?: string;
  default?: Value;
  examples?: Value[];
};

type ScalarSchema<Type extends string, Value extends JsonPrimitive> = ToolArgsSchemaMeta<Value> & {
  type: Type;
  enum?: Value[];
};
type NumberRange = { minimum?: number; maximum?: number };

export type ToolArgsBooleanSchema = ScalarSchema<"boolean", boolean>;
export type ToolArgsIntegerSchema = ScalarSchema<"integer", number> & NumberRange;
export type ToolArgsNumberSchema = ScalarSchema<"number", number> & NumberRange;
export type ToolArgsStringSchema = ScalarSchema<"string", string> & {
  pattern?: string;
  minLength?: number;
  maxLength?: number;
};
export type ToolArgsArraySchema = ToolArgsSchemaMeta<JsonValue[]> & {
  type: "array";
  items: ToolArgsSchemaNode;
  uniqueItems?: boolean;
  minItems?: number;
  maxItems?: number;
};
export type ToolArgsObjectSchema = ToolArgsSchemaMeta<Record<string, JsonValue>> & {
  type: "object";
  properties?: Record<string, ToolArgsSchemaNode>;
  additionalProperties?: boolean;
  required?: string[];
};
export type ToolArgsOneOfSchema = ToolArgsSchemaMeta & { oneOf: ToolArgsSchemaNode[] };

export type ToolArgsSchemaNode =
  | ToolArgsBooleanSchema
  | ToolArgsIntegerSchema
  | ToolArgsNumberSchema
  | ToolArgsStringSchema
  | ToolArgsArraySchema
  | ToolArgsObjectSchema
  | ToolArgsOneOfSchema;

/** The root of a tool's `argsSchema`. */
export type ToolArgsSchema = ToolArgsObjectSchema;
