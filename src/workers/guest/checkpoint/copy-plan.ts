/**
 * The pages that a restore to one slot copies. A step of a call chain costs about as much as copying three pages. So a
 * plan that is reused has its pages' contents packed into a file, from which one `preadv` restores them all.
 */

import { CallChain, writeHalves } from "./call-chain.ts";
import { FileOffset, getSlotIndex, getViewSegment, Slot } from "./format.ts";
import {
  CONTEXT_BYTES,
  CONTROL_ADDRESS,
  CONTROL_SEGMENT,
  controlWords,
  Fd,
  MAX_COPY_STEP_COUNT,
  MAX_FINAL_STEP_COUNT,
  MAX_IO_VECTOR_COUNT,
  Offset,
  OUTPUT_SEGMENT,
  PAGE_BYTES,
  SEGMENT_BYTES,
  SLOT_COUNT,
  STEP_BYTES,
  State,
} from "./native.ts";

const USE_COUNT_BEFORE_PACKING = 8;
/** Packed pages are private memory of the worker, and packing saves little of the time of a run that dirties more. */
const MAX_PACKED_PAGE_COUNT = 768;

export class CopyPlan {
  /**
   * With `PEDELEC_CHECKPOINT=verify`: copies each restored page to the output segment. It takes the upper half of the
   * chain's space.
   */
  readonly verificationCopies: CallChain;
  readonly #slot: number;
  readonly #slotIndex: number;
  readonly #copies: CallChain;
  readonly #packChain: CallChain;
  /** Follows the copies or the packed read. It sets pages to zero, and flushes code from the instruction cache. */
  readonly #finalSteps: CallChain;
  readonly #vectorsOffset: number;

  constructor(slot: number) {
    const offset = Offset.CopyChains + slot * MAX_COPY_STEP_COUNT * STEP_BYTES;
    const halfStepCount = MAX_COPY_STEP_COUNT / 2;
    this.#slot = slot;
    this.#slotIndex = getSlotIndex(slot);
    this.#copies = new CallChain(offset, MAX_COPY_STEP_COUNT);
    this.verificationCopies = new CallChain(offset + halfStepCount * STEP_BYTES, halfStepCount);
    this.#packChain = new CallChain(Offset.PackChains + slot * 2 * STEP_BYTES, 2);
    this.#finalSteps = new CallChain(
      Offset.FinalChains + slot * MAX_FINAL_STEP_COUNT * STEP_BYTES,
      MAX_FINAL_STEP_COUNT,
    );
    this.#vectorsOffset = Offset.IoVectors + slot * MAX_IO_VECTOR_COUNT * 16;
  }

  /** Adds the step that every plan starts with, and returns the chain's offset. */
  start(): number {
    this.#addContextCopy(this.#copies);
    if (controlWords[State.IsVerifying]) this.#addContextCopy(this.verificationCopies);
    return this.#copies.offset;
  }

  /** `clear`, `addRange`, `addZeroRange`, `addCacheFlush` and `finish` allocate nothing. */
  clear(): void {
    this.#copies.stepCount = this.verificationCopies.stepCount = 1;
    this.#finalSteps.stepCount = 0;
  }

  isFull(): boolean {
    const copies = controlWords[State.IsVerifying] ? this.verificationCopies : this.#copies;
    return !copies.hasCapacityFor(1) || !this.#finalSteps.hasCapacityFor(2);
  }

  addRange(
    segment: number,
    page: number,
    fromSegment: number,
    fromPage: number,
    pageCount: number,
    filePage: number,
  ): void {
    const vectorIndex = this.#copies.stepCount - 1;
    if (vectorIndex < MAX_IO_VECTOR_COUNT)
      this.#writeVector(vectorIndex, page << 12, segment + (page >> 20), pageCount << 12);
    this.#copies.addPageCopy(segment, page, fromSegment, fromPage, pageCount);
    this.#addVerificationCopy(segment, page, pageCount, filePage);
  }

  addZeroRange(segment: number, page: number, pageCount: number, filePage: number): void {
    this.#finalSteps.addPageFill(segment, page, pageCount);
    this.#addVerificationCopy(segment, page, pageCount, filePage);
  }

  addCacheFlush(segment: number, page: number, pageCount: number): void {
    this.#finalSteps.addCacheFlush(segment, page, pageCount);
  }

  /** `pageCount` excludes the zero ranges. */
  finish(pageCount: number): void {
    const rangeCount = this.#copies.stepCount - 1;
    const isPackable = rangeCount < MAX_IO_VECTOR_COUNT && pageCount <= MAX_PACKED_PAGE_COUNT;
    // A chain ignores a short read, so the last vector is a word that shows whether the read was complete.
    if (isPackable) this.#writeVector(rangeCount, State.PackCanary * 4, CONTROL_SEGMENT, 4);
    controlWords[this.#slotIndex + Slot.PlanVectorCount] = isPackable ? rangeCount + 1 : 0;
    controlWords[this.#slotIndex + Slot.PlanStepCount] = this.#copies.stepCount;
    controlWords[this.#slotIndex + Slot.PlanUseCount] = 0;
    const hasFinalSteps = this.#finalSteps.stepCount > 0;
    if (hasFinalSteps) this.#finalSteps.linkTo(Offset.ResumeChain);
    const nextOffset = hasFinalSteps ? this.#finalSteps.offset : Offset.ResumeChain;
    controlWords[this.#slotIndex + Slot.PlanNextOffset] = nextOffset;
    this.#copies.linkTo(nextOffset);
    if (controlWords[State.IsVerifying]) this.verificationCopies.linkTo(Offset.ResumeChain + STEP_BYTES);
  }

  /** Returns the chain to run, if the plan is still valid. */
  prepareReuse(): CallChain {
    const index = this.#slotIndex;
    const vectorCount = controlWords[index + Slot.PlanVectorCount] as number;
    const useCount = ++(controlWords[index + Slot.PlanUseCount] as number);
    if (vectorCount === 0 || useCount < USE_COUNT_BEFORE_PACKING) return this.#copies;
    if (useCount === USE_COUNT_BEFORE_PACKING) {
      const canary = controlWords[State.RestoreCount] as number;
      controlWords[State.PackCanary] =
        controlWords[State.ExpectedPackCanary] =
        controlWords[index + Slot.PackCanary] =
          canary;
      this.#buildPackChain("pwritev", vectorCount);
      this.#copies.stepCount = controlWords[index + Slot.PlanStepCount] as number;
      this.#copies.linkTo(this.#packChain.offset);
      return this.#copies;
    }
    if (useCount === USE_COUNT_BEFORE_PACKING + 1) this.#buildPackChain("preadv", vectorCount);
    controlWords[State.ExpectedPackCanary] = controlWords[index + Slot.PackCanary] as number;
    return this.#packChain;
  }

  #addVerificationCopy(segment: number, page: number, pageCount: number, filePage: number): void {
    if (controlWords[State.IsVerifying])
      this.verificationCopies.addPageCopy(OUTPUT_SEGMENT, filePage, segment, page, pageCount);
  }

  #buildPackChain(syscallName: "preadv" | "pwritev", vectorCount: number): void {
    const fileOffset = this.#slot * (MAX_PACKED_PAGE_COUNT + 1) * PAGE_BYTES;
    this.#addContextCopy(this.#packChain);
    this.#packChain.addSyscall(
      syscallName,
      Fd.PackedPages,
      CONTROL_ADDRESS + this.#vectorsOffset,
      vectorCount,
      fileOffset,
    );
    this.#packChain.linkTo(controlWords[this.#slotIndex + Slot.PlanNextOffset] as number);
  }

  #addContextCopy(chain: CallChain): void {
    const savedContextAddress = getViewSegment(this.#slot) * SEGMENT_BYTES + FileOffset.Context;
    chain.stepCount = 0;
    chain.addCopy(CONTROL_ADDRESS + Offset.ResumeContext, savedContextAddress, CONTEXT_BYTES);
  }

  #writeVector(vectorIndex: number, addressLow: number, addressHigh: number, byteCount: number): void {
    writeHalves(this.#vectorsOffset + vectorIndex * 16, addressLow, addressHigh);
    writeHalves(this.#vectorsOffset + vectorIndex * 16 + 8, byteCount, 0);
  }
}

const plans = Array.from({ length: SLOT_COUNT }, (_, slot) => new CopyPlan(slot));

export function getCopyPlan(slot: number): CopyPlan {
  return plans[slot] as CopyPlan;
}
