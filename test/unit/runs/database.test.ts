import { statSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { NO_OUTPUT, NO_USAGE, type RunOutcome } from "../../../src/core/run.ts";
import { HOUR_MS, RUN_STATES, type RunInfo, type RunQuery } from "../../../src/core/run-store.ts";
import { Connection } from "../../../src/runs/database/connection.ts";
import { RunDatabase } from "../../../src/runs/database/database.ts";
import { listRuns, readRun, readUsage, saveSnapshot } from "../../../src/runs/database/records.ts";
import { pruneRuns, readRetention, writeRetention } from "../../../src/runs/database/retention.ts";
import { type RunSnapshot, toRunInfo } from "../../../src/runs/snapshot.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { forSeeds, Random } from "../../support/random.ts";

const ALL_HOURS = { fromMs: 0, toMs: Number.MAX_SAFE_INTEGER };
const FAILURE = { name: "Error", message: "failed" };

function openDatabase(directory = createTempDirectory()): Connection {
  const connection = new Connection(directory);
  onTestFinished(() => connection.close());
  return connection;
}

function saveSnapshots(connection: Connection, snapshots: RunSnapshot[]): void {
  connection.runTransaction(() => snapshots.map((snapshot) => saveSnapshot(connection, snapshot, "owner")));
}

function pruneFully(connection: Connection): void {
  while (connection.runTransaction(() => pruneRuns(connection)));
}

/** With `stdout`, it is a submitted run. */
function createEndedSnapshot(runId: string, endedAtMs: number, stdout?: string): RunSnapshot {
  const result: RunOutcome = { ...NO_OUTPUT, ...NO_USAGE, runId, stdout, exitCode: 0, queuedMs: 0, durationMs: 1 };
  return {
    record: { runId, kind: "direct", workspace: "/a", exitCode: 0, cpuTimeMs: 2 },
    isDetached: stdout !== undefined,
    queuedAtUs: endedAtMs * 1000,
    endedAtMs,
    outcome: stdout === undefined ? undefined : { result },
  };
}

test("the pages of every query are the matching runs, newest first, and are read from an index range", () => {
  const connection = openDatabase();
  const random = new Random(1);
  const snapshots = Array.from({ length: 200 }, (_, index): RunSnapshot => {
    const [times, outcome] = random.pick([
      [{}, {}],
      [{ startedAtMs: 1 }, {}],
      [{ endedAtMs: 2 }, { exitCode: 0 }],
      [{ endedAtMs: 2 }, { exitCode: 1, failure: FAILURE }],
      [{ endedAtMs: 2 }, { errorCode: "RUN_LOST", failure: FAILURE }],
    ] as const);
    const scope = { workspace: random.pick(["/a", "/b"]), ...random.pick([{}, { threadId: "t" }]) };
    // Processes can accept runs in the same microsecond.
    const queuedAtUs = random.below(40);
    return {
      record: { runId: `${index}`, kind: "direct", ...scope, ...outcome },
      isDetached: false,
      queuedAtUs,
      ...times,
    };
  });
  saveSnapshots(connection, snapshots);
  const allRuns = snapshots
    .toSorted((a, b) => a.queuedAtUs - b.queuedAtUs)
    .reverse()
    .map(toRunInfo);
  const getRows = vi.spyOn(connection, "getRows");
  forSeeds(100, (random) => {
    const query: RunQuery = {
      state: random.pick([undefined, ...RUN_STATES]),
      workspace: random.pick([undefined, "/a", "/missing"]),
      threadId: random.pick([undefined, "t"]),
      onlyFailures: random.pick([false, true]),
      limit: 1 + random.below(30),
    };
    const runs: RunInfo[] = [];
    do {
      const page = listRuns(connection, query);
      if (page.nextCursor) expect(page.runs).toHaveLength(query.limit);
      runs.push(...page.runs);
      query.cursor = page.nextCursor;
    } while (query.cursor);
    const isMatch = (run: RunInfo) =>
      (["state", "workspace", "threadId"] as const).every((name) => run[name] === (query[name] ?? run[name])) &&
      (run.failure || !query.onlyFailures);
    expect(runs).toEqual(allRuns.filter(isMatch));
  });
  const statements = new Set(getRows.mock.calls.map(([sql]) => sql));
  expect(statements.size).toBe(4);
  for (const sql of statements) {
    expect(connection.getRows(`EXPLAIN QUERY PLAN ${sql}`), sql).toMatchObject([
      { detail: expect.stringMatching(/^SEARCH .*category=\? AND .*queued_at_us/) },
    ]);
  }
});

test("a run that has ended is not changed or counted again", () => {
  const connection = openDatabase();
  const ended = createEndedSnapshot("a", HOUR_MS + 1, "output");
  saveSnapshots(connection, [ended, ended, { ...ended, endedAtMs: undefined, outcome: undefined }]);
  expect(readRun(connection, "a")).toMatchObject({ state: "completed", result: { stdout: "output" } });
  expect(readUsage(connection, ALL_HOURS)).toEqual([
    { workspace: "/a", hour: "1970-01-01T01:00:00.000Z", runs: 1, failures: 0, cpuTimeMs: 2 },
  ]);
});

test("a commit is synced if it ends a submitted run, and not if it has only other records", () => {
  const database = new RunDatabase({ directory: createTempDirectory(), ownerId: "owner" });
  onTestFinished(() => database.close());
  const runTransaction = vi.spyOn(Connection.prototype, "runTransaction");
  onTestFinished(() => runTransaction.mockRestore());
  const getSyncLevel = (snapshot: RunSnapshot) => {
    database.executeBatch({ writes: [{ name: "saveSnapshots", argument: [snapshot] }], reads: [] });
    return (runTransaction.mock.contexts.at(-1) as Connection).getRow("PRAGMA synchronous");
  };
  const [normal, full] = [{ synchronous: 1 }, { synchronous: 2 }];
  const snapshots = [createEndedSnapshot("a", 1), createEndedSnapshot("b", 1, "output"), createEndedSnapshot("c", 1)];
  expect(snapshots.map(getSyncLevel)).toEqual([normal, full, normal]);
});

test("expiry deletes ended runs, and keeps active ones and the usage totals", () => {
  const connection = openDatabase();
  const oldTimeMs = Date.now() - 25 * HOUR_MS;
  saveSnapshots(connection, [
    createEndedSnapshot("expired", oldTimeMs),
    createEndedSnapshot("expired with a result", oldTimeMs, "output"),
    { ...createEndedSnapshot("queued", oldTimeMs), endedAtMs: undefined },
    createEndedSnapshot("recent", Date.now() - 23 * HOUR_MS),
  ]);
  pruneFully(connection);
  expect(listRuns(connection, { limit: 10 }).runs.map(({ runId }) => runId)).toEqual(["recent", "queued"]);
  expect(readUsage(connection, ALL_HOURS).map(({ runs }) => runs)).toEqual([2, 1]);
});

test("the size limit deletes the oldest runs, prefers to keep results, and shrinks the file", () => {
  const directory = createTempDirectory();
  const connection = openDatabase(directory);
  const startMs = Date.now() - HOUR_MS;
  const createSnapshots = (name: string, count: number, stdout?: string) =>
    Array.from({ length: count }, (_, index) => createEndedSnapshot(`${name} ${index}`, startMs + 1 + index, stdout));
  const isKept = (runId: string) => readRun(connection, runId) !== undefined;
  saveSnapshots(connection, [createEndedSnapshot("small", startMs, "output"), ...createSnapshots("record", 8000)]);
  writeRetention(connection, { maxMb: 1 });
  pruneFully(connection);
  expect(["small", "record 0", "record 7999"].map(isKept)).toEqual([true, false, true]);

  saveSnapshots(connection, createSnapshots("large", 30, "x".repeat(100_000)));
  pruneFully(connection);
  expect(["large 0", "large 29", "record 7999"].map(isKept)).toEqual([false, true, true]);
  connection.getRow("PRAGMA wal_checkpoint(TRUNCATE)");
  expect(statSync(join(directory, "runs.sqlite")).size).toBeLessThan(1.2 * 2 ** 20);

  saveSnapshots(connection, createSnapshots("oversized", 1, "x".repeat(300_000)));
  expect(readRun(connection, "oversized 0")).toMatchObject({
    state: "completed",
    error: { code: "MESSAGE_TOO_LARGE" },
  });
});

test.for([
  { runCount: 30, stdout: "x".repeat(100_000), otherStdout: "x".repeat(50_000) },
  { runCount: 4000, stdout: "", otherStdout: "x".repeat(50_000) },
  { runCount: 8000, stdout: undefined, otherStdout: undefined },
])("$runCount runs of one Workspace do not evict another's", ({ runCount, stdout, otherStdout }) => {
  const connection = openDatabase();
  const startMs = Date.now() - HOUR_MS;
  const oldest = createEndedSnapshot("other", startMs, otherStdout);
  oldest.record.workspace = "/b";
  const snapshots = Array.from({ length: runCount }, (_, index) =>
    createEndedSnapshot(`${index}`, startMs + 1 + index, stdout),
  );
  writeRetention(connection, { maxMb: 1 });
  saveSnapshots(connection, [oldest, ...snapshots]);
  pruneFully(connection);
  const keptRunIds = ["other", "0", `${runCount - 1}`].filter((runId) => readRun(connection, runId));
  expect(keptRunIds).toEqual(["other", `${runCount - 1}`]);

  writeRetention(connection, { maxAgeMs: 1 });
  pruneFully(connection);
  expect(connection.getRows("SELECT * FROM workspace_sizes")).toEqual([]);
  expect(readRetention(connection).outcomeBytes).toBe(0);
});

test("queued runs that exceed the size limit do not evict every result", () => {
  const connection = openDatabase();
  writeRetention(connection, { maxMb: 1 });
  saveSnapshots(connection, [createEndedSnapshot("ended", Date.now(), "output")]);
  connection.execute("INSERT INTO submissions VALUES (2, ?)", "x".repeat(2 ** 21));
  pruneFully(connection);
  expect(readRun(connection, "ended")).toMatchObject({ result: { stdout: "output" } });
});
