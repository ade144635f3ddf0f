import assert from "node:assert/strict";
import { statSync } from "node:fs";
import { join } from "node:path";
import { type ListRunsOptions, Pedelec } from "pedelec-runtime";
import { Connection } from "../../src/runs/database/connection.ts";
import { saveSnapshot } from "../../src/runs/database/records.ts";
import { createTempDirectory } from "../support/temp-directory.ts";

const PAGE_SIZE = 50;
const SAMPLE_COUNT = 51;
const ROWS_PER_TRANSACTION = 10_000;
/** The oldest records are the only ones that match the selective filters, which is the worst case for a scan. */
const RARE_RECORD_COUNT = 2 * PAGE_SIZE;
const QUERIES: Record<string, [options: ListRunsOptions, expectedCount: number]> = {
  "no filter": [{}, PAGE_SIZE],
  "state queued": [{ state: "queued" }, 0],
  "state failed": [{ state: "failed" }, PAGE_SIZE],
  "rare Workspace": [{ workspace: "/tenants/rare" }, PAGE_SIZE],
  "busy Workspace's failures": [{ workspace: "/tenants/1", onlyFailures: true }, 0],
  Thread: [{ threadId: "thread" }, PAGE_SIZE],
};

/** Returns the median milliseconds of `listRuns` for each query, on a store of `recordCount` records. */
export async function measureListing(recordCount: number): Promise<Record<string, number>> {
  using home = createTempDirectory();
  const directory = join(home.path, "runs-v1");
  const oldPageCursor = writeRecords(directory, recordCount);
  await using pedelec = new Pedelec({ home: home.path });
  const queries = { ...QUERIES, "oldest page": [{ cursor: oldPageCursor }, PAGE_SIZE] } satisfies typeof QUERIES;
  const results = { "file MiB": Math.round(statSync(join(directory, "runs.sqlite")).size / 2 ** 20) };
  for (const [name, [options, expectedCount]] of Object.entries(queries)) {
    const samples: number[] = [];
    while (samples.length < SAMPLE_COUNT) {
      const startTime = performance.now();
      const { runs } = await pedelec.listRuns({ ...options, limit: PAGE_SIZE });
      samples.push(performance.now() - startTime);
      assert.equal(runs.length, expectedCount, name);
    }
    Object.assign(results, { [name]: Number(samples.sort((a, b) => a - b)[SAMPLE_COUNT >> 1]?.toFixed(2)) });
  }
  return results;
}

/** Uses the store's own code, since a million real runs would take a quarter of an hour. Returns a cursor near the end. */
function writeRecords(directory: string, recordCount: number): string {
  const connection = new Connection(directory);
  const firstTimeMs = Date.now() - recordCount;
  const writeRecord = (index: number): void => {
    const timeMs = firstTimeMs + index;
    const failure = { name: "RUN_LOST", message: "The run was lost." };
    const outcome =
      index < RARE_RECORD_COUNT
        ? { workspace: "/tenants/rare", threadId: "thread", errorCode: "RUN_LOST" as const, failure }
        : { workspace: `/tenants/${index % 20}`, exitCode: 0 };
    const timing = { queuedMs: 1.25, durationMs: 0.75, cpuTimeMs: 0.5, peakMemoryMb: 1 };
    const record = {
      runId: `run_0123456789abcde_${index.toString(36)}`,
      kind: "direct" as const,
      ...timing,
      ...outcome,
    };
    saveSnapshot(
      connection,
      { record, isDetached: false, queuedAtUs: timeMs * 1000, startedAtMs: timeMs, endedAtMs: timeMs },
      null,
    );
  };
  for (let start = 0; start < recordCount; start += ROWS_PER_TRANSACTION) {
    connection.runTransaction(() => {
      for (let index = start; index < Math.min(recordCount, start + ROWS_PER_TRANSACTION); index++) writeRecord(index);
    });
  }
  connection.close();
  return `${(firstTimeMs + RARE_RECORD_COUNT) * 1000}-0`;
}
