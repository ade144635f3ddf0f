import * as z from "zod/mini";
import { ERROR_CODES, type ErrorData } from "../../core/errors.ts";
import type { RunRecord, RunResult } from "../../core/run.ts";
import { RUN_STATES, type RunInfo, type RunList, type UsageEntry } from "../../core/run-store.ts";
import type { ServiceInfo } from "../../core/service-info.ts";
import type { Counts, NodeStats, Percentiles, Stats, WorkerStats } from "../../core/stats.ts";

/** A schema for each property of `T`, so that a new field does not compile until it is documented here. */
type Shape<T> = { [Name in keyof Required<T>]: z.ZodMiniType<T[Name]> };

const count = z.int();
const time = z.iso.datetime();
const errorCode = z.enum(ERROR_CODES);
const runKind = z.enum(["agent", "direct"]);
const resourceUsage = { queuedMs: z.number(), durationMs: z.number(), cpuTimeMs: z.number(), peakMemoryMb: z.number() };

const errorData = z.object({
  code: errorCode,
  message: z.string(),
  details: z.optional(z.record(z.string(), z.unknown())),
} satisfies Shape<ErrorData>);

const runResult = z.object({
  runId: z.string(),
  exitCode: z.int(),
  stdout: z.string(),
  stderr: z.string(),
  stdoutTruncated: z.boolean(),
  stderrTruncated: z.boolean(),
  stdoutBytes: count,
  stderrBytes: count,
  stdoutTail: z.optional(z.string()),
  stderrTail: z.optional(z.string()),
  ...resourceUsage,
  changes: z.optional(z.array(z.object({ path: z.string(), type: z.enum(["created", "modified", "deleted"]) }))),
  value: z.optional(z.unknown()),
} satisfies Shape<RunResult & { value?: unknown }>);

const runRecordShape = {
  runId: z.string(),
  kind: runKind,
  workspace: z.string(),
  threadId: z.optional(z.string()),
  labels: z.optional(z.record(z.string(), z.string())),
  scopedToken: z.optional(z.literal(true)),
  ...resourceUsage,
  exitCode: z.optional(z.int()),
  errorCode: z.optional(errorCode),
  failure: z.optional(z.object({ name: z.string(), message: z.string() })),
} satisfies Shape<RunRecord>;

const runInfo = z.object({
  ...runRecordShape,
  ...z.partial(z.object(resourceUsage)).shape,
  state: z.enum(RUN_STATES),
  detached: z.boolean(),
  queuedAt: time,
  startedAt: z.optional(time),
  endedAt: z.optional(time),
} satisfies Shape<RunInfo>);

const storedRun = z.extend(runInfo, { result: z.optional(runResult), error: z.optional(errorData) });

const usageEntry = z.object({
  workspace: z.string(),
  hour: time,
  runs: count,
  failures: count,
  cpuTimeMs: z.number(),
} satisfies Shape<UsageEntry>);

const counts = z.object({
  submitted: count,
  queued: count,
  running: count,
  completed: count,
  failed: count,
} satisfies Shape<Counts>);

const percentiles = z.object({
  p50: z.number(),
  p90: z.number(),
  p99: z.number(),
  max: z.number(),
} satisfies Shape<Percentiles>);

const workerStats = z.object({
  total: count,
  idle: count,
  started: count,
  retired: z.record(z.string(), count),
} satisfies Shape<WorkerStats>);

const nodeStats = z.object({
  id: z.string(),
  slots: count,
  running: count,
  draining: z.boolean(),
  host: z.optional(z.string()),
  pid: z.optional(z.int()),
  workers: z.optional(workerStats),
} satisfies Shape<NodeStats>);

const stats = z.object({
  ...counts.shape,
  failedByCode: z.record(z.string(), count),
  oldestQueuedMs: z.number(),
  byKind: z.object({ agent: counts, direct: counts }),
  byWorkspace: z.optional(z.record(z.string(), counts)),
  waitMs: percentiles,
  runMs: percentiles,
  recent: z.optional(z.object({ waitMs: percentiles, runMs: percentiles })),
  workers: workerStats,
  nodes: z.optional(z.array(nodeStats)),
} satisfies Shape<Stats>);

const serviceInfo = z.object({
  time,
  startedAt: time,
  nonzeroExitCount: count,
  token: z.object({
    scope: z.enum(["service", "workspace", "thread"]),
    workspace: z.optional(z.string()),
    readOnly: z.boolean(),
    expiresAt: z.optional(time),
  } satisfies Shape<ServiceInfo["token"]>),
} satisfies Shape<ServiceInfo>);

const createEnvelope = (result: z.ZodMiniType): z.ZodMiniType => z.object({ ok: z.literal(true), result });

const RESPONSE_SCHEMAS = {
  RunResult: runResult,
  RunInfo: runInfo,
  StoredRun: storedRun,
  UsageEntry: usageEntry,
  ErrorCode: errorCode,
  ErrorData: errorData,
  Counts: counts,
  Percentiles: percentiles,
  WorkerStats: workerStats,
  NodeStats: nodeStats,
  Stats: stats,
  FailureList: z.array(z.object({ ...runRecordShape, at: time })),
  RunResponse: createEnvelope(runResult),
  CallResponse: createEnvelope(z.unknown()),
  SubmitResponse: createEnvelope(z.object({ runId: z.string() })),
  RunInfoResponse: createEnvelope(runInfo),
  StoredRunResponse: createEnvelope(storedRun),
  RunListResponse: createEnvelope(
    z.object({ runs: z.array(runInfo), nextCursor: z.optional(z.string()) } satisfies Shape<RunList>),
  ),
  UsageResponse: createEnvelope(z.array(usageEntry)),
  FileListResponse: createEnvelope(z.array(z.string())),
  UploadResponse: createEnvelope(z.string()),
  EmptyResponse: createEnvelope(z.null()),
  InfoResponse: createEnvelope(serviceInfo),
  ErrorResponse: z.object({ ok: z.literal(false), error: errorData }),
};

export type ResponseSchemaName = keyof typeof RESPONSE_SCHEMAS;

export function getSchemaReference(name: string): string {
  return `#/components/schemas/${name}`;
}

/** Returns the JSON Schemas by name. Objects allow unknown properties, because a later release may add some. */
export function createResponseSchemas(): Record<string, object> {
  const registry = z.registry<{ id: string }>();
  for (const [id, schema] of Object.entries(RESPONSE_SCHEMAS)) registry.add(schema, { id });
  const { schemas } = z.toJSONSchema(registry, {
    io: "input",
    uri: getSchemaReference,
    // The ranges and patterns that zod adds to every integer and time tell a client nothing.
    override({ jsonSchema }) {
      for (const keyword of ["minimum", "maximum", "pattern"]) delete jsonSchema[keyword];
    },
  });
  return Object.fromEntries(Object.entries(schemas).map(([id, { $id, $schema, ...schema }]) => [id, schema]));
}
