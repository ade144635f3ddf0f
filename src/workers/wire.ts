/**
 * The protocol between host and guest. Both import this file, so it uses neither Node nor Deno.
 *
 * The host sends length-prefixed JSON frames on the channel, and the guest sends lines of JSON. A script's output goes
 * straight to the real stdout and stderr, so that a killed run keeps what it printed. A delimiter in each of those
 * streams ends a run's share of it.
 */
import type { FetchMessage } from "./fetch-wire.ts";

export const CHANNEL_FD = 3;
export const CLAIM_TOKENS_FD = 4;
/** Answers to tool calls, which a guest reads without blocking. Only workers for runs with tools have it. */
export const TOOLS_FD = 5;
/** The responses to `fetch`. The guest adopts it as a pipe handle. */
export const FETCH_FD = 6;
export const CLAIM_TOKEN_BYTES = 4;

/** A frame starts with its body's length in bytes, in this many decimal digits. */
export const FRAME_HEADER_BYTES = 10;

/**
 * A job's `input` above `MAX_INLINE_JSON_LENGTH` follows the frame's JSON after this separator, so that the host
 * does not escape it. `JSON.stringify` never emits a raw tab.
 */
export const TRAILER_SEPARATOR = "\t";

/** The descriptors that a fork replaces with the host's sockets, in the order in which those connect. */
export const FORK_SOCKET_FDS: readonly number[] = [1, 2, CHANNEL_FD, FETCH_FD, TOOLS_FD];

/** A fork server reads three 32-bit integers, a command and two arguments, and replies with two. */
export const ForkServerCommand = {
  /** (hasTools, output file or -1) → (pid or -1, the socket that sends it files) */
  Fork: 0,
  /** (pid, its file socket) → its wait status */
  Reap: 1,
  /** () → a descriptor or -1 */
  CreateFile: 2,
  /** (descriptor) → the file's size in KiB, or -1 */
  SealFile: 3,
  /** (descriptor) */
  CloseFile: 4,
  /** (file socket, descriptor) → 0 or -1 */
  SendFile: 5,
  /** (checkpoint ID, descriptor): later forks start from that checkpoint. */
  Restore: 6,
} as const;

/**
 * A delimiter is the worker's secret marker, then: sequence number (u32), flags (u8), exit code (u8), MiB retained
 * (u16), `durationMs` and `cpuTimeMs` (f32), `totalCpuTimeMs` and `totalWrittenBytes` (f64), and `peakMemoryMb` (f32).
 */
export const MARKER_BYTES = 16;
export const DELIMITER_BYTES = MARKER_BYTES + 36;

/**
 * The kernel's count of written bytes includes this many for each wake-up of the event loop, which writes to an eventfd.
 * So this many are deducted for every write.
 */
export const COUNTER_WRITE_BYTES = 8;

/** The `f_type` of ext4, XFS, Btrfs, tmpfs, overlayfs, ZFS and F2FS. On any other, a synchronous call may block for long. */
export const LOCAL_FILE_SYSTEMS: readonly number[] = [
  0xef53, 0x58465342, 0x9123683e, 0x01021994, 0x794c7630, 0x2fc12fc1, 0xf2f52010,
];

/** A fork exits with this between two runs if its memory cannot be restored. */
export const RESTORE_FAILED_EXIT_CODE = 70;

export const Flag = {
  /** A `returned` or `threw` message for this run is on the channel. */
  HasAnswer: 1,
  /** The run waited on a timer or a tool. */
  Waited: 2,
  /** On stdout alone, and ends no run: the next run's usage counts from this report. */
  Baseline: 4,
  /** On stdout alone: only reports the run's usage, since the process's exit will end the run. */
  Exiting: 8,
  /** The run may have created its temporary directory, which is named after its sequence number. */
  HasTempDirectory: 16,
  /** On stdout alone: the run's outcome, in case the process dies while it kills the run's threads. */
  Provisional: 32,
} as const;

export interface UsageReport {
  cpuTimeMs: number;
  peakMemoryMb: number;
  /** The process's counters. The bytes include stdout and stderr, and exclude the channel. */
  totalCpuTimeMs: number;
  totalWrittenBytes: number;
}

export interface RunDelimiter extends UsageReport {
  sequence: number;
  flags: number;
  exitCode: number;
  retainedMb: number;
  durationMs: number;
}

/** Its usage is filled in later. */
export function createDelimiter(sequence: number, flags: number, exitCode: number, durationMs: number): RunDelimiter {
  return {
    sequence,
    flags,
    exitCode,
    retainedMb: 0,
    durationMs,
    cpuTimeMs: 0,
    totalCpuTimeMs: 0,
    totalWrittenBytes: 0,
    peakMemoryMb: 0,
  };
}

/** The guest's one argument: all that it needs to confine itself before it loads anything else. */
export interface Confinement {
  hostPid: number;
  readOnly: boolean;
  /** `exec` re-executes as on kernels before Landlock ABI 8, after which the guest finds it `inherited`. */
  kernel: "auto" | "off" | "exec" | "inherited";
  /** How the process was started, up to the guest's own path. */
  argv: string[];
  env: Record<string, string>;
  /** Makes the process a fork server. It was granted this path, which each fork replaces with its Workspace's. */
  placeholder?: string;
  /** For a fork server: the state directory, if its forks' Workspaces contain it. */
  hidden?: string;
  /** The real path of the directory that holds the temporary directories and change journals of the worker's runs. */
  workerDirectory?: string;
}

/** What a script may reach, as real paths. */
export interface Bounds {
  root: string;
  readOnly: boolean;
  /** The state directory, when it lies inside the Workspace. */
  hidden?: string;
  /** Files, symlinks and directory trees in the Workspace that a script may read but not modify. */
  protectedPaths: string[];
  workerDirectory?: string;
  kernelGuardsContents: boolean;
  kernelGuardsWrites: boolean;
  uid: number | null;
  gid: number | null;
}

export interface BootMessage {
  type: "boot";
  marker: number[];
  workspace: string;
  readOnly: boolean;
  hidden?: string;
  protectedPaths: string[];
  workerDirectory?: string;
  /** The process exits at the end of its first run. */
  isSingleRun: boolean;
  hasTools: boolean;
  /** A restore frees the dirty pages if they exceed this, and otherwise keeps them for the next run. */
  maxRetainedMb: number;
  verifiesRestores: boolean;
  /** The fork only tries the steps of a checkpoint. */
  isTrial?: boolean;
}

export interface ModuleReference {
  name: string;
  hash: string;
}

export interface JobMessage {
  type: "job";
  sequence: number;
  script: string;
  file?: string;
  args?: readonly string[];
  input?: string;
  format?: "module" | "commonjs";
  env?: Readonly<Record<string, string>>;
  /** When the guest is to request the run's input: before the script starts, or when it first uses descriptor 0. */
  stdin?: "eager" | "lazy";
  trackChanges?: boolean;
  reuse?: boolean;
  /** The Workspace's file system may be near its reserve, so the guest limits the size of files. */
  isDiskLow?: true;
  /** Present if the run has `allowNet`. It is random, and its first character does not occur in it again. */
  fetchToken?: string;
  /** The Runtime Modules that the run may import. */
  modules?: ModuleReference[];
  toolNames?: readonly string[];
  /** The checkpoint to run in. The base checkpoint's ID is 0. */
  checkpointId?: number;
  /** That checkpoint was built for this script. */
  hasScriptCheckpoint?: boolean;
  /** One of our own scripts, which runs without a restore so that its compiled code stays for a checkpoint. */
  isWarmUp?: boolean;
  /** The run only reports its regular expressions, in a fork with no Workspace. */
  isProfiling?: boolean;
  /** Makes the job a build of a checkpoint for its script or modules. */
  build?: BuildOrder;
}

export interface BuildOrder {
  checkpointId: number;
  /** What the checkpoint adds: nothing but warm code, compiled modules, evaluated `imports`, or the script. */
  kind: "warm" | "modules" | "imports" | "script";
  imports: string[];
  /** The script's Workspace, with a final slash. */
  directoryPath: string;
  /** Saves an image even where the change would fit an overlay. */
  requiresImage?: boolean;
  /** The number of steps that a trial passed. Absent in the trial itself. */
  stepCount?: number;
  /**
   * Evaluates only the files that the script's imports need. "probe" builds nothing, and reports a passed step if the
   * other files change nothing.
   */
  deferral?: "probe" | "apply";
  /** The regular expressions to compile. */
  regExps?: RegExpUse[];
}

/** `isWide`: the subject had a character beyond Latin-1. */
export type RegExpUse = [source: string, flags: string, isWide: boolean];
/** Starts a line of a profiling run's stdout that holds a `RegExpUse` as JSON. */
export const REGEXP_REPORT_PREFIX = "\0regexp ";

/** Among the variables that a checkpoint depends on, it stands for all of them. No variable has this name. */
export const ALL_VARIABLES = "";

/**
 * What a builder prints. After the last two come the CPU time of the steps in milliseconds, and each variable that the
 * checkpoint depends on, each preceded by "=".
 */
export const BuildReport = { TrialStarted: "T", StepPassed: ".", Image: "image", Overlay: "overlay" } as const;

export function getModulesKey(modules: readonly ModuleReference[]): string {
  let key = "";
  for (let index = 0; index < modules.length; index++) key += `${modules[index]?.name} ${modules[index]?.hash} `;
  return key;
}

export interface Transpiled {
  code: string;
  /** A source map, as JSON. */
  map: string;
}

export interface TranspileRequest {
  type: "transpile";
  source: string;
  url: string;
  loader: "ts" | "tsx" | "jsx";
}

/** The guest blocks until the reply comes, so there is one request at a time. */
export type GuestRequest =
  | TranspileRequest
  | { type: "findAwaits"; code: string }
  | { type: "listImports"; code: string }
  | { type: "module"; hash: string }
  | { type: "select"; sequence: number; imports: string[] }
  | { type: "attach"; checkpointId: number }
  /** A fork names the write end of its new stdin pipe. */
  | { type: "stdin"; sequence: number; fd?: number };

export interface GuestReplies {
  transpile: Transpiled;
  /** The positions of the first two top-level `await` expressions. */
  findAwaits: { line: number; column: number }[];
  /** Each name that is imported, or `null` where a whole namespace is. It is `null` itself if that is not known. */
  listImports: [specifier: string, name: string | null][] | null;
  /** The Runtime Module's code. */
  module: string;
  /** The ID of the best checkpoint for a script that evaluates `imports` first. */
  select: number;
  /** Whether the checkpoint's file was sent. */
  attach: boolean;
  /** The host has begun to write. */
  stdin: true;
}

export interface ReplyMessage {
  type: "reply";
  value?: unknown;
  error?: string;
}

/** `args` is JSON text. The answer comes on `TOOLS_FD`, in any order. */
export interface ToolCallMessage {
  type: "tool";
  sequence: number;
  id: number;
  name: string;
  args: string;
}

export interface ToolAnswer {
  id: number;
  /** JSON text, or "" for `undefined`. */
  value?: string;
  error?: { code: string; message: string };
}

/** A guest holds further calls back until earlier ones are answered. */
export const MAX_OPEN_TOOL_CALLS = 256;

/** The limit on the `text` of a `threw` message, which becomes part of an error's message. */
export const MAX_THROWN_TEXT_LENGTH = 65_536;

export type HostMessage = BootMessage | JobMessage | ReplyMessage;

export type GuestMessage =
  | GuestRequest
  | ToolCallMessage
  | FetchMessage
  | { type: "ready"; denoVersion: string; confinement: string[] }
  /** A large `text` follows the line instead, as `trailerBytes` bytes. */
  | { type: "returned"; sequence: number; text: string | Uint8Array; trailerBytes?: number }
  /** `error` is the JSON of `details.error`. */
  | { type: "threw"; sequence: number; text: string; error: string }
  | { type: "retiring"; reason: string };
