import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { request } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { pino } from "pino";
import { expect, test } from "vitest";
import { MAX_FILE_BYTES, MAX_SCRIPT_BYTES, MIB } from "../../../src/core/limits.ts";
import {
  BLOCKING_SCRIPT,
  createErrorResponse,
  READ_NAME,
  sendRequest,
  startTenantServer,
  waitUntilStarted,
} from "./requests.ts";

test("a run responds with its result, and a call with its value", async () => {
  const server = await startTenantServer();
  const script = `${READ_NAME}; console.error(Deno.args[0]); Deno.exit(3)`;
  expect(await sendRequest(server, "/v1/run", { workspace: "b", script, args: ["é"] })).toMatchObject({
    status: 200,
    body: { ok: true, result: { exitCode: 3, stdout: "b\n", stderr: "é\n", runId: expect.any(String) } },
  });
  const echo = { workspace: join(server.root, "a"), script: "export default (x) => (console.log(1), x)" };
  for (const input of [{ a: ["\uFFFD"] }, 0, "", false, null, undefined]) {
    expect((await sendRequest(server, "/v1/call", { ...echo, input })).body).toEqual({
      ok: true,
      result: input ?? null,
    });
  }
});

test("each failure has its error code and HTTP status", async () => {
  const server = await startTenantServer();
  for (const [path, fields, status, code] of [
    ["/v1/call", { script: "export default () => { throw new Error() }" }, 422, "SCRIPT_FAILED"],
    ["/v1/run", { script: "for (;;);", timeoutMs: 50 }, 422, "DENO_EXECUTION_TIMEOUT"],
    ["/v1/run", { workspace: "missing" }, 404, "WORKSPACE_NOT_FOUND"],
    ["/v1/run", { workspace: "a/name.txt" }, 400, "WORKSPACE_PATH_INVALID"],
    ["/v1/run", { workspace: undefined }, 400, "INVALID_INPUT"],
    ["/v1/run", { script: 1 }, 400, "INVALID_INPUT"],
    ["/v1/run", { fullAccess: true }, 400, "INVALID_INPUT"],
    ["/v1/run", { runtimeModules: [{ name: "a", entry: "./a.ts" }] }, 400, "INVALID_INPUT"],
    ["/v1/none", {}, 404, "INVALID_INPUT"],
    ["/v1/stats", {}, 405, "INVALID_INPUT"],
  ]) {
    const reply = await sendRequest(server, path, { workspace: "a", script: "", ...fields });
    expect(reply, JSON.stringify(fields)).toMatchObject(createErrorResponse(status, code));
  }
});

test("a full queue is 429, and stats and metrics count every run", async () => {
  const server = await startTenantServer({ maxConcurrentRuns: 1, maxQueuedRuns: 1 });
  const run = (script, options = {}) => sendRequest(server, "/v1/run", { workspace: "a", script, ...options });
  const getStats = async (query = "") => (await sendRequest(server, `/v1/stats${query}`)).body;
  const held = run(BLOCKING_SCRIPT);
  await waitUntilStarted(server.root, "a");
  expect(await run("", { queueTimeoutMs: 1 })).toMatchObject(createErrorResponse(503, "QUEUE_TIMEOUT"));
  const queued = run("");
  await expect.poll(() => getStats()).toMatchObject({ running: 1, queued: 1 });
  expect(await run("")).toMatchObject({ ...createErrorResponse(429, "QUEUE_FULL"), headers: { "retry-after": "1" } });
  writeFileSync(join(server.root, "a/go"), "");
  expect(await Promise.all([held, queued])).toMatchObject([{ status: 200 }, { status: 200 }]);

  const counts = { submitted: 4, queued: 0, running: 0, completed: 2, failed: 2 };
  expect(await getStats()).toMatchObject({ ...counts, failedByCode: { QUEUE_FULL: 1, QUEUE_TIMEOUT: 1 } });
  expect((await getStats("?byWorkspace")).byWorkspace).toEqual({ [join(server.root, "a")]: counts });
  const { body, headers } = await sendRequest(server, "/metrics");
  const samples = body.split("\n").filter((line) => /^[^#]/.test(line));
  expect(headers["content-type"]).toContain("version=0.0.4");
  expect(samples).toContain('pedelec_runs_completed_total{kind="direct"} 2');
  expect(samples).toContain('pedelec_run_errors_total{code="QUEUE_FULL"} 1');
  expect(samples.filter((line) => !/^pedelec_\w+(\{.*\})? [\d.e-]+$/.test(line))).toEqual([]);
});

test("stats and metrics say why processes were not reused", async () => {
  const server = await startTenantServer();
  for (let count = 0; count < 2; count++) {
    await sendRequest(server, "/v1/run", { workspace: "a", script: "for (;;);", timeoutMs: 50 });
  }
  // A process is counted at its exit, which may be after its run has ended.
  const getRetiredCounts = async () => (await sendRequest(server, "/v1/stats")).body.workers.retired;
  await expect.poll(getRetiredCounts).toEqual({ DENO_EXECUTION_TIMEOUT: 2 });
  const { body } = await sendRequest(server, "/metrics");
  expect(body).toContain('pedelec_workers_retired_total{reason="DENO_EXECUTION_TIMEOUT"} 2\n');
});

test("JSON nested 100,000 levels deep round-trips", async () => {
  const deep = "[".repeat(1e5) + "]".repeat(1e5);
  const body = `{"workspace":"a","script":"export default (input) => input","input":${deep}}`;
  const reply = await sendRequest(await startTenantServer(), "/v1/call", body);
  expect(reply.status).toBe(200);
  expect(JSON.stringify(reply.body)).toContain(deep);
});

test("malformed and oversized bodies are rejected without affecting another run", async () => {
  const server = await startTenantServer();
  const held = sendRequest(server, "/v1/run", { workspace: "a", script: BLOCKING_SCRIPT });
  await waitUntilStarted(server.root, "a");
  const latin1 = Buffer.from('{"workspace":"b","script":"console.log(`é`)"}', "latin1");
  for (const body of ["", "{", "[]", "null", "workspace=b", latin1]) {
    expect(await sendRequest(server, "/v1/call", body)).toMatchObject(createErrorResponse(400, "INVALID_INPUT"));
  }
  const tooLarge = createErrorResponse(413, "MESSAGE_TOO_LARGE");
  const script = " ".repeat(MAX_SCRIPT_BYTES + 1);
  expect(await sendRequest(server, "/v1/run", { workspace: "b", script })).toMatchObject(tooLarge);
  const announced = { headers: { "content-length": 1024 * MIB }, agent: false };
  expect(await sendRequest(server, "/v1/run", "", announced)).toMatchObject(tooLarge);

  const chunked = request(`${server.url}/v1/run`, {
    method: "POST",
    headers: { authorization: `Bearer ${server.token}` },
  });
  const piece = Buffer.alloc(MIB, " ");
  for (let sent = 0; sent <= MAX_SCRIPT_BYTES + MAX_FILE_BYTES; sent += MIB) chunked.write(piece);
  const [response] = await once(chunked, "response");
  expect({ status: response.statusCode, body: await json(response) }).toMatchObject(tooLarge);
  chunked.destroy();

  writeFileSync(join(server.root, "a/go"), "");
  expect((await held).body.result.stdout).toBe("finished\n");
});

test.each(["utf8", "utf16le"] as const)("reads a body in %s with a BOM", async (encoding) => {
  const body = Buffer.from('\uFEFF{"workspace":"a",\r\n"script":"console.log(`é`)"}\r\n', encoding);
  expect((await sendRequest(await startTenantServer(), "/v1/run", body)).body.result.stdout).toBe("é\n");
});

test("a client that offers HTTP/2, as Java's does, is answered in HTTP/1.1", async () => {
  const server = await startTenantServer();
  const headers = { connection: "Upgrade, HTTP2-Settings", upgrade: "h2c", "http2-settings": "" };
  const { body } = await sendRequest(server, "/v1/run", { workspace: "a", script: READ_NAME }, { headers });
  expect(body).toMatchObject({ result: { stdout: "a\n" } });
  expect((await sendRequest(server, "/v1/stats", undefined, { headers })).body).toMatchObject({ completed: 1 });
});

test("a client that disconnects has its run cancelled, queued or running", async () => {
  const server = await startTenantServer({ maxConcurrentRuns: 1 });
  const getStats = () => server.service.stats({});
  const submit = () => {
    const controller = new AbortController();
    sendRequest(server, "/v1/run", { workspace: "a", script: BLOCKING_SCRIPT }, { signal: controller.signal }).catch(
      () => {},
    );
    return controller;
  };
  const running = submit();
  await waitUntilStarted(server.root, "a");
  const queued = submit();
  await expect.poll(getStats).toMatchObject({ running: 1, queued: 1 });
  queued.abort();
  await expect.poll(getStats).toMatchObject({ running: 1, queued: 0, failed: 1 });
  running.abort();
  await expect.poll(getStats).toMatchObject({ running: 0, failedByCode: { DENO_EXECUTION_CANCELLED: 2 } });
});

test("the log contains no script text, output, token or Thread id", async () => {
  const lines = [];
  const server = await startTenantServer({}, { log: pino({ level: "trace" }, { write: (line) => lines.push(line) }) });
  const { threadId } = await server.service.createThread({});
  await server.service.runInThread({ threadId, script: "console.log('PRIVATE')" }, {});
  const script = "export default (x) => { console.log(x); throw new Error('PRIVATE') }";
  await sendRequest(server, "/v1/call", { workspace: "a", script, input: "PRIVATE", args: ["PRIVATE"] });
  await sendRequest(server, "/v1/run", '{"script": PRIVATE');
  await sendRequest({ ...server, token: "PRIVATE" }, `/v1/stats?token=${server.token}`);
  expect(lines.map((line) => JSON.parse(line))).toMatchObject([
    { msg: "run ended", kind: "agent", exitCode: 0 },
    { msg: "run ended", workspace: join(server.root, "a") },
    { msg: "request refused", reason: "token" },
  ]);
  for (const secret of ["PRIVATE", server.token, threadId]) expect(lines.join()).not.toContain(secret);
});
