/**
 * A checkpoint file, and the slots in which a process keeps such files attached.
 *
 * The file is sparse: a header, then the pages of each tracked region. An *image* holds all of its pages. An *overlay*
 * holds only those that differ from an image, so that a checkpoint for one script is small and quick to switch to.
 */
import {
  CONTEXT_BYTES,
  CONTROL_ADDRESS,
  CONTROL_SEGMENT,
  callKernelOrThrow,
  controlWords,
  Fd,
  libc,
  MAP_PRIVATE_FIXED,
  MAX_CHECKPOINT_PAGE_COUNT,
  MAX_REGION_COUNT,
  Offset,
  PAGE_BYTES,
  Protection,
  SEGMENT_BYTES,
  SLOT_COUNT,
  State,
} from "./native.ts";

/** A region is an address range of the checkpoint: eight consecutive entries of `controlNumbers`. */
export const Region = { Start: 0, End: 1, Protection: 2, Kind: 3, FilePage: 4, ImagePage: 5, Size: 8 } as const;

export const RegionKind = {
  /** Never writable, and the same in every fork: program text and the kernel's pages. */
  Constant: 0,
  /** Anonymous memory with no page: reservations, and the unused parts of large mappings. */
  Empty: 1,
  /** Mapped copy-on-write from the checkpoint's file, at `FilePage`. */
  File: 2,
  /** Mapped copy-on-write from the image, at `ImagePage`. The pages that the overlay replaces are at `FilePage`. */
  Image: 3,
} as const;

/** The number of restores after which a plan that has become too large is discarded. */
export const DISCARD_DELAY_RESTORE_COUNT = 64;
const REGION_BYTES = Region.Size * 8;
/** Byte offsets in the file. It starts with three 32-bit integers: the image's ID, the region count and the page count. */
export const FileOffset = {
  Context: 64,
  Regions: PAGE_BYTES,
  /** A byte for each page of the file: its `PageState.Overlaid` and `PageState.Zero`. */
  PageFlags: PAGE_BYTES + MAX_REGION_COUNT * REGION_BYTES,
} as const;
export const FIRST_DATA_PAGE: number = (FileOffset.PageFlags + MAX_CHECKPOINT_PAGE_COUNT) / PAGE_BYTES;

/** A slot is sixteen consecutive entries of `controlWords`. */
export const Slot = {
  Id: 0,
  ImageId: 1,
  LastUse: 2,
  IsAttached: 3,
  PlanFaultCount: 4,
  PlanEpoch: 5,
  PlanUseCount: 6,
  PlanStepCount: 7,
  /** The number of I/O vectors that cover the plan, or 0 if it is too large to pack. */
  PlanVectorCount: 8,
  PackCanary: 9,
  /** The offset of the chain that follows the copies. */
  PlanNextOffset: 10,
} as const;

export function getRegionIndex(entryIndex: number): number {
  return (Offset.Regions >> 3) + entryIndex * Region.Size;
}

export function getSlotIndex(slot: number): number {
  return (Offset.Slots >> 2) + slot * 16;
}

/** The segment in which a slot's file is mapped for reading. */
export function getViewSegment(slot: number): number {
  return CONTROL_SEGMENT + 1 + slot;
}

export function getCheckpointId(slot: number): number {
  return controlWords[getSlotIndex(slot) + Slot.Id] as number;
}

export function getImageId(slot: number): number {
  return controlWords[getSlotIndex(slot) + Slot.ImageId] as number;
}

/** Returns -1 if the checkpoint is not attached. */
export function findSlot(checkpointId: number): number {
  for (let slot = 0; slot < SLOT_COUNT; slot++) {
    const index = getSlotIndex(slot);
    if (controlWords[index + Slot.IsAttached] && controlWords[index + Slot.Id] === checkpointId) {
      controlWords[index + Slot.LastUse] = (controlWords[State.RestoreCount] as number) + 1;
      return slot;
    }
  }
  return -1;
}

/** Takes ownership of `fd`. The base checkpoint keeps slot 0; otherwise the least recently used slot is replaced. */
export function attachCheckpoint(checkpointId: number, fd: number): number {
  findSlot(getImageId(controlWords[State.CurrentSlot] as number));
  let slot = controlWords[getSlotIndex(0) + Slot.IsAttached] ? 1 : 0;
  const getLastUse = (otherSlot: number): number => controlWords[getSlotIndex(otherSlot) + Slot.LastUse] as number;
  // The current checkpoint and its image were used last, so they are never replaced.
  for (let otherSlot = 2; slot > 0 && otherSlot < SLOT_COUNT; otherSlot++)
    if (getLastUse(otherSlot) < getLastUse(slot)) slot = otherSlot;
  const viewAddress = getViewSegment(slot) * SEGMENT_BYTES;
  callKernelOrThrow("dup3", fd, Fd.FirstSlot + slot);
  callKernelOrThrow(
    "mmap",
    viewAddress,
    MAX_CHECKPOINT_PAGE_COUNT * PAGE_BYTES,
    Protection.Read,
    MAP_PRIVATE_FIXED,
    fd,
    0,
  );
  callKernelOrThrow("close", fd);
  const index = getSlotIndex(slot);
  controlWords[index + Slot.Id] = checkpointId;
  libc.memcpy(CONTROL_ADDRESS + (index + Slot.ImageId) * 4, viewAddress, 4);
  controlWords[index + Slot.IsAttached] = 1;
  // The plan still includes the pages that the previous checkpoint's runs wrote.
  controlWords[State.NextDiscardCount] = (controlWords[State.RestoreCount] as number) + DISCARD_DELAY_RESTORE_COUNT;
  // Other slots' plans may read from this slot's previous file.
  (controlWords[State.MappingEpoch] as number)++;
  return findSlot(checkpointId);
}

export function areTablesLoaded(slot: number): boolean {
  return controlWords[State.LoadedTables] === getCheckpointId(slot) + 1;
}

/** Copies a checkpoint's region table and page flags into the control block. */
export function loadTables(slot: number): void {
  if (areTablesLoaded(slot)) return;
  const viewAddress = getViewSegment(slot) * SEGMENT_BYTES;
  libc.memcpy(CONTROL_ADDRESS + Offset.Scratch, viewAddress, 12);
  const regionCount = controlWords[(Offset.Scratch >> 2) + 1] as number;
  const pageCount = controlWords[(Offset.Scratch >> 2) + 2] as number;
  libc.memcpy(CONTROL_ADDRESS + Offset.Regions, viewAddress + FileOffset.Regions, regionCount * REGION_BYTES);
  libc.memcpy(CONTROL_ADDRESS + Offset.PageFlags, viewAddress + FileOffset.PageFlags, pageCount);
  controlWords[State.RegionCount] = regionCount;
  controlWords[State.TablePageCount] = pageCount;
  controlWords[State.LoadedTables] = getCheckpointId(slot) + 1;
}

/** Writes the header from the control block, to the file that is mapped at `fileAddress`. */
export function storeTables(fileAddress: number, imageId: number, pageCount: number): void {
  const regionCount = controlWords[State.RegionCount] as number;
  controlWords[Offset.Scratch >> 2] = imageId;
  controlWords[(Offset.Scratch >> 2) + 1] = regionCount;
  controlWords[(Offset.Scratch >> 2) + 2] = pageCount;
  libc.memcpy(fileAddress, CONTROL_ADDRESS + Offset.Scratch, 12);
  libc.memcpy(fileAddress + FileOffset.Context, CONTROL_ADDRESS + Offset.ResumeContext, CONTEXT_BYTES);
  libc.memcpy(fileAddress + FileOffset.Regions, CONTROL_ADDRESS + Offset.Regions, regionCount * REGION_BYTES);
  libc.memcpy(fileAddress + FileOffset.PageFlags, CONTROL_ADDRESS + Offset.PageFlags, pageCount);
}
