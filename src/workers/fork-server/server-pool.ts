import { getScopeKey } from "../../core/scope.ts";
import { trace } from "../../core/trace.ts";
import type { GuestProcess } from "../process/guest-process.ts";
import { getGuestDirectory, type LaunchSettings, type WorkerSpec } from "../process/launch.ts";
import { getHiddenDirectory } from "../workspace-directory.ts";
import { getUnsupportedReason } from "./platform.ts";
import { ForkServer, type ForkServerSpec } from "./server.ts";

const MAX_SERVER_COUNT = 8;
/** Each distinct `maxMemoryMb` needs its own server, so one Workspace could otherwise occupy them all. */
const MAX_SERVERS_PER_WORKSPACE = 4;
/** A server that forked nothing for this long can be replaced for any Workspace. */
const MIN_IDLE_MS = 10_000;
/** A server's own pages and its base checkpoint. */
const SERVER_BASELINE_MB = 40;
const FAILURES_BEFORE_BACKOFF = 3;
const INITIAL_BACKOFF_MS = 60_000;
const IDLE_TIMEOUT_MS = 120_000;
/** Every permission check reads the whole placeholder, so only a long Workspace path gets a long one. */
const SHORT_PATH_BYTES = 256;
const MAX_PATH_BYTES = 4095;

type ServerSpec = Omit<ForkServerSpec, "checkpointBudgetMb">;

interface ServerEntry {
  readonly server: ForkServer;
  /** Including those that wait for the self-test. */
  readonly forks: Set<GuestProcess>;
  /** The Workspace that it was started for, until another one uses it too. */
  owner: string | undefined;
  latestForkTime: number;
  /** It exits with its last fork. */
  isRetired: boolean;
}

/** Forks workers that restore a checkpoint after each run, wherever that works. */
export class ForkServerPool {
  readonly #settings: LaunchSettings;
  readonly #checkpointBudgetMb: number;
  /** Why no fork server is ever started here. */
  readonly #unsupportedReason: string | undefined;
  readonly #drainFork: ((fork: GuestProcess) => void) | undefined;
  readonly #sharedEntries = new Map<string, ServerEntry>();
  readonly #entries = new Set<ServerEntry>();
  #expiryTimer: NodeJS.Timeout | undefined;
  #failureCount = 0;
  #backoff = { reason: "", until: 0 };
  #backoffMs = INITIAL_BACKOFF_MS;
  #hasSeenWorker = false;

  /** `drainFork` is called for each fork of a server that is being replaced. */
  constructor(settings: LaunchSettings, checkpointBudgetMb: number, drainFork?: (fork: GuestProcess) => void) {
    const { checkpoint, kernel = "auto" } = settings;
    this.#settings = settings;
    this.#drainFork = drainFork;
    this.#checkpointBudgetMb = checkpointBudgetMb;
    const isSwitchedOff = checkpoint === "off" || kernel !== "auto";
    this.#unsupportedReason =
      getUnsupportedReason(checkpoint !== undefined) ?? (isSwitchedOff ? "they are switched off" : undefined);
  }

  /** The memory of all servers and their checkpoints. */
  get memoryMb(): number {
    return this.#entries.values().reduce((sum, { server }) => sum + getServerMb(server), 0);
  }

  /** Returns nothing for a worker that must be spawned. */
  fork(workerSpec: WorkerSpec): GuestProcess | undefined {
    const { workspace, maxMemoryMb, dedicated, reuse, locale } = workerSpec;
    const { start = "auto", home } = this.#settings;
    const isFirstWorker = !this.#hasSeenWorker;
    this.#hasSeenWorker = true;
    if (this.#unavailableReason) return undefined;
    // A process that needs no restore starts sooner without a server that is not running yet.
    if (start === "spawn" ? dedicated || reuse : start === "auto" && dedicated && isFirstWorker) return undefined;
    const hidden = getHiddenDirectory(workspace, home);
    const spec = { maxMemoryMb, maxPathBytes: getMaxPathBytes(workspace), locale, hidden };
    const entry = start === "spawn" ? this.#startServer(spec, workspace) : this.#getSharedServer(spec, workspace);
    if (!entry) return undefined;
    const fork = entry.server.fork(getScopeKey(workerSpec) !== undefined);
    if (entry.owner !== workspace) entry.owner = undefined;
    entry.latestForkTime = performance.now();
    entry.isRetired = start === "spawn";
    entry.forks.add(fork);
    void fork.exited.then(() => {
      entry.forks.delete(fork);
      if (entry.isRetired && entry.forks.size === 0) this.#killServer(entry);
    });
    return fork;
  }

  /**
   * Kills the servers without forks, except the most recently used. Returns the memory that this frees. A restart takes
   * far more CPU time than a fork, so `keepsActive` also skips those that forked recently.
   */
  evictUnusedServers(keepsActive: boolean): number {
    const unused = sortByLatestFork(this.#sharedEntries.values())
      .slice(0, -1)
      .filter((entry) => entry.forks.size === 0 && (!keepsActive || isIdle(entry)));
    for (const entry of unused) this.#killServer(entry);
    return unused.reduce((sum, { server }) => sum + getServerMb(server), 0);
  }

  onForkReady(): void {
    this.#failureCount = 0;
    this.#backoffMs = INITIAL_BACKOFF_MS;
  }

  /** A fork exited before it was ready. Its runs are sent again, and reach a spawned worker if this goes on. */
  onStartupFailure({ pid }: GuestProcess): void {
    // Without a process it is its server's failure, which counts once however many forks waited on it.
    if (pid !== undefined) this.#recordFailure("forks exit before they are ready", false);
  }

  /** Starts servers as runs would, and says why checkpoints are not used, unless they are. */
  async getUnavailableReason(maxMemoryMb: number): Promise<string | undefined> {
    const spec = { maxMemoryMb, maxPathBytes: getMaxPathBytes(), hidden: undefined };
    while (!this.#unavailableReason)
      if (await keepAliveUntil(this.#getSharedServer(spec, undefined)?.server.address)) return undefined;
    return this.#unavailableReason;
  }

  async close(): Promise<void> {
    clearInterval(this.#expiryTimer);
    const servers = [...this.#entries].map(({ server }) => server);
    for (const server of servers) server.kill();
    await keepAliveUntil(Promise.all(servers.map((server) => server.exited)));
  }

  get #unavailableReason(): string | undefined {
    return this.#unsupportedReason ?? (performance.now() < this.#backoff.until ? this.#backoff.reason : undefined);
  }

  #recordFailure(reason: string, isPersistent: boolean): void {
    trace?.("fork server failure: %s", reason);
    if (this.#unavailableReason || (++this.#failureCount < FAILURES_BEFORE_BACKOFF && !isPersistent)) return;
    this.#backoff = { reason, until: performance.now() + this.#backoffMs };
    // Each attempt delays the runs that wait on it.
    this.#backoffMs *= 2;
  }

  #getSharedServer(spec: ServerSpec, workspace: string | undefined): ServerEntry | undefined {
    const key = JSON.stringify(spec);
    const known = this.#sharedEntries.get(key);
    if (known?.server.isUsable) return known;
    this.#sharedEntries.delete(key);
    if (!this.#reserveCapacity(workspace)) return undefined;
    const entry = this.#startServer(spec, workspace);
    this.#sharedEntries.set(key, entry);
    return entry;
  }

  /** Returns whether a server may be started for `workspace`. It retires another one if that is needed, and fair. */
  #reserveCapacity(workspace: string | undefined): boolean {
    const entries = sortByLatestFork(this.#sharedEntries.values());
    const countOwned = (owner: string | undefined): number =>
      owner === undefined ? 0 : entries.filter((entry) => entry.owner === owner).length;
    const ownedCount = countOwned(workspace);
    const isAtWorkspaceLimit = ownedCount >= MAX_SERVERS_PER_WORKSPACE;
    if (!isAtWorkspaceLimit && entries.length < MAX_SERVER_COUNT) return true;
    const replaced = isAtWorkspaceLimit
      ? entries.find((entry) => entry.owner === workspace && isIdle(entry))
      : (entries.find(({ owner }) => countOwned(owner) > ownedCount + 1) ?? entries.find(isIdle));
    if (replaced) this.#retireServer(replaced);
    return replaced !== undefined;
  }

  #startServer(spec: ServerSpec, owner: string | undefined): ServerEntry {
    const fullSpec = { ...spec, checkpointBudgetMb: this.#checkpointBudgetMb };
    const server = new ForkServer(this.#settings, fullSpec, (reason, isPersistent) =>
      this.#recordFailure(reason, isPersistent),
    );
    const entry = {
      server,
      forks: new Set<GuestProcess>(),
      owner,
      latestForkTime: performance.now(),
      isRetired: false,
    };
    this.#entries.add(entry);
    this.#expiryTimer ??= setInterval(() => this.#killIdleServers(), IDLE_TIMEOUT_MS / 4).unref();
    void server.exited.then(() => {
      this.#stopSharing(entry);
      this.#entries.delete(entry);
    });
    return entry;
  }

  #retireServer(entry: ServerEntry): void {
    this.#stopSharing(entry);
    entry.isRetired = true;
    if (entry.forks.size === 0) entry.server.kill();
    // Draining requeues tasks, which must not re-enter the scheduler while it selects a slot.
    for (const fork of entry.forks) queueMicrotask(() => this.#drainFork?.(fork));
  }

  #killServer(entry: ServerEntry): void {
    this.#stopSharing(entry);
    entry.server.kill();
  }

  #stopSharing(entry: ServerEntry): void {
    for (const [key, other] of this.#sharedEntries) if (other === entry) this.#sharedEntries.delete(key);
  }

  #killIdleServers(): void {
    for (const entry of this.#entries) {
      if (!entry.server.hasForks && performance.now() - entry.latestForkTime > IDLE_TIMEOUT_MS) this.#killServer(entry);
    }
  }
}

/** A server runs its own jobs in the guest's directory. */
function getMaxPathBytes(workspace = ""): number {
  const isShort = [workspace, getGuestDirectory()].every((path) => Buffer.byteLength(path) <= SHORT_PATH_BYTES);
  return isShort ? SHORT_PATH_BYTES : MAX_PATH_BYTES;
}

function getServerMb(server: ForkServer): number {
  return SERVER_BASELINE_MB + server.checkpointsMb;
}

function sortByLatestFork(entries: Iterable<ServerEntry>): ServerEntry[] {
  return [...entries].sort((a, b) => a.latestForkTime - b.latestForkTime);
}

/** No handle of a fork server's keeps the host alive. */
async function keepAliveUntil<Result>(work: Promise<Result> | undefined): Promise<Result | undefined> {
  const timer = setInterval(() => {}, IDLE_TIMEOUT_MS);
  try {
    return await work;
  } finally {
    clearInterval(timer);
  }
}

function isIdle({ latestForkTime }: ServerEntry): boolean {
  return performance.now() - latestForkTime > MIN_IDLE_MS;
}
