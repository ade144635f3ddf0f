import { readFileSync } from "node:fs";
import type { IncomingMessage, ServerResponse } from "node:http";
import { createRequire } from "node:module";

/** An allowlist of static files, which rules out path traversal. */
const FILES = new Map([
  ["/", { name: "index.html", type: "text/html; charset=utf-8" }],
  ["/page.js", { name: "page.js", type: "text/javascript; charset=utf-8" }],
  ["/page.css", { name: "page.css", type: "text/css; charset=utf-8" }],
  ["/icon.svg", { name: "icon.svg", type: "image/svg+xml" }],
]);

const CONTENT_SECURITY_POLICY = [
  "default-src 'none'",
  "script-src 'self'",
  "style-src 'self'",
  "img-src 'self'",
  "connect-src 'self'",
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
  "require-trusted-types-for 'script'",
].join("; ");

const fileCache = new Map<string, Buffer>();

/** Serves a dashboard file, or returns false if the request is not for one. The files contain no data. */
export function serveDashboard(request: IncomingMessage, response: ServerResponse): boolean {
  const file = FILES.get(request.url?.split("?", 1)[0] ?? "");
  if (!file || (request.method !== "GET" && request.method !== "HEAD")) return false;
  const body = fileCache.getOrInsertComputed(file.name, (name) =>
    readFileSync(createRequire(import.meta.url).resolve(`#page/${name}`)),
  );
  response.writeHead(200, {
    "content-type": file.type,
    "content-length": body.length,
    "content-security-policy": CONTENT_SECURITY_POLICY,
    "cache-control": "no-cache",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
  });
  response.end(body);
  return true;
}
