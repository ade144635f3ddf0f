/** The host's view of a Deno process, whether it was spawned or forked. */
import type { Socket } from "node:net";
import type { Job } from "../../core/run.ts";
import type { ClaimTokens } from "../io/claim-tokens.ts";
import type { JobMessage } from "../wire.ts";
import type { Exit } from "./child.ts";

/** None of its handles keeps the host alive. */
export interface SpawnedProcess {
  readonly pid: number | undefined;
  /** Present if the process runs one script, which reads its input from this socket. */
  readonly stdin?: Socket;
  readonly stdout: Socket;
  readonly stderr: Socket;
  readonly channel: Socket;
  /** For a worker whose runs can call tools. */
  readonly toolAnswers: Socket | undefined;
  readonly exited: Promise<Exit>;
  kill(): void;
}

/** A worker's process, however it was started. */
export interface GuestProcess extends SpawnedProcess {
  readonly claimTokens: ClaimTokens;
  readonly fetchFrames: Socket;
  /** Present for a fork, which has no claim tokens until it is ready. */
  readonly checkpoints: CheckpointClient | undefined;
  /** Calls back once its sockets can be written to, if they ever can. */
  whenConnected(listener: () => void): void;
}

/** A fork's access to its server's checkpoints. */
export interface CheckpointClient {
  readonly verifiesRestores: boolean;
  /** Names the best checkpoint that exists for a job, and counts toward building a better one. */
  selectForJob(job: Job): Pick<JobMessage, "checkpointId" | "hasScriptCheckpoint">;
  selectForImports(job: Job, sequence: number, imports: string[]): number;
  /** Sends the file of a checkpoint that was selected for this fork. */
  attach(checkpointId: number): Promise<boolean>;
  /** `listener` is called if the fork keeps an evicted checkpoint's memory in use. */
  onEviction(listener: () => void): void;
}
