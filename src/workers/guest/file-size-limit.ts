/**
 * While disk space is low, has the kernel end the process at a write that would take a file beyond the headroom.
 * `RLIMIT_FSIZE` applies to each file separately, so it is measured again before each call that may open one.
 */
import { computeHeadroomBytes, LOW_HEADROOM_BYTES } from "../disk-reserve.ts";

type NativeFunction = (...args: (number | ArrayBufferView | null)[]) => number;

const { max } = Math;
const RLIMIT_FSIZE = 1;
/** Indexes of 32-bit words in a `struct statfs`. */
const Statfs = { BlockSize: 2, BlockCount: 4, AvailableBlockCount: 8 } as const;
const WORKING_DIRECTORY = Uint8Array.of(0x2e, 0);
const statfs = new Uint32Array(new ArrayBuffer(120));
/** Each is a `struct rlimit`. */
const inheritedLimit = new Uint32Array(new ArrayBuffer(16));
const loweredLimit = new Uint32Array(new ArrayBuffer(16));
let libc: Record<"statfs" | "prlimit", NativeFunction> | undefined;
let isEnabled = false;

/** For a main thread on Linux. It needs the FFI permission. */
export function installFileSizeLimit(): void {
  libc = Deno.dlopen("libc.so.6", {
    statfs: { parameters: ["buffer", "buffer"], result: "i32" },
    prlimit: { parameters: ["i32", "i32", "buffer", "buffer"], result: "i32" },
  }).symbols as unknown as NonNullable<typeof libc>;
  libc.prlimit(0, RLIMIT_FSIZE, null, inheritedLimit);
  loweredLimit.set(inheritedLimit);
}

export function setFileSizeLimitEnabled(shouldEnable: boolean): void {
  if (isEnabled && !shouldEnable) libc?.prlimit(0, RLIMIT_FSIZE, inheritedLimit, null);
  isEnabled = shouldEnable;
  if (isEnabled) refreshFileSizeLimit();
}

export function refreshFileSizeLimit(): void {
  if (!isEnabled || !libc || libc.statfs(WORKING_DIRECTORY, statfs) !== 0) return;
  const headroomBytes = computeHeadroomBytes(
    readByteCount(Statfs.BlockCount),
    readByteCount(Statfs.AvailableBlockCount),
  );
  loweredLimit[0] = max(0, headroomBytes);
  loweredLimit[1] = 0;
  libc.prlimit(0, RLIMIT_FSIZE, headroomBytes < LOW_HEADROOM_BYTES ? loweredLimit : inheritedLimit, null);
}

function readByteCount(blockCountIndex: number): number {
  const blockCount = (statfs[blockCountIndex] as number) + (statfs[blockCountIndex + 1] as number) * 2 ** 32;
  return blockCount * (statfs[Statfs.BlockSize] as number);
}
