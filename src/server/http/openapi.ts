import { createRequire } from "node:module";
import { getValidatorSchema, type Schema } from "../../core/validators.ts";
import { createResponseSchemas, getSchemaReference } from "./response-schemas.ts";
import type { Route } from "./route.ts";
import { ROUTES } from "./routes.ts";

const BYTES_CONTENT = { "application/octet-stream": { schema: { type: "string", format: "binary" } } };
const STREAM_DESCRIPTION =
  "With Accept: text/event-stream, the response is stdout and stderr events whose data is a JSON string, " +
  "and then one result or error event whose data is the JSON response.";

/** The OpenAPI description of `ROUTES`. This module is loaded on the first request for it. */
export const OPENAPI_DOCUMENT: object = createDocument();

function createDocument(): object {
  const paths: Record<string, Record<string, object>> = {};
  const schemas = createResponseSchemas();
  for (const route of ROUTES) {
    paths[route.path] = { ...paths[route.path], [route.method.toLowerCase()]: createOperation(route) };
    if (typeof route.body === "function") schemas[getRequestSchemaName(route)] = route.body();
  }
  const { name, version, description } = createRequire(import.meta.url)("#package") as Record<string, string>;
  return {
    openapi: "3.1.0",
    info: { title: name, version, description },
    // Relative to the document, so that it is valid behind a proxy that adds a path prefix.
    servers: [{ url: "." }],
    security: [{ token: [] }],
    paths,
    components: { schemas, securitySchemes: { token: { type: "http", scheme: "bearer" } } },
  };
}

function createOperation(route: Route): object {
  const { operationId, summary, body, status = 200, canStream } = route;
  const requestContent = body === "bytes" ? BYTES_CONTENT : createJsonContent(getRequestSchemaName(route));
  return {
    operationId,
    summary,
    description: canStream ? STREAM_DESCRIPTION : undefined,
    parameters: createParameters(route),
    requestBody: body && { required: true, content: requestContent },
    responses: {
      [status]: { description: "Success.", content: createResponseContent(route) },
      default: { description: "A failure, identified by error.code.", content: createJsonContent("ErrorResponse") },
    },
  };
}

function createParameters({ path, query, requiredQueryNames = [], headers = {} }: Route): object[] {
  const pathNames = /\{(\w+)\}$/.exec(path)?.slice(1) ?? [];
  const querySchemas = Object.entries((query ? getValidatorSchema(query).properties : {}) as Record<string, Schema>);
  return [
    ...pathNames.map((name) => ({ name, in: "path", required: true, schema: { type: "string" } })),
    ...querySchemas.map(([name, schema]) => ({
      name,
      in: "query",
      required: requiredQueryNames.includes(name),
      schema,
    })),
    ...Object.entries(headers).map(([name, validate]) => ({
      name,
      in: "header",
      schema: getValidatorSchema(validate),
    })),
  ];
}

/** The event stream is not listed, because generated clients would then accept it in every request. */
function createResponseContent({ returns }: Route): object {
  if (returns === "bytes") return BYTES_CONTENT;
  return returns === "text" ? { "text/plain": { schema: { type: "string" } } } : createJsonContent(returns);
}

function createJsonContent(schemaName: string): object {
  return { "application/json": { schema: { $ref: getSchemaReference(schemaName) } } };
}

function getRequestSchemaName({ operationId }: Route): string {
  return `${operationId.charAt(0).toUpperCase()}${operationId.slice(1)}Request`;
}
