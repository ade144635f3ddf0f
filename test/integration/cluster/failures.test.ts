import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createTempDirectory } from "../../support/directories.ts";
import { describeWith } from "../../support/programs.ts";
import { openRedisClient, startTestNode, startTestRedis } from "../../support/redis.ts";
import { startProxy } from "../websocket/proxy.ts";
import {
  createArray,
  createFlagFile,
  createLogScript,
  createTestService,
  getDistUrl,
  readLog,
  SHORT_HEARTBEAT_MS,
  startNode,
  startProgram,
  waitForLog,
} from "./harness.ts";

const RUN_COUNT = 200;

/** Starts runs during which a fault is injected. None ends before the file `go` exists, and the last waits for `end`. */
function startRuns(run, directory: string): Promise<string[]> {
  const createScript = (index: number) =>
    `${createLogScript(index, index < RUN_COUNT - 1 ? "go" : "end")} await new Promise((done) => setTimeout(done, 10));`;
  return Promise.all(createArray(RUN_COUNT, (index) => run(directory, createScript(index))));
}

/** Checks that no script ran twice and that each result is its caller's own. Returns how many runs were lost. */
function countLostRuns(results: string[], directory: string): number {
  const log = readLog(directory);
  expect(log).toEqual([...new Set(log)]);
  for (const [index, result] of results.entries()) {
    if (result === "RUN_LOST") continue;
    expect(result).toBe(String(index));
    expect(log).toContain(result);
  }
  return results.filter((result) => result === "RUN_LOST").length;
}

describeWith("redis-server", "a cluster under faults", () => {
  test("a killed node loses only the runs in its slots", async () => {
    const { url } = await startTestRedis();
    const [{ program }] = await Promise.all([
      startNode(url, { maxConcurrentRuns: 2 }),
      startTestNode(url, { maxConcurrentRuns: 2 }),
    ]);
    const { run, waitForStats } = createTestService(url);
    const directory = createTempDirectory();
    const results = startRuns(run, directory);
    await waitForStats({ nodes: [{ running: 2 }, { running: 2 }] });
    createFlagFile(directory, "go");
    await waitForLog(directory, 20);
    program.kill("SIGKILL");
    createFlagFile(directory, "end");
    const lost = countLostRuns(await results, directory);
    expect(lost).toBeLessThanOrEqual(2);
    await waitForStats({ submitted: RUN_COUNT, completed: RUN_COUNT - lost, failed: lost, nodes: [{ running: 0 }] });
  });

  test("a drained node loses nothing, and its process ends", async () => {
    const { url } = await startTestRedis();
    const [{ program }] = await Promise.all([
      startNode(url, { maxConcurrentRuns: 2, heartbeatMs: undefined }),
      startTestNode(url, { maxConcurrentRuns: 2 }),
    ]);
    const { run, waitForStats, service } = createTestService(url);
    const directory = createTempDirectory();
    const results = startRuns(run, directory);
    await waitForStats({ nodes: [{ running: 2 }, { running: 2 }] });
    program.kill("SIGTERM");
    for (const flagName of ["go", "end"]) createFlagFile(directory, flagName);
    expect(await program).toMatchObject({ exitCode: 0, stderr: "" });
    expect((await service.stats({})).nodes).toHaveLength(1);
    expect(countLostRuns(await results, directory)).toBe(0);
  });

  test.each(["empty", "from a snapshot"])("Redis restarting %s repeats nothing, and service returns", async (how) => {
    const data = createTempDirectory();
    const server = await startTestRedis(data);
    const nodes = await Promise.all(createArray(2, () => startTestNode(server.url, { maxConcurrentRuns: 2 })));
    const { run, waitForStats } = createTestService(server.url);
    const directory = createTempDirectory();
    const results = startRuns(run, directory);
    createFlagFile(directory, "go");
    await waitForLog(directory, 10);
    if (how !== "empty") await openRedisClient(server.url).save();
    await waitForLog(directory, Math.min(readLog(directory).length + 10, RUN_COUNT));
    await server.stop();
    createFlagFile(directory, "end");
    await startTestRedis(data, server.port);
    expect(countLostRuns(await results, directory)).toBeGreaterThan(0);
    await waitForStats({ nodes: [{}, {}] });
    expect(await run(directory, createLogScript("after"))).toBe("after");
    await waitForStats({ running: 0, queued: 0 });
    countLostRuns(await results, directory);
    // While this Redis is up, or they would wait for it.
    await Promise.all(nodes.map((node) => node.close(0)));
  });

  test("a suspended node's run is lost and not repeated, and the node rejoins", async () => {
    const { url } = await startTestRedis();
    const { program } = await startNode(url);
    const { run, waitForStats, service } = createTestService(url);
    const directory = createTempDirectory();
    const records = [];
    service.onRun((record) => records.push(record));
    const result = run(directory, createLogScript("once", "go"));
    await waitForLog(directory, 1);
    program.kill("SIGSTOP");
    await startTestNode(url);
    expect(await result).toBe("RUN_LOST");
    createFlagFile(directory, "go");
    program.kill("SIGCONT");
    await waitForStats({ submitted: 1, failed: 1, nodes: [{ running: 0 }, { running: 0 }] });
    expect(readLog(directory)).toEqual(["once"]);
    expect(records).toMatchObject([{ errorCode: "RUN_LOST" }]);
  });

  test("a node rejoins after every suspension, and the workers' counters never decrease", async () => {
    const { url } = await startTestRedis();
    const { program } = await startNode(url, { heartbeatMs: 100 });
    const { run, service, waitForStats } = createTestService(url, { heartbeatMs: SHORT_HEARTBEAT_MS });
    const directory = createTempDirectory();
    for (let round = 0; round < 3; round++) {
      await expect.poll(() => run(directory, `console.log(${round})`)).toBe(String(round));
      await waitForStats({ nodes: [{ workers: {} }], workers: { started: expect.toSatisfy((count) => count > 0) } });
      const { started } = (await service.stats({})).workers;
      program.kill("SIGSTOP");
      expect((await service.stats({})).workers.started).toBeGreaterThanOrEqual(started);
      await waitForStats({ nodes: [] });
      expect((await service.stats({})).workers.started).toBeGreaterThanOrEqual(started);
      program.kill("SIGCONT");
      await waitForStats({ nodes: [{ workers: {} }] });
    }
  });

  test("with one node killed, one suspended and connections closed, every caller settles and nothing repeats", async () => {
    const { url } = await startTestRedis();
    const options = { maxConcurrentRuns: 2 };
    const [killed, suspended] = await Promise.all([
      startNode(url, options),
      startNode(url, options),
      startTestNode(url, options),
    ]);
    const { run, waitForStats } = createTestService(url);
    const directory = createTempDirectory();
    const results = startRuns(run, directory);
    await waitForStats({ running: 6 });
    createFlagFile(directory, "go");
    await waitForLog(directory, 20);
    killed.program.kill("SIGKILL");
    suspended.program.kill("SIGSTOP");
    await openRedisClient(url).client("KILL", "TYPE", "normal");
    await waitForStats({ nodes: [{}] });
    suspended.program.kill("SIGCONT");
    createFlagFile(directory, "end");
    const lostCount = countLostRuns(await results, directory);
    expect(lostCount).toBeLessThanOrEqual(4);
    await waitForStats({
      completed: RUN_COUNT - lostCount,
      failed: lostCount,
      nodes: [{ running: 0 }, { running: 0 }],
    });
  });

  test("waiting runs outlive the only node, also in a Workspace at its limit", async () => {
    const { url } = await startTestRedis();
    const { program } = await startNode(url, { maxConcurrentRuns: 1 });
    const { run } = createTestService(url, { maxConcurrentRunsPerWorkspace: 1 });
    const [directory, other] = [createTempDirectory(), createTempDirectory()];
    const running = run(directory, createLogScript("running", "never"));
    await waitForLog(directory, 1);
    const waiting = [
      run(directory, createLogScript("a")),
      run(directory, createLogScript("b")),
      run(other, createLogScript("c")),
    ];
    program.kill("SIGKILL");
    expect(await running).toBe("RUN_LOST");
    await startTestNode(url);
    expect(await Promise.all(waiting)).toEqual(["a", "b", "c"]);
    expect(readLog(directory)).toEqual(["running", "a", "b"]);
  });

  test("a draining node finishes its own run, and leaves the waiting ones", async () => {
    const { url } = await startTestRedis();
    const node = await startTestNode(url, { maxConcurrentRuns: 1 });
    const { run, waitForStats } = createTestService(url);
    const directory = createTempDirectory();
    const results = [run(directory, createLogScript("own", "go")), run(directory, createLogScript("left"))];
    await waitForLog(directory, 1);
    const drained = node.close(30_000);
    await waitForStats({ nodes: [{ draining: true, running: 1 }] });
    createFlagFile(directory, "go");
    await drained;
    await waitForStats({ completed: 1, queued: 1, nodes: [] });
    await startTestNode(url);
    expect(await Promise.all(results)).toEqual(["own", "left"]);
  });

  test("2,000 callers get their own results, however often their connection is closed", async () => {
    const { url } = await startTestRedis();
    const redis = openRedisClient(url);
    await redis.call("ACL", "SETUSER", "app", "on", ">secret", "~*", "+@all");
    await startTestNode(url);
    const { service, run } = createTestService(url.replace("//", "//app:secret@"));
    const directory = createTempDirectory();
    const disconnections = [];
    let ended = 0;
    service.onRun(() => ++ended % 400 === 0 && disconnections.push(redis.call("CLIENT", "KILL", "USER", "app")));
    const results = await Promise.all(createArray(2000, (index) => run(directory, `console.log(${index})`)));
    expect(results).toEqual(createArray(2000, String));
    expect(await Promise.all(disconnections)).toContain(2);
    expect(await service.stats({})).toMatchObject({ submitted: 2000, completed: 2000 });
  });

  test("a result arrives although the inbox's connection stops receiving", async () => {
    const { url } = await startTestRedis();
    await startTestNode(url);
    const proxy = await startProxy(url);
    const { run, waitForStats } = createTestService(proxy.url.replace("http", "redis"), {
      heartbeatMs: SHORT_HEARTBEAT_MS,
    });
    await waitForStats({ submitted: 0 });
    const clients = String(await openRedisClient(url).client("LIST")).split("\n");
    const reader = proxy.pairs.find(({ upstream }) =>
      clients.some((line) => line.includes(`:${upstream.localPort} `) && line.includes("cmd=xread")),
    );
    reader.upstream.unpipe(reader.downstream);
    expect(await run(createTempDirectory(), createLogScript("heard"))).toBe("heard");
    expect(proxy.pairs.length).toBeGreaterThan(2);
  });

  test("a dead client's runs are cancelled, running or waiting", async () => {
    const { url } = await startTestRedis();
    await startTestNode(url, { maxConcurrentRuns: 1 });
    const directory = createTempDirectory();
    const { waitForStats } = createTestService(url);
    // A client's lease is 60 heartbeats.
    const program = startProgram(`
      import { createEmbeddedService } from ${getDistUrl("service/embedded/service.js")};
      const service = createEmbeddedService(${JSON.stringify({ redis: url, home: createTempDirectory() })}, 120);
      for (const script of ${JSON.stringify(createArray(3, (index) => createLogScript(index, "never")))}) {
        service.run({ workspace: ${JSON.stringify(directory)}, script }, {});
      }`);
    await waitForLog(directory, 1);
    program.kill("SIGKILL");
    await waitForStats({ queued: 0, running: 0, failedByCode: { DENO_EXECUTION_CANCELLED: 3 } });
    expect(readLog(directory)).toEqual(["0"]);
  });

  test("a run that is cancelled while queued, starting or running ends once", async () => {
    const { url } = await startTestRedis();
    await startTestNode(url, { maxConcurrentRuns: 1 });
    const { run, waitForStats, service } = createTestService(url);
    const directory = createTempDirectory();
    const records = [];
    service.onRun((record) => records.push(record));
    const start = (script: string, options = {}) => {
      const stop = new AbortController();
      const result = run(directory, script, options, { signal: stop.signal });
      return async () => {
        stop.abort();
        expect(await result).toBe("DENO_EXECUTION_CANCELLED");
      };
    };
    const late = `${createLogScript("running", "go")} Deno.writeTextFileSync("late", "");`;
    const [running, queued] = [start(late), start(createLogScript("queued"))];
    await waitForLog(directory, 1);
    await queued();
    await running();
    // A dedicated run has to wait for its process.
    const starting = start(late, { dedicated: true });
    await waitForStats({ running: 1 });
    await starting();
    createFlagFile(directory, "go");
    expect(await run(directory, createLogScript("next"))).toBe("next");
    expect(readLog(directory)).not.toContain("queued");
    expect(existsSync(join(directory, "late"))).toBe(false);
    expect(records).toHaveLength(4);
    await waitForStats({ submitted: 4, completed: 1, failedByCode: { DENO_EXECUTION_CANCELLED: 3 } });
  });
});
