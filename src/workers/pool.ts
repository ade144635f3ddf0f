import { hash } from "node:crypto";
import { availableParallelism } from "node:os";
import { LRUCache } from "lru-cache";
import { PedelecError } from "../core/errors.ts";
import type { Job } from "../core/run.ts";
import { getScopeKey } from "../core/scope.ts";
import type { WorkerStats } from "../core/stats.ts";
import { createEnumValidator } from "../core/validators.ts";
import type { WorkerHandle, WorkerProvider } from "../core/workers.ts";
import { ForkServerPool } from "./fork-server/server-pool.ts";
import { launchFullAccess, validateFullAccessJob } from "./full-access/launch.ts";
import { FullAccessWorker } from "./full-access/worker.ts";
import { IdleWorkers } from "./idle-workers.ts";
import { HostnameResolver, type ResolveHostname } from "./network/resolver.ts";
import type { NetworkSettings } from "./network/run-network.ts";
import { CpuShareBalancer } from "./process/cpu-shares.ts";
import { getDenoPath } from "./process/deno-binary.ts";
import { getJobLocale } from "./process/environment.ts";
import { createStartupError } from "./process/exit-errors.ts";
import { type LaunchSettings, launchWorker } from "./process/launch.ts";
import { MemoryPressureMonitor } from "./process/memory-pressure.ts";
import { takePrestartedWorker } from "./process/prestart.ts";
import { Reaper } from "./process/reaper.ts";
import {
  createMemorySource,
  getMaxWorkerCount,
  hasFreeDescriptors,
  type MemorySource,
} from "./process/resource-limits.ts";
import { SpawnCircuitBreaker } from "./process/spawn-circuit-breaker.ts";
import { SPAWNED_BASELINE_MB, Watchdog } from "./process/watchdog.ts";
import { WorkerDirectory } from "./run-files/worker-directory.ts";
import { getModulesKey } from "./wire.ts";
import { Worker, type WorkerEvents } from "./worker.ts";
import { assertDirectory } from "./workspace-directory.ts";

export interface PoolOptions extends Partial<LaunchSettings> {
  home: string;
  /** The MiB for workers, fork servers and checkpoints, above which idle workers are evicted. Default: 25% of memory. */
  budgetMb?: number;
  /** For tests. Default: the system's resolver. */
  resolveHostname?: ResolveHostname;
  maxTransferMb?: NetworkSettings["maxTransferMb"];
  /** For tests. Default: the machine's memory, within the cgroup's limit. */
  memory?: MemorySource;
}

/** The share of `maxWorkerCount` that any run may use. The rest is for Workspaces with no slot, and for tool handlers. */
const SHARED_WORKER_RATIO = 0.75;
/** Their descriptors suffice for another worker, with a margin. */
const DESCRIPTOR_EVICTION_COUNT = 4;
const INSTANCE_FIELDS = [
  "file",
  "args",
  "timeoutMs",
  "maxOutputBytes",
  "format",
  "env",
  "toolNames",
  "allowNet",
] as const;
const CAPACITY_RETRY_MS = 5;
const MAX_REASONS = 200;
const validateStartMode = createEnumValidator(["auto", "fork", "spawn"]);
const validateCheckpointMode = createEnumValidator(["on", "off", "verify"]);

/** Warm workers by key. A process is the permission boundary, so it never changes key. */
export class WorkerPool implements WorkerProvider {
  readonly defaultSlots: number;
  readonly #options: PoolOptions;
  readonly #budgetMb: number;
  readonly #network: NetworkSettings;
  /** Every live worker, with the key under which it is reused. */
  readonly #workers = new Map<Worker, string | undefined>();
  readonly #idle = new IdleWorkers();
  readonly #watchdog: Watchdog = new Watchdog(() => {
    this.#memoryPressure.relievePressure();
    this.#cpuShares.balance();
  });
  readonly #cpuShares = new CpuShareBalancer(this.#watchdog);
  readonly #memoryPressure: MemoryPressureMonitor;
  readonly #maxWorkerCount = getMaxWorkerCount();
  readonly #sharedWorkerCount = Math.ceil(this.#maxWorkerCount * SHARED_WORKER_RATIO);
  readonly #circuitBreaker = new SpawnCircuitBreaker();
  readonly #fullAccess = new Set<FullAccessWorker>();
  readonly #reaper = new Reaper();
  /** Where the kernel does not end a worker with its parent. */
  readonly #reapsWorkers: boolean;
  readonly #retired = new Map<string, number>();
  readonly #events: WorkerEvents = {
    onReady: (worker) => {
      this.#circuitBreaker.reset();
      if (worker.process.checkpoints) this.#forks?.onForkReady();
    },
    onExit: (worker, reason, failure) => this.#handleExit(worker, reason, failure),
  };
  readonly #instanceIds = new LRUCache<string, number>({
    max: 4096,
    maxSize: 2 ** 26,
    sizeCalculation: (_id, key) => key.length,
    memoMethod: () => ++this.#latestInstanceId,
  });
  #latestInstanceId = 0;
  #settings: LaunchSettings | undefined;
  #forks: ForkServerPool | undefined;
  #startedCount = 0;
  /** Each worker's `retainedMb` when the budget was last enforced, so that most releases can skip that. */
  readonly #countedMb = new WeakMap<Worker, number>();
  #isOverBudget = false;
  /** By `isRequired`. */
  readonly #capacityRetryTimes = new Map<boolean, number>();

  constructor(options: PoolOptions) {
    const { memory = createMemorySource() } = options;
    this.#options = options;
    this.#network = { resolver: new HostnameResolver(options.resolveHostname), maxTransferMb: options.maxTransferMb };
    this.#reapsWorkers = process.platform !== "linux" || options.kernel === "off";
    this.#budgetMb = options.budgetMb ?? memory.totalMb / 4;
    this.#memoryPressure = new MemoryPressureMonitor(memory, this.#watchdog, (mb) => this.#evictForMemory(mb));
    const slotsByMemory = Math.floor(this.#budgetMb / SPAWNED_BASELINE_MB);
    const slots = Math.max(4, Math.min(availableParallelism() * 16, slotsByMemory));
    this.defaultSlots = Math.min(slots, this.#sharedWorkerCount);
  }

  getPoolKey(job: Job): string | undefined {
    const { dedicated, fullAccess, readOnly, maxMemoryMb, workspace } = job;
    if (dedicated || fullAccess) return undefined;
    return `${job.reuse ? this.#getInstanceId(job) : ""}:${getScopeKey(job)}:${readOnly}:${maxMemoryMb}:${getJobLocale(job)}:${workspace}`;
  }

  acquire(job: Job, isRequired = false): WorkerHandle | undefined {
    const key = this.getPoolKey(job);
    const idleWorker = key === undefined ? undefined : this.#idle.find(key);
    if (!idleWorker && !this.#reserveCapacity(isRequired)) return undefined;
    this.#cpuShares.recordActivity(job.workspace);
    if (job.fullAccess) return this.#startFullAccess(job);
    const worker = idleWorker ?? this.#startWorker(job, key);
    this.#idle.delete(worker);
    this.#watchdog.watch(worker);
    if (key !== undefined && !job.reuse && !worker.process.checkpoints) this.#startSpare(job, key);
    return worker;
  }

  acquireWarm(job: Job): WorkerHandle | undefined {
    const key = this.getPoolKey(job) as string;
    if (this.#idle.find(key)?.isReady) return this.acquire(job);
    this.#startSpare(job, key);
    return undefined;
  }

  getBlockedMs(now: number): number {
    return this.#watchdog.getBlockedMs(now);
  }

  release(handle: WorkerHandle): void {
    if (handle instanceof FullAccessWorker) return;
    const worker = handle as Worker;
    const key = this.#workers.get(worker);
    this.#watchdog.unwatch(worker);
    if (key === undefined || !worker.isOpen) return worker.kill("single run");
    // Before it is idle itself, so that the smallest budget still keeps one worker warm.
    if (this.#isOverBudget || worker.retainedMb > (this.#countedMb.get(worker) ?? 0)) this.#enforceBudget(0);
    this.#idle.add(worker, key);
  }

  getStats(): WorkerStats {
    const retired = Object.fromEntries(this.#retired);
    const total = this.#workers.size + this.#fullAccess.size;
    return { total, idle: this.#idle.size, started: this.#startedCount, retired };
  }

  async close(): Promise<void> {
    const workers = [...this.#workers.keys(), ...this.#fullAccess];
    for (const worker of workers) {
      this.#watchdog.watch(worker);
      worker.kill("closed");
    }
    await Promise.all(workers.map((worker) => worker.exited));
    await Promise.all([this.#reaper.close(), this.#forks?.close()]);
  }

  /** Starts an idle worker for `key` ahead of need, unless there is one. */
  #startSpare(job: Job, key: string): void {
    if (this.#idle.find(key) || this.#circuitBreaker.hasFailures || !this.#reserveCapacity(false)) return;
    try {
      this.#idle.add(this.#startWorker(job, key), key);
    } catch {
      // The next run gets the same error, and reports it.
    }
  }

  /** Returns a short ID for the fields that distinguish one `reuse` instance from another. */
  #getInstanceId(job: Job): number {
    // The key outlives its run, so it must not contain the values.
    const secretsDigest = job.secrets && hash("sha256", JSON.stringify(job.secrets));
    const settings = JSON.stringify([secretsDigest, ...INSTANCE_FIELDS.map((field) => job[field])]);
    return this.#instanceIds.memo(`${settings}${getModulesKey(job.modules ?? [])}\0${job.script}`);
  }

  /** Returns whether another process fits now. Evicts idle workers if not, which makes a later call succeed. */
  #reserveCapacity(isRequired: boolean): boolean {
    // The scheduler asks again on every event, and a measurement takes dozens of system calls.
    if (performance.now() < (this.#capacityRetryTimes.get(isRequired) ?? 0)) return false;
    if (this.#evictForProcess(isRequired)) return true;
    this.#capacityRetryTimes.set(isRequired, performance.now() + CAPACITY_RETRY_MS);
    return false;
  }

  #evictForProcess(isRequired: boolean): boolean {
    const processCount = this.#workers.size + this.#fullAccess.size;
    const hasDescriptors = hasFreeDescriptors();
    // With no worker, waiting could free nothing.
    if (processCount === 0) {
      if (hasDescriptors) return true;
      throw createStartupError({ failure: "the host has too many open files. Raise its limit (ulimit -n)." }, "");
    }
    const liveCount = this.#fullAccess.size + [...this.#workers.keys()].filter(({ isExiting }) => !isExiting).length;
    const excessCount = liveCount + 1 - this.#sharedWorkerCount;
    // Workers that are exiting will free their descriptors.
    const descriptorCount = hasDescriptors ? 0 : DESCRIPTOR_EVICTION_COUNT - (processCount - liveCount);
    const evictedCount = this.#evictWhile((count) => count < Math.max(excessCount, descriptorCount));
    if (!hasDescriptors || processCount >= this.#maxWorkerCount) return false;
    return (isRequired || evictedCount >= excessCount) && this.#memoryPressure.hasCapacity(isRequired);
  }

  #startWorker(job: Job, key: string | undefined): Worker {
    const directoryId = assertDirectory(job.workspace);
    this.#circuitBreaker.assertClosed();
    const worker = this.#launch((settings) => {
      this.#forks ??= new ForkServerPool(settings, this.#budgetMb / 4, (fork) =>
        this.#workers
          .keys()
          .find(({ process }) => process === fork)
          ?.drain("fork server replaced"),
      );
      const spec = { ...job, locale: getJobLocale(job) };
      const fork = this.#forks.fork(spec);
      const prestarted = fork ? undefined : takePrestartedWorker(settings, spec, directoryId);
      const workerDirectory = prestarted ? prestarted.workerDirectory : WorkerDirectory.create(settings.home);
      try {
        const guest = fork ?? prestarted?.guest ?? launchWorker(settings, spec, workerDirectory?.path);
        return new Worker(
          guest,
          spec,
          { directoryId, home: settings.home, network: this.#network, workerDirectory },
          this.#events,
        );
      } catch (error) {
        void workerDirectory?.remove();
        throw error;
      }
    });
    this.#workers.set(worker, key);
    if (worker.process.pid && this.#reapsWorkers) this.#reaper.add(worker.process.pid);
    this.#circuitBreaker.recordStart(worker);
    return worker;
  }

  #startFullAccess(job: Job): WorkerHandle {
    validateFullAccessJob(job);
    assertDirectory(job.workspace);
    const onExit = (): void => {
      this.#fullAccess.delete(worker);
      this.#watchdog.unwatch(worker);
      this.#countRetired("Full Access");
    };
    const worker = this.#launch(
      (settings) => new FullAccessWorker(launchFullAccess(settings, job, this.#reaper), job.maxMemoryMb, onExit),
    );
    this.#fullAccess.add(worker);
    this.#watchdog.watch(worker);
    return worker;
  }

  #launch<Started extends { idleMb: number }>(start: (settings: LaunchSettings) => Started): Started {
    this.#settings ??= {
      ...readStartSettings(this.#options),
      ...this.#options,
      denoPath: this.#options.denoPath ?? getDenoPath(),
    };
    try {
      const started = start(this.#settings);
      this.#startedCount++;
      this.#enforceBudget(started.idleMb);
      return started;
    } catch (cause) {
      throw new PedelecError("DENO_RUNTIME_UNAVAILABLE", `Deno will not start: ${(cause as Error).message}`, { cause });
    }
  }

  #enforceBudget(requiredMb: number): void {
    let excessMb = requiredMb + (this.#forks?.memoryMb ?? 0) - this.#budgetMb;
    for (const worker of this.#workers.keys()) {
      this.#countedMb.set(worker, worker.retainedMb);
      if (!worker.isExiting) excessMb += worker.idleMb;
    }
    if (excessMb > 0) excessMb -= this.#forks?.evictUnusedServers(true) ?? 0;
    this.#isOverBudget = false;
    this.#evictWhile((_count, evictedMb) => {
      this.#isOverBudget = evictedMb < excessMb;
      return this.#isOverBudget;
    }, true);
  }

  /** Returns the memory of the workers that are exiting, including those that it evicts. */
  #evictForMemory(requiredMb: number): number {
    const getExitingMb = (): number =>
      this.#workers.keys().reduce((sum, { isExiting, idleMb }) => sum + (isExiting ? idleMb : 0), 0);
    const remainingMb = requiredMb - getExitingMb() - (this.#forks?.evictUnusedServers(false) ?? 0);
    this.#evictWhile((_count, evictedMb) => evictedMb < remainingMb, true);
    return getExitingMb();
  }

  /** Evicts idle workers in LRU order, while `predicate` holds for the totals so far. Returns their number. */
  #evictWhile(predicate: (evictedCount: number, evictedMb: number) => boolean, keepsActive = false): number {
    let evictedCount = 0;
    let evictedMb = 0;
    while (predicate(evictedCount, evictedMb)) {
      const worker = this.#idle.findEvictable(keepsActive);
      if (!worker) break;
      this.#idle.delete(worker);
      if (worker.isExiting) continue;
      evictedCount++;
      evictedMb += worker.idleMb;
      worker.kill("evicted");
    }
    return evictedCount;
  }

  #handleExit(worker: Worker, reason: string, error: PedelecError | undefined): void {
    this.#workers.delete(worker);
    if (worker.process.pid) this.#reaper.delete(worker.process.pid);
    this.#idle.delete(worker);
    this.#watchdog.unwatch(worker);
    const failedFork = worker.process.checkpoints && worker.exitedBeforeReady;
    this.#countRetired(failedFork ? "fork failed" : reason);
    // The cause may be a process limit that other programs have used up.
    if (worker.exitedBeforeReady && !worker.process.pid) this.#evictWhile(() => true);
    if (failedFork) this.#forks?.onStartupFailure(worker.process);
    else if (error) this.#circuitBreaker.recordFailure(error);
    else if (!worker.wasReady && reason === "SIGKILL") this.#circuitBreaker.recordExternalKill(worker);
  }

  #countRetired(reason: string): void {
    // Guests supply some of the reasons, so the number of labels needs a limit.
    const label = this.#retired.has(reason) || this.#retired.size < MAX_REASONS ? reason : "other";
    this.#retired.set(label, (this.#retired.get(label) ?? 0) + 1);
  }
}

/** Checkpoints depend on the internals of the one Deno that comes with the package. */
export function readStartSettings({ denoPath }: PoolOptions): Pick<LaunchSettings, "start" | "checkpoint"> {
  const mode = process.env.PEDELEC_CHECKPOINT;
  const checkpoint = mode ? validateCheckpointMode(mode, "$PEDELEC_CHECKPOINT") : undefined;
  const start = validateStartMode(process.env.PEDELEC_START || "auto", "$PEDELEC_START");
  return { start, checkpoint: denoPath === undefined ? checkpoint : "off" };
}
