import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { createServer } from "node:tls";
import { execa } from "execa";
import { expect, onTestFinished, test, vi } from "vitest";
import { createRedisClient } from "../../../src/cluster/redis.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { reservePort } from "../../support/ports.ts";
import { describeWith } from "../../support/programs.ts";
import { openRedisClient, startTestNode, startTestRedis } from "../../support/redis.ts";
import {
  createFlagFile,
  createLogScript,
  createTestService,
  readLog,
  SHORT_HEARTBEAT_MS,
  waitForLog,
} from "./harness.ts";

const getStats = (redis) => createTestService(redis, { heartbeatMs: SHORT_HEARTBEAT_MS }).service.stats({});

test("a duplicate of a client, as BullMQ makes, prints nothing when it fails without a listener", async () => {
  const printError = vi.spyOn(console, "error");
  const controller = new AbortController();
  const client = createRedisClient(`redis://127.0.0.1:${await reservePort()}`, controller.signal).on("error", () => {});
  const duplicate = client.duplicate();
  onTestFinished(() => {
    controller.abort();
    duplicate.disconnect();
    printError.mockRestore();
  });
  // Not `once`, which would add an error listener.
  await new Promise((resolve) => duplicate.once("reconnecting", resolve));
  expect(printError).not.toHaveBeenCalled();
});

test("a TLS connection sends the server name", async () => {
  const names = new Set();
  const server = createServer({
    SNICallback(name, done) {
      names.add(name);
      done(new Error("no certificate"));
    },
  });
  onTestFinished(() => void server.close());
  await once(server.listen(0, "localhost"), "listening");
  await expect(getStats(`rediss://localhost:${server.address().port}`)).rejects.toThrow();
  expect([...names]).toEqual(["localhost"]);
});

describeWith("redis-server", "a database", () => {
  test("that Redis lacks is refused, instead of using database 0", async () => {
    const { url } = await startTestRedis();
    await getStats(`${url}/1`);
    await expect(getStats(`${url}/99`)).rejects.toThrow("DB index is out of range");
  });
});

test.each([
  [{ name: "primary" }, "options.redis.sentinels"],
  [{ sentinels: [{ host: "127.0.0.1", port: 1 }] }, "options.redis.name"],
  [{ sentinels: [{ port: 1 }], name: "primary" }, "options.redis.sentinels[0].host"],
  [{ sentinels: [{ host: "127.0.0.1", port: 1 }], name: "primary", role: "slave" }, "role"],
])("the Sentinel options %j are rejected", (redis, field) => {
  expect(() => createTestService(redis)).toThrow(field);
});

describeWith("redis-server", "Sentinel", () => {
  test("after a failover no run repeats, results remain, and service resumes on the new primary", async () => {
    const [primary, replica] = [await startTestRedis(), await startTestRedis()];
    await openRedisClient(primary.url).config("SET", "repl-diskless-sync-delay", "0");
    const replicaClient = openRedisClient(replica.url);
    await replicaClient.replicaof("127.0.0.1", primary.port);
    await expect.poll(() => replicaClient.info("replication")).toContain("master_link_status:up");
    const port = await reservePort();
    const configPath = join(createTempDirectory(), "sentinel.conf");
    const settings = [`monitor primary 127.0.0.1 ${primary.port} 1`, "down-after-milliseconds primary 2000"];
    writeFileSync(
      configPath,
      [`port ${port}`, "bind 127.0.0.1", ...settings.map((line) => `sentinel ${line}`)].join("\n"),
    );
    const sentinel = execa("redis-server", [configPath, "--sentinel"], { reject: false });
    onTestFinished(async () => {
      sentinel.kill("SIGKILL");
      await sentinel;
    });
    const sentinelClient = openRedisClient(`redis://127.0.0.1:${port}`);
    await expect
      .poll(() => sentinelClient.call("SENTINEL", "REPLICAS", "primary").then(String))
      .toContain("master-link-status,ok");

    const redis = { sentinels: [{ host: "127.0.0.1", port }], name: "primary" };
    await startTestNode(redis, { maxConcurrentRuns: 1 });
    const { service, run } = createTestService(redis);
    const workspace = createTempDirectory();
    const submit = async (name: string) => (await service.submit({ workspace, script: createLogScript(name) })).runId;
    const completedId = await submit("completed");
    await service.getRun(completedId, { waitMs: 60_000 });
    const running = run(workspace, createLogScript("running", "go"));
    await waitForLog(workspace, 2);
    const queuedId = await submit("queued");
    await expect.poll(() => replicaClient.exists(`pedelec:2:runs:${queuedId}`)).toBe(1);
    await primary.stop();

    expect(await running).toBe("RUN_LOST");
    await expect.poll(() => run(workspace, 'console.log("resumed")')).toBe("resumed");
    createFlagFile(workspace);
    expect(await service.getRun(completedId, {})).toMatchObject({ result: { stdout: "completed\n" } });
    // The old primary might have given it to a node without replicating the claim.
    expect(await service.getRun(queuedId, { waitMs: 60_000 })).toMatchObject({ error: { code: "RUN_LOST" } });
    expect(readLog(workspace)).toEqual(["completed", "running"]);
  });
});
