/**
 * Returns the process's memory and registers to a checkpoint.
 *
 * A restored page stays writable. So while no page fault occurs and no mapping changes, the last plan still covers
 * every write, and a restore is one chain of copies. Otherwise the mappings and dirty pages are planned again.
 */
import { RESTORE_FAILED_EXIT_CODE } from "../../wire.ts";
import { core } from "../runtime.ts";
import { CallChain } from "./call-chain.ts";
import { getCopyPlan } from "./copy-plan.ts";
import { planUntilStable, recordDirtyPages } from "./dirty-pages.ts";
import {
  areTablesLoaded,
  DISCARD_DELAY_RESTORE_COUNT,
  findSlot,
  getCheckpointId,
  getImageId,
  getSlotIndex,
  loadTables,
  Slot,
} from "./format.ts";
import { areMappedSizesEqual, getFaultCount, getRecordedFaultCount } from "./mappings.ts";
import { CONTROL_ADDRESS, controlWords, exitImmediately, Offset, State } from "./native.ts";
import { RestorePlanner, remapChain } from "./restore-planner.ts";
import { buildVerificationChain, verifyRestoredMemory } from "./verify.ts";

const MAX_RETRY_COUNT = 8;
/**
 * A plan lowers `State.ReuseScore` by this much, and a reuse raises it by one. `freesPlannerPages` is set only if reuse
 * is common.
 */
const PLAN_PENALTY = 8;
const MAX_REUSE_SCORE = 64;
/** The plan only grows, so its pages are discarded at this interval of restores, and soon after a run that doubled it. */
const DISCARD_INTERVAL = 8192;

const dryRunChain = new CallChain(Offset.DryRunChain, 4);
const planner = new RestorePlanner();

/** Continues where the checkpoint in `slot` was saved. No other thread may be alive. Only a dry run returns. */
export function restoreCheckpoint(slot: number): void {
  const index = getSlotIndex(slot);
  const restoreCount = ++(controlWords[State.RestoreCount] as number);
  const isDiscardDue = restoreCount === controlWords[State.NextDiscardCount];
  controlWords[State.CurrentSlot] = slot;
  controlWords[index + Slot.LastUse] = restoreCount;
  controlWords[State.IsResuming] = 1;
  controlWords[State.RemapStepCount] = 0;
  controlWords[State.PackCanary] = controlWords[State.ExpectedPackCanary] = 0;
  if (controlWords[State.IsVerifying]) buildVerificationChain(slot, getCopyPlan(slot).verificationCopies);
  let chain = remapChain;
  if (!isDiscardDue && controlWords[index + Slot.PlanEpoch] === controlWords[State.MappingEpoch]) {
    const faultCount = controlWords[index + Slot.PlanFaultCount] as number;
    controlWords[State.ExpectedFaultCount] = faultCount;
    const reusedChain = getCopyPlan(slot).prepareReuse();
    if (areMappedSizesEqual(Offset.RestoredStatm) && getFaultCount() === faultCount) chain = reusedChain;
  }
  if (chain === remapChain) planRestore(slot, isDiscardDue);
  else if (controlWords[State.ReuseScore] !== MAX_REUSE_SCORE) (controlWords[State.ReuseScore] as number)++;
  // Optimized code would be discarded at a branch that reads a variable for the first time.
  const localDryRunChain = dryRunChain;
  (controlWords[State.IsDryRun] ? localDryRunChain : chain).run();
}

/** Restores the current checkpoint, and frees every dirty page. */
export function restoreAndDiscard(): void {
  controlWords[State.NextDiscardCount] = (controlWords[State.RestoreCount] as number) + 1;
  restoreCheckpoint(controlWords[State.CurrentSlot] as number);
}

/**
 * Makes each later restore a dry run, which builds its plan but does not run it. A warm checkpoint's builder
 * performs dry runs, since the restore code would otherwise be cold in every run.
 */
export function enableDryRun(): void {
  if (controlWords[State.IsDryRun]) return;
  controlWords[State.IsDryRun] = 1;
  controlWords[State.IsVerifying] = dryRunChain.stepCount = 0;
  dryRunChain.addSyscall("getrusage", 0, CONTROL_ADDRESS + Offset.UsageBeforeRestore);
  dryRunChain.addSyscall("getrusage", 0, CONTROL_ADDRESS + Offset.UsageAfterRestore);
  dryRunChain.addCopy(CONTROL_ADDRESS + State.PackCanary * 4, CONTROL_ADDRESS + State.ExpectedPackCanary * 4, 4);
  dryRunChain.linkTo(Offset.ReturnContext);
}

/** Must be the first call after a restore. It restores again if a page fault came between the plan and the jump. */
export function confirmRestore(): void {
  const slot = controlWords[State.CurrentSlot] as number;
  const remapStepCount = controlWords[State.RemapStepCount] as number;
  const isCopyComplete = controlWords[State.PackCanary] === controlWords[State.ExpectedPackCanary];
  if (!isCopyComplete || remapChain.findErrno(remapStepCount) !== 0) exitImmediately(RESTORE_FAILED_EXIT_CODE);
  const usageOffset = remapStepCount > 0 ? Offset.UsageBeforeRestore : Offset.UsageAfterRestore;
  const index = getSlotIndex(slot);
  if (getRecordedFaultCount(usageOffset) !== controlWords[State.ExpectedFaultCount]) {
    if (++(controlWords[State.RetryCount] as number) > MAX_RETRY_COUNT) exitImmediately(RESTORE_FAILED_EXIT_CODE);
    (controlWords[State.MappingEpoch] as number)++;
    restoreCheckpoint(slot);
  }
  controlWords[State.RetryCount] = 0;
  controlWords[index + Slot.PlanFaultCount] = getRecordedFaultCount(Offset.UsageAfterRestore);
  controlWords[index + Slot.PlanEpoch] = controlWords[State.MappingEpoch] as number;
  try {
    if (controlWords[State.IsVerifying]) verifyRestoredMemory(slot);
  } catch (error) {
    core.print(`${error}\n`, true);
    exitImmediately(RESTORE_FAILED_EXIT_CODE);
  }
}

/** Builds the remap chain and the slot's copy chain. */
function planRestore(slot: number, isDiscardDue: boolean): void {
  controlWords[State.PackCanary] = controlWords[State.ExpectedPackCanary] = 0;
  // Planning dirties pages that no run does, and a plan that is reused would copy those each time. So they are freed.
  if (isDiscardDue) controlWords[State.ReuseScore] = MAX_REUSE_SCORE;
  const isReuseCommon = (controlWords[State.ReuseScore] as number) >= PLAN_PENALTY;
  if (isReuseCommon) (controlWords[State.ReuseScore] as number) -= PLAN_PENALTY;
  planner.freesPlannerPages =
    areTablesLoaded(slot) && isReuseCommon && controlWords[State.ScannedId] === getCheckpointId(slot) + 1;
  if (planner.freesPlannerPages) recordDirtyPages();
  controlWords[State.ScannedId] = getCheckpointId(slot) + 1;
  loadTables(slot);
  planner.slot = slot;
  planner.imageSlot = findSlot(getImageId(slot));
  planner.shouldDiscard = isDiscardDue;
  planUntilStable(planner);
  const restoreCount = controlWords[State.RestoreCount] as number;
  controlWords[State.LatestPageCount] = planner.pageCount;
  if (planner.shouldDiscard) controlWords[State.NextDiscardCount] = restoreCount + DISCARD_INTERVAL;
  else if (planner.pageCount > 2 * (controlWords[State.PlannedPageCount] as number)) {
    controlWords[State.NextDiscardCount] = restoreCount + DISCARD_DELAY_RESTORE_COUNT;
  }
  if (planner.pageCount > (controlWords[State.PlannedPageCount] as number) || restoreCount % DISCARD_INTERVAL === 0) {
    controlWords[State.PlannedPageCount] = planner.pageCount;
  }
  controlWords[State.RemapStepCount] = remapChain.stepCount;
}
