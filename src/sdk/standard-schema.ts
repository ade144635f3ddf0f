import type { StandardJSONSchemaV1, StandardSchemaV1 } from "@standard-schema/spec";
import type { JsonSchema } from "../core/threads.ts";

/** Makes each library omit a constraint that JSON Schema cannot express, instead of throwing. */
const LOSSY_CONVERSION_OPTIONS: Record<string, Record<string, unknown>> = {
  arktype: { fallback: (context: { base: unknown }) => context.base },
  valibot: { errorMode: "ignore" },
  zod: { unrepresentable: "any" },
};

/** ArkType's schemas are functions. */
export function isStandardSchema(value: unknown): value is StandardSchemaV1 {
  return typeof (value as Partial<StandardSchemaV1> | null | undefined)?.["~standard"]?.validate === "function";
}

/** Describes one side of `schema` to the Agent. If its library cannot, the description is `{}`: any JSON value. */
export function convertToJsonSchema(schema: StandardSchemaV1, side: "input" | "output"): JsonSchema {
  const { vendor, jsonSchema } = schema["~standard"] as StandardSchemaV1.Props & Partial<StandardJSONSchemaV1.Props>;
  try {
    return jsonSchema?.[side]({ target: "draft-2020-12", libraryOptions: LOSSY_CONVERSION_OPTIONS[vendor] }) ?? {};
  } catch {
    // The specification lets a converter throw for a type that it cannot express. Validation does not depend on it.
    return {};
  }
}

/** Resolves to the schema's output, with defaults and transforms applied, or rejects with `createError`'s result. */
export async function parseWithSchema(
  schema: StandardSchemaV1,
  value: unknown,
  rootName: string,
  createError: (problems: string[]) => Error,
): Promise<unknown> {
  const result = await schema["~standard"].validate(value);
  if (!result.issues) return result.value;
  // `Array.from`, since ArkType's lists are subclasses of `Array` on which `map` is not safe.
  throw createError(
    Array.from(result.issues, ({ path = [], message }) => {
      const keys = Array.from(path, (segment) => String(typeof segment === "object" ? segment.key : segment));
      return `${[rootName, ...keys].join("/")}: ${message}`;
    }),
  );
}
