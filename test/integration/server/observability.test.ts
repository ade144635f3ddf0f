import { execa } from "execa";
import { pino } from "pino";
import { expect, test, vi } from "vitest";
import { AgentConnection } from "../../../src/server/agent-socket/connection.ts";
import { describeWith } from "../../support/programs.ts";
import { createClient, sendRequest, startTenantServer } from "./requests.ts";

async function scrapeMetrics(target): Promise<Record<string, number>> {
  const { body } = await sendRequest(target, "/metrics");
  return Object.fromEntries([...body.matchAll(/^pedelec_(\S+) (\S+)$/gm)].map(([, key, value]) => [key, +value]));
}

test("histograms count each run that started, in the scope of the token", async () => {
  const server = await startTenantServer();
  const admin = createClient(server);
  const records = [];
  server.service.onRun((record) => records.push(record));
  const [a, b] = [await admin.openWorkspace("a"), await admin.openWorkspace("b")];
  await a.run("await new Promise((resolve) => setTimeout(resolve, 60))");
  await a.run("Deno.exit(1)");
  await b.run("");
  await expect(a.run("", { signal: AbortSignal.abort() })).rejects.toThrow();

  const metrics = await scrapeMetrics(server);
  const durations = records.slice(0, 3).map(({ durationMs }) => durationMs / 1000);
  const buckets = Object.entries(metrics).filter(([key]) => key.startsWith("run_execution_time_seconds_bucket"));
  expect(buckets.length).toBeGreaterThan(10);
  for (const [key, count] of buckets) {
    const bound = Number(/le="(.*)"/.exec(key)[1].replace("+Inf", "Infinity"));
    expect(count, key).toBe(durations.filter((duration) => duration <= bound).length);
  }
  expect(metrics.run_execution_time_seconds_sum).toBeCloseTo(durations[0] + durations[1] + durations[2]);
  expect(metrics).toMatchObject({
    run_queue_time_seconds_count: 3,
    run_cpu_time_seconds_count: 3,
    run_peak_memory_bytes_count: 3,
    run_nonzero_exits_total: 1,
    'run_duration_seconds{quantile="1"}': Math.max(...durations),
  });
  const token = await admin.createToken({ workspace: "b" });
  const expected = { run_execution_time_seconds_count: 1, run_nonzero_exits_total: 0 };
  expect(await scrapeMetrics({ url: server.url, token })).toMatchObject(expected);
});

describeWith("promtool", "promtool", (promtoolPath) => {
  test("accepts the metrics before and after runs, and those of a cluster", async () => {
    const server = await startTenantServer();
    const checkMetrics = async () => {
      const { body: input } = await sendRequest(server, "/metrics");
      const result = await execa(promtoolPath, ["check", "metrics"], { input, reject: false, all: true });
      expect(result).toMatchObject({ exitCode: 0, all: "" });
      return input;
    };
    expect(await checkMetrics()).toContain("# TYPE pedelec_run_execution_time_seconds histogram");
    await sendRequest(server, "/v1/run", { workspace: "a", script: "for (;;);", timeoutMs: 20 });
    const stats = { ...(await server.service.stats({})), nodes: [{ id: "a", slots: 2, running: 0, draining: false }] };
    vi.spyOn(server.service, "stats").mockResolvedValue(stats);
    expect(await checkMetrics()).toContain("pedelec_node_slots 2");
  });
});

test("an unexpected error is logged on every transport, and its message is neither logged nor sent", async () => {
  const lines = [];
  const log = pino({ level: "error" }, { write: (line) => lines.push(line) });
  const server = await startTenantServer({}, { log });
  const { threadId } = await server.service.createThread({});
  const failure = Object.assign(new TypeError("PRIVATE"), { code: "EMFILE" });
  vi.spyOn(server.service, "stats").mockRejectedValue(failure);
  vi.spyOn(server.service, "getThread").mockRejectedValue(failure);
  const errors = [
    (await sendRequest(server, "/v1/stats")).body.error,
    await createClient(server)
      .stats()
      .catch((error) => error),
    await new AgentConnection(threadId, server).getInfo().catch((error) => error),
  ];
  const headers = { accept: "application/json, text/event-stream", "content-type": "application/json" };
  vi.mocked(server.service.getThread).mockRestore();
  vi.spyOn(server.service, "runInThread").mockRejectedValue(failure);
  const threadTarget = { url: server.url, token: await createClient(server).createToken({ threadId }) };
  const toolCall = { jsonrpc: "2.0", id: 1, method: "tools/call", params: { name: "run", arguments: { script: "" } } };
  expect(JSON.stringify((await sendRequest(threadTarget, "/mcp", toolCall, { headers })).body)).toContain(
    "See its log",
  );
  const clientError = { code: "CORE_RUNTIME_UNAVAILABLE", message: expect.stringContaining("See its log") };
  expect(errors).toMatchObject(errors.map(() => clientError));
  const frames = expect.arrayContaining([expect.stringContaining("observability.test.ts")]);
  expect(lines.map((line) => JSON.parse(line))).toMatchObject(
    ["http", "websocket", "agent", "mcp"].map((transport) => ({
      transport,
      errorName: "TypeError",
      errorCode: "EMFILE",
      frames,
    })),
  );
  expect(lines.join()).not.toContain("PRIVATE");
});
