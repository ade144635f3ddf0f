import { join } from "node:path";
import { Queue } from "bullmq";
import { expect, onTestFinished, test } from "vitest";
import { ClusterExecutor } from "../../../src/cluster/client/executor.ts";
import { DEFAULT_LIMITS } from "../../../src/core/limits.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { describeWith } from "../../support/programs.ts";
import { openRedisClient, startTestNode, startTestRedis } from "../../support/redis.ts";
import { createArray, createFlagFile, createLogScript, createTestService, readLog, waitForLog } from "./harness.ts";

async function startCluster(nodes: number, nodeOptions = {}, options = {}) {
  const { url } = await startTestRedis();
  await Promise.all(createArray(nodes, () => startTestNode(url, nodeOptions)));
  return { url, ...createTestService(url, options) };
}

/** Sends Jobs as a Thread would, with no Thread. */
async function withExecutor(url: string, use: (execute) => Promise<void>) {
  const executor = new ClusterExecutor(url, createTempDirectory(), {});
  const defaults = { ...DEFAULT_LIMITS, kind: "agent", args: [], readOnly: false, dedicated: false };
  await use((job) => executor.execute({ ...defaults, runId: `run_${crypto.randomUUID()}`, ...job }, {})).finally(() =>
    executor.close(0),
  );
}

describeWith("redis-server", "sharing a cluster", () => {
  test("Workspaces alternate across clients and nodes, and the counts always add up", async () => {
    const { url, run, service, waitForStats } = await startCluster(2, { maxConcurrentRuns: 1 });
    const [busyDirectory, quietDirectory] = [createTempDirectory(), createTempDirectory()];
    // The end of the backlog would block both slots, so the quietRuns can finish only if they get theirs before it.
    const backlog = createArray(300, (index) => run(busyDirectory, createLogScript(index, index < 240 ? "go" : "end")));
    await waitForLog(busyDirectory, 2);
    const other = createTestService(url);
    const quietRuns = createArray(3, (index) => other.run(quietDirectory, createLogScript(index)));
    await waitForStats({ queued: 301, running: 2 });
    createFlagFile(busyDirectory);
    await Promise.all(quietRuns);
    createFlagFile(busyDirectory, "end");
    for (let completed = 0; completed < 303;) {
      const stats = await service.stats({ byWorkspace: true });
      expect(stats).toMatchObject({ submitted: 303, failed: 0, byKind: { direct: { submitted: 303 } } });
      expect(stats.byWorkspace).toMatchObject({
        [busyDirectory]: { submitted: 300 },
        [quietDirectory]: { completed: 3 },
      });
      expect(stats.nodes[0].running + stats.nodes[1].running).toBe(stats.running);
      ({ completed } = stats);
    }
    await Promise.all(backlog);
    await waitForStats({ nodes: createArray(2, () => ({ slots: 1, draining: false, pid: process.pid, workers: {} })) });
  });

  test("a Thread does not wait for the backlog of its Workspace's other scopes", async () => {
    const { url, run, waitForStats } = await startCluster(0);
    const workspace = createTempDirectory();
    await withExecutor(url, async (execute) => {
      const runs = [
        ...createArray(12, () => run(workspace, createLogScript("direct"))),
        ...["a", "a", "a", "b", "b", "b"].map((threadId) =>
          execute({ workspace, threadId, script: createLogScript(threadId) }),
        ),
      ];
      await waitForStats({ queued: 18 });
      await startTestNode(url, { maxConcurrentRuns: 1 });
      await Promise.all(runs);
    });
    expect(readLog(workspace).slice(-3)).toEqual(["direct", "direct", "direct"]);
  });

  test("a Workspace's limit on runs holds across nodes, and its backlog fills the queue only for itself", async () => {
    const limits = { maxConcurrentRunsPerWorkspace: 2, maxQueuedRuns: 5 };
    const { url, run, waitForStats } = await startCluster(2, { maxConcurrentRuns: 1 }, limits);
    const other = createTestService(url, limits);
    const [busyDirectory, quietDirectory] = [createTempDirectory(), createTempDirectory()];
    const backlog = createArray(7, (index) => run(busyDirectory, createLogScript(index, "go")));
    await waitForLog(busyDirectory, 2);
    expect(await other.run(busyDirectory, createLogScript("more"))).toBe("QUEUE_FULL");
    await startTestNode(url, { maxConcurrentRuns: 1 });
    expect(await other.run(busyDirectory, createLogScript("more"))).toBe("QUEUE_FULL");
    const quietRuns = createArray(3, (index) => other.run(quietDirectory, createLogScript(index, "go")));
    await waitForStats({ running: 3, queued: 5, failedByCode: { QUEUE_FULL: 4 } });
    createFlagFile(quietDirectory);
    expect(await Promise.all(quietRuns)).toEqual(["0", "1", "2"]);
    expect(readLog(busyDirectory)).toHaveLength(2);
    createFlagFile(busyDirectory);
    expect(await Promise.all(backlog)).toEqual([...createArray(5, String), "QUEUE_FULL", "QUEUE_FULL"]);
  });

  test("a Workspace's limit on waiting counts every client, and queueTimeoutMs ends only a wait", async () => {
    const limits = { maxQueuedRunsPerWorkspace: 1 };
    const { url, run, waitForStats } = await startCluster(1, { maxConcurrentRuns: 1 }, limits);
    const directory = createTempDirectory();
    await run(directory, "");
    const running = run(directory, createLogScript("running", "go"), { queueTimeoutMs: 3000 });
    await waitForLog(directory, 1);
    expect(await run(directory, createLogScript("late"), { queueTimeoutMs: 3000 })).toBe("QUEUE_TIMEOUT");
    const waiting = run(directory, createLogScript("waiting"));
    await waitForStats({ queued: 1 });
    expect(await createTestService(url, limits).run(directory, createLogScript("more"))).toBe("QUEUE_FULL");
    createFlagFile(directory);
    expect(await Promise.all([running, waiting])).toEqual(["running", "waiting"]);
    expect(readLog(directory)).toEqual(["running", "waiting"]);
  });

  test("a node enforces its own roots and its own Full Access setting", async () => {
    const [root, outside] = [createTempDirectory(), createTempDirectory({ secret: "" })];
    const { url, run, service } = await startCluster(1, { workspaceRoots: [root] });
    const denied = { code: "WORKSPACE_ACCESS_DENIED" };
    const file = { workspace: outside, path: "secret" };
    expect(await run(root, createLogScript("inside"))).toBe("inside");
    expect(await run(outside, createLogScript("outside"))).toBe(denied.code);
    await expect(service.openWorkspace(outside)).rejects.toMatchObject(denied);
    await expect(service.readFile(file)).rejects.toMatchObject(denied);
    await expect(service.uploadFile(file, new Uint8Array(1))).rejects.toMatchObject(denied);
    await expect(service.list({ ...file, path: "." }, "files")).rejects.toMatchObject(denied);
    await withExecutor(url, async (execute) => {
      const job = { workspace: root, threadId: "a", script: createLogScript("refused") };
      await expect(execute({ ...job, file: join(outside, "secret") })).rejects.toMatchObject(denied);
      await expect(execute({ ...job, fullAccess: true })).rejects.toThrow("--allow-full-access");
    });
    expect([readLog(root), readLog(outside)]).toEqual([["inside"], []]);
  });

  test("a plain BullMQ Queue shows the waiting and active runs", async () => {
    const { url, run } = await startCluster(1, { maxConcurrentRuns: 1 });
    const queue = new Queue("runs", { prefix: "pedelec:2", connection: openRedisClient(url) });
    onTestFinished(() => queue.close());
    const directory = createTempDirectory();
    const results = Promise.all(createArray(3, (index) => run(directory, createLogScript(index, "go"))));
    await expect.poll(() => queue.getJobCounts("active", "prioritized")).toMatchObject({ active: 1, prioritized: 2 });
    const [active] = await queue.getActive();
    expect(active.data.job).toMatchObject({ runId: active.id, workspace: directory });
    createFlagFile(directory);
    await results;
    await expect.poll(() => queue.getJobs()).toEqual([]);
  });

  test("a Workspace at a node's limit does not block another, and its parked runs resume", async () => {
    const { run, waitForStats } = await startCluster(1, { maxConcurrentRuns: 3, maxConcurrentRunsPerWorkspace: 2 });
    const [busyDirectory, quietDirectory] = [createTempDirectory(), createTempDirectory()];
    const backlog = Promise.all(createArray(200, (index) => run(busyDirectory, createLogScript(index, "go"))));
    await waitForStats({ running: 2, queued: 198 });
    const quietRuns = createArray(100, (index) => run(quietDirectory, createLogScript(index)));
    expect(await Promise.all(quietRuns)).toEqual(createArray(100, String));
    expect(readLog(busyDirectory)).toHaveLength(2);
    createFlagFile(busyDirectory);
    expect(await backlog).toEqual(createArray(200, String));
  });

  test("a Workspace with a limit of one runs in order on any number of nodes", async () => {
    const { run } = await startCluster(2, {}, { maxConcurrentRunsPerWorkspace: 1 });
    const directory = createTempDirectory();
    await Promise.all(createArray(100, (index) => run(directory, createLogScript(index))));
    expect(readLog(directory)).toEqual(createArray(100, String));
  });

  test("order is preserved when virtual time passes the range of BullMQ's priorities", async () => {
    const { url, run, waitForStats } = await startCluster(0);
    const redis = openRedisClient(url);
    await waitForStats({ submitted: 0 });
    const setVirtualTime = `local totals = cjson.decode(redis.call('HGET', KEYS[1], 'totals'))
      totals.virtualTime = 2 ^ 20 - 5
      redis.call('HSET', KEYS[1], 'totals', cjson.encode(totals))`;
    await redis.eval(setVirtualTime, 1, "pedelec:2:metadata");
    const directory = createTempDirectory();
    const start = (index: number) => run(directory, createLogScript(index, index === 10 ? "go" : undefined));
    const earlier = createArray(20, start);
    await startTestNode(url, { maxConcurrentRuns: 1 });
    await waitForLog(directory, 11);
    const later = start(20);
    await waitForStats({ queued: 10 });
    createFlagFile(directory);
    await Promise.all([...earlier, later]);
    expect(readLog(directory)).toEqual(createArray(21, String));
    expect(JSON.parse(await redis.hget("pedelec:2:metadata", "totals")).priorityBase).toBeGreaterThan(0);
  });
});
