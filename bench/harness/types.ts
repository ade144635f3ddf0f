import type { Files } from "../support/temp-directory.ts";

export interface Output {
  stdout: string;
  exitCode: number;
  stderr?: string;
}

/** A script and its expected output. */
export interface Task extends Omit<Output, "stderr"> {
  script: string;
  /** Makes the task a `call`, whose return value is compared with `stdout` as JSON text. */
  input?: unknown;
  /** Applied to the actual stdout before the comparison, after the timed interval. */
  normalizeStdout?(stdout: string): Promise<string>;
  /** A substring of the expected stderr. Stack traces differ between implementations, so it is not compared in full. */
  stderrIncludes?: string;
  /** The subdirectory that is the task's Workspace, in a case that has several Workspaces. */
  directory?: string;
}

/** Collects a metric other than time. */
export interface Meter {
  /** Called after each timed interval. */
  takeSample?(): void;
  /** Returns the text for the report's Note column. */
  formatNote(runCount: number): Promise<string | undefined>;
}

/** An opened `Implementation`. */
export interface Runner extends AsyncDisposable {
  run(script: string, directory?: string, input?: unknown): Promise<Output>;
  /** Called after the warm-up. */
  startMeter?(): Promise<Meter>;
}

/** One way to run scripts. */
export interface Implementation {
  name: string;
  /** Candidate numbers of runs in flight. The one with the highest throughput is used. Default: the case's. */
  inFlightCandidates?: number[];
  /** Skips the warm-up and times exactly this many runs. By default, intervals have a fixed duration. */
  coldRunCount?: number;
  open(workspace: string): Promise<Runner>;
}

/** A workload whose throughput is measured on the baseline and on each implementation. */
export interface BenchmarkCase {
  /** Selected by `npm run bench -- <name>`. */
  name: string;
  /** The Workspace's initial contents. */
  files: Files;
  /** Unless the case measures repeated calls, each `index` must give different source text, to defeat code caches. */
  createTask(index: number): Task;
  /** The number of runs that the caller keeps submitted. */
  inFlight: number;
  /** The number of timed intervals for each implementation. Default 6; use fewer if a run takes a second. */
  intervalCount?: number;
  /** The minimum number of runs in each implementation's warm-up. Default 1. */
  warmUpRuns?: number;
  /** The minimum duration of each implementation's warm-up. Default 4,000. */
  warmUpMs?: number;
  /** Default: a `deno run` for each script. */
  baseline?: Implementation;
  implementations: Implementation[];
}

/** Performs one operation, and throws if its result is incorrect. */
export type Operation = () => Promise<void>;

/** Operations whose latency is measured sequentially. The first is the baseline. */
export interface LatencyCase {
  name: string;
  files: Files;
  sampleCount: number;
  createOperations(directory: string): Record<string, Operation>;
}
