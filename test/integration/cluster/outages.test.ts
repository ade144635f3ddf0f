import { tmpdir } from "node:os";
import { expect, onTestFinished, test } from "vitest";
import { createNode } from "../../../src/service/embedded/node.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { describeWith } from "../../support/programs.ts";
import { openRedisClient, startTestNode, startTestRedis } from "../../support/redis.ts";
import {
  createLogScript,
  createTestService,
  getDistUrl,
  readLog,
  SHORT_HEARTBEAT_MS,
  startNode,
  startProgram,
  waitForLog,
} from "./harness.ts";

const heartbeatMs = SHORT_HEARTBEAT_MS;
const withPassword = (url: string, password = "hunter2") => url.replace("//", `//app:${password}@`);

/** Checks the error of each kind of request. */
async function expectUnavailable(service, message: RegExp) {
  const workspace = createTempDirectory();
  const upload = service.uploadFile({ workspace, path: "large" }, new Uint8Array(100_000));
  const requests = [
    upload,
    service.openWorkspace(workspace),
    service.run({ workspace, script: createLogScript("refused") }, {}),
  ];
  for (const error of await Promise.all(requests.map((request) => request.catch((error) => error)))) {
    expect(error).toMatchObject({ code: "CORE_RUNTIME_UNAVAILABLE", message: expect.stringMatching(message) });
    expect(`${JSON.stringify(error)} ${error.stack} ${error.cause}`).not.toContain("hunter2");
  }
  return workspace;
}

describeWith("redis-server", "a cluster that is unavailable", () => {
  test("with Redis down, at the start or later, callers are told, and service returns with it", async () => {
    let server = await startTestRedis();
    const { url, port } = server;
    await server.stop();
    const { service, run } = createTestService(url, { heartbeatMs });
    const node = createNode({ redis: url, home: createTempDirectory(), workspaceRoots: [tmpdir()], heartbeatMs });
    onTestFinished(() => node.close(0));
    for (const round of ["first", "second"]) {
      // Until the client has noticed, a run may be in flight, and is then reported as lost.
      await expect(service.stats({})).rejects.toMatchObject({ code: "CORE_RUNTIME_UNAVAILABLE" });
      const directory = await expectUnavailable(service, /Redis at 127.0.0.1:\d+ is unavailable: .*ECONNREFUSED/);
      server = await startTestRedis(createTempDirectory(), port);
      await expect.poll(() => run(directory, `console.log("${round}")`)).toBe(round);
      expect(readLog(directory)).toEqual([]);
      await server.stop();
    }
  });

  test("a node that is stopped while Redis is down ends its run, and exits", async () => {
    const server = await startTestRedis();
    const { program } = await startNode(server.url);
    const directory = createTempDirectory();
    const result = createTestService(server.url, { heartbeatMs }).run(directory, createLogScript("held", "never"));
    await waitForLog(directory, 1);
    await server.stop();
    program.kill("SIGTERM");
    expect(await program).toMatchObject({ exitCode: 0, stderr: "" });
    expect(await result).toBe("RUN_LOST");
  });

  test("a node that is closed before it has joined says so", async () => {
    const server = await startTestRedis();
    await server.stop();
    const node = createNode({
      redis: server.url,
      home: createTempDirectory(),
      workspaceRoots: [tmpdir()],
      heartbeatMs,
    });
    const early = node.waitUntilJoined();
    await node.close(0);
    expect([await early, await node.waitUntilJoined()]).toEqual([false, false]);
  });

  test("a wrong password is reported, and not shown", async () => {
    const { url } = await startTestRedis();
    await expectUnavailable(createTestService(withPassword(url), { heartbeatMs }).service, /WRONGPASS/);
    expect(() => createTestService(withPassword(url, "hunter2%"))).toThrow(/^options.redis(?!.*hunter2)/);
  });

  test("a node whose user may not run INFO says so, and joins once it may", async () => {
    const { url } = await startTestRedis();
    const redis = openRedisClient(url);
    await redis.call("ACL", "SETUSER", "app", "on", ">hunter2", "~*", "+@all", "-info");
    const settings = { redis: withPassword(url), home: createTempDirectory(), workspaceRoots: [tmpdir()], heartbeatMs };
    const error = await new Promise((onDisconnect) => {
      const node = createNode({ ...settings, onDisconnect });
      onTestFinished(() => node.close(0));
    });
    expect(error).toMatchObject({ message: expect.stringMatching(/NOPERM|can't run this command/) });
    await redis.call("ACL", "SETUSER", "app", "+info");
    expect(await createTestService(url).run(createTempDirectory(), createLogScript("served"))).toBe("served");
  });

  test("with no node callers are told, and service returns with one", async () => {
    const { url } = await startTestRedis();
    const { service, run } = createTestService(url, { heartbeatMs });
    const directory = await expectUnavailable(service, /no node.*pedelec worker/);
    await startTestNode(url);
    expect(await run(directory, createLogScript("served"))).toBe("served");
    expect(readLog(directory)).toEqual(["served"]);
  });

  test("close() rejects a request that waits for a node", async () => {
    const { service, waitForStats } = createTestService((await startTestRedis()).url);
    const opened = service.openWorkspace(createTempDirectory()).catch((error) => error.message);
    await waitForStats({ nodes: [] });
    await service.close({});
    expect(await opened).toBe("The runtime is closed.");
  });

  test.each(["SIGSTOP", "SIGKILL"])("a client and a node both close after Redis gets %s", async (signal) => {
    const { url, pid } = await startTestRedis();
    const { program } = await startNode(url);
    const { service, run } = createTestService(url, { heartbeatMs });
    const directory = createTempDirectory();
    const result = run(directory, createLogScript("running", "never"));
    await waitForLog(directory, 1);
    process.kill(pid, signal);
    program.kill("SIGTERM");
    await service.close({});
    expect(await result).toBe("RUN_LOST");
    expect(await program).toMatchObject({ exitCode: 0, stderr: "" });
  });

  test("a node that never reached Redis closes, and its process ends", async () => {
    const server = await startTestRedis();
    await server.stop();
    const settings = { redis: server.url, home: createTempDirectory(), workspaceRoots: [tmpdir()], heartbeatMs: 50 };
    const program = startProgram(`
      import { createNode } from ${getDistUrl("service/embedded/node.js")};
      const onDisconnect = () => node.close(30_000).then(() => console.log("closed"));
      const node = createNode({ ...${JSON.stringify(settings)}, onDisconnect });`);
    expect(await program).toMatchObject({ exitCode: 0, stdout: "closed", stderr: "" });
  });

  test("when a suspended Redis resumes, what was reported lost does not run", async () => {
    const { url, pid } = await startTestRedis();
    const { service, run, waitForStats } = createTestService(url, { heartbeatMs });
    const directory = createTempDirectory();
    const result = run(directory, createLogScript("lost"));
    await waitForStats({ queued: 1 });
    process.kill(pid, "SIGSTOP");
    expect(await result).toBe("RUN_LOST");
    // A second membership ends before Redis has recorded the end of the first.
    await expect(service.stats({})).rejects.toMatchObject({ code: "CORE_RUNTIME_UNAVAILABLE" });
    process.kill(pid, "SIGCONT");
    await waitForStats({ nodes: [] });
    await startTestNode(url);
    expect(await run(directory, createLogScript("next"))).toBe("next");
    expect(readLog(directory)).toEqual(["next"]);
  });

  test("a program that forgets close() exits, and only a cluster's loads ioredis and bullmq", async () => {
    const { url } = await startTestRedis();
    await openRedisClient(url).call("ACL", "SETUSER", "app", "on", ">hunter2", "~*", "+@all");
    await startTestNode(url);
    const createProgram = (options) =>
      startProgram(`
        import { Session } from "node:inspector";
        import { Pedelec } from ${getDistUrl("index.js")};
        const pedelec = new Pedelec(${JSON.stringify({ ...options, home: createTempDirectory() })});
        const workspace = await pedelec.openWorkspace(${JSON.stringify(createTempDirectory())});
        const loaded = new Set([await workspace.call("export default () => 'ran'")]);
        const session = new Session();
        session.connect();
        session.on("Debugger.scriptParsed", ({ params }) => loaded.add(/node_modules.(ioredis|bullmq)/.exec(params.url)?.[1]));
        session.post("Debugger.enable");
        session.disconnect();
        console.log([...loaded].filter(Boolean).sort().join());`);
    expect(await Promise.all([createProgram({}), createProgram({ redis: withPassword(url) })])).toMatchObject([
      { exitCode: 0, stdout: "ran", stderr: "" },
      { exitCode: 0, stdout: "bullmq,ioredis,ran", stderr: "" },
    ]);
  });

  test("a user with the documented permissions can run, submit, list and transfer files", async () => {
    const { url } = await startTestRedis();
    const redis = openRedisClient(url);
    await redis.call(
      "ACL",
      "SETUSER",
      "app",
      "on",
      ">hunter2",
      "~pedelec:*",
      "+@all",
      "-@dangerous",
      "+info",
      "+client|setname",
    );
    await startTestNode(withPassword(url));
    const { service, run } = createTestService(withPassword(url));
    const workspace = createTempDirectory();
    expect(await run(workspace, createLogScript("direct"))).toBe("direct");
    const { runId } = await service.submit({ workspace, script: "" });
    expect(await service.getRun(runId, { waitMs: 60_000 })).toMatchObject({ result: { exitCode: 0 } });
    expect((await service.listRuns({})).runs).toHaveLength(2);
    await service.uploadFile({ workspace, path: "large" }, new Uint8Array(100_000));
    expect(await redis.call("ACL", "LOG")).toEqual([]);
  });

  test("an evicting maxmemory-policy is refused by name", async () => {
    const { url } = await startTestRedis();
    await openRedisClient(url).config("SET", "maxmemory-policy", "allkeys-lru");
    await expectUnavailable(
      createTestService(url, { heartbeatMs }).service,
      /maxmemory-policy.*noeviction.*allkeys-lru/,
    );
  });
});
