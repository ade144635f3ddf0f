import type { ErrorCode } from "./errors.ts";
import type { JsonText } from "./json-text.ts";
import type { MountedModule } from "./modules.ts";
import type { ToolHandler } from "./tool-handler.ts";
import type { TraceContext } from "./trace-context.ts";

/** Who submitted a run: an Agent through its Thread, or the application. */
export type RunKind = "agent" | "direct";

export type OutputStream = "stdout" | "stderr";

/** Resource limits for one run. A value above the supported maximum is clamped. */
export interface Limits {
  /**
   * The maximum duration of the script in milliseconds, excluding time in the queue. Beyond it, the run rejects with
   * `DENO_EXECUTION_TIMEOUT`.
   *
   * @defaultValue 60,000
   */
  timeoutMs: number;
  /**
   * The maximum number of bytes retained from each of stdout and stderr. The script continues beyond it.
   *
   * @defaultValue 1,048,576 (1 MiB)
   */
  maxOutputBytes: number;
  /**
   * The maximum memory in MiB, for heap, buffers and Wasm together. Beyond it, the run rejects with
   * `DENO_EXECUTION_MEMORY_LIMIT`.
   *
   * @defaultValue 1,024
   */
  maxMemoryMb: number;
  /**
   * The maximum CPU time of all the run's threads, in milliseconds. Beyond it, the run rejects with
   * `DENO_EXECUTION_CPU_LIMIT`.
   *
   * @defaultValue No limit.
   */
  cpuTimeoutMs?: number;
  /**
   * The maximum data in MiB that the run writes to files, including data that it overwrites or deletes. Beyond it, the
   * run rejects with `DENO_EXECUTION_WRITE_LIMIT`.
   *
   * @defaultValue 1,024
   */
  maxWriteMb: number;
}

/** The resources that one run used. Both are 0 if it never started. */
export interface ResourceUsage {
  /** The user and system CPU time of all the run's threads, in milliseconds. */
  cpuTimeMs: number;
  /** The most memory that the run added to its worker at any moment, in MiB, rounded up. */
  peakMemoryMb: number;
}

export const NO_USAGE: Readonly<ResourceUsage> = { cpuTimeMs: 0, peakMemoryMb: 0 };

/** The JSON form of a run's standard input: text, which is encoded as UTF-8, or bytes. */
export type StdinData = string | { base64: string };

/** A credential that a script can send to `hosts`, but cannot read. */
export interface Secret {
  /** At least 4 characters, without control characters. A run's values may have 8 KiB in total. */
  value: string;
  /** The hosts that may receive `value` in a request header, in the syntax of `allowNet`. */
  hosts: readonly string[];
}

/** A file or directory that a run created, modified or deleted. */
export interface FileChange {
  /** The `/`-separated path, relative to the Workspace's root. */
  path: string;
  type: "created" | "modified" | "deleted";
}

/** The options that a run and a Session have in common. A Session's apply to each of its runs. */
export interface EnvironmentSettings {
  /**
   * All the variables of `Deno.env` and `process.env`: at most 1,024, of 1 MiB in total. `TZ` and `LANG` set the time
   * zone and the locale, which are otherwise the host's. No variable configures Deno or the Sandbox.
   *
   * @defaultValue `{}`
   */
  env?: Readonly<Record<string, string>>;
  /**
   * The hosts that `fetch` may reach, such as `api.example.com` or `*.example.com`, each with an optional port.
   *
   * @defaultValue `[]`
   */
  allowNet?: readonly string[];
  /**
   * Credentials, by variable name. The script's environment holds a placeholder for each, which the host replaces with
   * the value in request headers to the secret's `hosts`.
   *
   * @defaultValue `{}`
   */
  secrets?: Readonly<Record<string, Secret>>;
}

export type NetworkOptions = Pick<EnvironmentSettings, "allowNet" | "secrets">;

/** A validated run with all defaults applied. Apart from bytes in `input` it is plain JSON, for a cluster node. */
export interface Job extends Limits, EnvironmentSettings {
  runId: string;
  kind: RunKind;
  /** The Workspace's real path. */
  workspace: string;
  /** The scope of an Agent's run. Direct runs share one scope in each Workspace. */
  threadId?: string;
  script: string;
  /** The absolute path that `script` was read from. It determines the module's URL, language and import base. */
  file?: string;
  args: readonly string[];
  /** Present if the default export is called: the JSON text of its argument, or "" for none. */
  input?: JsonText;
  /** Set for a `run` with `input`, which resolves with its exit code where a `call` rejects with `SCRIPT_FAILED`. */
  resolveOnFailure?: boolean;
  format?: "module" | "commonjs";
  stdin?: StdinData;
  labels?: Readonly<Record<string, string>>;
  /** See `RunRecord.scopedToken`. */
  scopedToken?: true;
  trackChanges?: boolean;
  queueTimeoutMs?: number;
  readOnly: boolean;
  dedicated: boolean;
  /** The call may get the module instance of an earlier identical call. True only with `input`, never with `dedicated`. */
  reuse?: boolean;
  /** Runs in a dedicated process with all permissions. */
  fullAccess?: boolean;
  /** The Runtime Modules that this run, and no other, may import. */
  modules?: readonly MountedModule[];
  /** The tools that `RunHooks.callTool` serves. It is absent if there are none. */
  toolNames?: readonly string[];
  /** With `check`, the declarations of `pedelec:tools`. */
  toolTypes?: string;
  /** Type-checks the script before running it. Every module then has `types`. */
  check?: boolean;
  /** All output goes to `onOutput`, regardless of `maxOutputBytes`, and the result retains none. */
  passthrough?: boolean;
  traceContext?: TraceContext;
}

/** Returning a promise applies backpressure: the script's output is not read until it resolves. It must not reject. */
export type OutputListener = (stream: OutputStream, bytes: Uint8Array) => unknown;

/** The signal and callbacks of a run, which are not serialized with its Job. */
export interface RunHooks {
  signal?: AbortSignal;
  /**
   * Marks a stored run. It is called with true before any worker can start the script, and with false whenever the run
   * returns to the queue without having started. If it returns a promise, the script starts only once that resolves;
   * for a Full Access run it must not return one. If it throws or rejects, the run rejects. A stored run is never
   * pipelined, and its store enforces the queue limits.
   */
  onDispatch?: (isDispatched: boolean) => Promise<void> | undefined;
  /** Called once, when the script starts. */
  onStart?: () => void;
  /** Called with true when the type check starts, and with false when it has passed. */
  onCheck?: (isChecking: boolean) => void;
  /** Bytes as they arrive, up to `maxOutputBytes`. A character may be split between two calls. Must not throw. */
  onOutput?: OutputListener;
  /** The caller's handlers for `RunRequest.tools`. The Service validates each call, and then forwards it here. */
  handleTool?: ToolHandler;
  /**
   * Supplies the input of a run without `stdin`, and is first called when its script uses stdin. Resolves to the next
   * chunk, which is empty at the end. It must not reject.
   */
  readStdin?: () => Promise<Uint8Array>;
  /**
   * Implements `pedelec:tools`. Takes and returns JSON text, with "" for `undefined`. Rejects with a `PedelecError`.
   */
  callTool?: (name: string, args: string) => Promise<string>;
  /** Reports the bytes of tool results that the script has not read yet. */
  onToolBacklog?: (byteCount: number) => void;
}

/** The captured output of a run. */
export interface RunOutput {
  /** The first `maxOutputBytes` bytes of stdout, decoded as UTF-8. */
  stdout: string;
  /** The first `maxOutputBytes` bytes of stderr, decoded as UTF-8. */
  stderr: string;
  /** Whether stdout exceeded `maxOutputBytes`. */
  stdoutTruncated: boolean;
  /** Whether stderr exceeded `maxOutputBytes`. */
  stderrTruncated: boolean;
  /** The total number of bytes that the script wrote to stdout, including truncated ones. */
  stdoutBytes: number;
  /** The total number of bytes that the script wrote to stderr, including truncated ones. */
  stderrBytes: number;
  /** The last 8 KiB of stdout. It is present only if stdout was truncated. */
  stdoutTail?: string;
  /** The last 8 KiB of stderr, which usually contain the error. It is present only if stderr was truncated. */
  stderrTail?: string;
}

export const NO_OUTPUT: Readonly<RunOutput> = {
  stdout: "",
  stderr: "",
  stdoutTruncated: false,
  stderrTruncated: false,
  stdoutBytes: 0,
  stderrBytes: 0,
};

/** The result of a script that ran to completion, with any exit code. */
export interface RunResult extends RunOutput, ResourceUsage {
  /** The script's exit code. An uncaught error gives 1. */
  exitCode: number;
  /** The unique id of the run, as in its `RunRecord`. */
  runId: string;
  /** The time from submission to the script's start, in milliseconds. */
  queuedMs: number;
  /** The time from the script's start to its end, in milliseconds. */
  durationMs: number;
  /** What the run changed in the Workspace, sorted by path. It is present only with `trackChanges`. */
  changes?: FileChange[];
}

export interface RunOutcome extends RunResult {
  /** With `input` only: the default export's return value as JSON text, or "" for `undefined`. */
  value?: JsonText;
}

/** Why a run rejected, or had a nonzero exit code. Both fields may be text from the script. */
export interface RunFailure {
  /** The name of the script's uncaught error, else the code of the run's error, else `"Exit"`. */
  name: string;
  /** The first line of that error's message, of at most 256 characters. */
  message: string;
}

/** The summary of an ended run, for logging and billing. It has either `exitCode` or `errorCode`. */
export interface RunRecord extends ResourceUsage {
  runId: string;
  kind: RunKind;
  /** The Workspace's absolute path, with symlinks resolved. */
  workspace: string;
  /** The Thread's id. It is present only for an Agent's run. */
  threadId?: string;
  /** The run's `labels`, if it had any. */
  labels?: Readonly<Record<string, string>>;
  /** It is present if a Workspace's token requested this direct run. */
  scopedToken?: true;
  /** The time that the run spent in the queue, in milliseconds. */
  queuedMs: number;
  /** The script's duration in milliseconds, or 0 if it never started. */
  durationMs: number;
  /** The script's exit code, if the run resolved. */
  exitCode?: number;
  /** The error's code, if the run rejected. */
  errorCode?: ErrorCode;
  /** It is present if the run rejected, or had a nonzero exit code. */
  failure?: RunFailure;
}
