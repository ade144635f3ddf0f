/** The forks that observe a build's steps before a builder performs them. Each reports, and exits. */
import type { DeferredFiles } from "../../../core/export-selection.ts";
import { BuildReport } from "../../wire.ts";
import type { RuntimeDescriptors } from "../checkpoint/kernel-state.ts";
import { exitImmediately, Fd, libc } from "../checkpoint/native.ts";
import type { NativeState } from "../checkpoint/native-state.ts";
import { leavesObjectsUnchanged } from "../checkpoint/object-graph.ts";
import type { PurityObserver } from "../checkpoint/purity.ts";
import type { Guest } from "../guest.ts";
import { interceptMethod } from "../intercept.ts";
import { assignedVariables, formatEnvDependencies, recordEnvDependencies } from "../run-context/env.ts";
import { apply, core, nodeProcess } from "../runtime.ts";
import { disableCoreDumps } from "../sandbox/kernel.ts";
import type { Libc } from "../sandbox/libc.ts";

export interface BuildTools {
  readonly libc: Libc;
  readonly nativeState: NativeState;
  readonly purityObserver: PurityObserver;
  readonly descriptors: { runtime: RuntimeDescriptors };
}

const globalObject = globalThis;

function startTrial(guest: Guest, tools: BuildTools, allowsClocks: boolean): void {
  // A call that a permission refused would never reach the kernel, which is what observes it.
  tools.nativeState.grantDirectory("/", false);
  guest.resetBounds();
  // The seccomp filter kills every trial of impure code.
  disableCoreDumps(tools.libc);
  const { waker, channel } = tools.descriptors.runtime;
  tools.purityObserver.start(tools.libc, [waker, ...channel], allowsClocks);
  writeReport(BuildReport.TrialStarted);
}

/**
 * Checks a declaration of `sideEffects: false`. The deferred files may read clocks and draw random numbers, but must
 * make no system call, use no environment variable, queue no task, and change no global and no state of the other files.
 */
export function runDeferralProbe(guest: Guest, tools: BuildTools, steps: (() => void)[]): never {
  startTrial(guest, tools, true);
  // The probe runs inside a microtask, so it cannot run the microtasks that the files queue and observe their effects.
  let hasMicrotasks = false;
  interceptMethod(globalObject, "queueMicrotask", (original, self, args) => {
    hasMicrotasks = true;
    return apply(original, self, args);
  });
  for (let index = 0; index < steps.length; index++) steps[index]?.();
  core.setPromiseHooks(() => {
    hasMicrotasks = true;
  });
  const { deferredFiles } = guest.mounts;
  const variables = formatEnvDependencies();
  let hasDeferredFiles = false;
  for (const url in deferredFiles) {
    const { evaluate, observeState, registry } = deferredFiles[url] as DeferredFiles;
    const readState = observeState();
    const getRoots = (): unknown[] => [globalObject, nodeProcess, assignedVariables, ...readState()];
    if (!leavesObjectsUnchanged(getRoots, registry, () => recordEnvDependencies(evaluate))) exitImmediately(0);
    hasDeferredFiles = true;
  }
  const hasTasks = hasMicrotasks || tools.purityObserver.hasPendingWork();
  if (hasDeferredFiles && formatEnvDependencies() === variables && !hasTasks) writeReport(BuildReport.StepPassed);
  return exitImmediately(0);
}

export function runTrial(guest: Guest, tools: BuildTools, steps: (() => void)[]): never {
  startTrial(guest, tools, false);
  for (let index = 0; index < steps.length; index++) {
    steps[index]?.();
    if (!tools.purityObserver.isStillPure()) break;
    writeReport(BuildReport.StepPassed);
  }
  return exitImmediately(0);
}

export function writeReport(text: string): void {
  libc.writeBuffer(Fd.FirstStdioCopy + 1, core.encode(text), core.byteLength(text));
}
