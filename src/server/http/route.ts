import type { IncomingMessage, ServerResponse } from "node:http";
import type { Schema, Validator } from "../../core/validators.ts";
import type { AuthorizedService } from "../../service/auth/authorized-service.ts";
import type { ResponseSchemaName } from "./response-schemas.ts";

/** An authenticated request. */
export interface RouteContext {
  service: AuthorizedService;
  request: IncomingMessage;
  response: ServerResponse;
  /** The decoded value of the parameter that ends the route's path, or "". */
  pathParameter: string;
  /** Fires when the client disconnects, or its token expires or is revoked. */
  signal: AbortSignal;
}

/** One operation. The router dispatches by this definition, and the OpenAPI document is generated from it. */
export interface Route {
  method: "GET" | "POST" | "PUT" | "DELETE";
  /** It may end in one `{parameter}`, whose value may contain slashes. */
  path: string;
  operationId: string;
  summary: string;
  /** The object validator that `serve` applies to the query string. */
  query?: Validator<unknown>;
  requiredQueryNames?: readonly string[];
  /** The validators of optional request headers, by name. */
  headers?: Record<string, Validator<unknown>>;
  /** Raw bytes, or a JSON body that has the returned schema. */
  body?: "bytes" | (() => Schema);
  /** The response to a successful request: raw bytes, plain text, or JSON of the named schema. */
  returns: "bytes" | "text" | ResponseSchemaName;
  /** Default 200. */
  status?: number;
  /** Whether it sends server-sent events to a client that accepts them. */
  canStream?: boolean;
  serve(context: RouteContext): Promise<void> | void;
}
