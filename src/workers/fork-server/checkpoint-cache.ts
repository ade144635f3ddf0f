/**
 * Decides which checkpoints a fork server has. Each kind is built on the one before it, in the background, once it
 * has been needed often enough to repay its build:
 *
 * | Kind      | Adds                                             | Shared by                           |
 * | --------- | ------------------------------------------------ | ----------------------------------- |
 * | base      | The guest                                        | All runs                            |
 * | `warm`    | Deno's APIs, loaded and compiled                 | All runs                            |
 * | `modules` | A set of Runtime Modules, compiled               | All runs with that set              |
 * | `imports` | Those that a script imports first, evaluated     | Those runs with the same imports    |
 * | `script`  | A script, compiled and, for a `call`, evaluated  | That script's runs in one scope     |
 */
import { LRUCache } from "lru-cache";
import type { Job } from "../../core/run.ts";
import { ALL_VARIABLES, type BuildOrder, getModulesKey } from "../wire.ts";

export interface Checkpoint {
  readonly id: number;
  readonly kind: BuildOrder["kind"] | "base";
  /** The file's descriptor in the fork server. */
  readonly fd: number;
  readonly sizeMb: number;
  /** The number of its build's steps that were observed to be pure, and that it holds. */
  readonly stepCount: number;
  /** The CPU time of those steps in its builder. */
  readonly stepsCpuTimeMs: number;
  /** The variables that its evaluated code read. It was built with none set, so it suits no run that sets one of them. */
  readonly envDependencies: ReadonlySet<string>;
  /** For an overlay, the image that it needs. */
  readonly image: Checkpoint | undefined;
  /** Called at its eviction, for the forks that have it attached. */
  readonly evictionListeners: Set<() => void>;
  lastUsedAt: number;
  isEvicted: boolean;
}

export interface BuildRequest {
  kind: BuildOrder["kind"];
  job: Job;
  imports: string[];
  /** Absent for the base checkpoint. */
  parent: Checkpoint | undefined;
  requiresImage: boolean;
}

export interface CheckpointBuilder {
  /** Resolves to `undefined` if it cannot be built, and to "later" if its parent is still to be built. */
  build(request: BuildRequest): Promise<Checkpoint | "later" | undefined>;
  closeFile(checkpoint: Checkpoint): void;
}

const USE_COUNTS_BEFORE_BUILD = { warm: 8, modules: 2, imports: 2, script: 8 };
const USE_COUNT_BEFORE_SCRIPT_IMAGE = 256;
const MAX_CHECKPOINT_COUNT = 1024;
const MAX_QUEUED_BUILD_COUNT = 16;
/** A checkpoint that was used within this time is not evicted, so a working set that does not fit cannot thrash. */
const MIN_IDLE_MS = 30_000;
const FAILED = -1;

export class CheckpointCache {
  readonly #builder: CheckpointBuilder;
  readonly #budgetMb: number;
  readonly #checkpoints = new Map<string, Checkpoint>();
  /** For keys without a checkpoint: their uses so far, or `FAILED`. */
  readonly #useCounts = new LRUCache<string, number>({
    max: 4096,
    maxSize: 2 ** 24,
    sizeCalculation: (_count, key) => key.length,
  });
  readonly #countedKeys = new WeakMap<Job, string[]>();
  readonly #queue = new Map<string, Omit<BuildRequest, "parent">>();
  #sizeMb = 0;

  constructor(builder: CheckpointBuilder, budgetMb: number) {
    this.#builder = builder;
    this.#budgetMb = budgetMb;
  }

  get sizeMb(): number {
    return this.#sizeMb;
  }

  /** The checkpoint that holds the job's script, if there is one. */
  findForScript(job: Job): Checkpoint | undefined {
    // These runs use a checkpoint once for each process.
    if (job.reuse || job.dedicated) return undefined;
    const { workspace, threadId, file, format, input, modules = [], script } = job;
    const key = `script\0${workspace}\0${threadId}\0${file}\0${format}\0${input === undefined}\0${getModulesKey(modules)}\0${script}`;
    return this.#find(key, "script", job, []);
  }

  /** The image that holds what a script's `overlay` does. It takes more memory, and a restore copies fewer pages. */
  findScriptImage(overlay: Checkpoint, job: Job): Checkpoint | undefined {
    const key = `image\0${overlay.id}`;
    // Half of the budget is left to the checkpoints that gain more for their size.
    if (!this.#checkpoints.has(key) && this.#sizeMb > this.#budgetMb / 2) return undefined;
    return this.#find(key, "script", job, [], true);
  }

  /** The best checkpoint for a job whose script is not in one. `undefined` stands for the base checkpoint. */
  findForModules(job: Job, imports: string[]): Checkpoint | undefined {
    const warm = this.#find("warm", "warm", job, []);
    if (!job.modules?.length) return warm;
    const modulesKey = `modules\0${getModulesKey(job.modules)}`;
    const evaluated = imports.length > 0 ? this.#find(`${modulesKey}\0${imports}`, "imports", job, imports) : undefined;
    return evaluated ?? this.#find(modulesKey, "modules", job, []) ?? warm;
  }

  /** Whether `findForModules` may give a better checkpoint later. */
  isPending(job: Job, imports: string[]): boolean {
    const key = `modules\0${getModulesKey(job.modules ?? [])}\0${imports}`;
    return imports.length > 0 && !this.#checkpoints.has(key) && this.#useCounts.get(key) !== FAILED;
  }

  #find(
    key: string,
    kind: BuildOrder["kind"],
    job: Job,
    imports: string[],
    isScriptImage = false,
  ): Checkpoint | undefined {
    const checkpoint = this.#checkpoints.get(key);
    if (checkpoint) {
      if ((job.env || job.secrets) && dependsOnJobVariables(checkpoint, job)) return undefined;
      checkpoint.lastUsedAt = performance.now();
      if (checkpoint.image) checkpoint.image.lastUsedAt = checkpoint.lastUsedAt;
      return checkpoint;
    }
    const useCount = this.#useCounts.get(key) ?? 0;
    if (useCount === FAILED) return undefined;
    // A job that is requeued comes here again.
    const countedKeys = this.#countedKeys.getOrInsert(job, []);
    if (countedKeys.includes(key)) return undefined;
    countedKeys.push(key);
    this.#useCounts.set(key, useCount + 1);
    if (useCount + 1 >= (isScriptImage ? USE_COUNT_BEFORE_SCRIPT_IMAGE : USE_COUNTS_BEFORE_BUILD[kind])) {
      this.#enqueue(key, { kind, job, imports, requiresImage: isScriptImage || kind === "warm" });
    }
    return undefined;
  }

  #enqueue(key: string, request: Omit<BuildRequest, "parent">): void {
    if (this.#queue.has(key) || this.#checkpoints.has(key) || this.#useCounts.get(key) === FAILED) return;
    if (this.#queue.size >= MAX_QUEUED_BUILD_COUNT) return;
    const { job, kind } = request;
    // A checkpoint keeps its parent's code, so the parent comes first.
    if (kind !== "warm") this.#enqueue("warm", { job, kind: "warm", imports: [], requiresImage: true });
    if (job.modules?.length && (kind === "imports" || kind === "script")) {
      this.#enqueue(`modules\0${getModulesKey(job.modules)}`, {
        job,
        kind: "modules",
        imports: [],
        requiresImage: false,
      });
    }
    this.#queue.set(key, request);
    if (this.#queue.size === 1) queueMicrotask(() => void this.#buildQueued());
  }

  /** One build at a time, so that builds never take more than one core. */
  async #buildQueued(): Promise<void> {
    for (const [key, request] of this.#queue) {
      const { kind, job } = request;
      const modulesKey =
        kind === "imports" || kind === "script" ? `modules\0${getModulesKey(job.modules ?? [])}` : "warm";
      const parent = this.#checkpoints.get(modulesKey) ?? this.#checkpoints.get("warm");
      const result = kind === "warm" || this.#evictIdle() ? await this.#builder.build({ ...request, parent }) : "later";
      this.#queue.delete(key);
      if (result === undefined) this.#useCounts.set(key, FAILED);
      else this.#useCounts.delete(key);
      if (typeof result !== "object") continue;
      this.#checkpoints.set(key, result);
      this.#sizeMb += result.sizeMb;
    }
  }

  /** Returns whether there is then capacity for another checkpoint. */
  #evictIdle(): boolean {
    const hasCapacity = (): boolean => this.#sizeMb < this.#budgetMb && this.#checkpoints.size < MAX_CHECKPOINT_COUNT;
    if (hasCapacity()) return true;
    const idleBefore = performance.now() - MIN_IDLE_MS;
    const idle = [...this.#checkpoints].filter(([key, { lastUsedAt }]) => key !== "warm" && lastUsedAt < idleBefore);
    for (const [, checkpoint] of idle.sort(([, a], [, b]) => a.lastUsedAt - b.lastUsedAt)) {
      if (!hasCapacity()) this.#evict(checkpoint);
    }
    return hasCapacity();
  }

  #evict(target: Checkpoint): void {
    for (const [key, checkpoint] of this.#checkpoints) {
      if (checkpoint !== target && checkpoint.image !== target) continue;
      this.#checkpoints.delete(key);
      this.#sizeMb -= checkpoint.sizeMb;
      checkpoint.isEvicted = true;
      this.#builder.closeFile(checkpoint);
      // A fork's mapping would keep an image's memory in use. An overlay is small, and its slot is reused.
      if (!checkpoint.image) for (const listener of checkpoint.evictionListeners) listener();
    }
  }
}

/** A secret's placeholder is a variable too. */
function dependsOnJobVariables({ envDependencies }: Checkpoint, { env, secrets }: Job): boolean {
  return Object.keys({ ...env, ...secrets }).some(
    (name) => envDependencies.has(name) || envDependencies.has(ALL_VARIABLES),
  );
}
