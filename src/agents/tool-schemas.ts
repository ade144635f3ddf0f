import { createRequire } from "node:module";
import { LRUCache } from "lru-cache";
import { createRuntimeClosedError, PedelecError } from "../core/errors.ts";
import { MIB } from "../core/limits.ts";
import type { JsonSchema, ToolSchemaName, ToolSpec } from "../core/threads.ts";
import { TOOL_SCHEMA_NAMES } from "../core/tools.ts";
import { getSubprocessMemoryMb, SubprocessPool } from "../subprocess/pool.ts";
import { SubprocessError } from "../subprocess/subprocess.ts";
import { isProvablyValid } from "./schema-fast-path.ts";
import type { SchemaTask, SchemaVerdict } from "./schema-main.ts";

const SCHEMA_TIMEOUT_MS = 5000;
const ROOT_NAMES: Record<ToolSchemaName, string> = { argsSchema: "args", resultSchema: "result" };

/**
 * Enforces tools' JSON Schemas in child processes, because both compiling and validating can take unbounded time and
 * memory. A Standard Schema's JSON form only approximates it, so the handler's process enforces the original instead.
 */
export class ToolSchemas {
  readonly #schemaTexts = new WeakMap<JsonSchema, string>();
  /** By Workspace and schema text, since each direct run declares its tools again. */
  readonly #compilations = new LRUCache<string, Promise<SchemaVerdict>>({
    maxSize: 16 * MIB,
    sizeCalculation: (_verdict, key) => key.length,
  });
  /** By Workspace, while it is pending. */
  readonly #latestValidations = new Map<string, Promise<SchemaVerdict>>();
  #pool: SubprocessPool<SchemaTask, SchemaVerdict> | undefined;
  #isClosed = false;

  /** Rejects with `INVALID_INPUT` if a schema of `tool` does not compile. */
  async compile(workspace: string, tool: ToolSpec): Promise<void> {
    for (const field of TOOL_SCHEMA_NAMES) {
      if (!isEnforced(tool, field)) continue;
      const key = `${workspace}\0${this.#getSchemaText(tool[field] as JsonSchema)}`;
      const compilation = this.#compilations.get(key) ?? this.#runTask(workspace, tool, field);
      this.#compilations.set(key, compilation);
      const verdict = await compilation.catch((error: unknown) => {
        this.#compilations.delete(key);
        throw error;
      });
      if (!("error" in verdict)) continue;
      // The cause may be a timeout under load.
      this.#compilations.delete(key);
      const message = `The ${field} of the tool "${tool.name}" takes a JSON Schema, but: ${verdict.error}`;
      throw new PedelecError("INVALID_INPUT", message, { details: { field, tool: tool.name } });
    }
  }

  /** Resolves to the violations in `value`, which is JSON text. A validation that does not finish counts as one. */
  async findProblems(
    workspace: string,
    tool: ToolSpec,
    field: ToolSchemaName,
    value: string,
    signal: AbortSignal,
  ): Promise<string[]> {
    if (!isEnforced(tool, field)) return [];
    // A call must not overtake one that is being validated.
    if (!this.#latestValidations.has(workspace) && isProvablyValid(tool[field] as JsonSchema, value)) return [];
    const validation = this.#runTask(workspace, tool, field, value, signal);
    this.#latestValidations.set(workspace, validation);
    try {
      const verdict = await validation;
      return "error" in verdict ? [`${ROOT_NAMES[field]} could not be validated: ${verdict.error}`] : verdict.problems;
    } finally {
      if (this.#latestValidations.get(workspace) === validation) this.#latestValidations.delete(workspace);
    }
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await this.#pool?.close();
  }

  #getSchemaText(schema: JsonSchema): string {
    return this.#schemaTexts.getOrInsertComputed(schema, () => JSON.stringify(schema));
  }

  async #runTask(
    workspace: string,
    tool: ToolSpec,
    field: ToolSchemaName,
    value?: string,
    signal?: AbortSignal,
  ): Promise<SchemaVerdict> {
    const input = { schema: this.#getSchemaText(tool[field] as JsonSchema), value, rootName: ROOT_NAMES[field] };
    if (this.#isClosed) throw createRuntimeClosedError();
    this.#pool ??= createValidatorPool();
    try {
      return await this.#pool.run({ workspace, input, timeoutMs: SCHEMA_TIMEOUT_MS, signal });
    } catch (cause) {
      if (!(cause instanceof SubprocessError)) throw cause;
      if (cause.reason !== "crash") return { error: cause.message };
      throw new PedelecError("CORE_RUNTIME_UNAVAILABLE", `Schema validation failed: ${cause.message}.`, { cause });
    }
  }
}

function isEnforced(tool: ToolSpec, field: ToolSchemaName): boolean {
  return tool[field] !== undefined && !tool.standardSchemas?.includes(field);
}

function createValidatorPool(): SubprocessPool<SchemaTask, SchemaVerdict> {
  return new SubprocessPool({
    entryPath: createRequire(import.meta.url).resolve("#agents/schema-main"),
    taskName: "schema validation",
    maxMemoryMb: getSubprocessMemoryMb(),
    maxProcesses: 3,
    // A typical validation takes microseconds, and one process keeps a Workspace's tool calls in order.
    maxProcessesPerWorkspace: 1,
    maxQueuedTasks: 100_000,
    maxQueuedTasksPerWorkspace: Infinity,
    idleTimeoutMs: 5 * 60_000,
  });
}
