import { expect, test } from "vitest";
import { ByteBudget } from "../../../src/core/byte-budget.ts";
import { MIB } from "../../../src/core/limits.ts";
import { forSeeds } from "../../support/random.ts";

const withCode = (code: string) => expect.objectContaining({ code });

test("a tenant may reserve half of what the others leave", () => {
  const budget = new ByteBudget(1024 * MIB);
  const [a, b] = [budget.createLease("a"), budget.createLease("b")];
  a.reserve(128 * MIB);
  expect(() => budget.createLease("a").reserve(1)).toThrow(withCode("QUEUE_FULL"));
  expect(() => b.reserve(64 * MIB + 1)).toThrow(withCode("QUEUE_FULL"));
  b.reserve(64 * MIB);
  // The share of `a` has shrunk below its requests, but it has no unsent replies.
  a.assertReplyFits(30 * MIB);
  a.setUnsentBytes(30 * MIB);
  expect(() => a.assertReplyFits(MIB)).toThrow(withCode("RUN_LOST"));
});

test("whatever other tenants do, usage is bounded, a small call fits, and releasing frees everything", () => {
  forSeeds(200, (random) => {
    const budget = new ByteBudget(1024 * MIB);
    const leases = Array.from({ length: 40 }, () => budget.createLease(`${random.below(8)}`));
    for (let step = 0; step < 200; step++) {
      const lease = random.pick(leases);
      const byteCount = random.pick([1, MIB, 32 * MIB]);
      try {
        if (random.below(4) === 0) lease.release();
        else if (random.below(2)) lease.reserve(byteCount);
        else {
          lease.assertReplyFits(byteCount);
          lease.setUnsentBytes(byteCount);
        }
      } catch (error) {
        if (error.code !== "QUEUE_FULL" && error.code !== "RUN_LOST") throw error;
      }
      const quietLease = budget.createLease("quiet");
      quietLease.reserve(100_000);
      quietLease.assertReplyFits(100_000);
      quietLease.release();
      if (budget.usedBytes > 2 * budget.totalBytes) expect.fail(`${budget.usedBytes} bytes are in use`);
    }
    for (const lease of leases) lease.release();
    expect(budget.usedBytes).toBe(0);
  });
});
