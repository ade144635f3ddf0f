import type { IncomingMessage } from "node:http";
import { createInvalidInputError, getValidatorSchema, type Schema, type Validator } from "../../core/validators.ts";

const BOOLEANS_BY_TEXT = new Map([
  ["", true],
  ["true", true],
  ["1", true],
  ["false", false],
  ["0", false],
]);

export function getRequestPath({ url = "" }: IncomingMessage): string {
  return url.split("?", 1)[0] as string;
}

export function getSearchParameters(request: IncomingMessage): URLSearchParams {
  return new URLSearchParams(request.url?.slice(getRequestPath(request).length));
}

/** Converts each query parameter to the type in the schema of `validate`, and validates the resulting object. */
export function parseQuery<Query>(request: IncomingMessage, validate: Validator<Query>): Query {
  const properties = getValidatorSchema(validate).properties as Record<string, Schema | undefined>;
  const query: Record<string, unknown> = Object.create(null);
  for (const [name, text] of getSearchParameters(request)) {
    if (name in query) throw createInvalidInputError("query", "each parameter once", name);
    query[name] = convertParameter(text, properties[name]?.type);
  }
  return validate(query, "query");
}

/** Text that is not of `type` is returned unchanged, for validation to reject. */
function convertParameter(text: string, type: unknown): unknown {
  if (type === "boolean") return BOOLEANS_BY_TEXT.get(text) ?? text;
  return type === "integer" && /^-?\d+$/.test(text) ? Number(text) : text;
}
