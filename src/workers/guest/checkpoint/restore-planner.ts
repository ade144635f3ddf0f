import { CallChain } from "./call-chain.ts";
import { type CopyPlan, getCopyPlan } from "./copy-plan.ts";
import {
  countEqualPages,
  getPageState,
  getTrackedIndex,
  PageState,
  type Planner,
  Tracked,
  trackRegion,
} from "./dirty-pages.ts";
import { getRegionIndex, getViewSegment, Region, RegionKind } from "./format.ts";
import { ADDRESS_SPACE_END, ANONYMOUS, getMappingIndex, Mapping, slotFileIds } from "./mappings.ts";
import {
  ARENA_BYTES,
  CONTROL_ADDRESS,
  controlNumbers,
  controlWords,
  Fd,
  MADV_DONTNEED,
  MAP_ANONYMOUS,
  MAP_PRIVATE_FIXED,
  MAX_REGION_COUNT,
  Offset,
  PAGE_BYTES,
  State,
} from "./native.ts";

/**
 * A run that adds this many pages to the plan has them discarded at once, since later restores would copy them needlessly.
 * If as large a spike recurs within `SPIKE_RECURRENCE_INTERVAL` restores, copying is cheaper than faulting, so they stay.
 */
const SPIKE_PAGE_COUNT = 1024;
const SPIKE_RECURRENCE_INTERVAL = 12;
const SPIKE_RETENTION_INTERVAL = 256;

/** Sentinel values of `sourceSlot`, for pages that are not copied. */
const FREED = -2;
const ZEROED = -3;

/** Repairs the mappings, and continues with the slot's copy chain. */
export const remapChain: CallChain = new CallChain(Offset.RemapChain, 4 * MAX_REGION_COUNT);

/** Records a spike, and returns whether it is rare enough to discard. */
function shouldDiscardSpike(pageCount: number): boolean {
  const restoreCount = controlWords[State.RestoreCount] as number;
  const latestPageCount = controlWords[State.LatestPageCount] as number;
  if (pageCount < latestPageCount + SPIKE_PAGE_COUNT) return false;
  const addedPageCount = pageCount - latestPageCount;
  const isLarger = 2 * addedPageCount > 3 * (controlWords[State.SpikePageCount] as number);
  if (isLarger) controlWords[State.SpikeRetentionEnd] = 0;
  else if (restoreCount < (controlWords[State.SpikeRecurrenceEnd] as number)) {
    controlWords[State.SpikeRetentionEnd] = restoreCount + SPIKE_RETENTION_INTERVAL;
  }
  controlWords[State.SpikePageCount] = addedPageCount;
  controlWords[State.SpikeRecurrenceEnd] = restoreCount + SPIKE_RECURRENCE_INTERVAL;
  return restoreCount >= (controlWords[State.SpikeRetentionEnd] as number);
}

export class RestorePlanner implements Planner {
  slot = 0;
  imageSlot = 0;
  /** Maps every region again, which frees the dirty pages instead of overwriting them. */
  shouldDiscard = false;
  /** Frees the pages that became dirty after `recordDirtyPages`. */
  freesPlannerPages = false;
  /** Includes `#zeroPageCount`. */
  pageCount = 0;
  #zeroPageCount = 0;
  #mappingStepCount = 0;
  #copiesOffset = 0;
  #mappingCount = 0;
  #nextMapping = 0;

  planMappings(mappingCount: number): void {
    this.#mappingCount = mappingCount;
    this.#nextMapping = 0;
    remapChain.stepCount = 0;
    remapChain.addSyscall("getrusage", 0, CONTROL_ADDRESS + Offset.UsageBeforeRestore);
    remapChain.addErrnoReset();
    let previousEnd = 0;
    for (let entryIndex = 0; entryIndex < (controlWords[State.RegionCount] as number); entryIndex++) {
      const region = getRegionIndex(entryIndex);
      this.#planGap(previousEnd, controlNumbers[region + Region.Start] as number);
      this.#planRegion(entryIndex);
      previousEnd = controlNumbers[region + Region.End] as number;
    }
    this.#planGap(previousEnd, ADDRESS_SPACE_END);
    remapChain.addSyscall("pread64", Fd.Statm, CONTROL_ADDRESS + Offset.RestoredStatm, 128, 0);
    this.#mappingStepCount = remapChain.stepCount;
    this.#copiesOffset = getCopyPlan(this.slot).start();
  }

  planPages(trackedCount: number): boolean {
    const plan = getCopyPlan(this.slot);
    plan.clear();
    remapChain.stepCount = this.#mappingStepCount;
    this.pageCount = this.#zeroPageCount = 0;
    let fitsChain = true;
    for (let entryIndex = 0; entryIndex < trackedCount && fitsChain; entryIndex++) {
      fitsChain = this.#planRegionPages(plan, getTrackedIndex(entryIndex));
    }
    remapChain.addErrnoCheck();
    remapChain.linkTo(this.#copiesOffset);
    plan.finish(this.pageCount - this.#zeroPageCount);
    if (this.shouldDiscard) return fitsChain;
    const isTooLarge = !fitsChain || this.pageCount > (controlWords[State.MaxPlannedPageCount] as number);
    this.shouldDiscard = isTooLarge || shouldDiscardSpike(this.pageCount);
    return !this.shouldDiscard;
  }

  /** Adds a copy for each range of pages with one source. Returns false if the chain is full. */
  #planRegionPages(plan: CopyPlan, tracked: number): boolean {
    const pageCount = controlWords[tracked + Tracked.PageCount] as number;
    const filePage = controlWords[tracked + Tracked.FilePage] as number;
    const imagePage = controlWords[tracked + Tracked.ImagePage] as number;
    const dirtyBits = this.freesPlannerPages ? PageState.Dirty | PageState.WasDirty : PageState.Dirty;
    const mask = PageState.Overlaid | (controlWords[tracked + Tracked.IsScanned] ? dirtyBits | PageState.Zero : 0);
    let rangeStart = 0;
    let rangeSlot = -1;
    for (let page = 0; page <= pageCount; page += countEqualPages(filePage + page, pageCount - page, mask) || 1) {
      const state = page < pageCount ? getPageState(filePage + page) & mask : 0;
      let sourceSlot = -1;
      if (state & PageState.Overlaid) sourceSlot = this.slot;
      else if (state === (dirtyBits | PageState.Zero)) sourceSlot = ZEROED;
      else if (state === dirtyBits) sourceSlot = imagePage < 0 ? this.slot : this.imageSlot;
      else if (state & PageState.Dirty) sourceSlot = FREED;
      if (sourceSlot === rangeSlot) continue;
      const segment = controlWords[tracked + Tracked.Segment] as number;
      const firstPage = (controlWords[tracked + Tracked.Page] as number) + rangeStart;
      const count = page - rangeStart;
      if (rangeSlot === FREED) {
        if (!remapChain.hasCapacityFor(3)) return false;
        remapChain.addPageDiscard(segment, firstPage, count);
      } else if (rangeSlot !== -1) {
        if (plan.isFull()) return false;
        if (rangeSlot === ZEROED) {
          plan.addZeroRange(segment, firstPage, count, filePage + rangeStart);
          this.#zeroPageCount += count;
        } else {
          const sourcePage = (rangeSlot === this.slot ? filePage : imagePage) + rangeStart;
          plan.addRange(segment, firstPage, getViewSegment(rangeSlot), sourcePage, count, filePage + rangeStart);
        }
        if (controlWords[tracked + Tracked.NeedsCacheFlush]) plan.addCacheFlush(segment, firstPage, count);
        this.pageCount += count;
      }
      rangeStart = page;
      rangeSlot = sourceSlot;
    }
    return true;
  }

  /** Unmaps every mapping between `start` and `end`, except the arena. */
  #planGap(start: number, end: number): void {
    if (start <= CONTROL_ADDRESS && end >= CONTROL_ADDRESS + ARENA_BYTES) {
      this.#planGap(start, CONTROL_ADDRESS);
      return this.#planGap(CONTROL_ADDRESS + ARENA_BYTES, end);
    }
    if (start === end || !this.#skipMappingsBefore(start)) return;
    if ((controlNumbers[getMappingIndex(this.#nextMapping) + Mapping.Start] as number) >= end) return;
    remapChain.addSyscall("munmap", start, end - start);
    (controlWords[State.MappingEpoch] as number)++;
  }

  #planRegion(entryIndex: number): void {
    const region = getRegionIndex(entryIndex);
    const start = controlNumbers[region + Region.Start] as number;
    const byteCount = (controlNumbers[region + Region.End] as number) - start;
    const protection = controlNumbers[region + Region.Protection] as number;
    const kind = controlNumbers[region + Region.Kind] as number;
    const slot = kind === RegionKind.Image ? this.imageSlot : this.slot;
    const firstPage = controlNumbers[region + (kind === RegionKind.Image ? Region.ImagePage : Region.FilePage)];
    const fileOffset = (firstPage as number) * PAGE_BYTES;
    const isIntact = this.#isIntact(region, slotFileIds[slot] as number, fileOffset);
    if (kind === RegionKind.Constant) {
      if (!isIntact) throw new RangeError(`The constant mapping at ${start} has changed`);
    } else if (kind === RegionKind.Empty) {
      if (isIntact) return remapChain.addSyscall("madvise", start, byteCount, MADV_DONTNEED);
      remapChain.addSyscall("mmap", start, byteCount, protection, MAP_PRIVATE_FIXED | MAP_ANONYMOUS, -1, 0);
      (controlWords[State.MappingEpoch] as number)++;
    } else {
      const keepsMapping = isIntact && !this.shouldDiscard;
      trackRegion(entryIndex, keepsMapping);
      if (keepsMapping) return;
      // The step may replace the page that holds errno.
      remapChain.addErrnoCheck();
      remapChain.addSyscall("mmap", start, byteCount, protection, MAP_PRIVATE_FIXED, Fd.FirstSlot + slot, fileOffset);
      (controlWords[State.MappingEpoch] as number)++;
    }
  }

  /** Whether the current mappings cover a region with its protection and its backing. */
  #isIntact(region: number, file: number, fileOffset: number): boolean {
    const start = controlNumbers[region + Region.Start] as number;
    const kind = controlNumbers[region + Region.Kind];
    for (let address = start; address < (controlNumbers[region + Region.End] as number);) {
      if (!this.#skipMappingsBefore(address)) return false;
      const mapping = getMappingIndex(this.#nextMapping);
      const mappingStart = controlNumbers[mapping + Mapping.Start] as number;
      if (mappingStart > address) return false;
      if (controlNumbers[mapping + Mapping.Protection] !== controlNumbers[region + Region.Protection]) return false;
      if (kind === RegionKind.Empty) {
        if (controlNumbers[mapping + Mapping.File] !== ANONYMOUS) return false;
      } else if (kind !== RegionKind.Constant) {
        if (controlNumbers[mapping + Mapping.File] !== file) return false;
        if ((controlNumbers[mapping + Mapping.FileOffset] as number) - mappingStart !== fileOffset - start)
          return false;
      }
      address = controlNumbers[mapping + Mapping.End] as number;
    }
    return true;
  }

  /** Advances to the first mapping that ends after `address`. Returns false if there is none. */
  #skipMappingsBefore(address: number): boolean {
    for (; this.#nextMapping < this.#mappingCount; this.#nextMapping++) {
      if ((controlNumbers[getMappingIndex(this.#nextMapping) + Mapping.End] as number) > address) return true;
    }
    return false;
  }
}
