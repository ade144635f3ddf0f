import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { context, propagation, SpanStatusCode, trace } from "@opentelemetry/api";
import { AsyncLocalStorageContextManager } from "@opentelemetry/context-async-hooks";
import { W3CTraceContextPropagator } from "@opentelemetry/core";
import { InMemorySpanExporter, SimpleSpanProcessor, TracerProvider } from "@opentelemetry/sdk-trace";
import { beforeEach, expect, onTestFinished, test } from "vitest";
import type { Job, RunResult } from "../../src/core/run.ts";
import { executeInSpan } from "../../src/core/spans.ts";
import { defineTool } from "../../src/index.ts";
import { MAIN, pedelec } from "../e2e/cli/command.ts";
import { createTestClient } from "../support/client.ts";
import { createTempDirectory } from "../support/directories.ts";
import { describeWith } from "../support/programs.ts";
import { createClusterClient } from "../support/redis.ts";
import { createRemoteClient } from "../support/served.ts";
import { sendRequest, startTenantServer } from "./server/requests.ts";

const TRACE_ID = "0af7651916cd43dd8448eb211c80319c";
const PARENT_ID = "b7ad6b7169203331";
const TRACEPARENT = `00-${TRACE_ID}-${PARENT_ID}-01`;
const REMOTE_PARENT = { traceId: TRACE_ID, spanId: PARENT_ID };

const exporter = new InMemorySpanExporter();
const getSpans = (name = "pedelec.run") => exporter.getFinishedSpans().filter((span) => span.name === name);

beforeEach(() => {
  exporter.reset();
  trace.setGlobalTracerProvider(new TracerProvider({ spanProcessors: [new SimpleSpanProcessor({ exporter })] }));
  context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
  propagation.setGlobalPropagator(new W3CTraceContextPropagator());
  return () => {
    for (const api of [trace, context, propagation]) api.disable();
  };
});

/** Resolves to the ids of a new active span, once `operation` has settled within it. */
function runInCallerSpan(operation: () => Promise<unknown>): Promise<{ traceId: string; spanId: string }> {
  return trace.getTracer("test").startActiveSpan("caller", async (span) => {
    await operation();
    const { traceId, spanId } = span.spanContext();
    return { traceId, spanId };
  });
}

test.each([
  ["embedded", async () => createTestClient()],
  ["WebSocket", createRemoteClient],
])("each %s run has a span in its caller's trace", async (_, createClient) => {
  const workspace = await (await createClient()).openWorkspace(createTempDirectory());
  const session = await workspace.createSession();
  let result: RunResult;
  const parents = [
    await runInCallerSpan(
      async () => (result = await workspace.run("console.log('PRIVATE')", { labels: { job: "7" } })),
    ),
    await runInCallerSpan(() => session.run("throw new Error('PRIVATE')")),
    await runInCallerSpan(() => workspace.run("for (;;);", { timeoutMs: 20 }).catch(() => {})),
    undefined,
  ];
  await workspace.run("");
  const spans = getSpans();
  expect(spans.map((span) => span.parentSpanContext)).toMatchObject(parents);
  const { UNSET, ERROR } = SpanStatusCode;
  expect(spans.map(({ status }) => status.code)).toEqual([UNSET, ERROR, ERROR, UNSET]);
  expect(spans.slice(0, 3).map(({ attributes }) => attributes)).toMatchObject([
    {
      "pedelec.run.id": result.runId,
      "pedelec.workspace": workspace.path,
      "pedelec.run.label.job": "7",
      "pedelec.run.duration_ms": result.durationMs,
      "process.exit.code": 0,
    },
    { "pedelec.run.kind": "agent", "process.exit.code": 1, "error.type": "NONZERO_EXIT" },
    { "error.type": "DENO_EXECUTION_TIMEOUT" },
  ]);
  const exported = JSON.stringify(spans.map(({ attributes, status, events }) => [attributes, status, events]));
  for (const secret of ["PRIVATE", session.sessionId]) expect(exported).not.toContain(secret);
});

test("a submitted run joins its submitter's trace, and not that of the run before it", async () => {
  const client = await createRemoteClient({ maxConcurrentRuns: 1 });
  const workspace = await client.openWorkspace(createTempDirectory());
  const parents = [await runInCallerSpan(() => workspace.submit("")), undefined];
  await workspace.submit("");
  await expect.poll(() => getSpans().map((span) => span.parentSpanContext)).toMatchObject(parents);
});

test("an embedded tool handler runs within its own run's span, without a propagator", async () => {
  propagation.disable();
  const workspace = await createTestClient().openWorkspace(createTempDirectory());
  const handler = () => trace.getActiveSpan()?.spanContext().spanId;
  const tools = [defineTool({ name: "getSpanId", description: "Returns the span's id.", argsSchema: {}, handler })];
  const script = 'import { tools } from "pedelec:tools"; export default () => tools.getSpanId({})';
  const spanIds = [];
  const callTool = async () => spanIds.push(await workspace.call(script, 0, { tools }));
  const parents = [await runInCallerSpan(callTool), await runInCallerSpan(callTool)];
  expect(getSpans().map((span) => span.parentSpanContext)).toMatchObject(parents);
  expect(getSpans().map((span) => span.spanContext().spanId)).toEqual(spanIds);
});

test("an HTTP run joins the trace of its traceparent, and ignores a malformed one", async () => {
  const server = await startTenantServer();
  for (const traceparent of [TRACEPARENT, "malformed", `00-${TRACE_ID}-${PARENT_ID}-00`]) {
    const headers = { traceparent, tracestate: "vendor=1" };
    expect((await sendRequest(server, "/v1/run", { workspace: "a", script: "" }, { headers })).status).toBe(200);
  }
  expect(getSpans().map((span) => span.parentSpanContext)).toMatchObject([REMOTE_PARENT, undefined]);
  expect(getSpans()[0].spanContext().traceState.serialize()).toBe("vendor=1");
});

test("an MCP run joins the trace in its _meta, in the process that serves the Thread", async () => {
  const home = createTempDirectory();
  const { sessionId } = await createTestClient({ home }).createSession();
  const client = new Client({ name: "test", version: "1" });
  const args = [MAIN, "mcp", "--thread-id", sessionId];
  await client.connect(new StdioClientTransport({ command: process.execPath, args, env: { PEDELEC_HOME: home } }));
  onTestFinished(() => client.close());
  await client.callTool({ name: "run", arguments: { script: "" }, _meta: { traceparent: TRACEPARENT } });
  expect(getSpans().map((span) => span.parentSpanContext)).toMatchObject([REMOTE_PARENT]);
});

test("the bundled CLI exports spans through an SDK that it is started with", async () => {
  const [home, workspace] = [createTempDirectory(), createTempDirectory()];
  const setupPath = join(home, "setup.mjs");
  writeFileSync(
    setupPath,
    `import { trace } from "${import.meta.resolve("@opentelemetry/api")}";
    import { TracerProvider } from "${import.meta.resolve("@opentelemetry/sdk-trace")}";
    const processor = { onStart() {}, onEnd: (span) => console.error(span.name) };
    trace.setGlobalTracerProvider(new TracerProvider({ spanProcessors: [processor] }));`,
  );
  const env = { PEDELEC_HOME: home, NODE_OPTIONS: `--import ${setupPath}` };
  expect(await pedelec(["run", "-"], { cwd: workspace, env, input: "" })).toMatchObject({ stderr: "pedelec.run\n" });
});

test("without an SDK, a run's job, hooks and promise pass through unchanged", () => {
  trace.disable();
  const [job, hooks, outcome] = [{} as Job, { callTool: async () => "" }, new Promise<never>(() => {})];
  const execute = (actualJob, actualHooks) => (actualJob === job && actualHooks === hooks ? outcome : undefined);
  expect(executeInSpan("pedelec.run", job, hooks, execute)).toBe(outcome);
});

describeWith("redis-server", "in a cluster", () => {
  test("the node's span is a child of the client's", async () => {
    const workspace = await (await createClusterClient()).openWorkspace(createTempDirectory());
    const parent = await runInCallerSpan(() => workspace.run(""));
    const [runSpan] = getSpans();
    expect(runSpan.parentSpanContext).toMatchObject(parent);
    const expected = { traceId: parent.traceId, spanId: runSpan.spanContext().spanId };
    expect(getSpans("pedelec.execute").map((span) => span.parentSpanContext)).toMatchObject([expected]);

    const submitter = await runInCallerSpan(() => workspace.submit(""));
    await expect.poll(() => getSpans("pedelec.execute")[1]?.parentSpanContext).toMatchObject(submitter);
  });
});
