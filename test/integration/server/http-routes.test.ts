import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { startLoopbackServer } from "../../support/http-server.ts";
import {
  BLOCKING_SCRIPT,
  createClient,
  createErrorResponse,
  sendRequest,
  startTenantServer,
  type Target,
} from "./requests.ts";

const STREAM_HEADERS = { accept: "text/event-stream" };

function parseEvents(text: string): [name: string, data: unknown][] {
  expect(text).toMatch(/^(?:event: \w+\ndata: .*\n\n)+$/);
  return [...text.matchAll(/^event: (\w+)\ndata: (.*)/gm)].map(([, name, data]) => [name, JSON.parse(data)]);
}

function fetchRoute({ url, token }: Target, path: string, init: RequestInit = {}): Promise<Response> {
  return fetch(url + path, { ...init, headers: { authorization: `Bearer ${token}`, ...init.headers } });
}

test("files are written, listed, read and deleted as bytes", async () => {
  const server = await startTenantServer();
  const bytes = Buffer.of(0, 255, 13, 10);
  const path = "/v1/files/in/%C3%A9%20%2B%3F.html?workspace=a";
  const name = "in/é +?.html";
  expect((await sendRequest(server, path, bytes, { method: "PUT" })).body).toEqual({ ok: true, result: name });
  const listEntries = async (query) => (await sendRequest(server, `/v1/files?workspace=a${query}`)).body.result;
  expect(await listEntries("")).toEqual([name, "name.txt"]);
  expect(await listEntries("&path=in")).toEqual([name]);
  expect(await listEntries("&kind=folders")).toEqual(["in"]);
  const response = await fetchRoute(server, `/v1/files/${encodeURIComponent(name)}?workspace=a`);
  expect(response.headers.get("content-type")).toBe("application/octet-stream");
  expect(Buffer.from(await response.arrayBuffer())).toEqual(bytes);
  expect((await sendRequest(server, path, undefined, { method: "DELETE" })).body).toEqual({ ok: true, result: null });
  expect(await sendRequest(server, path)).toMatchObject(createErrorResponse(404, "WORKSPACE_FILE_NOT_FOUND"));
  expect(server.service.byteBudget.usedBytes).toBe(0);
});

test("a bad path or query gets an error that names it", async () => {
  const server = await startTenantServer();
  const target = { url: server.url, token: await createClient(server).createToken({ workspace: "a" }) };
  for (const [path, status, text] of [
    ["/v1/files", 400, "query.workspace"],
    ["/v1/files?workspace=a&kind=links", 400, "query.kind"],
    ["/v1/files?workspace=a&workspace=b", 400, "each parameter once"],
    ["/v1/files?workspace=a&__proto__=1", 400, "no option"],
    ["/v1/files?workspace=b", 403, "outside"],
    ["/v1/files/name.txt?workspace=b", 403, "outside"],
    ["/v1/files/..%2Fb%2Fname.txt?workspace=a", 400, "stay inside"],
    ["/v1/files/%FF?workspace=a", 400, "percent-encoded"],
    ["/v1/files/a%00?workspace=a", 400, "NUL"],
    ["/v1/runs?limit=1.5", 400, "query.limit"],
    ["/v1/runs?onlyFailures=maybe", 400, "query.onlyFailures"],
    ["/v1/runs/a?waitMs=-1", 400, "query.waitMs"],
    ["/v1/usage?from=yesterday", 400, "query.from"],
  ] as const) {
    const error = { message: expect.stringContaining(text) };
    expect(await sendRequest(target, path), path).toMatchObject({ status, body: { error } });
  }
  expect(await sendRequest(target, "/v1/runs/a", "")).toMatchObject({ status: 405, headers: { allow: "GET, DELETE" } });
});

test("output is streamed while the script runs, with characters and line endings intact", async () => {
  const server = await startTenantServer();
  // The two bytes of "é" are written on either side of the wait.
  const script = `Deno.stdout.writeSync(Uint8Array.of(97, 13, 10, 10, 0xc3)); ${BLOCKING_SCRIPT.replace(/console.*/, "")}
    Deno.stdout.writeSync(Uint8Array.of(0xa9)); console.error("event: result"); export default (x) => x;`;
  const body = JSON.stringify({ workspace: "a", script, input: [1] });
  const response = await fetchRoute(server, "/v1/run", { method: "POST", body, headers: STREAM_HEADERS });
  expect(response.headers.get("content-type")).toBe("text/event-stream");
  let text = "";
  for await (const chunk of response.body.pipeThrough(new TextDecoderStream())) {
    text += chunk;
    writeFileSync(join(server.root, "a/go"), "");
  }
  const events = parseEvents(text);
  const getChunks = (stream) => events.filter(([name]) => name === stream).map(([, data]) => data);
  expect([getChunks("stdout"), getChunks("stderr").join("")]).toEqual([["a\r\n\n", "é"], "event: result\n"]);
  expect(events.at(-1)).toMatchObject(["result", { ok: true, result: { stdout: "a\r\n\né", value: [1] } }]);
  await expect.poll(() => server.service.byteBudget.usedBytes).toBe(0);
});

test("a streamed run fails with a status before it starts, and with an event afterwards", async () => {
  const server = await startTenantServer();
  const streamRun = (path, fields) =>
    sendRequest(server, path, { workspace: "a", ...fields }, { headers: STREAM_HEADERS });
  expect(await streamRun("/v1/run", { script: 1 })).toMatchObject(createErrorResponse(400, "INVALID_INPUT"));
  const { body } = await streamRun("/v1/call", { script: "export default () => { console.log(1); Deno.exit(2) }" });
  expect(parseEvents(body)).toMatchObject([
    ["stdout", "1\n"],
    ["error", { ok: false, error: { code: "SCRIPT_FAILED" } }],
  ]);
});

test("closing a stream cancels its run", async () => {
  const server = await startTenantServer();
  const body = JSON.stringify({ workspace: "a", script: "for (;;);" });
  const response = await fetchRoute(server, "/v1/run", { method: "POST", body, headers: STREAM_HEADERS });
  await response.body.cancel();
  await expect.poll(() => server.service.stats({})).toMatchObject({ failedByCode: { DENO_EXECUTION_CANCELLED: 1 } });
});

test("each run option works over HTTP", async () => {
  const upstream = await startLoopbackServer((request, response) =>
    response.end(String(request.headers.authorization?.length)),
  );
  const host = upstream.host;
  const server = await startTenantServer({}, { allowNet: [host] });
  const records = [];
  server.service.onRun((record) => records.push(record));
  const post = async (path, script, options) => {
    const { body } = await sendRequest(server, path, { workspace: "a", script, ...options });
    return body.ok ? body.result : body.error.code;
  };
  const readStdin = "console.log([...(await new Response(Deno.stdin.readable).bytes())].join())";
  const fetchUpstream = `console.log(await (await fetch("${upstream.origin}", { headers: { authorization: Deno.env.get("KEY") } })).text())`;
  const secrets = { KEY: { value: "seven77", hosts: [host] } };
  for (const [script, options, expected] of [
    ["console.log(process.env.NAME)", { env: { NAME: "é" } }, { stdout: "é\n" }],
    [readStdin, { stdin: "a" }, { stdout: "97\n" }],
    [readStdin, { stdin: { base64: "AP8=" } }, { stdout: "0,255\n" }],
    ["export default (x) => (console.log(1), x + 1)", { input: 2 }, { stdout: "1\n", value: 3 }],
    ["console.log(typeof module.exports)", { format: "commonjs" }, { stdout: "object\n" }],
    ['Deno.writeTextFileSync("b", "")', { trackChanges: true }, { changes: [{ path: "b", type: "created" }] }],
    [fetchUpstream, { allowNet: [host], secrets }, { stdout: "7\n" }],
    [fetchUpstream, {}, { exitCode: 1 }],
    ["", { labels: { job: "7" } }, { exitCode: 0 }],
  ]) {
    expect(await post("/v1/run", script, options), JSON.stringify(options)).toMatchObject(expected);
  }
  expect(records.at(-1).labels).toEqual({ job: "7" });
  expect(await post("/v1/run", "for (;;);", { cpuTimeoutMs: 30 })).toBe("DENO_EXECUTION_CPU_LIMIT");
  expect(await post("/v1/run", "", { reuse: true })).toBe("INVALID_INPUT");
  const counter = "let count = 0; export default () => ++count";
  await expect.poll(() => post("/v1/call", counter, { reuse: true })).toBeGreaterThan(1);
});
