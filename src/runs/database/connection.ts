import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync, type SQLInputValue, type StatementSync } from "node:sqlite";
import { isBusyError } from "../../core/file-lock.ts";

const DATABASE_FILE = "runs.sqlite";
/** How long a write waits for another process's transaction. */
const BUSY_TIMEOUT_MS = 10_000;
const BUSY_RETRY_DELAY_MS = 10;

/** Every index of `runs` that serves a listing has `category` as a prefix, so that no filter has to skip rows. */
const SCHEMA = `
  CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    run_id TEXT NOT NULL UNIQUE,
    workspace TEXT NOT NULL,
    thread_id TEXT,
    category INTEGER NOT NULL,
    is_detached INTEGER NOT NULL,
    queued_at_us INTEGER NOT NULL,
    started_at_ms INTEGER,
    ended_at_ms INTEGER,
    -- JSON: the fields of the record that have no column.
    fields TEXT NOT NULL,
    -- The process that is responsible for the run. NULL once it has ended, or while it awaits one.
    owner_id TEXT,
    is_cancel_requested INTEGER NOT NULL DEFAULT 0,
    idempotency_key TEXT,
    fingerprint TEXT
  ) STRICT;
  CREATE INDEX runs_by_category ON runs (category, queued_at_us);
  CREATE INDEX runs_by_workspace ON runs (workspace, category, queued_at_us);
  CREATE INDEX runs_by_thread ON runs (thread_id, category, queued_at_us) WHERE thread_id IS NOT NULL;
  CREATE INDEX runs_by_end ON runs (is_detached, ended_at_ms) WHERE ended_at_ms IS NOT NULL;
  CREATE INDEX runs_by_owner ON runs (owner_id, is_cancel_requested) WHERE owner_id IS NOT NULL;
  CREATE UNIQUE INDEX runs_by_key ON runs (workspace, idempotency_key) WHERE idempotency_key IS NOT NULL;

  -- The request of a submitted run, until it ends. Its id is the run's.
  CREATE TABLE submissions (id INTEGER PRIMARY KEY, request TEXT NOT NULL) STRICT;
  -- The submitted runs that have no owner.
  CREATE TABLE orphans (id INTEGER PRIMARY KEY, is_from_service INTEGER NOT NULL) STRICT;
  CREATE INDEX orphans_by_origin ON orphans (is_from_service);
  CREATE TABLE modules (hash TEXT PRIMARY KEY, code TEXT NOT NULL) STRICT;
  CREATE TABLE module_references (id INTEGER, hash TEXT, PRIMARY KEY (id, hash)) STRICT, WITHOUT ROWID;
  CREATE INDEX module_references_by_hash ON module_references (hash);
  -- JSON: a submitted run's result or error. Its id is the run's.
  CREATE TABLE outcomes (id INTEGER PRIMARY KEY, outcome TEXT NOT NULL) STRICT;

  CREATE TABLE usage (
    workspace TEXT,
    hour_ms INTEGER,
    run_count INTEGER NOT NULL,
    failure_count INTEGER NOT NULL,
    cpu_time_ms REAL NOT NULL,
    PRIMARY KEY (workspace, hour_ms)
  ) STRICT, WITHOUT ROWID;
  CREATE INDEX usage_by_hour ON usage (hour_ms);

  -- One row. A limit that is NULL has its default.
  CREATE TABLE retention (max_age_ms INTEGER, max_mb INTEGER, outcome_bytes INTEGER NOT NULL) STRICT;
  INSERT INTO retention VALUES (NULL, NULL, 0);

  -- The bytes of ended runs, by Workspace. outcome_bytes is the sum for submitted runs.
  CREATE TABLE workspace_sizes (
    workspace TEXT,
    is_detached INTEGER,
    byte_count INTEGER NOT NULL,
    PRIMARY KEY (workspace, is_detached)
  ) STRICT, WITHOUT ROWID;
  CREATE INDEX workspace_sizes_by_bytes ON workspace_sizes (is_detached, byte_count);
  CREATE INDEX runs_by_workspace_end ON runs (workspace, is_detached, ended_at_ms) WHERE ended_at_ms IS NOT NULL;
  -- The last two terms approximate the other columns and the index entries.
  CREATE VIEW run_sizes AS
    SELECT id, workspace, is_detached, coalesce(octet_length(outcome), 0) + octet_length(fields)
      + 2 * coalesce(octet_length(idempotency_key), 0) + 4 * octet_length(workspace) + 256 AS byte_count
    FROM runs LEFT JOIN outcomes USING (id);
`;

const SCHEMA_VERSION = 1;

const CONNECTION_SETTINGS = `
  PRAGMA journal_mode = WAL;
  PRAGMA synchronous = FULL;
  PRAGMA fullfsync = ON;
  PRAGMA secure_delete = ON;
  PRAGMA journal_size_limit = ${8 * 2 ** 20};
`;

/** A connection to the run store's database, with a cache of prepared statements. */
export class Connection {
  readonly #database: DatabaseSync;
  readonly #statements = new Map<string, StatementSync>();
  #commitCallbacks: (() => void)[] = [];
  #isDurable = true;

  /** Creates the database in `directory` if it is missing. */
  constructor(directory: string) {
    mkdirSync(directory, { recursive: true, mode: 0o700 });
    this.#database = new DatabaseSync(join(directory, DATABASE_FILE), { timeout: BUSY_TIMEOUT_MS });
    try {
      this.#configure();
      if (this.#readSchemaVersion() < SCHEMA_VERSION) this.runTransaction(() => this.#createSchema());
    } catch (error) {
      this.close();
      throw error;
    }
  }

  /** Returns the number of changed rows. */
  execute(sql: string, ...parameters: SQLInputValue[]): number {
    return this.#prepare(sql).run(...parameters).changes as number;
  }

  getRow<Row>(sql: string, ...parameters: SQLInputValue[]): Row | undefined {
    return this.#prepare(sql).get(...parameters) as Row | undefined;
  }

  getRows<Row>(sql: string, ...parameters: SQLInputValue[]): Row[] {
    return this.#prepare(sql).all(...parameters) as Row[];
  }

  /**
   * Sets whether later commits are synced, so that they survive a power failure. In WAL mode every commit survives the
   * death of its process. No transaction may be open.
   */
  setDurable(isDurable: boolean): void {
    if (isDurable !== this.#isDurable) this.#database.exec(`PRAGMA synchronous = ${isDurable ? "FULL" : "NORMAL"}`);
    this.#isDurable = isDurable;
  }

  /** A `DEFERRED` transaction is a snapshot for reading. An `IMMEDIATE` one holds the write lock. */
  runTransaction<Result>(operation: () => Result, mode: "IMMEDIATE" | "DEFERRED" = "IMMEDIATE"): Result {
    this.#commitCallbacks = [];
    this.execute(`BEGIN ${mode}`);
    let result: Result;
    try {
      result = operation();
      this.execute("COMMIT");
    } catch (error) {
      // SQLite rolls back by itself after some errors, such as a full disk.
      if (this.#database.isTransaction) this.execute("ROLLBACK");
      throw error;
    }
    for (const callback of this.#commitCallbacks) callback();
    return result;
  }

  /** `callback` must not throw, since the transaction can no longer fail. */
  onCommit(callback: () => void): void {
    this.#commitCallbacks.push(callback);
  }

  close(): void {
    this.#database.close();
  }

  #prepare(sql: string): StatementSync {
    return this.#statements.getOrInsertComputed(sql, () => this.#database.prepare(sql));
  }

  /** Switching a new database to WAL mode ignores the busy timeout if another process is doing the same. */
  #configure(): void {
    for (const deadline = performance.now() + BUSY_TIMEOUT_MS; ;) {
      try {
        // It takes effect only in a new database, and would need the write lock in any other.
        if (this.#readSchemaVersion() === 0) this.#database.exec("PRAGMA auto_vacuum = INCREMENTAL");
        this.#database.exec(CONNECTION_SETTINGS);
        return;
      } catch (error) {
        if (!isBusyError(error) || performance.now() > deadline) throw error;
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, BUSY_RETRY_DELAY_MS);
      }
    }
  }

  #createSchema(): void {
    // Another process may have created it since the version was read.
    if (this.#readSchemaVersion() > 0) return;
    this.#database.exec(SCHEMA);
    this.#database.exec(`PRAGMA user_version = ${SCHEMA_VERSION}`);
  }

  #readSchemaVersion(): number {
    const version = this.getRow<{ user_version: number }>("PRAGMA user_version")?.user_version ?? 0;
    if (version <= SCHEMA_VERSION) return version;
    throw new Error(`a later release wrote it in version ${version}, and this one reads version ${SCHEMA_VERSION}`);
  }
}
