import { encodeFileContents, type FileContents, type ReadFormat, serializeCallInput } from "../core/contents.ts";
import { parseJsonText } from "../core/json-text.ts";
import type { Service } from "../core/service.ts";
import { createInvalidInputError } from "../core/validators.ts";
import { readWorkspaceFile } from "./files.ts";
import { type RunOptions, runWithInput, type ScriptOptions, type ScriptResult, submitRun } from "./run.ts";
import type { RunSubmitter } from "./run-submitter.ts";
import { SessionHandle } from "./session.ts";
import { prepareSession, type SessionInput } from "./session-input.ts";
import { type SubmitOptions, submitDetachedRun } from "./stored-runs.ts";
import type { ToolDefinition, ToolNameOf } from "./tools.ts";

/**
 * A handle on a Thread, which is one Agent's scope in a Workspace. `createSession` and `resumeSession` return one.
 *
 * @typeParam ToolName - The names that `onTool` accepts.
 * @typeParam Path - The type of `workspace.path`, which is `null` for a managed Workspace.
 */
export interface PedelecSession<ToolName extends string = string, Path extends string | null = string | null>
  extends SessionHandle<PedelecWorkspace<Path>, ToolName> {}

/**
 * A directory in which scripts run, and to which they are confined. `Pedelec.openWorkspace` returns one.
 *
 * The file methods take paths relative to the directory, and follow only symlinks that stay inside it. They reject with
 * `WORKSPACE_PATH_INVALID` if a path is absolute or escapes with `..`, and with `WORKSPACE_ACCESS_DENIED` if a symlink
 * points outside.
 */
export class PedelecWorkspace<Path extends string | null = string> {
  readonly #service: Service;
  readonly #submitter: RunSubmitter;
  readonly #rootPath: string;
  readonly #isManaged: boolean;

  constructor(service: Service, submitter: RunSubmitter, rootPath: string, isManaged = false) {
    this.#submitter = submitter;
    this.#service = service;
    this.#rootPath = rootPath;
    this.#isManaged = isManaged;
  }

  /** The directory's absolute path, with symlinks resolved. It is `null` for a Session's managed Workspace. */
  get path(): Path {
    return (this.#isManaged ? null : this.#rootPath) as Path;
  }

  /**
   * Creates a Thread in this Workspace. It shares only files with other runs in the Workspace.
   *
   * @throws {PedelecError} `INVALID_INPUT` if `input` is invalid, or `MODULE_PREPARATION_FAILED` if a Runtime Module
   * cannot be bundled.
   */
  async createSession<const Tools extends readonly ToolDefinition[] = readonly ToolDefinition[]>(
    input: SessionInput<Tools> = {},
  ): Promise<PedelecSession<ToolNameOf<Tools>, Path>> {
    const { request, handlers } = await prepareSession(this.#submitter, input);
    const info = await this.#service.createThread({ ...request, workspace: this.#rootPath });
    return SessionHandle.attach(this.#service, info, handlers, () => this);
  }

  /**
   * Runs a TypeScript module as `deno run -` would. The Workspace is its working directory and the base of its relative
   * imports. The promise resolves for any exit code.
   *
   * @param script - The module's source text, of at most 16 MiB in UTF-8.
   * @throws {PedelecError} `INVALID_INPUT`, `MESSAGE_TOO_LARGE`, `MODULE_PREPARATION_FAILED`, `TYPE_CHECK_FAILED`,
   * `QUEUE_FULL` or `QUEUE_TIMEOUT` if the script never started.
   * @throws {PedelecError} `DENO_EXECUTION_TIMEOUT`, `DENO_EXECUTION_MEMORY_LIMIT`, `DENO_EXECUTION_CPU_LIMIT`,
   * `DENO_EXECUTION_WRITE_LIMIT` or `DENO_EXECUTION_CANCELLED` if the run was stopped. `details` has its output and
   * resource usage up to that point.
   * @throws {PedelecError} `RUN_LOST` if the worker or the connection failed. The script may have had side effects.
   * @example
   * ```ts
   * const { exitCode, stdout } = await workspace.run("console.log(Deno.args[0])", { args: ["hello"] });
   * ```
   */
  run<Value = unknown>(script: string, options?: ScriptOptions): Promise<ScriptResult<Value>> {
    return runWithInput(options, ({ input, resolveOnFailure }, runOptions) =>
      submitRun(this.#submitter, { workspace: this.#rootPath, script, input, resolveOnFailure }, runOptions),
    );
  }

  /**
   * Runs a module as `run` does, calls its default export with `input`, and resolves to the return value. Both values
   * are serialized as JSON, independently of what the script logs.
   *
   * @param input - A JSON value of at most 100 MiB.
   * @throws {PedelecError} `SCRIPT_FAILED` if the script throws, exports no function or exits before returning, and the
   * errors of `run`.
   * @example
   * ```ts
   * const sum = await workspace.call<number>("export default ({ a, b }) => a + b", { a: 1, b: 2 });
   * ```
   */
  async call<Result = unknown>(script: string, input?: unknown, options?: RunOptions): Promise<Result> {
    const { value } = await submitRun(
      this.#submitter,
      { workspace: this.#rootPath, script, input: serializeCallInput(input) },
      options,
    );
    return parseJsonText(value) as Result;
  }

  /**
   * Stores a run, and resolves to its id without waiting for it. The run continues without its caller, and survives a
   * restart for as long as it is queued. `Pedelec.getRun` returns its result.
   *
   * @throws {PedelecError} `IDEMPOTENCY_CONFLICT` if `options.idempotencyKey` was used for a different request,
   * `QUEUE_FULL`, `INVALID_INPUT`, or `CORE_RUNTIME_UNAVAILABLE` if the run cannot be stored.
   * @example
   * ```ts
   * const { runId } = await workspace.submit("console.log(6 * 7)", { idempotencyKey: "report-42" });
   * const { state, result } = await pedelec.getRun(runId, { waitMs: 30_000 });
   * ```
   */
  submit(script: string, options: SubmitOptions = {}): Promise<{ runId: string }> {
    return submitDetachedRun(this.#submitter, { workspace: this.#rootPath, script }, options);
  }

  /**
   * Lists the files below `path` recursively, as sorted, `/`-separated paths relative to the Workspace's root. Symlinks
   * and the reserved `.pedelec-runtime/` directory are omitted.
   *
   * @param path - The directory to list. The default is the root.
   * @throws {PedelecError} `WORKSPACE_FILE_NOT_FOUND` if `path` does not exist, `WORKSPACE_ACCESS_DENIED` if a
   * directory is unreadable, `WORKSPACE_PATH_INVALID` if a name is not UTF-8, or `MESSAGE_TOO_LARGE` if the paths
   * exceed 100 MiB in total.
   */
  listFiles(path = "."): Promise<string[]> {
    return this.#service.list({ workspace: this.#rootPath, path }, "files");
  }

  /**
   * Lists the directories below `path` recursively, in the same form and with the same errors as `listFiles`.
   *
   * @param path - The directory to list. The default is the root.
   */
  listFolders(path = "."): Promise<string[]> {
    return this.#service.list({ workspace: this.#rootPath, path }, "folders");
  }

  /**
   * Reads a file of at most 100 MiB as text. The encoding is UTF-8, unless a BOM declares UTF-16.
   *
   * @throws {PedelecError} `WORKSPACE_FILE_NOT_FOUND` if the file does not exist, `INVALID_INPUT` if it is not valid in
   * that encoding, or `MESSAGE_TOO_LARGE` if it exceeds 100 MiB.
   * @example
   * ```ts
   * const notes = await workspace.readFile("notes.txt");
   * const { total } = await workspace.readFile<{ total: number }>("report.json", "json");
   * ```
   */
  readFile(path: string, format?: "text"): Promise<string>;
  /**
   * Reads a file of at most 100 MiB, and parses it as JSON.
   *
   * @throws {PedelecError} `INVALID_INPUT` if the file is not valid JSON, and the errors of reading it as text.
   */
  readFile<Value = unknown>(path: string, format: "json"): Promise<Value>;
  /** Reads a file of at most 100 MiB as a `File`, with its modification time and its extension's media type. */
  readFile(path: string, format: "file"): Promise<File>;
  readFile(path: string, format: ReadFormat = "text"): Promise<unknown> {
    return readWorkspaceFile(this.#service, { workspace: this.#rootPath, path }, format);
  }

  /**
   * Writes a file atomically, and creates its parent directories.
   *
   * @param file - The contents, of at most 100 MiB. A string is encoded as UTF-8.
   * @param targetPath - The destination. It defaults to the name of a `File`, and is required for other contents.
   * @returns The normalized path that was written, in the form that `listFiles` returns.
   * @throws {PedelecError} `MESSAGE_TOO_LARGE` if `file` exceeds 100 MiB.
   * @example
   * ```ts
   * await workspace.uploadFile(JSON.stringify({ total: 3 }), "data/report.json");
   * ```
   */
  async uploadFile(file: FileContents, targetPath?: string): Promise<string> {
    const bytes = await encodeFileContents(file);
    const path = targetPath ?? (file instanceof File ? file.name : undefined);
    if (path === undefined) throw createInvalidInputError("targetPath", "a path when the file has no name", targetPath);
    return this.#service.uploadFile({ workspace: this.#rootPath, path }, bytes);
  }

  /**
   * Deletes a file. If `path` is a symlink, the link is deleted and its target is not.
   *
   * @throws {PedelecError} `WORKSPACE_FILE_NOT_FOUND` if the file does not exist, or `WORKSPACE_PATH_INVALID` if `path`
   * is a directory.
   */
  async deleteFile(path: string): Promise<void> {
    await this.#service.deleteFile({ workspace: this.#rootPath, path });
  }
}
