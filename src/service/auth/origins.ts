import type { IncomingHttpHeaders } from "node:http";
import { isIP } from "node:net";
import { PedelecError } from "../../core/errors.ts";
import { isLoopback } from "../../core/host-patterns.ts";
import { createInvalidInputError } from "../../core/validators.ts";

/** Rejects cross-origin requests and DNS rebinding. */
export class OriginPolicy {
  readonly #allowedOrigins: Set<string>;
  /** `undefined` unless the service listens on loopback, because it cannot know its public hostnames. */
  readonly #allowedHostnames: Set<string> | undefined;

  constructor(host: string, allowOrigins: readonly string[]) {
    const urls = allowOrigins.map(parseOrigin);
    this.#allowedOrigins = new Set(urls.map(formatOrigin));
    this.#allowedHostnames = isLoopback(host)
      ? new Set(["localhost", ...urls.map(({ hostname }) => hostname)])
      : undefined;
  }

  assertAllowed({ host = "", origin }: IncomingHttpHeaders): void {
    const requestHostname = host
      .toLowerCase()
      .replace(/:\d*$/, "")
      .replace(/^\[(.*)\]$/, "$1");
    if (this.#allowedHostnames && !this.#allowedHostnames.has(requestHostname) && !isIP(requestHostname))
      throw createHeaderError("Host", host);
    if (origin === undefined || this.#allowedOrigins.has(origin)) return;
    if (origin !== `http://${host}` && origin !== `https://${host}`) throw createHeaderError("Origin", origin);
  }
}

function createHeaderError(header: string, value: string): PedelecError {
  const problem = `The service does not accept the ${header} ${JSON.stringify(value.slice(0, 200))}.`;
  return new PedelecError("UNAUTHORIZED", `${problem} Name it with --allow-origin.`, { details: { header } });
}

function parseOrigin(text: string): URL {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url?.host && !url.host.includes("*") && url.pathname.length <= 1) return url;
  throw createInvalidInputError("allowOrigin", 'an origin such as "http://localhost:5173"', text);
}

/** `URL.origin` is "null" for the schemes of extensions and desktop shells. */
function formatOrigin({ protocol, host }: URL): string {
  return `${protocol}//${host}`;
}
