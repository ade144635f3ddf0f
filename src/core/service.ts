import type { Capacity } from "./executor.ts";
import type { JsonText } from "./json-text.ts";
import type { MountedModule } from "./modules.ts";
import type { RedisTarget } from "./redis-options.ts";
import type { EnvironmentSettings, Limits, RunHooks, RunOutcome, RunRecord, StdinData } from "./run.ts";
import type {
  GetRunOptions,
  ListRunsOptions,
  Retention,
  RunInfo,
  RunList,
  StoredRun,
  UsageEntry,
  UsageOptions,
} from "./run-store.ts";
import type { Stats, StatsOptions } from "./stats.ts";
import type { Provider, ThreadService, ToolSpec } from "./threads.ts";
import type { TraceContext } from "./trace-context.ts";

/**
 * Everything that a client can request, on any transport. Arguments and results are JSON or bytes. The Service
 * validates them, so transports forward them unchanged. Methods reject with a `PedelecError`, and never throw.
 *
 * To add a method, declare it here. The compiler then requires entries in `METHOD_PARAMETERS` and `METHOD_TABLE`.
 */
export interface Service extends DirectService, RunStoreService, ThreadService {
  /** Creates a scoped token, which grants access to one Workspace or one Thread. */
  createToken(scope: TokenScope): Promise<string>;
  /** Revokes a scoped token, and every token that was created with it. */
  revokeToken(token: string): Promise<void>;
}

/** What a scoped token grants: one Workspace, given by its path, or one Thread, given by its id. */
export type TokenScope = ({ workspace: string } | { threadId: string }) & {
  /**
   * The most that the token's runs may have in `allowNet`. It cannot exceed the service's, or the creating token's.
   *
   * @defaultValue `[]`
   */
  allowNet?: readonly string[];
  /**
   * The token's lifetime in milliseconds. It never outlives the token that created it.
   *
   * @defaultValue No expiry.
   */
  expiresInMs?: number;
  /**
   * Makes each of the token's runs `readOnly`, and denies it the methods that modify files, Threads or runs.
   *
   * @defaultValue `false`, unless the creating token is read-only.
   */
  readOnly?: boolean;
};

/** The methods that do not involve a Thread. */
export interface DirectService extends WorkspaceFiles {
  run(request: RunRequest, hooks: RunHooks): Promise<RunOutcome>;
  /** Calls `listener` as each run ends. The listener must not throw. Returns a disposer. */
  onRun(listener: (record: RunRecord) => void): () => void;
  stats(options: StatsOptions): Promise<Stats>;
  close(options: CloseOptions): Promise<void>;
}

/** The methods that submit runs, and that read or cancel them by id. */
export interface RunStoreService {
  /** Resolves once the run is stored. The run continues without its caller. */
  submit(request: SubmitRequest): Promise<{ runId: string }>;
  /** `signal` ends the wait early. It does not affect the run. */
  getRun(runId: string, options: GetRunOptions, signal?: AbortSignal): Promise<StoredRun>;
  listRuns(options: ListRunsOptions): Promise<RunList>;
  /** Resolves to the run's record once it has ended, or after 5 s. It does not change a run that had already ended. */
  cancelRun(runId: string): Promise<RunInfo>;
  getUsage(options: UsageOptions): Promise<UsageEntry[]>;
}

/** The methods that access the file system. None can access a path outside its Workspace. */
export interface WorkspaceFiles {
  /** Resolves to the directory's real path, which identifies the Workspace in later requests. */
  openWorkspace(path: string): Promise<string>;
  /** Lists `directory` recursively, as sorted, `/`-separated paths relative to the Workspace's root. */
  list(directory: WorkspaceLocation, kind: EntryKind): Promise<string[]>;
  readFile(file: WorkspaceLocation): Promise<Uint8Array<ArrayBuffer>>;
  statFile(file: WorkspaceLocation): Promise<FileStats>;
  /** Replaces the file atomically, and creates its parent directories. Resolves to its normalized path. */
  uploadFile(file: WorkspaceLocation, bytes: Uint8Array): Promise<string>;
  /** Deletes a file, or a symlink without following it. Rejects for a directory. */
  deleteFile(file: WorkspaceLocation): Promise<void>;
}

export interface FileStats {
  sizeBytes: number;
  /** In whole milliseconds since the Unix epoch. */
  modifiedAt: number;
}

/** The Workspace-relative directory of its Sessions' assets. */
export const ASSET_DIRECTORY = ".pedelec-runtime/assets";

export type EntryKind = "files" | "folders";

export interface WorkspaceLocation {
  /** The path that `openWorkspace` returned. */
  workspace: string;
  /** Relative to the Workspace's root. */
  path: string;
}

export interface RunRequest {
  /** The path that `openWorkspace` returned. */
  workspace: string;
  script: string;
  /** The absolute path inside the Workspace that `script` was read from. */
  file?: string;
  /** Makes this a `call`: the JSON text for the default export, or "" for no argument. */
  input?: JsonText;
  /** With `input`, makes this a `run` instead: it resolves for any exit code. */
  resolveOnFailure?: boolean;
  modules?: readonly MountedModule[];
  /** The tools that `RunHooks.handleTool` serves. */
  tools?: readonly ToolSpec[];
  /** Set for a scoped token's request. It withholds the service's own tools, and gives the run `scopedToken`. */
  omitServiceTools?: boolean;
  options?: RunSettings;
  /** See `Job.passthrough`. A cluster ignores it, since Redis carries output without backpressure. */
  passthrough?: boolean;
  /** The parent of the run's span. The default is the active span of the Service's process. */
  traceContext?: TraceContext;
}

export interface SubmitRequest extends Omit<RunRequest, "tools" | "passthrough"> {
  idempotencyKey?: string;
  /** The operator's limits. It is always set for a caller with a token. */
  maxLimits?: Partial<Limits>;
}

/** The serializable options of a run. */
export interface RunSettings extends Partial<Limits>, EnvironmentSettings {
  /**
   * The arguments that the script receives as `Deno.args`.
   *
   * @defaultValue `[]`
   */
  args?: readonly string[];
  /**
   * The maximum time to wait for a slot, in milliseconds. Beyond it, the run rejects with `QUEUE_TIMEOUT`.
   *
   * @defaultValue No limit.
   */
  queueTimeoutMs?: number;
  /**
   * Denies the script write access to the Workspace.
   *
   * @defaultValue `false`
   */
  readOnly?: boolean;
  /**
   * Runs the script in a new process that no other run uses. Use it for mutually untrusted scripts.
   *
   * @defaultValue `false`
   */
  dedicated?: boolean;
  /**
   * Lets a later `call` with the same script, modules and options get the same module instance, so top-level state
   * may persist. It is only for `call`, and cannot be combined with `dedicated` or `stdin`.
   *
   * @defaultValue `false`
   */
  reuse?: boolean;
  /**
   * Type-checks the script against the declarations of Deno and of its Runtime Modules. If there are type errors, the
   * script does not start and the run rejects with `TYPE_CHECK_FAILED`.
   *
   * @defaultValue `false`
   */
  check?: boolean;
  /**
   * The script's standard input, of at most 100 MiB.
   *
   * @defaultValue Empty.
   */
  stdin?: StdinData;
  /**
   * `"commonjs"` runs the script's text as a `.cts` file would run, with `require` and `module`.
   *
   * @defaultValue `"module"`
   */
  format?: "module" | "commonjs";
  /**
   * At most 16 strings of up to 256 characters, which are copied to the run's record and to tool handlers.
   *
   * @defaultValue `{}`
   */
  labels?: Readonly<Record<string, string>>;
  /**
   * Adds `changes` to the result, or to the `details` of a stopped run: what this run created, modified and deleted.
   *
   * @defaultValue `false`
   */
  trackChanges?: boolean;
  /**
   * Runs the script outside the Sandbox, with all of Deno's permissions. The client needs `runtimeFullAccess` too.
   *
   * @defaultValue `false`
   */
  runtimeFullAccess?: boolean;
}

/** The options of `Pedelec.close`. */
export interface CloseOptions {
  /**
   * The time that queued and running scripts get to finish before they are cancelled, in milliseconds.
   *
   * @defaultValue 30,000
   */
  drainMs?: number;
}

/** The options of a Service that owns its workers. */
export interface ServiceOptions extends Capacity {
  /**
   * The defaults for each run's limits.
   *
   * @defaultValue The defaults of `Limits`.
   */
  limits?: Partial<Limits>;
  /**
   * The state directory, which stores Threads, managed Workspaces and the service token.
   *
   * @defaultValue `$PEDELEC_HOME`, or else the platform's state directory.
   */
  home?: string;
  /**
   * Allows this client to start Full Access runs and Sessions.
   *
   * @defaultValue `false`
   */
  runtimeFullAccess?: boolean;
  /**
   * Bounds the records and results that the run store keeps.
   *
   * @defaultValue 24 hours and 1,024 MiB, unless the state directory has other bounds.
   */
  retention?: Retention;
  /**
   * The provider for Sessions that do not specify one.
   *
   * @defaultValue None.
   */
  provider?: Provider;
  /**
   * A `redis://` or `rediss://` URL, or Sentinel options. Runs then execute on the cluster that uses that server.
   *
   * @defaultValue None, so runs execute on this client's own workers.
   */
  redis?: RedisTarget;
}
