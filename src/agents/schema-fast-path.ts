import type { JsonSchema } from "../core/threads.ts";

/** These bound the work on the event loop. */
const MAX_JSON_LENGTH = 16_384;
const MAX_STEP_COUNT = 1000;
const ANNOTATIONS = new Set(["$schema", "$comment", "title", "description", "default", "examples", "deprecated"]);

/**
 * Returns true only if `json` matches `schema`, which saves the round trip to a validator's process. False means
 * undecided: the value is large or invalid, or the schema has a keyword that this does not implement.
 */
export function isProvablyValid(schema: JsonSchema, json: string): boolean {
  return json !== "" && json.length <= MAX_JSON_LENGTH && new BoundedMatcher().matchSchema(schema, JSON.parse(json));
}

class BoundedMatcher {
  #stepCount = 0;

  matchSchema(schema: unknown, value: unknown): boolean {
    if (!this.#countSteps(1)) return false;
    if (!isObject(schema)) return schema === true;
    for (const keyword in schema) {
      if (!ANNOTATIONS.has(keyword) && !this.#matchKeyword(schema, keyword, value)) return false;
    }
    return true;
  }

  #matchKeyword(schema: JsonSchema, keyword: string, value: unknown): boolean {
    const operand = schema[keyword];
    const list = Array.isArray(operand) ? operand : [operand];
    if (!this.#countSteps(list.length)) return false;
    const bound = operand as number;
    switch (keyword) {
      case "type":
        return list.includes(getTypeName(value)) || (Number.isInteger(value) && list.includes("integer"));
      case "const":
        return operand === value;
      case "enum":
        return list.includes(value);
      case "anyOf":
        return list.some((member) => this.matchSchema(member, value));
      case "minimum":
        return typeof value !== "number" || value >= bound;
      case "maximum":
        return typeof value !== "number" || value <= bound;
      case "minLength":
        // Lengths count code points, each of which is one or two code units.
        return typeof value !== "string" || Math.ceil(value.length / 2) >= bound;
      case "maxLength":
        return typeof value !== "string" || value.length <= bound;
      case "minItems":
        return !Array.isArray(value) || value.length >= bound;
      case "maxItems":
        return !Array.isArray(value) || value.length <= bound;
      case "items":
        return !Array.isArray(value) || value.every((item) => this.matchSchema(operand, item));
      case "required":
        return !isObject(value) || list.every((name) => Object.hasOwn(value, name));
      case "properties":
        return !isObject(value) || this.#matchProperties(schema, value);
      case "additionalProperties":
        return !isObject(value) || "properties" in schema || this.#matchProperties(schema, value);
      default:
        return false;
    }
  }

  #matchProperties({ properties, additionalProperties = true }: JsonSchema, value: JsonSchema): boolean {
    return Object.keys(value).every((name) => {
      // Ajv never counts `__proto__` as declared.
      const isDeclared = name !== "__proto__" && isObject(properties) && Object.hasOwn(properties, name);
      return this.matchSchema(isDeclared ? properties[name] : additionalProperties, value[name]);
    });
  }

  /** Returns false once the limit is exceeded. */
  #countSteps(count: number): boolean {
    this.#stepCount += count;
    return this.#stepCount <= MAX_STEP_COUNT;
  }
}

function getTypeName(value: unknown): string {
  if (value === null) return "null";
  return Array.isArray(value) ? "array" : typeof value;
}

function isObject(value: unknown): value is JsonSchema {
  return getTypeName(value) === "object";
}
