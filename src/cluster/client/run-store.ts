import { setTimeout as sleep } from "node:timers/promises";
import type { PedelecError } from "../../core/errors.ts";
import { createRunRecord } from "../../core/outcome.ts";
import type { Job, RunRecord } from "../../core/run.ts";
import {
  assertUsageEntryCount,
  createIdempotencyConflictError,
  getMaxOutcomeBytes,
  hasEnded,
  type RunInfo,
  type RunList,
  type RunQuery,
  type RunState,
  type RunStore,
  type StoredRun,
  type Submission,
  type UsageEntry,
  type UsageQuery,
} from "../../core/run-store.ts";
import { createInvalidInputError } from "../../core/validators.ts";
import type { Connection } from "../connection.ts";
import type { Admission, LimitName } from "../protocol.ts";
import { getKey } from "../redis.ts";
import type { ClusterClient } from "./client.ts";
import { createRunError, createRunLostError } from "./errors.ts";
import type { JobProducer } from "./producer.ts";

const MAX_POLL_INTERVAL_MS = 250;
const SCAN_COUNT = 1000;

/** A value of the `records` hash. Times are in milliseconds since the epoch. */
interface RunEntry
  extends Pick<Job, "kind" | "workspace" | "threadId" | "scopedToken" | "queueTimeoutMs">,
    Pick<Admission, "errorCode" | "limitName"> {
  id: string;
  state: RunState;
  sequence: string;
  isDetached?: true;
  labelsJson?: string;
  queuedAt: number;
  startedAt?: number;
  endedAt?: number;
  /** The JSON of the node's `RunRecord`. It is absent if the run ended without one. */
  record?: string;
}

/** The cluster's RunStore. A submitted run's result is the return value of its BullMQ job. */
export class ClusterRunStore implements RunStore {
  readonly #client: ClusterClient;
  readonly #producer: JobProducer;

  constructor(client: ClusterClient, producer: JobProducer) {
    this.#client = client;
    this.#producer = producer;
  }

  submit({ job, idempotency }: Submission): Promise<string> {
    const producer = this.#producer;
    return this.#client.retry(async (connection) => {
      const { data, byteCount } = producer.createJobData(job);
      const admission = await producer.admit(connection, job, { byteCount, idempotency, submittedData: data });
      const { runId, priority, retentionBytes = Infinity } = admission;
      if (admission.isConflict) throw createIdempotencyConflictError(idempotency?.key ?? "", runId);
      if (admission.errorCode) throw createRunError(admission, job, producer.limits);
      if (priority === undefined) return runId;
      const admittedJob = { ...job, runId };
      let limitName: LimitName | null;
      try {
        const admittedData = runId === job.runId ? data : producer.createJobData(admittedJob).data;
        admittedData.maxOutcomeBytes = getMaxOutcomeBytes(retentionBytes);
        await producer.storeModules(connection, job, data, admission);
        await producer.addJob(connection, admittedJob, admittedData, priority);
        limitName = await connection.call("detach", runId);
      } catch (cause) {
        const error = producer.toSubmissionError(cause);
        // A node may have started the job, and Redis may have lost its claim, so `retry` must not admit it again.
        if (connection.signal.aborted) throw createRunLostError(error.message);
        connection.send("stop", runId, error.code);
        throw error;
      }
      if (limitName) throw createRunError({ limitName }, job, producer.limits);
      return runId;
    });
  }

  async getRun(runId: string, waitMs: number, signal?: AbortSignal): Promise<StoredRun | undefined> {
    const deadline = performance.now() + waitMs;
    for (let intervalMs = 5; ; intervalMs = Math.min(intervalMs * 2, MAX_POLL_INTERVAL_MS)) {
      const run = await this.#client.retry((connection) => this.#readRun(connection, runId));
      const remainingMs = deadline - performance.now();
      if (!run || hasEnded(run) || remainingMs <= 0 || signal?.aborted) return run;
      await sleep(Math.min(intervalMs, remainingMs));
    }
  }

  async listRuns({ state, workspace, threadId, onlyFailures, limit, cursor }: RunQuery): Promise<RunList> {
    if (cursor !== undefined && !/^\d{14}$/.test(cursor)) {
      throw createInvalidInputError("options.cursor", "the nextCursor of a previous page", cursor);
    }
    const indexes: string[] = [state ?? "all"];
    if (workspace) indexes.push(`workspace\0${workspace}`);
    if (onlyFailures) indexes.push("failure");
    return this.#client.retry(async (connection) => {
      // The other filters are applied to its entries.
      const index = await selectSmallestIndex(connection, indexes);
      const runs: RunInfo[] = [];
      let nextCursor = cursor;
      for (let count = limit + 1; ; count = SCAN_COUNT) {
        const maximum = nextCursor ? `(${index}\0${nextCursor}` : `(${index}\x01`;
        const tuples = await connection.execute(() =>
          connection.redis.zrevrangebylex(getKey("index"), maximum, `[${index}\0`, "LIMIT", 0, count),
        );
        const keys = tuples.map((tuple) => tuple.split("\0").slice(-2) as [sequence: string, runId: string]);
        const entries = await readHash<RunEntry>(
          connection,
          "records",
          keys.map(([, runId]) => runId),
        );
        for (const [position, entry] of entries.entries()) {
          const run = entry && this.#toRunInfo(entry);
          const isMatch =
            run &&
            (state ?? run.state) === run.state &&
            (workspace ?? run.workspace) === run.workspace &&
            (threadId ?? run.threadId) === run.threadId &&
            (!onlyFailures || run.failure);
          if (isMatch && runs.length === limit) return { runs, nextCursor };
          if (isMatch) runs.push(run);
          nextCursor = keys[position]?.[0];
        }
        if (tuples.length < count) return { runs };
      }
    });
  }

  async cancelRun(runId: string): Promise<void> {
    await this.#client.retry((connection) => connection.call("stop", runId, "DENO_EXECUTION_CANCELLED"));
  }

  getUsage({ workspace, fromMs, toMs }: UsageQuery): Promise<UsageEntry[]> {
    const getBound = (timeMs: number): string =>
      `usage\0${String(Math.min(Math.max(0, timeMs), 1e14 - 1)).padStart(14, "0")}`;
    return this.#client.retry(async (connection) => {
      const entries: UsageEntry[] = [];
      for (let minimum = getBound(fromMs); ;) {
        const tuples = await connection.execute(() =>
          connection.redis.zrangebylex(getKey("index"), `(${minimum}`, `(${getBound(toMs)}`, "LIMIT", 0, SCAN_COUNT),
        );
        const keys = tuples
          .map((tuple) => tuple.split("\0").slice(1) as [hour: string, path: string])
          .filter(([, path]) => (workspace ?? path) === path);
        const values = await readHash<UsageEntry>(
          connection,
          "usage",
          keys.map((key) => key.join("\0")),
        );
        for (const [position, [hour, path]] of keys.entries()) {
          const usage = values[position];
          if (usage) entries.push({ ...usage, workspace: path, hour: new Date(Number(hour)).toISOString() });
        }
        assertUsageEntryCount(entries.length);
        if (tuples.length < SCAN_COUNT) return entries;
        minimum = tuples.at(-1) as string;
      }
    });
  }

  async #readRun(connection: Connection, runId: string): Promise<StoredRun | undefined> {
    const [entry] = await readHash<RunEntry>(connection, "records", [runId]);
    const run = entry && this.#toRunInfo(entry);
    if (!entry || !run?.detached || !hasEnded(run)) return run;
    if (!entry.record) return { ...run, error: this.#createError(entry).toJSON() };
    const response = (await connection.execute(() => connection.queue.getJob(runId)))?.returnvalue;
    if (!response) return { ...run, error: createRunLostError("Its result is not in Redis.").toJSON() };
    return response.error ? { ...run, error: response.error } : { ...run, result: response.value };
  }

  #toRunInfo(entry: RunEntry): RunInfo {
    const { id: runId, kind, workspace, threadId, labelsJson, scopedToken, queuedAt, startedAt, endedAt } = entry;
    const identity = {
      runId,
      kind,
      workspace,
      ...(threadId && { threadId }),
      ...(labelsJson && { labels: JSON.parse(labelsJson) }),
      ...(scopedToken && { scopedToken }),
    };
    let record: Partial<RunRecord> | undefined = entry.record && JSON.parse(entry.record);
    if (endedAt !== undefined) {
      const timing = { queuedMs: (startedAt ?? endedAt) - queuedAt, durationMs: 0 };
      record ??= createRunRecord(identity as Job, this.#createError(entry), timing);
    }
    return {
      ...identity,
      ...record,
      state: entry.state,
      detached: entry.isDetached === true,
      queuedAt: new Date(queuedAt).toISOString(),
      ...(startedAt && { startedAt: new Date(startedAt).toISOString() }),
      ...(endedAt && { endedAt: new Date(endedAt).toISOString() }),
    };
  }

  #createError(entry: RunEntry): PedelecError {
    return createRunError(entry, entry, this.#producer.limits);
  }
}

async function selectSmallestIndex(connection: Connection, indexes: string[]): Promise<string> {
  const tupleCounts = await connection.execute(() =>
    Promise.all(indexes.map((index) => connection.redis.zlexcount(getKey("index"), `[${index}\0`, `(${index}\x01`))),
  );
  return indexes[tupleCounts.indexOf(Math.min(...tupleCounts))] as string;
}

async function readHash<Value>(connection: Connection, name: string, fields: string[]): Promise<(Value | undefined)[]> {
  if (fields.length === 0) return [];
  const values = await connection.execute(() => connection.redis.hmget(getKey(name), ...fields));
  return values.map((json) => (json === null ? undefined : JSON.parse(json)));
}
