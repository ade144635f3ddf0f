import { createHash, randomBytes } from "node:crypto";
import { expect, test } from "vitest";
import { createTempDirectory } from "../../support/directories.ts";
import { describeWith } from "../../support/programs.ts";
import { openRedisClient, startTestNode, startTestRedis } from "../../support/redis.ts";
import { createArray, createFlagFile, createLogScript, createTestService, waitForLog } from "./harness.ts";

const MB = 1_000_000;

/** The keys of members, jobs and file transfers. */
const listTemporaryKeys = async (redis) => (await redis.keys("*")).filter((key) => /inbox|run_|transfer/.test(key));

describeWith("redis-server", "what a cluster keeps in Redis", () => {
  test("a shared module is stored once, and large results are deleted", async () => {
    const { url } = await startTestRedis();
    const redis = openRedisClient(url);
    const readInfoField = async (name: string) => Number(new RegExp(`${name}:(\\d+)`).exec(await redis.info())[1]);
    const node = await startTestNode(url, { maxConcurrentRuns: 2 });
    const { service } = createTestService(url);
    const workspace = createTempDirectory();
    const code = `export const text = "${"x".repeat(2 * MB)}";`;
    const modules = [{ name: "large", code, hash: createHash("sha256").update(code).digest("hex") }];
    const script = `import { text } from "large"; console.log(text.slice(${MB + 1}))`;
    const runs = 50;
    const lengths = createArray(
      runs,
      async () => (await service.run({ workspace, script, modules }, {})).stdout.length,
    );
    expect(await Promise.all(lengths)).toEqual(createArray(runs, () => MB));
    // Each result goes in once, and so does the module.
    expect(await readInfoField("total_net_input_bytes")).toBeLessThan((runs + 2 + 1.5) * MB);
    const getMemoryUsage = async () => {
      const sizes = await Promise.all((await redis.keys("*")).map((key) => redis.memory("USAGE", key, "SAMPLES", 0)));
      return sizes.reduce((sum, size) => sum + size, 0);
    };
    await expect.poll(getMemoryUsage).toBeLessThan(3 * MB);

    await Promise.all([service.close({}), node.close(0)]);
    expect(await listTemporaryKeys(redis)).toEqual([]);
  });

  test("submitted runs' modules are stored once, count toward the queue's size, and end with their runs", async () => {
    const { url } = await startTestRedis();
    const redis = openRedisClient(url);
    await redis.config("SET", "maxmemory", 30 * MB);
    const { service, waitForStats } = createTestService(url);
    const workspace = createTempDirectory();
    const submit = (character: string) => {
      const code = `export const text = "${character.repeat(3 * MB)}";`;
      const modules = [{ name: "large", code, hash: createHash("sha256").update(code).digest("hex") }];
      return service.submit({ workspace, script: 'import { text } from "large"; console.log(text[0])', modules });
    };
    const [cancelled, ...submissions] = await Promise.all([..."aaaabc"].map(submit));
    expect(Number(/total_net_input_bytes:(\d+)/.exec(await redis.info())[1])).toBeLessThan(10 * MB);
    await expect(submit("d")).rejects.toMatchObject({ code: "QUEUE_FULL" });
    await service.cancelRun(cancelled.runId);
    await startTestNode(url);
    await waitForStats({ completed: 5 });
    const runs = await Promise.all(submissions.map(({ runId }) => service.getRun(runId, {})));
    expect(runs.map(({ result }) => result.stdout.trim())).toEqual([..."aaabc"]);
    expect(await redis.keys("*module*")).toEqual([]);
    expect(await redis.hkeys("pedelec:2:metadata")).toEqual(["totals"]);
  });

  test("a large file is transferred intact across reconnections, without encoding overhead, and is deleted", async () => {
    const { url } = await startTestRedis();
    const redis = openRedisClient(url);
    await startTestNode(url);
    const { service } = createTestService(url);
    const file = { workspace: await service.openWorkspace(createTempDirectory()), path: "large" };
    const listTransfers = () => redis.keys("*:transfer:*");
    const bytes = randomBytes(20 * MB).subarray(7);
    const disconnectDuring = async (transfer) => {
      await expect.poll(listTransfers, { interval: 1 }).toHaveLength(1);
      await redis.client("KILL", "TYPE", "normal");
      const result = await transfer;
      await expect.poll(listTransfers).toEqual([]);
      return result;
    };
    await disconnectDuring(service.uploadFile(file, bytes));
    expect(bytes.equals(await disconnectDuring(service.readFile(file)))).toBe(true);
    expect(Number(/total_net_input_bytes:(\d+)/.exec(await redis.info())[1])).toBeLessThan(2.3 * bytes.length);
  });

  test("a file that exceeds Redis's maxmemory is refused, and later runs succeed", async () => {
    const { url } = await startTestRedis();
    await openRedisClient(url).config("SET", "maxmemory", 10 * MB);
    await startTestNode(url);
    const { service, run } = createTestService(url);
    const file = { workspace: createTempDirectory(), path: "large" };
    await expect(service.uploadFile(file, new Uint8Array(20 * MB))).rejects.toMatchObject({
      code: "CORE_RUNTIME_UNAVAILABLE",
      message: expect.stringContaining("maxmemory"),
    });
    expect(await run(file.workspace, "console.log(1)")).toBe("1");
  });

  test("a client that leaves before any node came leaves no job", async () => {
    const { url } = await startTestRedis();
    const redis = openRedisClient(url);
    const { service, run, waitForStats } = createTestService(url);
    const results = createArray(5, () => run(createTempDirectory(), ""));
    await waitForStats({ queued: 5 });
    await service.close({ drainMs: 0 });
    expect(await Promise.all(results)).toEqual(createArray(5, () => "DENO_EXECUTION_CANCELLED"));
    expect(await listTemporaryKeys(redis)).toEqual([]);
  });

  test("runs beyond maxmemory are QUEUE_FULL, and the accepted ones finish", async () => {
    const { url } = await startTestRedis();
    const redis = openRedisClient(url);
    await redis.config("SET", "maxmemory", 16 * MB);
    await startTestNode(url, { maxConcurrentRuns: 1 });
    const { run, waitForStats } = createTestService(url);
    const directory = createTempDirectory();
    const padding = `// ${"x".repeat(200_000)}`;
    const results = Promise.all(createArray(300, () => run(directory, createLogScript("done", "go") + padding)));
    await waitForStats({ submitted: 300 });
    createFlagFile(directory);
    expect(new Set(await results)).toEqual(new Set(["done", "QUEUE_FULL"]));
    expect(Number(/used_memory_peak:(\d+)/.exec(await redis.info("memory"))[1])).toBeLessThan(16 * MB);
  });

  test("a running run ends although Redis has reached maxmemory, and a new one is QUEUE_FULL", async () => {
    const { url } = await startTestRedis();
    await startTestNode(url);
    const { run } = createTestService(url);
    const directory = createTempDirectory();
    const result = run(directory, createLogScript("accepted", "go"));
    await waitForLog(directory, 1);
    await openRedisClient(url).config("SET", "maxmemory", "1");
    expect(await run(directory, "")).toBe("QUEUE_FULL");
    createFlagFile(directory);
    expect(await result).toBe("accepted");
  });
});
