/** The ways to reach the runtime, behind the one set of operations that the features use. */
import type { FileChange, RunInfo, RunList, Secret, Tool, UsageEntry } from "pedelec-runtime";

export const INTERFACE_NAMES = ["embedded", "WebSocket", "HTTP", "cluster", "CLI"] as const;
export type InterfaceName = (typeof INTERFACE_NAMES)[number];

export interface ScriptRequest {
  script: string;
  input?: unknown;
  args?: string[];
  env?: Record<string, string>;
  stdin?: string;
  format?: "commonjs";
  check?: boolean;
  trackChanges?: boolean;
  allowNet?: string[];
  secrets?: Record<string, Secret>;
  tools?: Tool[];
  module?: { name: string; entry: string };
  /** The result's `stdout` is then what arrived while the script was running. */
  streamsOutput?: boolean;
}

export interface ScriptResult {
  exitCode: number;
  stdout: string;
  stderr: string;
  value?: unknown;
  changes?: FileChange[];
}

/** Operations on one Workspace. A method throws if its interface lacks it. */
export interface Driver {
  run(request: ScriptRequest): Promise<ScriptResult>;
  submit(script: string, input: unknown): Promise<string>;
  /** Waits for the run to end. */
  getRun(runId: string): Promise<RunInfo & { result?: { value?: unknown } }>;
  cancelRun(runId: string): Promise<RunInfo>;
  listRuns(limit: number, cursor: string | undefined): Promise<RunList>;
  /** Covers every Workspace. */
  getUsage(): Promise<UsageEntry[]>;
  uploadFile(bytes: Uint8Array, path: string): Promise<unknown>;
  readFile(path: string): Promise<Uint8Array>;
  listFiles(): Promise<string[]>;
}

export const MAX_OUTPUT_BYTES: number = 2 ** 27;
export const RUN_WAIT_MS = 120_000;
