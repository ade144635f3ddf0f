/** Writes the process's memory and registers to a checkpoint file. */
import { uncurryThis } from "../primordials.ts";
import { CallChain } from "./call-chain.ts";
import {
  countEqualPages,
  getPageState,
  getTrackedIndex,
  isPageDirty,
  PageState,
  type Planner,
  planUntilStable,
  Tracked,
  trackRegion,
} from "./dirty-pages.ts";
import {
  FIRST_DATA_PAGE,
  FileOffset,
  findSlot,
  getImageId,
  getRegionIndex,
  getViewSegment,
  Region,
  RegionKind,
  storeTables,
} from "./format.ts";
import { ANONYMOUS, getMappingIndex, getRecordedFaultCount, Mapping, SHARED, slotFileIds } from "./mappings.ts";
import {
  CONTROL_ADDRESS,
  callKernel,
  callKernelOrThrow,
  controlBytes,
  controlNumbers,
  controlWords,
  Fd,
  libc,
  MAP_ANONYMOUS,
  MAP_PRIVATE_FIXED,
  MAP_SHARED_FIXED,
  MAX_CHECKPOINT_PAGE_COUNT,
  MAX_COPY_STEP_COUNT,
  MAX_REGION_COUNT,
  Offset,
  OUTPUT_SEGMENT,
  PAGE_BYTES,
  Protection,
  SEGMENT_BYTES,
  SLOT_COUNT,
  State,
} from "./native.ts";
import { confirmRestore } from "./restore.ts";

const OUTPUT_ADDRESS = OUTPUT_SEGMENT * SEGMENT_BYTES;
const RESUME_CONTEXT_ADDRESS = CONTROL_ADDRESS + Offset.ResumeContext;
const FILE_BYTES = MAX_CHECKPOINT_PAGE_COUNT * PAGE_BYTES;
/** A large anonymous mapping is tracked only in the chunks that are in use, and in the adjacent ones. */
const CHUNK_BYTES = 2 ** 20;
const MAX_UNSPLIT_BYTES = 6 * CHUNK_BYTES;
const UNUSED_CHUNK_BYTES = 2 ** 20;
/** A step of a chain costs about as much as copying three pages, so a shorter range of zeros is copied with its neighbors. */
const MIN_ZERO_RANGE_PAGE_COUNT = 8;
const fillBytes = uncurryThis(Uint8Array.prototype.fill);
const toNumber = Number;
const { min } = Math;
const WARM_UP_PLAN_COUNT = 12;
const SKIPPED_STATES = PageState.Dirty | PageState.Zero;
const SEEK_DATA = 3;
const SEEK_HOLE = 4;
const MADV_REMOVE = 9;

const saveChain = new CallChain(Offset.CopyChains, SLOT_COUNT * MAX_COPY_STEP_COUNT);

/**
 * Saves to `Fd.Output`, and returns false. Returns true each time that a process is restored to this point.
 * An overlay is based on the current checkpoint's image.
 */
export function saveCheckpoint(checkpointId: number, isOverlay: boolean): boolean {
  const isBase = checkpointId === 0;
  const imageId = isBase ? 0 : getImageId(controlWords[State.CurrentSlot] as number);
  const planner = new SavePlanner(isBase ? -1 : findSlot(imageId), isOverlay);
  callKernelOrThrow("ftruncate", Fd.Output, FILE_BYTES);
  callKernelOrThrow(
    "mmap",
    OUTPUT_ADDRESS,
    FILE_BYTES,
    Protection.Read | Protection.Write,
    MAP_SHARED_FIXED,
    Fd.Output,
  );
  controlWords[State.IsResuming] = controlWords[State.LoadedTables] = 0;
  let unusedChunk = 0;
  // The first jump faults in its own code, which would invalidate the copy, so the first attempt copies nothing.
  for (let attemptCount = 0; ; attemptCount++) {
    planUntilStable(planner);
    const stepCount = saveChain.stepCount;
    saveChain.stepCount = attemptCount === 0 ? 1 : stepCount;
    saveChain.linkTo(Offset.ResumeContext);
    libc.swapcontext(RESUME_CONTEXT_ADDRESS, saveChain.address);
    if (controlWords[State.IsResuming]) {
      confirmRestore();
      libc.free(unusedChunk);
      return true;
    }
    const hadLateFault = getRecordedFaultCount(Offset.UsageBeforeRestore) !== controlWords[State.ExpectedFaultCount];
    if (attemptCount > 0 && !hadLateFault) break;
    // The build's freed allocations are at the top of the heap. As one chunk that is in use, they need not be saved.
    if (attemptCount === 0 && isOverlay) unusedChunk = toNumber(libc.malloc(UNUSED_CHUNK_BYTES));
    callKernelOrThrow("ftruncate", Fd.Output, 0);
    callKernelOrThrow("ftruncate", Fd.Output, FILE_BYTES);
  }
  if (isOverlay) planner.dropUnneededOverlayPages(unusedChunk);
  else {
    if (!isBase) planner.copyCleanImagePages();
    removeZeroPages(planner.pageCount);
  }
  storeTables(OUTPUT_ADDRESS, isOverlay ? imageId : checkpointId, planner.pageCount);
  // A file cannot be sealed while it is mapped for writing.
  callKernelOrThrow("mmap", OUTPUT_ADDRESS, FILE_BYTES, Protection.None, MAP_PRIVATE_FIXED | MAP_ANONYMOUS, -1);
  return false;
}

/** Has V8 optimize the planning of an overlay, whose compilation would otherwise be saved in every overlay. */
export function warmUpSavePlanner(): void {
  const imageSlot = findSlot(getImageId(controlWords[State.CurrentSlot] as number));
  controlWords[State.LoadedTables] = 0;
  for (let count = 0; count < WARM_UP_PLAN_COUNT; count++) planUntilStable(new SavePlanner(imageSlot, count > 0));
}

class SavePlanner implements Planner {
  pageCount = 0;
  readonly #imageSlot: number;
  readonly #isOverlay: boolean;
  #regionCount = 0;
  /** For each tracked region, whether it is backed by another file than the image, so that no page of it is a hole. */
  readonly #isFullySaved = new Uint8Array(MAX_REGION_COUNT);
  #trackedCount = 0;

  constructor(imageSlot: number, isOverlay: boolean) {
    this.#imageSlot = imageSlot;
    this.#isOverlay = isOverlay;
  }

  planMappings(mappingCount: number): void {
    this.pageCount = FIRST_DATA_PAGE;
    this.#regionCount = this.#trackedCount = 0;
    for (let entryIndex = 0; entryIndex < mappingCount; entryIndex++) {
      const mapping = getMappingIndex(entryIndex);
      const start = controlNumbers[mapping + Mapping.Start] as number;
      const end = controlNumbers[mapping + Mapping.End] as number;
      const protection = controlNumbers[mapping + Mapping.Protection] as number;
      const file = controlNumbers[mapping + Mapping.File];
      if (protection & SHARED) throw new RangeError(`The shared mapping at ${start} cannot be saved`);
      if (protection === Protection.None) this.#addRegion(start, end, protection, RegionKind.Empty, -1, false);
      else if (!(protection & Protection.Write))
        this.#addRegion(start, end, protection, RegionKind.Constant, -1, false);
      else if (file === ANONYMOUS) this.#addAnonymousMapping(start, end, protection);
      else if (file !== slotFileIds[this.#imageSlot])
        this.#addRegion(start, end, protection, RegionKind.File, -1, true);
      else {
        const imagePage = (controlNumbers[mapping + Mapping.FileOffset] as number) / PAGE_BYTES;
        this.#addRegion(start, end, protection, this.#isOverlay ? RegionKind.Image : RegionKind.File, imagePage, false);
      }
    }
    controlWords[State.RegionCount] = this.#regionCount;
    saveChain.stepCount = 0;
    saveChain.addSyscall("getrusage", 0, CONTROL_ADDRESS + Offset.UsageBeforeRestore);
    saveChain.addErrnoReset();
  }

  planPages(trackedCount: number): boolean {
    saveChain.stepCount = 2;
    for (let entryIndex = 0; entryIndex < trackedCount; entryIndex++) {
      const tracked = getTrackedIndex(entryIndex);
      const pageCount = controlWords[tracked + Tracked.PageCount] as number;
      const filePage = controlWords[tracked + Tracked.FilePage] as number;
      const isImage = (controlWords[tracked + Tracked.ImagePage] as number) >= 0;
      const isFullySaved = this.#isFullySaved[entryIndex] === 1;
      for (let page = 0, count = 0; page < pageCount; page += count) {
        count = countEqualPages(filePage + page, pageCount - page, isFullySaved ? 0 : PageState.Dirty);
        const isSaved = isFullySaved || isPageDirty(filePage + page);
        setPageFlags(filePage + page, count, isSaved && isImage ? PageState.Overlaid : 0);
        if (!isSaved) continue;
        const segment = controlWords[tracked + Tracked.Segment] as number;
        const firstPage = (controlWords[tracked + Tracked.Page] as number) + page;
        saveChain.addPageCopy(OUTPUT_SEGMENT, filePage + page, segment, firstPage, count);
      }
    }
    return true;
  }

  /**
   * Drops the overlaid pages that equal the image's or lie inside `unusedChunk`. Pages that are not overlaid get the
   * image's flags.
   */
  dropUnneededOverlayPages(unusedChunk: number): void {
    const viewAddress = getViewSegment(this.#imageSlot) * SEGMENT_BYTES;
    for (let entryIndex = 0; entryIndex < this.#trackedCount; entryIndex++) {
      const tracked = getTrackedIndex(entryIndex);
      const filePage = controlWords[tracked + Tracked.FilePage] as number;
      const imagePage = controlWords[tracked + Tracked.ImagePage] as number;
      if (imagePage < 0) continue;
      const flagsAddress = CONTROL_ADDRESS + Offset.PageFlags + filePage;
      const pageCount = controlWords[tracked + Tracked.PageCount] as number;
      const copyImageFlags = (page: number, count: number): unknown =>
        libc.memcpy(flagsAddress + page, viewAddress + FileOffset.PageFlags + imagePage + page, count);
      const segmentStart = (controlWords[tracked + Tracked.Segment] as number) * SEGMENT_BYTES;
      const start = segmentStart + (controlWords[tracked + Tracked.Page] as number) * PAGE_BYTES;
      for (let page = 0, count = 1; page < pageCount; page += count) {
        const isOverlaid = (getPageState(filePage + page) & PageState.Overlaid) !== 0;
        count = isOverlaid ? 1 : countEqualPages(filePage + page, pageCount - page, PageState.Overlaid);
        const savedAddress = OUTPUT_ADDRESS + (filePage + page) * PAGE_BYTES;
        const address = start + page * PAGE_BYTES;
        const isUnused = address >= unusedChunk && address + PAGE_BYTES <= unusedChunk + UNUSED_CHUNK_BYTES;
        const isNeeded =
          isOverlaid &&
          !isUnused &&
          libc.memcmp(savedAddress, viewAddress + (imagePage + page) * PAGE_BYTES, PAGE_BYTES) !== 0;
        if (!isNeeded) copyImageFlags(page, count);
      }
    }
  }

  /** Completes a new image with the pages that were clean, other than those that are marked as zeros. */
  copyCleanImagePages(): void {
    const viewAddress = getViewSegment(this.#imageSlot) * SEGMENT_BYTES;
    for (let entryIndex = 0; entryIndex < this.#regionCount; entryIndex++) {
      const region = getRegionIndex(entryIndex);
      const imagePage = controlNumbers[region + Region.ImagePage] as number;
      const filePage = controlNumbers[region + Region.FilePage] as number;
      const byteCount =
        (controlNumbers[region + Region.End] as number) - (controlNumbers[region + Region.Start] as number);
      if (imagePage < 0) continue;
      const pageCount = byteCount / PAGE_BYTES;
      const flagsAddress = CONTROL_ADDRESS + Offset.PageFlags + filePage;
      libc.memcpy(flagsAddress, viewAddress + FileOffset.PageFlags + imagePage, pageCount);
      for (let page = 0, count = 0; page < pageCount; page += count) {
        count = countEqualPages(filePage + page, pageCount - page, SKIPPED_STATES);
        if (getPageState(filePage + page) & SKIPPED_STATES) continue;
        const offset = (imagePage + page) * PAGE_BYTES;
        libc.memcpy(OUTPUT_ADDRESS + (filePage + page) * PAGE_BYTES, viewAddress + offset, count * PAGE_BYTES);
      }
    }
  }

  #addAnonymousMapping(start: number, end: number, protection: number): void {
    if (end - start <= MAX_UNSPLIT_BYTES) return this.#addRegion(start, end, protection, RegionKind.File, -1, false);
    let regionStart = start;
    let wasTracked = false;
    let isPreviousUsed = !this.#isOverlay;
    let isUsed = isChunkUsed(start, end);
    for (let chunk = start; chunk < end; chunk += CHUNK_BYTES) {
      const nextChunk = chunk + CHUNK_BYTES;
      const isNextUsed = nextChunk < end ? isChunkUsed(nextChunk, end) : !this.#isOverlay;
      const isTracked = isPreviousUsed || isUsed || isNextUsed;
      if (chunk > start && isTracked !== wasTracked) {
        this.#addRegion(regionStart, chunk, protection, wasTracked ? RegionKind.File : RegionKind.Empty, -1, false);
        regionStart = chunk;
      }
      wasTracked = isTracked;
      isPreviousUsed = isUsed;
      isUsed = isNextUsed;
    }
    this.#addRegion(regionStart, end, protection, wasTracked ? RegionKind.File : RegionKind.Empty, -1, false);
  }

  #addRegion(
    start: number,
    end: number,
    protection: number,
    kind: number,
    imagePage: number,
    isFullySaved: boolean,
  ): void {
    const isTracked = kind === RegionKind.File || kind === RegionKind.Image;
    const filePage = this.pageCount;
    if (isTracked) this.pageCount += (end - start) / PAGE_BYTES;
    if (this.#regionCount === MAX_REGION_COUNT - 4 || this.pageCount >= MAX_CHECKPOINT_PAGE_COUNT) {
      throw new RangeError(`The memory exceeds ${MAX_REGION_COUNT} regions or ${MAX_CHECKPOINT_PAGE_COUNT} pages`);
    }
    const region = getRegionIndex(this.#regionCount++);
    controlNumbers[region + Region.Start] = start;
    controlNumbers[region + Region.End] = end;
    controlNumbers[region + Region.Protection] = protection;
    controlNumbers[region + Region.Kind] = kind;
    controlNumbers[region + Region.FilePage] = filePage;
    controlNumbers[region + Region.ImagePage] = imagePage;
    if (!isTracked) return;
    this.#isFullySaved[this.#trackedCount++] = isFullySaved ? 1 : 0;
    trackRegion(this.#regionCount - 1, true);
  }
}

/** Allocates nothing, where an address for `memset` would. */
function setPageFlags(filePage: number, count: number, flags: number): void {
  fillBytes(controlBytes, flags, Offset.PageFlags + filePage, Offset.PageFlags + filePage + count);
}

/** Turns the output's pages of zeros into holes, and marks the long ranges. The file's last page serves as the pattern. */
function removeZeroPages(pageCount: number): void {
  const isZeroPage = (page: number): boolean =>
    libc.memcmp(OUTPUT_ADDRESS + page * PAGE_BYTES, OUTPUT_ADDRESS + FILE_BYTES - PAGE_BYTES, PAGE_BYTES) === 0;
  const seekPage = (page: number, whence: number): number => {
    const offset = callKernel("lseek", Fd.Output, page * PAGE_BYTES, whence);
    return offset < 0 ? pageCount : min(offset / PAGE_BYTES, pageCount);
  };
  let zeroStart = FIRST_DATA_PAGE;
  const endZeroRange = (endPage: number): void => {
    const count = endPage - zeroStart;
    if (count > 0)
      callKernelOrThrow("madvise", OUTPUT_ADDRESS + zeroStart * PAGE_BYTES, count * PAGE_BYTES, MADV_REMOVE);
    if (count >= MIN_ZERO_RANGE_PAGE_COUNT) setPageFlags(zeroStart, count, PageState.Zero);
    zeroStart = endPage + 1;
  };
  setPageFlags(0, pageCount, 0);
  for (let page = seekPage(FIRST_DATA_PAGE, SEEK_DATA); page < pageCount; page = seekPage(page, SEEK_DATA)) {
    for (const dataEnd = seekPage(page, SEEK_HOLE); page < dataEnd; page++) if (!isZeroPage(page)) endZeroRange(page);
  }
  endZeroRange(pageCount);
}

/** Whether any page of the chunk at `start` exists. */
function isChunkUsed(start: number, mappingEnd: number): boolean {
  const pageCount = min(mappingEnd - start, CHUNK_BYTES) / PAGE_BYTES;
  callKernelOrThrow("pread64", Fd.Pagemap, CONTROL_ADDRESS + Offset.Pagemap, pageCount * 8, (start / PAGE_BYTES) * 8);
  for (let page = 0; page < pageCount; page++) if (isPageDirty(page)) return true;
  return false;
}
