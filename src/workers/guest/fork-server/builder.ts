/**
 * Builds a checkpoint, in a fork of its own. The work is a list of steps with which every run would begin. A trial
 * first reports how many of them are pure, and a second fork then performs those and saves its memory.
 */
import { parseScriptTable } from "../../../core/script-table.ts";
import { type BuildOrder, BuildReport, type JobMessage } from "../../wire.ts";
import { getThreadCount } from "../checkpoint/kernel-state.ts";
import { getAnonymousPageCount } from "../checkpoint/mappings.ts";
import { exitImmediately } from "../checkpoint/native.ts";
import { saveCheckpoint, warmUpSavePlanner } from "../checkpoint/save.ts";
import { getProcessCpuTime } from "../cpu-usage.ts";
import type { Guest } from "../guest.ts";
import type { Linker } from "../linker/linker.ts";
import { toFileUrl } from "../linker/urls.ts";
import type { Module } from "../linker/vm.ts";
import { promiseThen } from "../primordials.ts";
import { formatEnvDependencies, recordEnvDependencies } from "../run-context/env.ts";
import { reportRunInputRead } from "../run-identity.ts";
import { core } from "../runtime.ts";
import { loadHeapStatistics, prepareHeapsForImage } from "./image-heaps.ts";
import { precompileRegExps } from "./regexp-profile.ts";
import { type BuildTools, runDeferralProbe, runTrial, writeReport } from "./trial.ts";

export interface BuildEvents {
  onMainCompiled(): void;
  beforeSave(): void;
}

type Step = () => void;

/** Every restore copies all of an overlay, so a larger change is saved as an image. */
const MAX_OVERLAY_PAGE_COUNT = 256;
// biome-ignore lint/security/noGlobalEval: it must be the function that the bundle calls
const evaluateScript = globalThis.eval;
const precompiledFunctions: unknown[] = [];

/** Ends the process. It returns only when the new checkpoint is restored. */
export function buildCheckpoint(guest: Guest, tools: BuildTools, job: JobMessage, events: BuildEvents): void {
  const order = job.build as BuildOrder;
  const { linker } = guest;
  let isOverlay: boolean;
  let stepsCpuTimeMs: number;
  try {
    loadHeapStatistics();
    const startPageCount = getAnonymousPageCount();
    linker.compilesEagerly = true;
    const steps = createSteps(guest, job, events);
    if (order.deferral === "probe") runDeferralProbe(guest, tools, steps);
    if (order.stepCount === undefined) runTrial(guest, tools, steps);
    const startCpuTimeMs = getCpuTimeMs();
    for (let index = 0; index < order.stepCount; index++) steps[index]?.();
    stepsCpuTimeMs = getCpuTimeMs() - startCpuTimeMs;
    linker.compilesEagerly = false;
    precompileRegExps(order.regExps ?? []);
    if (order.kind === "warm") warmUpSavePlanner();
    if (getThreadCount() > 1) throw new RangeError("The build has started a thread, which a checkpoint cannot hold");
    events.beforeSave();
    isOverlay = !order.requiresImage && getAnonymousPageCount() - startPageCount <= MAX_OVERLAY_PAGE_COUNT;
    if (!isOverlay) prepareHeapsForImage();
  } catch (error) {
    core.print(`${error}\n`, true);
    exitImmediately(1);
  }
  if (saveCheckpoint(order.checkpointId, isOverlay)) return;
  writeReport(`${isOverlay ? BuildReport.Overlay : BuildReport.Image}=${stepsCpuTimeMs}${formatEnvDependencies()}`);
  exitImmediately(0);
}

function getCpuTimeMs(): number {
  const { user, system } = getProcessCpuTime();
  return (user + system) / 1000;
}

function createSteps(guest: Guest, job: JobMessage, events: BuildEvents): Step[] {
  const { linker, channel } = guest;
  const { kind, imports, directoryPath, deferral } = job.build as BuildOrder;
  if (kind === "modules") {
    return (job.modules ?? []).map(({ name, hash }) => () => {
      linker.linkRuntimeModule(job.modules, name);
      for (const script of parseScriptTable(channel.sendRequest({ type: "module", hash }))) precompileScript(script);
    });
  }
  if (kind !== "script") {
    return imports.map((name) => () => evaluateModule(linker, linker.linkRuntimeModule(job.modules, name)));
  }
  linker.setWorkspace(directoryPath, toFileUrl(directoryPath));
  linker.compileMain(job);
  events.onMainCompiled();
  const steps: Step[] = [() => linker.linkMain()];
  if (deferral) addDeferralSteps(steps, guest, job);
  // The evaluation of a script that is not called is its whole run.
  if (job.input !== undefined && deferral !== "probe") {
    steps[steps.length] = () => evaluateModule(linker, linker.linkMain(), () => linker.evaluateMain());
  }
  return steps;
}

/** Adds the evaluation of only those files that the main module's imports need, if the imports are all that it can reach. */
function addDeferralSteps(steps: Step[], { linker, channel, mounts }: Guest, job: JobMessage): void {
  linker.linkMain();
  const code = linker.findSelfContainedMainCode();
  const importedNames = code && channel.sendRequest({ type: "listImports", code });
  if (!importedNames) return;
  const names = linker.getLeadingModuleNames();
  // A module that is linked after the selection would require all of its exports.
  const modules = names.map((name) => linker.linkRuntimeModule(job.modules, name));
  mounts.selectExports(importedNames);
  for (let index = 0; index < modules.length; index++) {
    steps[steps.length] = () => evaluateModule(linker, modules[index] as Module);
  }
}

/** The script is a function expression, so evaluating it runs none of the module's code. */
function precompileScript(script: string): void {
  // V8 caches an eval's code from the second time, and for as long as a function refers to it.
  for (let count = 0; count < 2; count++) precompiledFunctions.push(evaluateScript(script));
}

function evaluateModule(linker: Linker, module: Module, evaluate = (): Promise<void> => module.evaluate()): void {
  // No accessor observes a read of an imported binding, such as `pid`.
  if (linker.importsBuiltin(module, "node:process")) reportRunInputRead();
  // A later rejection is the run's to report, through its main module.
  recordEnvDependencies(() => promiseThen(evaluate(), undefined, () => {}));
  if (module.status === "errored") throw module.error;
}
