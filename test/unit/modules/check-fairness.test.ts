import { expect, test } from "vitest";
import { RoundRobinQueue } from "../../../src/subprocess/round-robin-queue.ts";
import { createTestClient } from "../../support/client.ts";
import { createTempDirectory } from "../../support/directories.ts";

test("a Workspace that overflows the check queue neither evicts nor blocks another's check", async () => {
  const pedelec = createTestClient();
  const [busy, other] = await Promise.all(
    [createTempDirectory(), createTempDirectory()].map((path) => pedelec.openWorkspace(path)),
  );
  const controller = new AbortController();
  const outcomes: string[] = [];
  const busyRuns = Array.from({ length: 1020 }, () =>
    busy.run("", { check: true, signal: controller.signal }).then(
      () => outcomes.push("ran"),
      (error) => outcomes.push(error.code),
    ),
  );
  await expect.poll(() => outcomes, { timeout: 30_000 }).toContain("QUEUE_FULL");
  expect(await other.run("console.log(1)", { check: true })).toMatchObject({ stdout: "1\n" });
  controller.abort();
  await Promise.all(busyRuns);
  expect(outcomes).toContain("DENO_EXECUTION_CANCELLED");
  expect(await pedelec.stats()).toMatchObject({ submitted: 1021, queued: 0 });
});

test("queues are FIFO and served round-robin, and the longest is evicted from", () => {
  const queue = new RoundRobinQueue<string>();
  for (const item of ["a1", "a2", "a3", "a4", "b1", "b2", "c1", "d1"]) queue.enqueue(item[0], item);
  expect(queue.selectEvictionCandidate("c")).toBe("a4");
  for (const item of ["a4", "a2", "d1", "d1"]) queue.delete(item[0], item);
  expect([queue.selectEvictionCandidate("a"), queue.selectEvictionCandidate("b")]).toEqual(["a3", "b2"]);
  expect(Array.from({ length: 6 }, () => queue.dequeue())).toEqual(["a1", "b1", "c1", "a3", "b2", undefined]);
});
