import { hash } from "node:crypto";
import { LRUCache } from "lru-cache";
import type { PedelecError } from "../../core/errors.ts";
import type { Capacity } from "../../core/executor.ts";
import { decodeJsonText } from "../../core/json-text.ts";
import { MIB } from "../../core/limits.ts";
import type { Job } from "../../core/run.ts";
import { DEFAULT_RETENTION, getStoredKey, type Retention, type Submission } from "../../core/run-store.ts";
import { getScopeKey } from "../../core/scope.ts";
import { encryptSecrets } from "../../core/secret-encryption.ts";
import type { QueueLimits } from "../../scheduler/admission.ts";
import { resolveQueueLimits } from "../../scheduler/limits.ts";
import type { Connection } from "../connection.ts";
import { type Admission, encodeJson, type JobData, toPedelecError } from "../protocol.ts";
import { getKey } from "../redis.ts";
import { createRunError } from "./errors.ts";

/** An estimate of the memory that Redis uses for a run, apart from its job's data. */
const RUN_OVERHEAD_BYTES = 2048;
/** A client renews the modules of its waiting runs. Those of submitted runs are reference-counted instead. */
const MODULE_TTL_MS = 600_000;
/** About 300 years. Redis encodes JSON numbers with 14 significant digits, so a longer time would be rounded. */
const MAX_RETENTION_MS = 1e13;

export interface ProducerOptions extends Capacity {
  retention?: Retention;
}

/** Admits runs and adds their BullMQ jobs. */
export class JobProducer {
  readonly limits: QueueLimits;
  readonly #home: string;
  readonly #options: ProducerOptions;
  readonly #limitsJson: string;
  readonly #uploads = new LRUCache<string, Promise<unknown>>({ max: 4096, ttl: MODULE_TTL_MS / 2 });
  readonly #pendingModuleWrites = new Map<string, Promise<unknown>>();
  /** Declarations can change while the code does not, so they have a hash of their own. */
  readonly #typesHashes = new LRUCache<string, string>({ max: 64, memoMethod: (types) => hash("sha256", types) });

  constructor(home: string, options: ProducerOptions) {
    this.limits = resolveQueueLimits(options);
    this.#home = home;
    this.#options = options;
    this.#limitsJson = JSON.stringify({
      ...this.limits,
      runsPerWorkspace: options.maxQueuedRunsPerWorkspace,
      maxRunningPerWorkspace: options.maxConcurrentRunsPerWorkspace,
      maxResultBytes: (options.retention?.maxMb ?? DEFAULT_RETENTION.maxMb) * MIB,
    });
  }

  /** @throws If the secrets cannot be encrypted, or the data is too large. */
  createJobData(source: Job, client?: Pick<JobData, "clientId" | "hookNames">): { data: JobData; byteCount: number } {
    const { modules, secrets: _secrets, passthrough: _passthrough, ...job } = source;
    job.input &&= decodeJsonText(job.input);
    const getModuleKey = (textHash: string): string => getKey(`module:${textHash}`);
    const data: JobData = {
      job,
      modules: modules?.map(({ name, hash, types }) => {
        const typesKey = types === undefined ? undefined : getModuleKey(this.#typesHashes.memo(types));
        return { name, hash, codeKey: getModuleKey(hash), typesKey };
      }),
      encryptedSecrets: encryptSecrets(source),
      clientHome: this.#home,
      clientId: client?.clientId,
      hookNames: client?.hookNames ?? [],
      maxRunningPerNode: this.#options.maxConcurrentRuns,
      maxRunningPerWorkspace: this.#options.maxConcurrentRunsPerWorkspace,
    };
    return { data, byteCount: Buffer.byteLength(encodeJson(data)) };
  }

  /** With `error`, the run is only counted as failed. */
  admit(
    connection: Connection,
    job: Job,
    details: Pick<Submission, "idempotency"> & { byteCount: number; submittedData?: JobData; error?: PedelecError },
  ): Promise<Admission> {
    const { idempotency, submittedData } = details;
    // Redis cannot decode JSON that has a lone surrogate, so arbitrary text is encoded twice.
    const run = {
      id: job.runId,
      kind: job.kind,
      workspace: job.workspace.toWellFormed(),
      scope: getScopeKey(job) ?? "",
      threadId: job.threadId,
      scopedToken: job.scopedToken,
      labelsJson: JSON.stringify(job.labels),
      queueTimeoutMs: job.queueTimeoutMs,
      bytes: details.byteCount + RUN_OVERHEAD_BYTES,
      maxAgeMs: Math.min(this.#options.retention?.maxAgeMs ?? DEFAULT_RETENTION.maxAgeMs, MAX_RETENTION_MS),
      isDetached: submittedData && true,
      moduleSizes:
        submittedData?.modules &&
        Object.fromEntries(listModuleTexts(job, submittedData).map(([key, text]) => [key, Buffer.byteLength(text)])),
      errorCode: details.error?.code,
      idempotencyKey: idempotency && JSON.stringify([job.workspace, getStoredKey(job, idempotency.key)]),
      fingerprint: idempotency?.fingerprint,
    };
    return connection.call("admit", JSON.stringify(run), this.#limitsJson);
  }

  async addJob(connection: Connection, job: Job, data: JobData, priority: number): Promise<void> {
    if (data.modules && data.clientId) await this.uploadModules(connection, job, data);
    const options = { jobId: job.runId, priority };
    await connection.execute(() => connection.queue.add(job.kind, data, options));
  }

  /** Stores each module's texts, unless this connection has done so recently. */
  uploadModules(connection: Connection, job: Job, data: JobData): Promise<unknown> {
    const uploads = listModuleTexts(job, data).map(([key, text]) => {
      const cacheKey = connection.id + key;
      if (!this.#uploads.has(cacheKey)) {
        const result = connection.execute(() => connection.redis.set(key, text, "PX", MODULE_TTL_MS));
        result.catch(() => this.#uploads.delete(cacheKey));
        this.#uploads.set(cacheKey, result);
      }
      return this.#uploads.get(cacheKey);
    });
    return Promise.all(uploads);
  }

  /** Stores the module texts of a submitted run that Redis lacks. Concurrent submissions share one write. */
  storeModules(connection: Connection, job: Job, data: JobData, { storedModules }: Admission): Promise<unknown> {
    const missingTexts = listModuleTexts(job, data).filter(([key]) => !storedModules?.[key]);
    const writes = missingTexts.map(([key, text]) =>
      this.#pendingModuleWrites.getOrInsertComputed(connection.id + key, (cacheKey) =>
        connection.call("storeModule", key, text).finally(() => this.#pendingModuleWrites.delete(cacheKey)),
      ),
    );
    return Promise.all(writes);
  }

  /** Converts an error of `addJob` to the run's error. */
  toSubmissionError(error: unknown): PedelecError {
    const isOutOfMemory = (error as Error).name === "ReplyError" && (error as Error).message.includes("OOM ");
    return isOutOfMemory ? createRunError({ limitName: "memory" }, {}, this.limits) : toPedelecError(error);
  }
}

function listModuleTexts(job: Job, { modules = [] }: JobData): [key: string, text: string][] {
  return modules.flatMap(({ codeKey, typesKey }, index) => {
    const { code = "", types = "" } = job.modules?.[index] ?? {};
    return Object.entries({ [codeKey]: code, ...(typesKey && { [typesKey]: types }) });
  });
}
