import { existsSync } from "node:fs";
import { type IncomingHttpHeaders, type RequestOptions, request } from "node:http";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { expect, onTestFinished } from "vitest";
import { Pedelec } from "../../../src/index.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { startTestServer } from "../../support/served.ts";

export interface Target {
  url: string;
  token?: string;
}

/** Sends a GET, or a POST if there is a `body`. `fetch` would not allow setting Host and Upgrade. */
export function sendRequest({ url, token }: Target, path: string, body?: unknown, options: RequestOptions = {}) {
  const headers = { ...(token && { authorization: `Bearer ${token}` }), ...options.headers };
  const method = body === undefined ? "GET" : "POST";
  return new Promise<{ status: number; headers: IncomingHttpHeaders; body? }>((resolve, reject) => {
    const outgoing = request(url + path, { method, ...options, headers }, async (response) => {
      const { statusCode: status, headers } = response;
      const content = await text(response);
      resolve({ status, headers, body: headers["content-type"]?.includes("json") ? JSON.parse(content) : content });
    });
    outgoing.on("upgrade", ({ statusCode: status, headers }, socket) => {
      socket.destroy();
      resolve({ status, headers });
    });
    outgoing.on("error", reject);
    outgoing.end(typeof body === "object" && !Buffer.isBuffer(body) ? JSON.stringify(body) : body);
  });
}

export const createErrorResponse = (status: number, code: string) => ({ status, body: { ok: false, error: { code } } });

/** A server whose one root holds the Workspaces `a` and `b`. */
export async function startTenantServer(options = {}, settings = {}) {
  const root = createTempDirectory({ "a/name.txt": "a", "b/name.txt": "b" });
  return { ...(await startTestServer(options, { workspaceRoots: [root], ...settings })), root };
}

export function createClient({ url, token }: Target, options = {}) {
  const client = new Pedelec({ url, token, ...options });
  onTestFinished(() => client.close({ drainMs: 0 }));
  return client;
}

export const READ_NAME = 'console.log(Deno.readTextFileSync("name.txt"))';

/** Makes the file `started`, and ends once there is a file `go`. */
export const BLOCKING_SCRIPT = `Deno.writeTextFileSync("started", "");
while (![...Deno.readDirSync(".")].some(({ name }) => name === "go")) await new Promise((on) => setTimeout(on, 10));
console.log("finished");`;

export const waitUntilStarted = (...directory: string[]) =>
  expect.poll(() => existsSync(join(...directory, "started"))).toBe(true);
