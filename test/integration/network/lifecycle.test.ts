import { once } from "node:events";
import type { IncomingMessage, ServerResponse } from "node:http";
import { Readable } from "node:stream";
import { brotliCompressSync, gzipSync } from "node:zlib";
import { describe, expect, test, vi } from "vitest";
import { MAX_OPEN_EXCHANGES, RESPONSE_WINDOW_BYTES } from "../../../src/workers/fetch-wire.ts";
import { startLoopbackServer } from "../../support/http-server.ts";
import { HAS_CHECKPOINTS } from "../../unit/workers/fixture.ts";
import { createFetchFixture } from "./fixture.ts";

const LARGE_BODY = Buffer.alloc(2 ** 20, "a");

/** `/endless` sends data for as long as it is read, `/hang` never responds, and other paths are echoed. */
async function startServer() {
  const state = { openCount: 0, maxOpenCount: 0, sentMb: 0 };
  const server = await startLoopbackServer((request: IncomingMessage, response: ServerResponse) => {
    state.maxOpenCount = Math.max(state.maxOpenCount, ++state.openCount);
    response.on("close", () => state.openCount--);
    if (request.url === "/endless") {
      new Readable({
        read() {
          this.push(LARGE_BODY);
          state.sentMb++;
        },
      }).pipe(response);
    } else if (request.url === "/duplex") request.pipe(response);
    else if (request.url !== "/hang") response.end(request.url === "/large" ? LARGE_BODY : request.url);
  });
  return { ...server, state };
}

describe.each(["on", "off", "verify"] as const)("with checkpoints %s", (checkpoint) => {
  test("requests end with their run, and the next run gets its own responses", async () => {
    const { host, origin, state } = await startServer();
    const { run, evaluate, pool } = createFetchFixture({ allowNet: [host] }, { checkpoint });
    const abandoningScripts = [
      `await fetch("${origin}/endless");`,
      `fetch("${origin}/hang"); await (await fetch("${origin}/endless")).body.getReader().read(); Deno.exit();`,
      `fetch("${origin}/large"); throw new Error("failed");`,
    ];
    for (const [index, script] of abandoningScripts.entries()) {
      await run({ script, allowNet: [host] });
      expect(await evaluate(`return await getText("${origin}/${index}")`)).toBe(`/${index}`);
      await vi.waitFor(() => expect(state.openCount).toBe(0), 10_000);
    }
    if (HAS_CHECKPOINTS && checkpoint !== "off") expect(pool.getStats()).toMatchObject({ started: 1, retired: {} });
  });

  test("a file that a run opens after a fetch is closed with the run", async () => {
    const { host, origin } = await startServer();
    const { evaluate } = createFetchFixture({ allowNet: [host] }, { checkpoint });
    const code = `const request = getText("${origin}/");
      const isLocked = Deno.openSync("lock", { create: true, write: true }).tryLockSync(true);
      return [await request, isLocked];`;
    for (let count = 0; count < 3; count++) expect(await evaluate(code)).toEqual(["/", true]);
  });

  test("a reuse instance is kept for the same hosts and secrets only, and cannot read an earlier call's response", async () => {
    const { host, origin } = await startServer();
    const { evaluate } = createFetchFixture({ allowNet: [host], reuse: true }, { checkpoint });
    const code = `const previous = await globalThis.response?.text().catch(describeError);
      globalThis.response = await fetch("${origin}/endless");
      return previous ?? "new instance";`;
    const withSecret = (value: string) => ({ secrets: { KEY: { value, hosts: [host] } } });
    for (const fields of [{}, { allowNet: [host, "a.test"] }, withSecret("first"), withSecret("second")]) {
      expect(await evaluate(code, fields)).toBe("new instance");
      expect(await evaluate(code, fields)).toBe("TypeError: The run that made this request has ended");
    }
  });
});

test("a pending fetch keeps a call alive", async () => {
  const { host, origin } = await startServer();
  const { run } = createFetchFixture({});
  const script = `export default () => void fetch("${origin}/late").then((response) => response.text()).then(console.log)`;
  expect(await run({ script, input: "", allowNet: [host] })).toMatchObject({ stdout: "/late\n" });
});

test("cancelling a run closes its connections", async () => {
  const { host, origin, server, state } = await startServer();
  const { run } = createFetchFixture({});
  const controller = new AbortController();
  const outcome = run({ script: `await fetch("${origin}/hang")`, allowNet: [host] }, { signal: controller.signal });
  await once(server, "request");
  controller.abort();
  await expect(outcome).rejects.toMatchObject({ code: "DENO_EXECUTION_CANCELLED" });
  await vi.waitFor(() => expect(state.openCount).toBe(0), 10_000);
});

test("queues requests beyond the limit, even if no body is read before the last response", async () => {
  const { host, origin, state } = await startServer();
  const { evaluate } = createFetchFixture({ allowNet: [host] });
  const requestCount = MAX_OPEN_EXCHANGES + 8;
  const lengths = await evaluate(`
    const responses = await Promise.all(Array.from({ length: ${requestCount} }, () => fetch("${origin}/large")));
    return await Promise.all(responses.map(async (response) => (await response.bytes()).length));`);
  expect(lengths).toEqual(Array(requestCount).fill(LARGE_BODY.length));
  expect(state.maxOpenCount).toBeLessThanOrEqual(MAX_OPEN_EXCHANGES);
});

test("a run at its limit of requests does not delay another", async () => {
  const { host, origin, state } = await startServer();
  const { run, evaluate } = createFetchFixture({ allowNet: [host] });
  run({ script: `for (let index = 0; index < 100; index++) fetch("${origin}/hang")`, allowNet: [host] }).catch(
    () => {},
  );
  await vi.waitFor(() => expect(state.openCount).toBe(MAX_OPEN_EXCHANGES), 20_000);
  expect(await evaluate(`return await getText("${origin}/other")`)).toBe("/other");
  expect(state.maxOpenCount).toBe(MAX_OPEN_EXCHANGES + 1);
});

test("applies backpressure to a response and to a request", async () => {
  const { host, origin, state } = await startServer();
  const { evaluate } = createFetchFixture({ allowNet: [host] });
  // Without backpressure, each round trip would let another chunk of each body through.
  const uploadedChunkCount = await evaluate(`
    const controller = new AbortController();
    let chunkCount = 0;
    const body = new ReadableStream({ pull: (stream) => stream.enqueue(new Uint8Array(2 ** 18).fill(chunkCount++)) });
    fetch("${origin}/hang", { method: "POST", body, signal: controller.signal }).catch(() => {});
    await fetch("${origin}/endless");
    for (let index = 0; index < 100; index++) await getText("${origin}");
    controller.abort();
    return chunkCount;`);
  expect(uploadedChunkCount).toBeLessThan(80);
  expect(state.sentMb).toBeLessThan(32);
});

test("streams in both directions at once", async () => {
  const { host, origin } = await startServer();
  const { evaluate } = createFetchFixture({ allowNet: [host] });
  const chunks = await evaluate(`
    const { readable, writable } = new TextEncoderStream();
    const writer = writable.getWriter();
    writer.write("first");
    const chunks = [];
    for await (const chunk of (await fetch("${origin}/duplex", { method: "POST", body: readable })).body) {
      if (chunks.push(new TextDecoder().decode(chunk)) === 1) writer.write("second");
      else writer.close();
    }
    return chunks;`);
  expect(chunks).toEqual(["first", "second"]);
});

test("nested worker threads fetch concurrently, despite a flood of broadcasts", async () => {
  const { host, origin } = await startServer();
  const { evaluate } = createFetchFixture({ allowNet: [host] });
  const inner = `
    const responses = Array.from({ length: 300 }, (_, index) => fetch("${origin}/" + index).then((response) => response.text()));
    const channel = new BroadcastChannel("flood");
    for (let index = 0; index < 2000; index++) channel.postMessage(index);
    channel.close();
    Promise.all(responses).then((texts) => require("node:worker_threads").parentPort.postMessage(texts));`;
  const outer = `const { Worker, parentPort } = require("node:worker_threads");
    new Worker(${JSON.stringify(inner)}, { eval: true }).once("message", (texts) => parentPort.postMessage(texts));`;
  const texts = await evaluate(`const { Worker } = await import("node:worker_threads");
    return await new Promise((resolve) => new Worker(${JSON.stringify(outer)}, { eval: true }).once("message", resolve));`);
  expect(texts).toEqual(Array.from({ length: 300 }, (_, index) => `/${index}`));
});

test.each([
  ["with a length", `content-length: ${2 * LARGE_BODY.length}`, (body: Buffer) => body],
  ["without a length", "x-a: b", (body: Buffer) => body],
  ["in gzip", "content-encoding: gzip", (body: Buffer) => gzipSync(body, { level: 0 })],
  ["in brotli", "content-encoding: br", (body: Buffer) => brotliCompressSync(body)],
])("reads a body %s whose server disconnects during backpressure", async (_name, header, encode) => {
  const body = Buffer.concat(Array(2).fill(LARGE_BODY));
  const { host, origin } = await startLoopbackServer(({ url, socket }, response) => {
    if (url === "/ping") return response.end();
    socket.end(Buffer.concat([Buffer.from(`HTTP/1.1 200 OK\r\nconnection: close\r\n${header}\r\n\r\n`), encode(body)]));
  });
  const { evaluate } = createFetchFixture({ allowNet: [host] });
  const byteCount = await evaluate(`let byteCount = 0;
    for await (const chunk of (await fetch("${origin}")).body) {
      byteCount += chunk.length;
      await getText("${origin}/ping");
    }
    return byteCount;`);
  expect(byteCount).toBe(body.length);
});

test("keeps an unread response whose server has closed the idle connection", async () => {
  const closed = Promise.withResolvers<void>();
  const { host, origin } = await startLoopbackServer(({ url, socket }, response) => {
    if (url === "/wait") return void closed.promise.then(() => response.end());
    // The last byte exhausts the credit.
    response.end(Buffer.alloc(RESPONSE_WINDOW_BYTES), () => socket.end().on("close", closed.resolve));
  });
  const { evaluate } = createFetchFixture({ allowNet: [host] });
  const code = `const response = await fetch("${origin}");
    await fetch("${origin}/wait");
    return (await response.bytes()).length;`;
  expect(await evaluate(code)).toBe(RESPONSE_WINDOW_BYTES);
});

test.each([{}, { checkpoint: "off", kernel: "exec" }] as const)(
  "bodies do not count toward maxWriteMb with %j",
  async (options) => {
    const { host, origin } = await startServer();
    const { evaluate } = createFetchFixture({ allowNet: [host], maxWriteMb: 1 }, options);
    const code = `return (await getText("${origin}/duplex", { method: "POST", body: "a".repeat(2 ** 21) })).length`;
    expect(await evaluate(code)).toBe(2 ** 21);
  },
);
