import type { Job } from "../../core/run.ts";
import type { CheckpointClient } from "../process/guest-process.ts";
import { getModulesKey, type JobMessage } from "../wire.ts";
import type { Checkpoint, CheckpointCache } from "./checkpoint-cache.ts";

/** A fork has 16 slots, of which images need some. More scripts than this would replace each other in turn. */
const MAX_SCRIPT_COUNT = 10;
/** A script's slot is given to another once this many jobs have gone by without it. */
const SCRIPT_IDLE_JOB_COUNT = 256;
/** A change of image remaps all memory, so a script gets its own only in a fork that runs nothing else. */
const REPEAT_COUNT_BEFORE_IMAGE = 64;
/** For the same reason, a fork evaluates imports that take less than this, until they recur in consecutive jobs. */
const MAX_EVALUATION_MS_WITHOUT_IMAGE = 40;
const REPEAT_COUNT_BEFORE_IMPORTS_IMAGE = 3;
const MAX_SELECTED_COUNT = 64;

/** One fork's access to checkpoints. It is sent only those that were selected for its own jobs. */
export class CheckpointAccess implements CheckpointClient {
  readonly verifiesRestores: boolean;
  /** For a builder: its parent checkpoint does not exist yet. */
  isParentPending = false;
  readonly #cache: CheckpointCache;
  readonly #sendFile: (fd: number) => Promise<boolean>;
  readonly #selected = new Map<number, Checkpoint>();
  readonly #attached = new Set<Checkpoint>();
  /** For each script checkpoint in use, the count of jobs at its latest use. */
  readonly #scriptUses = new Map<Checkpoint, number>();
  /** The imports of the latest script that asked, which the next one with the same modules probably shares. */
  #latestImports = { modulesKey: "", names: [] as string[], sequence: 0, repeatCount: 0 };
  #latestSelected: Checkpoint | undefined;
  #jobCount = 0;
  #latestScript: Checkpoint | undefined;
  #repeatCount = 0;
  #onEviction = (): void => {};

  constructor(cache: CheckpointCache, verifiesRestores: boolean, sendFile: (fd: number) => Promise<boolean>) {
    this.#cache = cache;
    this.verifiesRestores = verifiesRestores;
    this.#sendFile = sendFile;
  }

  /** The checkpoint that was selected last. */
  get latestSelected(): Checkpoint | undefined {
    return this.#latestSelected;
  }

  /** Whether the latest script that asked must evaluate some of its imports in every run. */
  get hasImpureImports(): boolean {
    const evaluatedCount = this.#latestSelected?.kind === "imports" ? this.#latestSelected.stepCount : 0;
    return evaluatedCount < this.#latestImports.names.length;
  }

  selectForJob(job: Job): Pick<JobMessage, "checkpointId" | "hasScriptCheckpoint"> {
    this.#jobCount++;
    const script = this.#cache.findForScript(job);
    this.#repeatCount = script === this.#latestScript ? this.#repeatCount + 1 : 0;
    this.#latestScript = script;
    if (script && this.#reserveScriptSlot(script)) {
      const prefersImage = script.image && this.#repeatCount >= REPEAT_COUNT_BEFORE_IMAGE;
      const image = prefersImage ? this.#cache.findScriptImage(script, job) : undefined;
      return { checkpointId: this.select(image ?? script), hasScriptCheckpoint: true };
    }
    const { modulesKey, names } = this.#latestImports;
    const imports = job.modules && getModulesKey(job.modules) === modulesKey ? names : [];
    return { checkpointId: this.select(this.#cache.findForModules(job, imports)) };
  }

  selectForImports(job: Job, sequence: number, imports: string[]): number {
    const previous = this.#latestImports;
    const modulesKey = getModulesKey(job.modules ?? []);
    const hasSameModules = modulesKey === previous.modulesKey;
    const isRepeat = hasSameModules && sequence === previous.sequence + 1 && `${imports}` === `${previous.names}`;
    const repeatCount = isRepeat ? previous.repeatCount + 1 : 0;
    this.#latestImports = { modulesKey, names: imports, sequence, repeatCount };
    this.isParentPending = this.#cache.isPending(job, imports);
    const best = this.#cache.findForModules(job, imports);
    const isCheapImage =
      best?.kind === "imports" && !best.image && best.stepsCpuTimeMs < MAX_EVALUATION_MS_WITHOUT_IMAGE;
    const skipsImage = isCheapImage && hasSameModules && repeatCount < REPEAT_COUNT_BEFORE_IMPORTS_IMAGE;
    return this.select(skipsImage ? this.#cache.findForModules(job, []) : best);
  }

  /** Lets the fork attach a checkpoint, and returns its ID. */
  select(checkpoint: Checkpoint | undefined): number {
    if (checkpoint && checkpoint !== this.#latestSelected) {
      for (const part of checkpoint.image ? [checkpoint.image, checkpoint] : [checkpoint]) {
        this.#selected.delete(part.id);
        this.#selected.set(part.id, part);
      }
      for (const id of this.#selected.keys()) {
        if (this.#selected.size <= MAX_SELECTED_COUNT) break;
        this.#selected.delete(id);
      }
    }
    this.#latestSelected = checkpoint;
    return checkpoint?.id ?? 0;
  }

  async attach(checkpointId: number): Promise<boolean> {
    const checkpoint = this.#selected.get(checkpointId);
    if (!checkpoint || checkpoint.isEvicted) return false;
    if (!checkpoint.image) {
      this.#attached.add(checkpoint);
      checkpoint.evictionListeners.add(this.#onEviction);
    }
    return this.#sendFile(checkpoint.fd);
  }

  onEviction(listener: () => void): void {
    this.#onEviction = listener;
  }

  /** Must follow the fork's exit. */
  close(): void {
    for (const checkpoint of this.#attached) checkpoint.evictionListeners.delete(this.#onEviction);
  }

  #reserveScriptSlot(script: Checkpoint): boolean {
    if (!this.#scriptUses.has(script)) {
      for (const [other, jobCount] of this.#scriptUses) {
        if (this.#jobCount - jobCount > SCRIPT_IDLE_JOB_COUNT) this.#scriptUses.delete(other);
      }
      if (this.#scriptUses.size >= MAX_SCRIPT_COUNT) return false;
    }
    this.#scriptUses.set(script, this.#jobCount);
    return true;
  }
}
