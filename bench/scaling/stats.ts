import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { createTempDirectory } from "../support/temp-directory.ts";
import { type Client, openClient } from "./clients.ts";
import { compareOperations, type TimedOperation } from "./timing.ts";

const BLOCKING_SCRIPT = "await new Promise((resolve) => setTimeout(resolve, 600_000))";

/** One run occupies each client's only slot, so that all others stay queued. */
export async function measureStats(): Promise<void> {
  using directory = createTempDirectory();
  await using embedded = await openClient("embedded", directory.path);
  await using redis = await openClient("Redis", directory.path);
  const clients = [embedded, redis];
  const submitScript = (script: string): void => {
    // These runs reject when the client closes.
    for (const { workspace } of clients) workspace.run(script, { timeoutMs: 600_000 }).catch(() => {});
  };
  submitScript(BLOCKING_SCRIPT);
  for (const { pedelec } of clients) while ((await pedelec.stats()).running === 0) await sleep(10);
  let submittedCount = 0;
  for (const queuedCount of [10_000, 100_000]) {
    for (; submittedCount < queuedCount; submittedCount++) submitScript(`console.log(${submittedCount})`);
    const createStatsQuery =
      ({ pedelec }: Client): TimedOperation =>
      async () => {
        const { queued, running, byWorkspace } = await pedelec.stats({ byWorkspace: true });
        return () =>
          assert.deepEqual([queued, running, byWorkspace?.[directory.path]?.queued], [queuedCount, 1, queuedCount]);
      };
    await compareOperations("stats", `${queuedCount}`, 21, { embedded: createStatsQuery(embedded) });
    await compareOperations("stats", `${queuedCount}`, 21, { Redis: createStatsQuery(redis) });
  }
}
