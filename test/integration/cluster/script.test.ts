import type { Redis } from "ioredis";
import { expect, test } from "vitest";
import { readScript, SCRIPT_KEYS } from "../../../src/cluster/redis.ts";
import { describeWith } from "../../support/programs.ts";
import { Random } from "../../support/random.ts";
import { openRedisClient, startTestRedis } from "../../support/redis.ts";

const SEED_COUNT = 8;
const STEP_COUNT = 200;
const WORKSPACES = ["/a", "/a/b", '/é "c"'];
const LEASE_MS = 600_000;

/** Returns a function that applies one command as a member's batch, and resolves to the command's result. */
async function createScriptCaller(redis: Redis, shouldResend = () => false) {
  const sha = (await redis.script("LOAD", readScript())) as string;
  const batchNumbers = new Map<string, number>();
  return async (memberId: string, ...command: (string | number)[]) => {
    const batchNumber = batchNumbers.get(memberId) ?? 0;
    batchNumbers.set(memberId, batchNumber + 1);
    const args = [...SCRIPT_KEYS, memberId, batchNumber, LEASE_MS, "0-0", command.length, ...command];
    const reply = await redis.evalsha(sha, SCRIPT_KEYS.length, ...args);
    if (shouldResend()) expect(await redis.evalsha(sha, SCRIPT_KEYS.length, ...args)).toBe(reply);
    return JSON.parse(reply as string).results[0];
  };
}

function createAdmitCommand(id: string): string[] {
  const run = { id, kind: "direct", bytes: 100, maxAgeMs: LEASE_MS, workspace: "/a", scope: "", isDetached: true };
  const limits = { runs: 6, bytes: 1e6, maxResultBytes: 1e6, maxRunningPerWorkspace: 1 };
  return ["admit", JSON.stringify(run), JSON.stringify(limits)];
}

describeWith("redis-server", "the cluster's script", () => {
  test("a queued run cannot be claimed after a failover and a failback", async () => {
    const redis = openRedisClient((await startTestRedis()).url);
    const call = await createScriptCaller(redis);
    await call("client", ...createAdmitCommand("run_0"));
    await call("client", "detach", "run_0");
    // The state that the original primary replicates from the server that replaced it.
    const totals = JSON.parse(await redis.hget("pedelec:2:metadata", "totals"));
    await redis.hset("pedelec:2:metadata", "totals", JSON.stringify({ ...totals, serverId: "other" }));
    await call("node", "register", 1, 1);
    expect(await call("node", "claim", "run_0")).toBe("ended");
  });

  test("a parked run is resumed although a node died between delaying a later job and parking it", async () => {
    const redis = openRedisClient((await startTestRedis()).url);
    const call = await createScriptCaller(redis);
    await call("node", "register", 2, 2);
    for (const runId of ["run_0", "run_1"]) await call("client", ...createAdmitCommand(runId));
    await call("node", "park", "run_0", 0);
    await call("client", "heartbeat");
    expect(await redis.hget("pedelec:2:replies", "client")).toContain('["resume","run_0",0]');
  });

  test("under random commands and resent batches, a run is claimed at most once and the limits hold", async () => {
    const redis = openRedisClient((await startTestRedis()).url);
    for (let seed = 0; seed < SEED_COUNT; seed++) {
      await redis.flushall();
      const random = new Random(seed);
      const call = await createScriptCaller(redis, () => random.below(4) === 0);
      let nodeCount = 0;
      const addNode = async () => {
        const nodeId = `node${nodeCount++}`;
        await call(nodeId, "register", 2, 2);
        return nodeId;
      };
      const nodeIds = [await addNode(), await addNode()];
      const maxRunning = random.pick([1, 2, undefined]);
      const limits = JSON.stringify({ runs: 6, bytes: 1e6, maxResultBytes: 1e6, maxRunningPerWorkspace: maxRunning });
      const runIds: string[] = [];
      const claimedIds = new Set<string>();
      const nodeIdsByRun = new Map<string, string>();
      const getRecentId = () => random.pick(runIds.slice(-8)) ?? "unknown";

      const admit = () => {
        runIds.push(`run_${runIds.length}`);
        const run = { id: runIds.at(-1), kind: "direct", bytes: 100, maxAgeMs: LEASE_MS };
        const location = { workspace: random.pick(WORKSPACES), scope: random.pick(["", "tools"]) };
        return call("client", "admit", JSON.stringify({ ...run, ...location }), limits);
      };
      const claim = async () => {
        const [runId, nodeId] = [getRecentId(), random.pick(nodeIds)];
        if (typeof (await call(nodeId, "claim", runId)) !== "number") return;
        expect(claimedIds, `seed ${seed}`).not.toContain(runId);
        claimedIds.add(runId);
        nodeIdsByRun.set(runId, nodeId);
      };
      const finish = async () => {
        const [runId, nodeId] = random.pick([...nodeIdsByRun]) ?? [];
        if (nodeIdsByRun.delete(runId)) await call(nodeId, "finish", runId, "", "false", 1, 0, "{}", "{}");
      };
      const replaceNode = async () => {
        const nodeId = nodeIds.shift();
        await call("client", "evict", nodeId);
        for (const [runId, ownerId] of nodeIdsByRun) if (ownerId === nodeId) nodeIdsByRun.delete(runId);
        nodeIds.push(await addNode());
      };
      const park = () => call(random.pick(nodeIds), "park", getRecentId(), 0);
      const cancel = () => call("client", "stop", getRecentId(), "DENO_EXECUTION_CANCELLED");
      const sendHeartbeat = () => call("client", "heartbeat");
      const actions = [admit, admit, admit, claim, claim, claim, finish, park, cancel, replaceNode, sendHeartbeat];
      const getStats = async () => JSON.parse(await call("client", "getStats", "true"));

      for (let step = 0; step < STEP_COUNT; step++) {
        await random.pick(actions)();
        const { totals, workspaces } = await getStats();
        const { queued, running, completed = 0, failed = 0 } = totals;
        expect([queued + running + completed + failed, running], `seed ${seed}`).toEqual([
          runIds.length,
          nodeIdsByRun.size,
        ]);
        for (const workspace of Object.values<Record<string, number>>(workspaces)) {
          expect(workspace.running).toBeLessThanOrEqual(maxRunning ?? Infinity);
          // If all of its unfinished runs were parked, no event would resume them.
          if (workspace.parked > 0) expect(workspace.running + workspace.queued).toBeGreaterThan(workspace.parked);
        }
      }

      expect(claimedIds.size).toBeGreaterThan(0);
      while (nodeIdsByRun.size > 0) await finish();
      for (const runId of runIds) await call("client", "stop", runId, "QUEUE_TIMEOUT");
      expect((await getStats()).totals).toMatchObject({ queued: 0, running: 0, bytes: 0 });
      const tuples = await redis.zrange("pedelec:2:index", 0, -1);
      expect(tuples.filter((tuple) => /^(queued|running|backlog|parked)/.test(tuple))).toEqual([]);
      expect(await redis.hkeys("pedelec:2:metadata")).toEqual(["totals"]);
    }
  });
});
