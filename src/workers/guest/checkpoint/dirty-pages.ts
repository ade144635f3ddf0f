/**
 * Finds the pages that differ from their files. A write to a private file mapping makes an anonymous page, which
 * `/proc/self/pagemap` shows.
 *
 * The search is JavaScript, and so writes to memory itself. It therefore allocates nothing, and repeats until a pass
 * causes no page fault: only a fault can make a clean page dirty.
 */
import { CallChain } from "./call-chain.ts";
import { getRegionIndex, Region, RegionKind } from "./format.ts";
import { areMappedSizesEqual, areMappingsUnchanged, getFaultCount, readMappings, readStatm } from "./mappings.ts";
import {
  CONTROL_ADDRESS,
  controlBytes,
  controlNumbers,
  controlWords,
  Fd,
  libc,
  MAX_REGION_COUNT,
  Offset,
  PAGE_BYTES,
  Protection,
  SEGMENT_BYTES,
  State,
} from "./native.ts";
import { PROCESSOR } from "./processor.ts";

/** A tracked region in small integers: eight consecutive entries of `controlWords`. */
export const Tracked = {
  Segment: 0,
  Page: 1,
  PageCount: 2,
  FilePage: 3,
  ImagePage: 4,
  IsScanned: 5,
  NeedsCacheFlush: 6,
} as const;
const MAX_ATTEMPT_COUNT = 64;

const scanChain = new CallChain(Offset.ScanChain, MAX_REGION_COUNT);
let trackedCount = 0;

export interface Planner {
  /** Fills the region table from `mappingCount` mappings, and calls `trackRegion`. It may allocate. */
  planMappings(mappingCount: number): void;
  /** Builds a chain from `isPageDirty`, and must not allocate. Returns false to have `planMappings` called again. */
  planPages(trackedCount: number): boolean;
}

export function getTrackedIndex(entryIndex: number): number {
  return (Offset.TrackedRegions >> 2) + entryIndex * 8;
}

/** The bits of a page's state. `WasDirty` is as of `recordDirtyPages`. `Zero` marks a long range of zeros in the checkpoint. */
export const PageState = { Overlaid: 1, Dirty: 2, WasDirty: 4, Zero: 8 } as const;
/** Has the bits at the top of a pagemap entry for an anonymous page: 4 if it is present, and 2 if it is swapped. */
const ANONYMOUS_FLAGS = (1 << 4) | (1 << 2);
const FLAGS_INDEX = (Offset.Pagemap >> 2) + 1;
const EARLIER_FLAGS_INDEX = (Offset.EarlierPagemap >> 2) + 1;

/** It has no branch, so that its optimized code is never discarded. */
export function getPageState(filePage: number): number {
  const isDirty = (ANONYMOUS_FLAGS >> ((controlWords[FLAGS_INDEX + filePage * 2] as number) >>> 29)) & 1;
  const wasDirty = (ANONYMOUS_FLAGS >> ((controlWords[EARLIER_FLAGS_INDEX + filePage * 2] as number) >>> 29)) & 1;
  return (controlBytes[Offset.PageFlags + filePage] as number) | (isDirty << 1) | (wasDirty << 2);
}

export function isPageDirty(filePage: number): boolean {
  return (getPageState(filePage) & PageState.Dirty) !== 0;
}

/**
 * Counts the pages from `firstPage` whose states equal its own in the bits of `mask`, up to `maxCount`. This is the only
 * loop of a restore that visits every page. A longer one would have V8 compile its caller in every restore.
 */
export function countEqualPages(firstPage: number, maxCount: number, mask: number): number {
  const state = getPageState(firstPage) & mask;
  let count = 0;
  while (count < maxCount && (getPageState(firstPage + count) & mask) === state) count++;
  return count;
}

/** Repeats the latest plan's scan, and keeps the result at `Offset.EarlierPagemap`. */
export function recordDirtyPages(): void {
  scanChain.run();
  const byteCount = (controlWords[State.TablePageCount] as number) * 8;
  libc.memcpy(CONTROL_ADDRESS + Offset.EarlierPagemap, CONTROL_ADDRESS + Offset.Pagemap, byteCount);
}

/** Lists a region for `planPages`. Its pagemap entries apply only if `isScanned`. */
export function trackRegion(entryIndex: number, isScanned: boolean): void {
  const region = getRegionIndex(entryIndex);
  const start = controlNumbers[region + Region.Start] as number;
  const pageCount = ((controlNumbers[region + Region.End] as number) - start) / PAGE_BYTES;
  const filePage = controlNumbers[region + Region.FilePage] as number;
  const isImage = controlNumbers[region + Region.Kind] === RegionKind.Image;
  const index = getTrackedIndex(trackedCount++);
  controlWords[index + Tracked.Segment] = start / SEGMENT_BYTES;
  controlWords[index + Tracked.Page] = start >>> 12;
  controlWords[index + Tracked.PageCount] = pageCount;
  controlWords[index + Tracked.FilePage] = filePage;
  controlWords[index + Tracked.ImagePage] = isImage ? (controlNumbers[region + Region.ImagePage] as number) : -1;
  controlWords[index + Tracked.IsScanned] = isScanned ? 1 : 0;
  controlWords[index + Tracked.NeedsCacheFlush] = PROCESSOR.hasCoherentInstructionCache
    ? 0
    : (controlNumbers[region + Region.Protection] as number) & Protection.Execute;
  addPagemapRead(scanChain, entryIndex);
}

export function addPagemapRead(chain: CallChain, entryIndex: number): void {
  const region = getRegionIndex(entryIndex);
  const start = controlNumbers[region + Region.Start] as number;
  const pageCount = ((controlNumbers[region + Region.End] as number) - start) / PAGE_BYTES;
  const entriesAddress = CONTROL_ADDRESS + Offset.Pagemap + (controlNumbers[region + Region.FilePage] as number) * 8;
  chain.addSyscall("pread64", Fd.Pagemap, entriesAddress, pageCount * 8, (start / PAGE_BYTES) * 8);
}

/** Returns once the planner's chain covers every dirty page, with `State.ExpectedFaultCount` set. */
export function planUntilStable(planner: Planner): void {
  for (let attemptCount = 0; attemptCount < MAX_ATTEMPT_COUNT; attemptCount++) {
    readStatm();
    libc.memcpy(CONTROL_ADDRESS + Offset.RestoredStatm, CONTROL_ADDRESS + Offset.CurrentStatm, 128);
    const faultCountAtRead = getFaultCount();
    const mappingCount = readMappings();
    trackedCount = scanChain.stepCount = 0;
    scanChain.addErrnoReset();
    planner.planMappings(mappingCount);
    scanChain.addErrnoCheck();
    scanChain.linkTo(Offset.ReturnContext);
    for (; attemptCount < MAX_ATTEMPT_COUNT; attemptCount++) {
      const faultCount = getFaultCount();
      scanChain.run();
      if (scanChain.findErrno(scanChain.stepCount) !== 0) throw new RangeError("/proc/self/pagemap cannot be read");
      if (!planner.planPages(trackedCount) || !areMappedSizesEqual(Offset.RestoredStatm)) break;
      // A garbage collection can replace a mapping by one of the same size, but not without touching it.
      if (faultCount !== faultCountAtRead && !areMappingsUnchanged()) break;
      controlWords[State.ExpectedFaultCount] = faultCount;
      if (getFaultCount() === faultCount) return;
    }
  }
  throw new RangeError(`The dirty pages still changed after ${MAX_ATTEMPT_COUNT} scans`);
}
