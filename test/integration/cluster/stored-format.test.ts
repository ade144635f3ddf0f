import { readFileSync } from "node:fs";
import { expect, onTestFinished, test, vi } from "vitest";
import { Pedelec } from "../../../src/index.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { describeWith } from "../../support/programs.ts";
import { openRedisClient, startTestNode, startTestRedis } from "../../support/redis.ts";
import { UNTIL_ENDED } from "../client/stored-runs.ts";

const WORKSPACE = "/usr/share";
const FIXTURE_SERVER_ID = "3f7d40ad";

// The fixture recreates every key of a cluster with two ended runs and a queued one. Its usage is dated in the future,
// so that it never expires.
describeWith("redis-server", "version 2 of a cluster's keys", () => {
  test("opens with its records, results, keys, counters and usage, and its queued run executes", async () => {
    vi.stubEnv("PEDELEC_SECRETS_KEY", "k".repeat(32));
    const { url } = await startTestRedis();
    const redis = openRedisClient(url);
    // Another server's id would mean that Redis has restarted, which loses queued runs.
    const [, serverId] = /run_id:(\w{8})/.exec(await redis.info("server"));
    const text = readFileSync("test/fixtures/cluster-v2/commands.jsonl", "utf8").replace(FIXTURE_SERVER_ID, serverId);
    for (const [name, ...args] of text
      .trimEnd()
      .split("\n")
      .map((line) => JSON.parse(line)))
      await redis.call(name, ...args);

    const pedelec = new Pedelec({ redis: url, home: createTempDirectory() });
    onTestFinished(() => pedelec.close({ drainMs: 0 }));
    const [queued, completed, attached] = (await pedelec.listRuns({ workspace: WORKSPACE })).runs;
    expect(queued).toMatchObject({ state: "queued", detached: true });
    expect(attached).toMatchObject({ detached: false, failure: { name: "RangeError", message: "too large" } });
    expect((await pedelec.listRuns({ onlyFailures: true })).runs).toEqual([attached]);
    const labels = { tenant: "acme" };
    expect(await pedelec.getRun(completed.runId)).toMatchObject({ labels, result: { stdout: "42\n" } });
    expect(await pedelec.getUsage()).toEqual([
      { workspace: WORKSPACE, hour: "2200-01-01T00:00:00.000Z", runs: 2, failures: 1, cpuTimeMs: 15.843 },
    ]);
    expect(await pedelec.stats()).toMatchObject({ submitted: 3, queued: 1, completed: 2 });

    await startTestNode(url, { workspaceRoots: [WORKSPACE], allowNet: ["api.example.com"] });
    const { result } = await pedelec.getRun(queued.runId, UNTIL_ENDED);
    expect(result.value).toEqual([14, "pedelec-secret-KEY-placeholder"]);
    const workspace = await pedelec.openWorkspace(WORKSPACE);
    const options = { readOnly: true, labels, idempotencyKey: "key" };
    expect(await workspace.submit("console.log(42)", options)).toEqual({ runId: completed.runId });
  });
});
