import type { JsonSchema } from "./threads.ts";

/** A schema that is nested deeper, or that follows this many others, is typed `any`. This bounds the work. */
const MAX_DEPTH = 16;
const MAX_SCHEMA_COUNT = 20_000;
const IDENTIFIER = /^[A-Za-z_$][\w$]*$/;
const OBJECT_KEYWORDS = ["properties", "required", "additionalProperties", "patternProperties"];

interface Position {
  /** The schema from which a `$ref`'s JSON Pointer starts. */
  root: JsonSchema;
  depth: number;
  indent: string;
}

interface Alias {
  name: string;
  root: JsonSchema;
}

/**
 * Translates JSON Schemas to TypeScript types. It ignores a keyword that no type expresses, such as `pattern` or `not`,
 * and a malformed one, so it never throws.
 */
export class SchemaTypePrinter {
  /** By the target of a `$ref`. */
  readonly #aliases = new Map<JsonSchema, Alias>();
  #schemaCount = 0;

  printType(schema: JsonSchema, indent: string): string {
    return this.#printSchema(schema, { root: schema, depth: 0, indent });
  }

  /** Declares the aliases that the printed types refer to. */
  printAliases(): string {
    let text = "";
    // The iterator also visits the aliases that printing adds.
    for (const [schema, { name, root }] of this.#aliases) {
      text += `export type ${name} = ${this.#printSchema(schema, { root, depth: 0, indent: "" })};\n`;
    }
    return text;
  }

  #printSchema(schema: unknown, parent: Position): string {
    if (schema === false) return "never";
    if (!isObject(schema) || parent.depth >= MAX_DEPTH || ++this.#schemaCount > MAX_SCHEMA_COUNT) return "any";
    const position = { root: getRoot(schema, parent.root), depth: parent.depth + 1, indent: parent.indent };
    const printAll = (schemas: unknown): string[] => toArray(schemas).map((item) => this.#printSchema(item, position));
    const type = printIntersection([
      this.#printOwnType(schema, position),
      this.#printReference(schema.$ref, position.root),
      ...printAll(schema.allOf),
      ...[schema.anyOf, schema.oneOf].filter(Array.isArray).map((members) => printUnion(printAll(members))),
    ]);
    return schema.nullable === true ? printUnion([type, "null"]) : type;
  }

  #printOwnType(schema: JsonSchema, position: Position): string {
    if (schema.const !== undefined) return JSON.stringify(schema.const);
    if (Array.isArray(schema.enum)) return printUnion(schema.enum.map((value) => JSON.stringify(value)));
    const typeNames = new Set([schema.type ?? inferTypeName(schema)].flat());
    return printUnion(
      Array.from(typeNames, (name) => {
        if (name === "object") return this.#printObject(schema, position);
        if (name === "array") return this.#printArray(schema, position);
        if (name === "integer") return "number";
        return name === "string" || name === "number" || name === "boolean" || name === "null" ? name : "any";
      }),
    );
  }

  /** Without `additionalProperties` there is no index signature, so that a misspelled property is a type error. */
  #printObject(schema: JsonSchema, position: Position): string {
    const { additionalProperties, patternProperties } = schema;
    const properties = isObject(schema.properties) ? schema.properties : {};
    const requiredNames = new Set(toArray(schema.required).filter((name) => typeof name === "string"));
    const names = new Set([...Object.keys(properties), ...requiredNames]);
    if (names.size === 0) {
      return `Record<string, ${patternProperties ? "any" : this.#printSchema(additionalProperties, position)}>`;
    }
    const indent = `${position.indent}  `;
    const members = Array.from(names, (name) => {
      const property = Object.hasOwn(properties, name) ? properties[name] : true;
      const comment = printComment(isObject(property) ? property.description : undefined, indent);
      const type = this.#printSchema(property, { ...position, indent });
      return `${comment}${indent}${printPropertyName(name)}${requiredNames.has(name) ? "" : "?"}: ${type};\n`;
    });
    // TypeScript applies an index signature to the named properties too, so it cannot be narrower.
    if (additionalProperties || patternProperties) members.push(`${indent}[key: string]: any;\n`);
    return `{\n${members.join("")}${position.indent}}`;
  }

  #printArray({ prefixItems, items, additionalItems, minItems }: JsonSchema, position: Position): string {
    // Before draft 2020-12, a tuple's elements are in `items`.
    const [elements, rest] = Array.isArray(items) ? [items, additionalItems] : [toArray(prefixItems), items];
    const restType = `Array<${this.#printSchema(rest, position)}>`;
    if (elements.length === 0) return restType;
    const requiredCount = typeof minItems === "number" ? minItems : 0;
    const types = elements.map((element, index) => {
      const type = this.#printSchema(element, position);
      return index < requiredCount ? type : `(${type})?`;
    });
    return `[${[...types, ...(rest === false ? [] : [`...${restType}`])].join(", ")}]`;
  }

  /** Only a JSON Pointer is resolved. */
  #printReference(reference: unknown, baseRoot: JsonSchema): string {
    const keys = parsePointer(reference);
    if (!keys) return "any";
    let root = baseRoot;
    let target: unknown = root;
    for (const key of keys) {
      if (typeof target !== "object" || target === null || !Object.hasOwn(target, key)) return "any";
      target = (target as JsonSchema)[key];
      if (isObject(target)) root = getRoot(target, root);
    }
    if (!isObject(target)) return target === false ? "never" : "any";
    const stem = keys.at(-1)?.match(/[A-Za-z]\w{0,40}/)?.[0] ?? "Schema";
    // The number makes the name unique, and distinct from every keyword and global type.
    const alias = this.#aliases.get(target) ?? { name: `${stem}_${this.#aliases.size + 1}`, root };
    this.#aliases.set(target, alias);
    return alias.name;
  }
}

export function printPropertyName(name: string): string {
  return IDENTIFIER.test(name) ? name : JSON.stringify(name);
}

/** Returns a doc comment and its newline, or "" if `text` is not a string. */
export function printComment(text: unknown, indent: string): string {
  if (typeof text !== "string" || text.trim() === "") return "";
  const lines = text.trim().replaceAll("*/", "*\\/").split(/\r?\n/);
  return `${indent}/** ${lines.join(`\n${indent} * `)} */\n`;
}

function printUnion(types: string[]): string {
  return types.includes("any") ? "any" : [...new Set(types)].join(" | ") || "never";
}

function printIntersection(types: string[]): string {
  const operands = types.filter((type) => type !== "any");
  return operands.length > 1 ? operands.map((type) => `(${type})`).join(" & ") : (operands[0] ?? "any");
}

function inferTypeName(schema: JsonSchema): string | undefined {
  if (OBJECT_KEYWORDS.some((keyword) => keyword in schema)) return "object";
  return "items" in schema || "prefixItems" in schema ? "array" : undefined;
}

/** A schema with an `$id` of its own is the root for the references inside it. */
function getRoot(schema: JsonSchema, parentRoot: JsonSchema): JsonSchema {
  return typeof schema.$id === "string" && !schema.$id.startsWith("#") ? schema : parentRoot;
}

export function parsePointer(reference: unknown): string[] | undefined {
  if (typeof reference !== "string" || (reference !== "#" && !reference.startsWith("#/"))) return undefined;
  try {
    const [, ...segments] = decodeURIComponent(reference).split("/");
    return segments.map((segment) => segment.replaceAll("~1", "/").replaceAll("~0", "~"));
  } catch {
    // A malformed percent-encoding.
    return undefined;
  }
}

function isObject(value: unknown): value is JsonSchema {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

function toArray(value: unknown): unknown[] {
  return Array.isArray(value) ? value : [];
}
