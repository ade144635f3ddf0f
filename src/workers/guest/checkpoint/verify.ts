/**
 * The oracle of `PEDELEC_CHECKPOINT=verify`. Before any JavaScript resumes, a chain records the mappings and page
 * flags. A clean page is its file's by the kernel's guarantee, and each dirty page is compared byte for byte.
 */
import { CallChain } from "./call-chain.ts";
import { addPagemapRead, countEqualPages, getPageState, PageState } from "./dirty-pages.ts";
import { findSlot, getImageId, getRegionIndex, getViewSegment, loadTables, Region, RegionKind } from "./format.ts";
import { ANONYMOUS, getMappingIndex, Mapping, parseMappings, slotFileIds } from "./mappings.ts";
import {
  CONTROL_ADDRESS,
  callKernelOrThrow,
  controlNumbers,
  controlWords,
  Fd,
  libc,
  MAX_CHECKPOINT_PAGE_COUNT,
  MAX_REGION_COUNT,
  Offset,
  OUTPUT_SEGMENT,
  PAGE_BYTES,
  Protection,
  SEGMENT_BYTES,
  State,
} from "./native.ts";

/** A chain leaves a copy of each planned page here, at the page's offset in the file. */
const COPIES_ADDRESS = OUTPUT_SEGMENT * SEGMENT_BYTES;
const MAPS_TEXT_ADDRESS = CONTROL_ADDRESS + Offset.SecondMapsText;
/** A read of the maps returns at most a page, of which a line takes under 128 bytes on average. */
const getMapsReadCount = (): number => 8 + ((controlWords[State.RegionCount] as number) >> 5);
const verificationChain = new CallChain(Offset.VerificationChain, MAX_REGION_COUNT + 256);
const COMPARED_STATES = PageState.Overlaid | PageState.Dirty;
const POISON = 0xa5;

export function enableVerification(): void {
  controlWords[State.IsVerifying] = 1;
  callKernelOrThrow(
    "mprotect",
    COPIES_ADDRESS,
    MAX_CHECKPOINT_PAGE_COUNT * PAGE_BYTES,
    Protection.Read | Protection.Write,
  );
}

/** The resume chain runs this one after its first step. */
export function buildVerificationChain(slot: number, copies: CallChain): void {
  loadTables(slot);
  verificationChain.stepCount = 0;
  verificationChain.addFill(MAPS_TEXT_ADDRESS, getMapsReadCount() * PAGE_BYTES);
  verificationChain.addSyscall("lseek", Fd.Maps, 0, 0);
  for (let index = 0; index < getMapsReadCount(); index++) {
    verificationChain.addSyscall("read", Fd.Maps, MAPS_TEXT_ADDRESS + index * PAGE_BYTES, PAGE_BYTES);
  }
  for (let entryIndex = 0; entryIndex < (controlWords[State.RegionCount] as number); entryIndex++) {
    if ((controlNumbers[getRegionIndex(entryIndex) + Region.Kind] as number) >= RegionKind.File)
      addPagemapRead(verificationChain, entryIndex);
  }
  verificationChain.linkTo(copies.offset);
}

/** Throws at the first difference from the checkpoint. */
export function verifyRestoredMemory(slot: number): void {
  const mappingCount = parseMappings(Offset.SecondMapsText, getMapsReadCount() * PAGE_BYTES);
  const imageSlot = findSlot(getImageId(slot));
  let unmatchedBytes = 0;
  for (let entryIndex = 0; entryIndex < mappingCount; entryIndex++) {
    const mapping = getMappingIndex(entryIndex);
    unmatchedBytes +=
      (controlNumbers[mapping + Mapping.End] as number) - (controlNumbers[mapping + Mapping.Start] as number);
  }
  for (let entryIndex = 0, firstMapping = 0; entryIndex < (controlWords[State.RegionCount] as number); entryIndex++) {
    const region = getRegionIndex(entryIndex);
    const start = controlNumbers[region + Region.Start] as number;
    const end = controlNumbers[region + Region.End] as number;
    const kind = controlNumbers[region + Region.Kind] as number;
    const backingSlot = kind === RegionKind.Image ? imageSlot : slot;
    const backingPage = controlNumbers[
      region + (kind === RegionKind.Image ? Region.ImagePage : Region.FilePage)
    ] as number;
    for (let address = start; address < end;) {
      while (
        firstMapping < mappingCount &&
        (controlNumbers[getMappingIndex(firstMapping) + Mapping.End] as number) <= address
      )
        firstMapping++;
      const mapping = getMappingIndex(firstMapping);
      const mappingStart = controlNumbers[mapping + Mapping.Start] as number;
      const file = controlNumbers[mapping + Mapping.File];
      const fileOffset = (controlNumbers[mapping + Mapping.FileOffset] as number) + start - mappingStart;
      const isBacked =
        kind === RegionKind.Constant ||
        (kind === RegionKind.Empty
          ? file === ANONYMOUS
          : file === slotFileIds[backingSlot] && fileOffset === backingPage * PAGE_BYTES);
      const hasProtection = controlNumbers[mapping + Mapping.Protection] === controlNumbers[region + Region.Protection];
      if (firstMapping === mappingCount || mappingStart > address || !isBacked || !hasProtection) {
        throw new Error(`The mapping at ${address} differs from the checkpoint's`);
      }
      address = controlNumbers[mapping + Mapping.End] as number;
    }
    unmatchedBytes -= end - start;
    if (kind >= RegionKind.File)
      verifyPages(region, slot, getViewSegment(backingSlot) * SEGMENT_BYTES + backingPage * PAGE_BYTES);
  }
  if (unmatchedBytes !== 0) throw new Error(`${unmatchedBytes} mapped bytes are not in the checkpoint`);
}

function verifyPages(region: number, slot: number, backingAddress: number): void {
  const start = controlNumbers[region + Region.Start] as number;
  // The optimized code of `countEqualPages` accepts only small integers.
  const firstPage = (controlNumbers[region + Region.FilePage] as number) | 0;
  const pageCount = (((controlNumbers[region + Region.End] as number) - start) / PAGE_BYTES) | 0;
  for (let page = 0, count = 0; page < pageCount; page += count) {
    count = countEqualPages(firstPage + page, pageCount - page, COMPARED_STATES);
    const state = getPageState(firstPage + page) & COMPARED_STATES;
    if (state === 0) continue;
    const fileOffset = (firstPage + page) * PAGE_BYTES;
    const expectedAddress =
      state & PageState.Overlaid
        ? getViewSegment(slot) * SEGMENT_BYTES + fileOffset
        : backingAddress + page * PAGE_BYTES;
    if (
      !(state & PageState.Dirty) ||
      libc.memcmp(COPIES_ADDRESS + fileOffset, expectedAddress, count * PAGE_BYTES) !== 0
    ) {
      throw new Error(`The ${count} pages at ${start + page * PAGE_BYTES} differ from the checkpoint's`);
    }
    // Otherwise this stale copy would hide a page that the next restore omits.
    libc.memset(COPIES_ADDRESS + fileOffset, POISON, count * PAGE_BYTES);
  }
}
