import { setTimeout as sleep } from "node:timers/promises";
import { WARM_UP_MS as CHECKPOINT_WARM_UP_MS, WARM_UP_RUNS as CHECKPOINT_WARM_UP_RUNS } from "../real-work/case.ts";
import type { ParentFunctions } from "./child.ts";
import { ContenderProcess } from "./contender-process.ts";
import { createJob } from "./jobs.ts";
import type { Contender, Job, Outcome } from "./types.ts";

const ROUND_COUNT = 4;
/** The duration of each of two warm-ups. Background compilation that the first one starts ends before the second. */
const WARM_UP_MS = 300;
/** Lets one contender's background work, such as garbage collection, finish before the next is timed. */
const COOLDOWN_MS = 20;
const TIMEOUT_MS = 40_000;

/** pedelec builds its checkpoints during its first calls, whereas a peer's snapshot is built before them. */
const getFirstWarmUp = ({ role, mode }: Contender): [durationMs: number, callCount: number] =>
  role === "pedelec" && mode === "fresh" ? [CHECKPOINT_WARM_UP_MS, CHECKPOINT_WARM_UP_RUNS] : [WARM_UP_MS, 0];

const getRate = (outcome: Outcome): number => ("error" in outcome ? 0 : outcome.runsPerSecond);

type Rpc = ContenderProcess["rpc"];

/** Measures workloads in turn. Each contender keeps its process between workloads, unless the process fails. */
export class Benchmark implements AsyncDisposable {
  readonly #contenders: Contender[];
  readonly #durationScale: number;
  readonly #processes = new Map<Contender, ContenderProcess>();
  readonly #parentFunctions: ParentFunctions = { normalizeStdout: async (stdout) => stdout };

  /** `durationScale` multiplies the warm-ups and the number of timed intervals. */
  constructor(contenders: Contender[], durationScale: number) {
    this.#contenders = contenders.flatMap((contender) =>
      contender.shouldTimeAllSetups ? contender.setups.map((setup) => ({ ...contender, setups: [setup] })) : contender,
    );
    this.#durationScale = durationScale;
  }

  /** Returns the outcomes by contender label. Intervals are interleaved, since the machine's speed drifts. */
  async measureWorkload(name: string): Promise<Record<string, Outcome>> {
    const { job, normalizeStdout } = await createJob(name);
    if (normalizeStdout) this.#parentFunctions.normalizeStdout = normalizeStdout;
    const outcomes: Record<string, Outcome> = {};
    const setupNames = new Map<Contender, string>();
    const addOutcome = ({ label }: Contender, outcome: Outcome): void => {
      const previous = outcomes[label];
      if (!previous || getRate(outcome) > getRate(previous)) outcomes[label] = outcome;
    };
    const runStep = async (contender: Contender, step: () => Promise<unknown>): Promise<void> => {
      await step().catch((error: Error) => {
        addOutcome(contender, { error: error.message });
        setupNames.delete(contender);
      });
    };

    for (const contender of this.#contenders) {
      await runStep(contender, async () => setupNames.set(contender, await this.#prepare(contender, job)));
    }
    for (const contender of setupNames.keys()) {
      await runStep(contender, async () => {
        await this.#call(contender, (rpc) => rpc.warmUp(WARM_UP_MS * this.#durationScale, 0));
        await this.#call(contender, (rpc) => rpc.selectInFlight());
      });
    }
    for (let round = 0; round < Math.ceil(ROUND_COUNT * this.#durationScale); round++) {
      const contenders = [...setupNames.keys()];
      for (const contender of round % 2 === 0 ? contenders : contenders.toReversed()) {
        await runStep(contender, () => this.#call(contender, (rpc) => rpc.recordInterval()));
        await sleep(COOLDOWN_MS);
      }
    }
    for (const [contender, setup] of setupNames) {
      await runStep(contender, async () => {
        addOutcome(contender, { setup, ...(await this.#call(contender, (rpc) => rpc.getThroughput())) });
      });
    }
    // A failure to close does not invalidate the figures, and `#call` replaces the process.
    await Promise.allSettled(setupNames.keys().map((contender) => this.#call(contender, (rpc) => rpc.close())));
    return outcomes;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await Promise.all(this.#processes.values().map((child) => child[Symbol.asyncDispose]()));
  }

  /** Opens and warms up the first setup that can run `job`, and returns its name. Throws the first setup's error. */
  async #prepare(contender: Contender, job: Job): Promise<string> {
    const [durationMs, callCount] = getFirstWarmUp(contender);
    const errors: unknown[] = [];
    for (const { name } of contender.setups) {
      try {
        const message = await this.#call(contender, (rpc) => rpc.open(job, name));
        if (message !== undefined) throw new Error(message);
        await this.#call(contender, (rpc) =>
          rpc.warmUp(durationMs * this.#durationScale, callCount * this.#durationScale),
        );
        return name;
      } catch (error) {
        errors.push(error);
      }
    }
    throw errors[0];
  }

  /** Kills the process if `request` fails, since calls may still be in flight. The next request starts a new one. */
  async #call<Result>(contender: Contender, request: (rpc: Rpc) => Promise<Result>): Promise<Result> {
    const timeoutMs = TIMEOUT_MS * Math.max(1, this.#durationScale);
    const child =
      this.#processes.get(contender) ?? new ContenderProcess(contender.label, this.#parentFunctions, timeoutMs);
    this.#processes.set(contender, child);
    try {
      return await request(child.rpc);
    } catch (error) {
      this.#processes.delete(contender);
      await child[Symbol.asyncDispose]();
      throw error;
    }
  }
}
