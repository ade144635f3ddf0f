import type { ErrorData } from "../../core/errors.ts";
import { createLockFile } from "../../core/file-lock.ts";
import type { Retention, RunQuery, UsageQuery } from "../../core/run-store.ts";
import { toStoreError } from "../errors.ts";
import type { RunSnapshot } from "../snapshot.ts";
import { Connection } from "./connection.ts";
import { getLockPath, recoverRuns } from "./owners.ts";
import { listRuns, readRun, readUsage, saveSnapshot } from "./records.ts";
import { pruneRuns, readRetention, writeRetention } from "./retention.ts";
import {
  adoptRuns,
  insertSubmission,
  listCancellationRequests,
  type NewSubmission,
  requestCancellation,
} from "./submissions.ts";

export interface DatabaseSettings {
  directory: string;
  ownerId: string;
}

interface Context extends DatabaseSettings {
  connection: Connection;
  /** Acquires this process's lock, which must precede any row that has `ownerId`. Returns `ownerId`. */
  lockOwner(): string;
  unlockOwner(): void;
}

const WRITE_OPERATIONS = {
  saveSnapshots({ connection, lockOwner }: Context, snapshots: RunSnapshot[]): void {
    for (const snapshot of snapshots) saveSnapshot(connection, snapshot, lockOwner());
  },
  /** Creates the directory and the lock. Returns the retention limit in bytes. */
  register({ connection, lockOwner }: Context, retention: Retention | undefined): number {
    lockOwner();
    if (retention) writeRetention(connection, retention);
    return readRetention(connection).maxBytes;
  },
  /** Returns whether more work remains. */
  unregister({ connection, directory, unlockOwner }: Context): boolean {
    unlockOwner();
    return recoverRuns(connection, directory, undefined);
  },
  insertSubmission: ({ connection, ownerId }: Context, submission: NewSubmission) =>
    insertSubmission(connection, submission, ownerId),
  adoptRuns: ({ connection, ownerId }: Context, isService: boolean) => adoptRuns(connection, ownerId, isService),
  requestCancellation: ({ connection }: Context, runId: string) => requestCancellation(connection, runId),
  recoverRuns: ({ connection, directory, ownerId }: Context) => recoverRuns(connection, directory, ownerId),
  pruneRuns: ({ connection }: Context) => pruneRuns(connection),
};

const READ_OPERATIONS = {
  readRun: ({ connection }: Context, runId: string) => readRun(connection, runId),
  listRuns: ({ connection }: Context, query: RunQuery) => listRuns(connection, query),
  readUsage: ({ connection }: Context, query: UsageQuery) => readUsage(connection, query),
  listCancellationRequests: ({ connection, ownerId }: Context) => listCancellationRequests(connection, ownerId),
};

const OPERATIONS = { ...WRITE_OPERATIONS, ...READ_OPERATIONS };

export type WriteName = keyof typeof WRITE_OPERATIONS;
export type ReadName = keyof typeof READ_OPERATIONS;
type OperationName = WriteName | ReadName;
export type OperationArgument<Name extends OperationName> = Parameters<(typeof OPERATIONS)[Name]>[1];
export type OperationResult<Name extends OperationName> = ReturnType<(typeof OPERATIONS)[Name]>;

export interface Operation {
  name: OperationName;
  argument: unknown;
}

export type Reply = { value: unknown } | { error: ErrorData };

export interface Batch {
  writes: Operation[];
  reads: Operation[];
}

/** Bounds the time for which reads delay the next writes, and the size of a batch's replies. */
const MAX_READ_DURATION_MS = 5;

/** A sync costs more than a small run, so it is skipped for writes that do not concern the fate of a submitted run. */
function requiresDurability({ name, argument }: Operation): boolean {
  if (name === "saveSnapshots") return (argument as RunSnapshot[]).some(({ outcome }) => outcome !== undefined);
  return name !== "pruneRuns";
}

/** Executes one process's operations. It blocks, so it runs in a thread. */
export class RunDatabase {
  readonly #settings: DatabaseSettings;
  #context: Context | undefined;
  #releaseLock: (() => void) | undefined;

  constructor(settings: DatabaseSettings) {
    this.#settings = settings;
  }

  /** Returns a reply for every write, and then for as many of the reads as it had time for. */
  executeBatch({ writes, reads }: Batch): Reply[] {
    const replies = writes.length > 0 ? this.#executeTransaction(writes, "IMMEDIATE") : [];
    const deadline = performance.now() + MAX_READ_DURATION_MS;
    for (const read of reads) {
      replies.push(...this.#executeTransaction([read], "DEFERRED"));
      if (performance.now() > deadline) break;
    }
    return replies;
  }

  close(): void {
    this.#unlockOwner();
    this.#context?.connection.close();
  }

  /** After a failure, each operation is repeated alone, so that a large one does not fail the others. */
  #executeTransaction(operations: Operation[], mode: "IMMEDIATE" | "DEFERRED"): Reply[] {
    let hasBegun = false;
    try {
      this.#context ??= this.#createContext();
      const context = this.#context;
      if (mode === "IMMEDIATE") context.connection.setDurable(operations.some(requiresDurability));
      return context.connection.runTransaction(() => {
        hasBegun = true;
        return operations.map(({ name, argument }) => ({ value: OPERATIONS[name](context, argument as never) }));
      }, mode);
    } catch (cause) {
      if (hasBegun && operations.length > 1)
        return operations.flatMap((operation) => this.#executeTransaction([operation], mode));
      const error = toStoreError(cause, this.#settings.directory).toJSON();
      return operations.map(() => ({ error }));
    }
  }

  #createContext(): Context {
    const { directory, ownerId } = this.#settings;
    return {
      directory,
      ownerId,
      connection: new Connection(directory),
      lockOwner: () => {
        this.#releaseLock ??= createLockFile(getLockPath(directory, ownerId));
        return ownerId;
      },
      unlockOwner: () => this.#unlockOwner(),
    };
  }

  #unlockOwner(): void {
    this.#releaseLock?.();
    this.#releaseLock = undefined;
  }
}
