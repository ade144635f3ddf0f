import type { Implementation, Task } from "../harness/types.ts";
import type { Files } from "../support/temp-directory.ts";

export type Mode = "fresh" | "reused";
export type BundlePlatform = "browser" | "node";

/** The data that a contender's process needs to run a real-work workload. */
export interface CallData {
  packages: string[];
  tasks: Omit<Task, "normalizeStdout">[];
  /** Whether the main process must normalize each output before the comparison. */
  isNormalized: boolean;
  /** The peers' programs. Each is an expression whose value is a `GuestMain`. */
  bundles: Record<BundlePlatform, string>;
  baselineBundle: string;
}

/** A workload in serializable form. */
export interface Job {
  name: string;
  files: Files;
  /** Undefined for `small`, whose script differs in every run. */
  calls?: CallData;
}

/** One way to configure a contender. */
export interface Setup {
  name: string;
  createImplementation(job: Job): Promise<Omit<Implementation, "name">>;
}

/** How the report presents a contender. */
export interface ContenderInfo {
  /** The name by which the command line selects it. Its modes share the name. */
  name: string;
  /** Unique among contenders. */
  label: string;
  role: "baseline" | "pedelec" | "peer";
  mode: Mode;
  /** Whether it is designed to confine untrusted code. */
  isSecurityBoundary: boolean;
  /** The main trade-off, short enough to label a bar. */
  limitation: string;
}

/** One mode of pedelec, of a peer, or of the baseline. */
export interface Contender extends ContenderInfo {
  /** Fastest first. The first that gives correct output is timed. */
  setups: Setup[];
  /** Times every setup and reports the fastest, where that depends on the workload. */
  shouldTimeAllSetups?: boolean;
  /** Candidate numbers of calls in flight for each core, in ascending order. */
  inFlightPerCore: number[];
}

export interface Throughput {
  runsPerSecond: number;
  /** CPU time of all the contender's processes, divided by its timed calls. */
  cpuMsPerCall: number;
  inFlight: number;
}

export type Outcome = (Throughput & { setup: string }) | { error: string };

/** The raw figures, as saved in JSON. */
export interface Results {
  machine: string;
  /** Versions by package name. */
  versions: Record<string, string>;
  contenders: ContenderInfo[];
  /** Outcomes by workload name, then by contender label. */
  outcomes: Record<string, Record<string, Outcome>>;
}
