import { LRUCache } from "lru-cache";
import { PedelecError } from "../../core/errors.ts";
import type { Executor } from "../../core/executor.ts";
import { decodeJsonText } from "../../core/json-text.ts";
import { MIB } from "../../core/limits.ts";
import type { MountedModule } from "../../core/modules.ts";
import { createOutcome, createRunRecord, type RunTiming } from "../../core/outcome.ts";
import { type Job, NO_OUTPUT, type RunHooks, type RunOutcome, type RunRecord } from "../../core/run.ts";
import { createOutcomeTooLargeError } from "../../core/run-store.ts";
import { getScopeKey } from "../../core/scope.ts";
import { decryptSecrets } from "../../core/secret-encryption.ts";
import { LatencySamples } from "../../scheduler/latency.ts";
import type { Connection } from "../connection.ts";
import {
  createUnavailableError,
  encodeJson,
  type JobData,
  type Request,
  type RunMessage,
  type RunResponse,
  toPedelecError,
} from "../protocol.ts";
import { getKey } from "../redis.ts";
import type { ActiveRun, JobConsumer } from "./consumer.ts";

export interface ProcessorOptions {
  executor: Executor;
  /** Throws if this node may not run `job`. */
  authorizeJob(job: Job, clientHome: string): void;
}

/** Executes claimed runs on the node's Executor, and reports their results. */
export class RunProcessor {
  readonly latencies: LatencySamples = new LatencySamples(1024);
  readonly #options: ProcessorOptions;
  /** The Executor's records, which have a `failure` that an outcome does not. */
  readonly #records = new Map<string, RunRecord>();
  readonly #moduleTexts = new LRUCache<string, string, () => Promise<string | null>>({
    maxSize: 256 * MIB,
    sizeCalculation: (text) => text.length + 1,
    ignoreFetchAbort: true,
    async fetchMethod(_key, _staleText, { context: readText }) {
      const text = await readText();
      if (text !== null) return text;
      throw createUnavailableError("A module of the run has expired in Redis. The run never started.");
    },
  });

  constructor(options: ProcessorOptions) {
    this.#options = options;
    options.executor.onRun((record) => this.#records.set(record.runId, record));
  }

  async processRun(connection: Connection, consumer: JobConsumer, run: ActiveRun, queuedMs: number): Promise<void> {
    const { queueJob } = run;
    const { clientId, clientHome, encryptedSecrets, modules, maxOutcomeBytes = Infinity } = queueJob.data;
    const job: Job = { ...queueJob.data.job, queueTimeoutMs: undefined };
    const claimedAt = performance.now();
    const { hooks, dispose } = createHooks(connection, consumer, run);
    let outcome: RunOutcome | PedelecError;
    try {
      this.#options.authorizeJob(job, clientHome);
      if (encryptedSecrets) job.secrets = decryptSecrets(encryptedSecrets, job.runId);
      if (modules) job.modules = await this.#loadModules(connection, queueJob.data);
      outcome = await this.#options.executor.execute(job, hooks);
    } catch (error) {
      outcome = toPedelecError(error);
    }
    dispose();

    const localRecord = this.#records.get(job.runId);
    this.#records.delete(job.runId);
    const durationMs = localRecord?.durationMs ?? 0;
    const timing = { queuedMs: queuedMs + Math.max(0, performance.now() - claimedAt - durationMs), durationMs };
    if (durationMs > 0) this.latencies.add(timing.queuedMs, durationMs, performance.now());
    const { response, json } = encodeResponse(job, outcome, timing);
    const isUnchanged = localRecord && localRecord.errorCode === response.error?.code;
    const reportedOutcome = response.error
      ? new PedelecError(response.error.code, response.error.message, response.error)
      : outcome;
    const record = isUnchanged ? { ...localRecord, ...timing } : createRunRecord(job, reportedOutcome, timing);

    let storedBytes = 0;
    if (clientId) void consumer.completeJob(queueJob);
    else {
      // The retained job needs neither its script nor its secrets.
      const { runId, workspace } = job;
      const summary = { job: { runId, workspace } } as JobData;
      const isCleared = connection.execute(() => queueJob.updateData(summary)).catch(() => {});
      const byteCount = Buffer.byteLength(json);
      const isTooLarge = byteCount > maxOutcomeBytes;
      const storedResponse = isTooLarge ? { error: createOutcomeTooLargeError(maxOutcomeBytes).toJSON() } : response;
      if (!isTooLarge) storedBytes = byteCount;
      await Promise.all([consumer.completeJob(queueJob, storedResponse), isCleared]);
    }
    const { errorCode = "", cpuTimeMs } = record;
    const hasFailure = record.exitCode !== 0;
    const responseJson = clientId ? json : "";
    connection.send(
      "finish",
      job.runId,
      errorCode,
      hasFailure,
      cpuTimeMs,
      storedBytes,
      JSON.stringify(record),
      responseJson,
    );
  }

  #loadModules(connection: Connection, { modules = [], clientId }: JobData): Promise<MountedModule[]> {
    const { redis } = connection;
    const loadText = (key: string): Promise<string> =>
      this.#moduleTexts.forceFetch(key, {
        context: () => connection.execute(() => (clientId ? redis.get(key) : redis.hget(getKey("modules"), key))),
      });
    return Promise.all(
      modules.map(async ({ name, hash, codeKey, typesKey }) => {
        return { name, hash, code: await loadText(codeKey), types: typesKey && (await loadText(typesKey)) };
      }),
    );
  }
}

function encodeResponse(
  job: Job,
  outcome: RunOutcome | PedelecError,
  timing: RunTiming,
): { response: RunResponse; json: string } {
  try {
    const response: RunResponse =
      outcome instanceof PedelecError
        ? { error: outcome.toJSON() }
        : {
            value: {
              ...outcome,
              ...timing,
              value: outcome.value === undefined ? undefined : decodeJsonText(outcome.value),
            },
          };
    return { response, json: encodeJson(response) };
  } catch (error) {
    return encodeResponse(job, createOutcome(job, { error: toPedelecError(error), output: NO_OUTPUT }, timing), timing);
  }
}

/** Creates the hooks that forward to the run's client. `dispose` rejects their pending requests. */
function createHooks(
  connection: Connection,
  consumer: JobConsumer,
  run: ActiveRun,
): { hooks: RunHooks; dispose(): void } {
  const { controller } = run;
  const { job, clientId = "", hookNames } = run.queueJob.data;
  const { runId } = job;
  const hooks: RunHooks = { signal: controller.signal };
  let toolCallCount = 0;
  let hasSentRequest = false;
  const sendMessage = (message: RunMessage): void => void connection.send("send", clientId, encodeJson(message));
  const sendRequest = (request: Request): Promise<string> => {
    hasSentRequest = true;
    return connection.request(clientId, request, controller.signal);
  };

  if (hookNames.includes("onStart")) hooks.onStart = () => sendMessage(["start", runId]);
  if (hookNames.includes("onOutput"))
    hooks.onOutput = (stream, bytes) => sendMessage(["output", runId, stream, bytes.toBase64()]);
  if (hookNames.includes("readStdin")) {
    hooks.readStdin = () =>
      sendRequest({ type: "stdin", runId }).then(Uint8Array.fromBase64, () => {
        controller.abort();
        return new Uint8Array();
      });
  }
  if (clientId && getScopeKey(job) !== undefined) {
    hooks.callTool = async (name, args) => {
      if (++toolCallCount === 1) consumer.setBlocked(run, true);
      try {
        return await sendRequest({ type: "tool", runId, name, args });
      } catch (error) {
        throw toPedelecError(error);
      } finally {
        if (--toolCallCount === 0) consumer.setBlocked(run, false);
      }
    };
  }
  return { hooks, dispose: () => void (hasSentRequest && controller.abort()) };
}
