import { getEventListeners } from "node:events";
import { expect, test } from "vitest";
import { PendingRequests } from "../../../src/core/pending-requests.ts";

test("responses settle their own request in any order, and late ones are dropped", async () => {
  const settledIds: number[] = [];
  const pending = new PendingRequests({ onSettled: ({ id }) => settledIds.push(id) });
  const responses = Promise.allSettled([1, 2, 3].map((id) => pending.add({ id })));
  pending.resolve(2, "second");
  pending.reject(2, "late");
  pending.resolve(4, "unknown");
  pending.rejectAll("closed");
  expect(await responses).toEqual([
    { status: "rejected", reason: "closed" },
    { status: "fulfilled", value: "second" },
    { status: "rejected", reason: "closed" },
  ]);
  expect([settledIds, pending.size]).toEqual([[2, 1, 3], 0]);
});

test("an abort reports the signal's pending requests, whose listener is removed once they settle", () => {
  const aborts: unknown[] = [];
  const pending = new PendingRequests({
    onAbort: (requests, reason) => aborts.push([requests.map(({ id }) => id), reason]),
  });
  const controller = new AbortController();
  const { signal } = controller;
  for (const id of [1, 2, 3]) void pending.add({ id, signal });
  pending.resolve(2, undefined);
  controller.abort("reason");
  expect(aborts).toEqual([[[1, 3], "reason"]]);
  expect(getEventListeners(signal, "abort")).toHaveLength(1);
  for (const { id } of pending) pending.resolve(id, undefined);
  expect(getEventListeners(signal, "abort")).toEqual([]);
});
