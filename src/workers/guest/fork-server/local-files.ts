/** Tells which file calls are cheap: those on a small regular file of a local disk. */
import { LOCAL_FILE_SYSTEMS } from "../../wire.ts";
import { CONTROL_ADDRESS, callKernel, controlWords, Fd, libc, Offset, State } from "../checkpoint/native.ts";
import { PROCESSOR } from "../checkpoint/processor.ts";
import { core } from "../runtime.ts";
import { AT_FDCWD } from "../sandbox/libc.ts";

export const MAX_SMALL_FILE_BYTES: number = 2 ** 18;
const NO_FILE = -1;
/** A large file, or one whose opening could block, such as a FIFO. */
export const OTHER_FILE = -2;
const MAX_PATH_CHARACTERS = 1024;
const FILE_TYPE_MASK = 0o170000;
const REGULAR_FILE = 0o100000;
const PATH_ADDRESS = CONTROL_ADDRESS + Offset.DirectoryEntries;
const STAT_INDEX = Offset.Scratch >> 2;
const MODE_INDEX = (Offset.Scratch + PROCESSOR.stat.Mode) >> 2;
const SIZE_INDEX = (Offset.Scratch + PROCESSOR.stat.Size) >> 2;
const UNSIGNED_AT_FDCWD = AT_FDCWD >>> 0;

/** In a new fork, once it has opened its Workspace. */
export function detectLocalFileSystem(): void {
  const isKnown = callKernel("fstatfs", Fd.Workspace, CONTROL_ADDRESS + Offset.Scratch) === 0;
  const isLocal = isKnown && LOCAL_FILE_SYSTEMS.includes((controlWords[STAT_INDEX] as number) >>> 0);
  controlWords[State.IsWorkspaceLocal] = isLocal ? 1 : 0;
}

export function isWorkspaceLocal(): boolean {
  return controlWords[State.IsWorkspaceLocal] === 1;
}

/** Returns the size in bytes, or else `NO_FILE` or `OTHER_FILE`, which are negative. */
export function getSmallFileSize(path: string): number {
  if (path.length > MAX_PATH_CHARACTERS) return OTHER_FILE;
  const bytes = core.encode(`${path}\0`);
  libc.copyFromBuffer(PATH_ADDRESS, bytes, core.byteLength(path) + 1);
  if (callKernel("newfstatat", UNSIGNED_AT_FDCWD, PATH_ADDRESS, CONTROL_ADDRESS + Offset.Scratch) < 0) return NO_FILE;
  const isRegular = ((controlWords[MODE_INDEX] as number) & FILE_TYPE_MASK) === REGULAR_FILE;
  const byteCount = (controlWords[SIZE_INDEX] as number) >>> 0;
  return isRegular && controlWords[SIZE_INDEX + 1] === 0 && byteCount <= MAX_SMALL_FILE_BYTES ? byteCount : OTHER_FILE;
}
