import { Redis } from "ioredis";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { JobProducer } from "../../../src/cluster/client/producer.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { describeWith } from "../../support/programs.ts";
import { createClusterClient, openRedisClient, startTestNode, startTestRedis } from "../../support/redis.ts";
import { describeStoredRunSuite, UNTIL_ENDED } from "../client/stored-runs.ts";
import {
  createArray,
  createFlagFile,
  createLogScript,
  createTestService,
  readLog,
  startNode,
  waitForLog,
} from "./harness.ts";

describeWith("redis-server", "a cluster's run store", () => {
  describe("through the SDK", () => describeStoredRunSuite(createClusterClient));

  test("a submitted run outlives its client, and a node that had not started it", async () => {
    const { url } = await startTestRedis();
    const { program } = await startNode(url, { maxConcurrentRuns: 4, maxConcurrentRunsPerWorkspace: 1 });
    const workspace = createTempDirectory();
    const requests = createArray(4, (index) => ({
      workspace,
      script: createLogScript(index, index === 0 ? "never" : undefined),
      idempotencyKey: `key-${index}`,
    }));
    const submitter = createTestService(url).service;
    const submissions = await Promise.all(requests.map((request) => submitter.submit(request)));
    await submitter.close({});
    await waitForLog(workspace, 1);
    program.kill("SIGKILL");
    await startTestNode(url);

    const { service } = createTestService(url);
    const runs = await Promise.all(submissions.map(({ runId }) => service.getRun(runId, UNTIL_ENDED)));
    expect(runs.map(({ result, error }) => result?.stdout ?? error.code)).toEqual(["RUN_LOST", "1\n", "2\n", "3\n"]);
    expect(await Promise.all(requests.map((request) => service.submit(request)))).toEqual(submissions);
    expect(await service.stats({})).toMatchObject({ submitted: 4 });
    expect(readLog(workspace).sort()).toEqual(["0", "1", "2", "3"]);
  });

  test("one client lists and cancels another's run", async () => {
    const { url } = await startTestRedis();
    await startTestNode(url, { maxConcurrentRuns: 1 });
    const { run, waitForStats } = createTestService(url);
    const workspace = createTempDirectory();
    const results = createArray(2, (index) =>
      run(workspace, createLogScript(index, "never"), { labels: { text: "\ud800" } }),
    );
    await waitForStats({ running: 1, queued: 1 });
    const { service } = createTestService(url);
    const { runs } = await service.listRuns({ workspace });
    expect(runs).toMatchObject([{ state: "queued", labels: { text: "\ud800" } }, { state: "running" }]);
    for (const { runId } of runs) await service.cancelRun(runId);
    expect(await Promise.all(results)).toEqual(["DENO_EXECUTION_CANCELLED", "DENO_EXECUTION_CANCELLED"]);
    expect((await service.getUsage({})).reduce((sum, { failures }) => sum + failures, 0)).toBe(2);
  });

  test("secrets are encrypted in Redis, and deleted when their run ends or times out in the queue", async () => {
    vi.stubEnv("PEDELEC_SECRETS_KEY", "k".repeat(32));
    const { url } = await startTestRedis();
    const redis = openRedisClient(url);
    await startTestNode(url, { maxConcurrentRuns: 1, allowNet: ["127.0.0.1"] });
    const { service } = createTestService(url);
    const workspace = createTempDirectory();
    const options = { allowNet: ["127.0.0.1"], secrets: { TOKEN: { value: "hunter2", hosts: ["127.0.0.1"] } } };
    const { runId } = await service.submit({ workspace, script: createLogScript("running", "go"), options });
    const expiring = await service.submit({ workspace, script: "", options: { ...options, queueTimeoutMs: 1 } });
    const readJobData = (id: string) => redis.hget(`pedelec:2:runs:${id}`, "data");
    expect(await readJobData(runId)).toContain("encryptedSecrets");
    expect(await readJobData(runId)).not.toContain("hunter2");
    expect(await service.getRun(expiring.runId, UNTIL_ENDED)).toMatchObject({ error: { code: "QUEUE_TIMEOUT" } });
    await expect.poll(() => readJobData(expiring.runId)).toBeNull();
    createFlagFile(workspace);
    expect(await service.getRun(runId, UNTIL_ENDED)).toMatchObject({ exitCode: 0 });
    expect(await readJobData(runId)).not.toContain("encryptedSecrets");
  });

  test("a submission is not repeated if Redis loses its data before confirming it", async () => {
    const { url } = await startTestRedis();
    await startTestNode(url);
    const { service } = createTestService(url);
    const workspace = createTempDirectory();
    const { addJob } = JobProducer.prototype;
    const spy = vi.spyOn(JobProducer.prototype, "addJob").mockImplementationOnce(async function (...args) {
      await addJob.apply(this, args);
      await waitForLog(workspace, 1);
      await openRedisClient(url).flushall();
    });
    onTestFinished(() => spy.mockRestore());
    const submission = service.submit({ workspace, script: createLogScript("once") });
    await expect(submission).rejects.toMatchObject({ code: "RUN_LOST" });
    expect(readLog(workspace)).toEqual(["once"]);
  });

  test("results are evicted from the Workspace that stores the most, and leave no copy in Redis", async () => {
    const { url } = await startTestRedis();
    await startTestNode(url, { maxConcurrentRuns: 1 });
    const { service, waitForStats } = createTestService(url, { retention: { maxMb: 1 } });
    const { runId } = await service.submit({ workspace: createTempDirectory(), script: "console.log(1)" });
    await waitForStats({ completed: 1 });
    const request = { workspace: createTempDirectory(), script: 'console.log("x".repeat(250_000))' };
    await Promise.all(createArray(6, () => service.submit(request)));
    await waitForStats({ completed: 7 });
    expect(await service.getRun(runId, {})).toMatchObject({ result: { stdout: "1\n" } });
    expect((await service.listRuns({ workspace: request.workspace })).runs).toHaveLength(4);
    expect(await openRedisClient(url).memory("USAGE", "pedelec:2:runs:events", "SAMPLES", 0)).toBeLessThan(100_000);
  });

  test("the records of other runs are evicted from the Workspace that has the most", async () => {
    const { url } = await startTestRedis();
    await startTestNode(url);
    const { service, run } = createTestService(url);
    const [quiet, busy] = createArray(2, () => createTempDirectory());
    await run(quiet, "");
    // These records get an eighth of it.
    await openRedisClient(url).config("SET", "maxmemory", "8mb");
    const labels = Object.fromEntries(createArray(16, (index) => [`label${index}`, "x".repeat(256)]));
    for (let batch = 0; batch < 25; batch++) await Promise.all(createArray(10, () => run(busy, "", { labels })));
    const countRecords = async (workspace: string) => (await service.listRuns({ workspace, limit: 1000 })).runs.length;
    expect(await countRecords(quiet)).toBe(1);
    expect(await countRecords(busy)).toBeLessThan(250);
  });

  test("a result that exceeds the retention is replaced by an error, and keeps its idempotency key", async () => {
    const { url } = await startTestRedis();
    await startTestNode(url);
    const { service } = createTestService(url, { retention: { maxMb: 1 } });
    const script = 'console.log("x".repeat(1_100_000))';
    const request = { workspace: createTempDirectory(), script, idempotencyKey: "key" };
    const { runId } = await service.submit(request);
    expect(await service.getRun(runId, UNTIL_ENDED)).toMatchObject({ error: { code: "MESSAGE_TOO_LARGE" } });
    expect(await service.submit(request)).toEqual({ runId });
  });

  test("the retention of a client that submits nothing deletes no result", async () => {
    const { url } = await startTestRedis();
    await startTestNode(url);
    const { service, waitForStats } = createTestService(url);
    const request = { workspace: createTempDirectory(), script: 'console.log("x".repeat(600_000))' };
    await Promise.all(createArray(2, () => service.submit(request)));
    await waitForStats({ completed: 2 });
    await createTestService(url, { retention: { maxMb: 1 } }).run(request.workspace, "");
    expect((await service.listRuns({})).runs).toHaveLength(3);
  });

  test("the largest maxAgeMs does not prevent the eviction of a rejected run's record", async () => {
    const { url } = await startTestRedis();
    const retention = { maxAgeMs: Number.MAX_SAFE_INTEGER, maxMb: 1 };
    const { service } = createTestService(url, { retention, maxQueuedRuns: 0 });
    const request = { workspace: createTempDirectory(), script: "" };
    const errorCodes = await Promise.all(createArray(1100, () => service.submit(request).catch(({ code }) => code)));
    expect(new Set(errorCodes)).toEqual(new Set(["QUEUE_FULL"]));
    const redis = openRedisClient(url);
    const recordCount = await redis.hlen("pedelec:2:records");
    expect(recordCount).toBeLessThan(1100);
    expect(await redis.zlexcount("pedelec:2:index", "[expiry\0", "(expiry\x01")).toBe(recordCount);
  });

  test("listing a Workspace's queued runs does not read another Workspace's backlog", async () => {
    const { url } = await startTestRedis();
    const { service } = createTestService(url);
    const [workspace, otherWorkspace] = createArray(2, () => createTempDirectory());
    const { runId } = await service.submit({ workspace, script: "" });
    await Promise.all(createArray(50, () => service.submit({ workspace: otherWorkspace, script: "" })));
    const spy = vi.spyOn(Redis.prototype, "hmget");
    onTestFinished(() => spy.mockRestore());
    expect((await service.listRuns({ workspace, state: "queued" })).runs).toMatchObject([{ runId }]);
    expect(spy.mock.calls).toEqual([["pedelec:2:records", runId]]);
  });

  test("usage of more than 100,000 entries is refused, and a narrower query is not", async () => {
    const { url } = await startTestRedis();
    const hour = String(Date.now() - (Date.now() % 3_600_000)).padStart(14, "0");
    const fields = createArray(100_001, (index) => `${hour}\0/workspace-${index}`);
    const usage = JSON.stringify({ runs: 1, failures: 0, cpuTimeMs: 1 });
    const redis = openRedisClient(url);
    await redis.hset("pedelec:2:usage", new Map(fields.map((field) => [field, usage])));
    await redis.zadd(
      "pedelec:2:index",
      fields.flatMap((field) => [0, `usage\0${field}`]),
    );
    const { service } = createTestService(url);
    await expect(service.getUsage({})).rejects.toMatchObject({ code: "MESSAGE_TOO_LARGE" });
    expect(await service.getUsage({ to: "2020-01-01T00:00:00Z" })).toEqual([]);
  });

  test.each([{ maxAgeMs: 1 }, { maxMb: 1 }])("results are deleted beyond %j, and usage remains", async (retention) => {
    const { url } = await startTestRedis();
    await startTestNode(url, { maxConcurrentRuns: 1 });
    const { service, waitForStats } = createTestService(url, { retention });
    const request = { workspace: createTempDirectory(), script: 'console.log("x".repeat(250_000))' };
    const { runId } = await service.submit({ ...request, idempotencyKey: "key" });
    await Promise.all(createArray(4, () => service.submit(request)));
    await waitForStats({ completed: 5 });
    const redis = openRedisClient(url);
    await expect.poll(() => redis.exists(`pedelec:2:runs:${runId}`)).toBe(0);
    await expect(service.getRun(runId, {})).rejects.toMatchObject({ code: "RUN_NOT_FOUND" });
    expect((await service.getUsage({})).reduce((sum, { runs }) => sum + runs, 0)).toBe(5);
    expect(await service.submit({ ...request, idempotencyKey: "key" })).not.toEqual({ runId });
  });
});
