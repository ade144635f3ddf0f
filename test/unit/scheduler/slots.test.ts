import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { SlotAllocator } from "../../../src/scheduler/slots.ts";
import { createJob, FakePool } from "./fake-pool.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

const createScope = () => ({ slots: [], ioWaitRatio: 0, workspace: { slotCount: 0, scopes: new Map() } });

/** Returns an allocator for two cores, each of whose slots has just started a CPU-bound task in one of `scopes`. */
function createFullAllocator(scopes) {
  const limits = { slots: scopes.length, slotsPerWorkspace: scopes.length, cores: 2, isElastic: true };
  const allocator = new SlotAllocator(new FakePool(), { workspaces: new Map() }, limits);
  for (const scope of scopes) {
    const tasks = [{ startedAt: performance.now() }];
    allocator.activeSlots.add({ worker: { isComputing: true }, scope, tasks, isStalled: false });
  }
  return allocator;
}

test("the CPU-bound tasks of a scope take longer to stall as they share the cores, and another scope's do not", () => {
  const [busyScope, otherScope] = [createScope(), createScope()];
  const allocator = createFullAllocator([...Array(8).fill(busyScope), otherScope]);
  const countStallsAfter = (durationMs) => allocator.findNewStalls(performance.now() + durationMs).length;
  expect([199, 200, 799, 800].map(countStallsAfter)).toEqual([0, 1, 1, 9]);
});

test("a Workspace without a slot gets an extra one after 200 ms, however many CPU-bound tasks share the cores", () => {
  const allocator = createFullAllocator(Array(32).fill(createScope()));
  const task = { scope: createScope(), job: createJob("run", { workspace: "/b" }), hooks: {}, bytes: 0 };
  vi.advanceTimersByTime(199);
  expect(allocator.selectSlot(task, false)).toBe("allBlocked");
  vi.advanceTimersByTime(1);
  expect(allocator.selectSlot(task, false)).toMatchObject({ scope: task.scope });
});
