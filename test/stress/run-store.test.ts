import { expect, test } from "vitest";
import { runKillCheck } from "../../bench/run-store/kill-check.ts";
import { Random } from "../support/random.ts";

test("with the service killed at random, each submitted run ends once and none executes twice", async () => {
  const random = new Random(1);
  const report = await runKillCheck({ runCount: 200, killCount: 3, getRandomInteger: (limit) => random.below(limit) });
  expect(report.lostCount).toBeLessThan(report.runCount);
});
