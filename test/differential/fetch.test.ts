import { hash } from "node:crypto";
import { readFileSync } from "node:fs";
import type { IncomingMessage, ServerResponse } from "node:http";
import { buffer } from "node:stream/consumers";
import { brotliCompressSync, gzipSync } from "node:zlib";
import { execa } from "execa";
import { expect, test } from "vitest";
import { getDenoPath } from "../../src/workers/process/deno-binary.ts";
import { DENO_ENV } from "../../src/workers/process/environment.ts";
import { STANDALONE_FLAGS } from "../../src/workers/process/launch.ts";
import { startLoopbackServer } from "../support/http-server.ts";
import { createPoolFixture } from "../unit/workers/fixture.ts";

const script = readFileSync(new URL("fetch-script.js", import.meta.url), "utf8");

async function handleRequest(request: IncomingMessage, response: ServerResponse): Promise<unknown> {
  const { pathname, searchParams } = new URL(request.url as string, "http://server.test");
  const body = await buffer(request).catch(() => Buffer.alloc(0));
  const { connection: _connection, ...headers } = request.headers;
  const status = Number(searchParams.get("status"));
  const encoding = searchParams.get("as") as string;
  response.sendDate = false;
  switch (pathname) {
    case "/echo":
      return response.end([request.method, request.url, Object.entries(headers).sort(), hash("sha1", body)].join(" "));
    case "/form": {
      const form = await new Response(body, { headers: headers as Record<string, string> }).formData();
      return response.end(
        `${await (form.get("file") as File).text()} ${headers["content-length"] === `${body.length}`}`,
      );
    }
    case "/status":
      return response.writeHead(status, "Custom", { "Set-Cookie": ["a=1", "b=2"], "X-Text": "é" }).end("body");
    case "/encoded":
      return response
        .setHeader("content-encoding", encoding)
        .end((encoding === "br" ? brotliCompressSync : gzipSync)("ab"));
    case "/redirect":
      return response.writeHead(status, { location: searchParams.get("to") as string }).end("moved");
    case "/loop":
      return response.writeHead(302, { location: "/loop" }).end();
    case "/disconnect":
      return response.destroy();
    case "/truncated":
      return response.write("a", () => response.destroy());
    case "/endless":
      return response.write("a");
  }
}

test.each([
  ["the main thread", script],
  [
    "a Web Worker",
    `const source = ${JSON.stringify(script)}.replace("= Deno.args", "= " + JSON.stringify(Deno.args));
    new Worker(URL.createObjectURL(new Blob([source, "close()"], { type: "text/javascript" })), { type: "module" });`,
  ],
])("fetch on %s behaves as Deno's does", async (_thread, source) => {
  const servers = [await startLoopbackServer(handleRequest), await startLoopbackServer(handleRequest)];
  const allowNet = servers.map(({ host }) => host);
  const args = servers.map(({ origin }) => origin);
  const expected = await execa(getDenoPath(), ["run", ...STANDALONE_FLAGS, `--allow-net=${allowNet}`, "-", ...args], {
    input: source,
    env: DENO_ENV,
    extendEnv: false,
  });
  const actual = await createPoolFixture().run({ script: source, args, allowNet });
  expect(actual.stderr).toBe("");
  expect(actual.stdout.trimEnd().split("\n")).toEqual(expected.stdout.split("\n"));
});
