import { setImmediate } from "node:timers/promises";

const TIME_SLICE_MS = 4;

/** Like `flatMap`, but yields to the event loop between time slices, for a list whose length a tenant controls. */
export async function flatMapInSlices<Item, Result>(
  items: readonly Item[],
  mapItem: (item: Item) => Result[],
): Promise<Result[]> {
  const results: Result[] = [];
  let deadline = performance.now() + TIME_SLICE_MS;
  for (const item of items) {
    if (performance.now() > deadline) {
      await setImmediate();
      deadline = performance.now() + TIME_SLICE_MS;
    }
    results.push(...mapItem(item));
  }
  return results;
}
