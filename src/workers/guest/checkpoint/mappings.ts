/** The process's memory as the kernel reports it: mappings, sizes and page faults. */
import { getSyscallNumber } from "../sandbox/syscall-numbers.ts";
import {
  ARENA_BYTES,
  CONTROL_ADDRESS,
  controlBytes,
  controlNumbers,
  controlWords,
  Fd,
  libc,
  MAPS_TEXT_BYTES,
  MAX_REGION_COUNT,
  Offset,
  Protection,
  SEGMENT_BYTES,
  SLOT_COUNT,
} from "./native.ts";
import { PROCESSOR } from "./processor.ts";

/** A mapping is five consecutive entries of `controlNumbers`. */
export const Mapping = { Start: 0, End: 1, Protection: 2, FileOffset: 3, File: 4, Size: 5 } as const;
/** Values of `Mapping.File`. Any other identifies a file by its device and inode. */
export const ANONYMOUS = 0;
const KERNEL_PAGES = -1;
/** Added to the protection of a shared mapping. */
export const SHARED = 8;
export const ADDRESS_SPACE_END: number = PROCESSOR.addressSpaceEnd;

const ARENA_END = CONTROL_ADDRESS + ARENA_BYTES;
const PREAD = getSyscallNumber("pread64");
const GETRUSAGE = getSyscallNumber("getrusage");
const MAPS_TEXT_ADDRESS = CONTROL_ADDRESS + Offset.MapsText;
const SECOND_MAPS_TEXT_ADDRESS = CONTROL_ADDRESS + Offset.SecondMapsText;
const CURRENT_USAGE_ADDRESS = CONTROL_ADDRESS + Offset.CurrentUsage;
const CURRENT_STATM_ADDRESS = CONTROL_ADDRESS + Offset.CurrentStatm;
const [NEWLINE, SPACE, DASH, LEFT_BRACKET, LETTER_S, LETTER_V] = Array.from("\n -[sv", (text) => text.charCodeAt(0));

/** For each slot, the file that its view maps, as of the latest `parseMappings`. */
export const slotFileIds: Float64Array = new Float64Array(SLOT_COUNT);
let textBytes = 0;
let cursor = 0;

export function getMappingIndex(entryIndex: number): number {
  return (Offset.Mappings >> 3) + entryIndex * Mapping.Size;
}

/** Reads `/proc/self/maps` into the mapping table, and returns the number of mappings. */
export function readMappings(): number {
  textBytes = 0;
  for (let count = 1; count > 0; textBytes += count) {
    count = libc.syscall(PREAD, Fd.Maps, MAPS_TEXT_ADDRESS + textBytes, MAPS_TEXT_BYTES - textBytes, textBytes, 0, 0);
    if (count < 0 || textBytes === MAPS_TEXT_BYTES) throw new RangeError("/proc/self/maps cannot be read completely");
  }
  return parseMappings(Offset.MapsText, textBytes);
}

/** Whether the maps text still equals that of the latest `readMappings`. Allocates nothing. */
export function areMappingsUnchanged(): boolean {
  let offset = 0;
  for (;;) {
    const count = libc.syscall(PREAD, Fd.Maps, SECOND_MAPS_TEXT_ADDRESS, MAPS_TEXT_BYTES, offset, 0, 0);
    if (count <= 0) return count === 0 && offset === textBytes;
    if (libc.memcmp(SECOND_MAPS_TEXT_ADDRESS, MAPS_TEXT_ADDRESS + offset, count) !== 0) return false;
    offset += count;
  }
}

/** Fills the mapping table from maps text, without the arena. NUL bytes between lines are skipped. */
export function parseMappings(textOffset: number, byteCount: number): number {
  let mappingCount = 0;
  for (cursor = textOffset; cursor < textOffset + byteCount; cursor++) {
    if (controlBytes[cursor] === 0) continue;
    let start = parseInteger(16);
    let end = parseInteger(16);
    // The kernel merges the arena's ends with anonymous neighbors.
    if (start < CONTROL_ADDRESS && end > CONTROL_ADDRESS) end = CONTROL_ADDRESS;
    if (start < ARENA_END && end > ARENA_END) start = ARENA_END;
    const protection =
      (controlBytes[cursor] === DASH ? 0 : Protection.Read) |
      (controlBytes[cursor + 1] === DASH ? 0 : Protection.Write) |
      (controlBytes[cursor + 2] === DASH ? 0 : Protection.Execute) |
      (controlBytes[cursor + 3] === LETTER_S ? SHARED : 0);
    cursor += 5;
    const fileOffset = parseInteger(16);
    const device = parseInteger(16) * 4096 + parseInteger(16);
    let file = (parseInteger(10) % SEGMENT_BYTES) + (device % 2 ** 21) * SEGMENT_BYTES;
    while (controlBytes[cursor] === SPACE) cursor++;
    if (controlBytes[cursor] === LEFT_BRACKET && controlBytes[cursor + 1] === LETTER_V) file = KERNEL_PAGES;
    while (controlBytes[cursor] !== NEWLINE) cursor++;
    if (start >= CONTROL_ADDRESS && end <= ARENA_END) {
      const slot = (start - CONTROL_ADDRESS) / SEGMENT_BYTES - 1;
      if (slot === (slot | 0) && slot >= 0 && slot < SLOT_COUNT) slotFileIds[slot] = file;
    } else if (start < ADDRESS_SPACE_END) {
      if (mappingCount === 4 * MAX_REGION_COUNT) throw new RangeError(`The process has over ${mappingCount} mappings`);
      const index = getMappingIndex(mappingCount++);
      controlNumbers[index + Mapping.Start] = start;
      controlNumbers[index + Mapping.End] = end;
      controlNumbers[index + Mapping.Protection] = protection;
      controlNumbers[index + Mapping.FileOffset] = fileOffset;
      controlNumbers[index + Mapping.File] = file;
    }
  }
  return mappingCount;
}

/** Reads digits at the cursor, and skips the separator that follows them. */
function parseInteger(radix: number): number {
  for (let value = 0; ;) {
    const byte = controlBytes[cursor++] as number;
    if (byte >= 0x30 && byte <= 0x39) value = value * radix + (byte - 0x30);
    else if (byte >= 0x61 && byte <= 0x66) value = value * radix + (byte - 0x57);
    else return value;
  }
}

/** The number of page faults of all threads so far, modulo 2^32. */
export function getFaultCount(): number {
  libc.syscall(GETRUSAGE, 0, CURRENT_USAGE_ADDRESS, 0, 0, 0, 0);
  return getRecordedFaultCount(Offset.CurrentUsage);
}

/** The sum of `ru_minflt` and `ru_majflt` in a `struct rusage`. */
export function getRecordedFaultCount(usageOffset: number): number {
  return ((controlWords[(usageOffset + 64) >> 2] as number) + (controlWords[(usageOffset + 72) >> 2] as number)) | 0;
}

/** The indexes of the page counts in `/proc/self/statm`. */
export const StatmField = { Size: 0, Resident: 1, FileBacked: 2, Writable: 5 } as const;

export function readStatm(): void {
  if (libc.syscall(PREAD, Fd.Statm, CURRENT_STATM_ADDRESS, 128, 0, 0, 0) <= 0) {
    throw new RangeError("/proc/self/statm cannot be read");
  }
}

export function getStatmField(textOffset: number, field: number): number {
  cursor = textOffset;
  for (let skippedCount = 0; skippedCount < field; skippedCount++) parseInteger(10);
  return parseInteger(10);
}

/** The number of resident pages that are not file-backed. */
export function getAnonymousPageCount(): number {
  readStatm();
  return (
    getStatmField(Offset.CurrentStatm, StatmField.Resident) - getStatmField(Offset.CurrentStatm, StatmField.FileBacked)
  );
}

/** Reads statm, and compares its mapped and writable sizes with those of an earlier text. */
export function areMappedSizesEqual(textOffset: number): boolean {
  readStatm();
  return (
    getStatmField(Offset.CurrentStatm, StatmField.Size) === getStatmField(textOffset, StatmField.Size) &&
    getStatmField(Offset.CurrentStatm, StatmField.Writable) === getStatmField(textOffset, StatmField.Writable)
  );
}
