/**
 * The libc functions behind checkpoints, and the control block: the only memory that a restore leaves unchanged.
 *
 * Much of this directory runs after a script may have modified the built-ins, so it uses only typed arrays, plain
 * loops and captured functions.
 */
import { getSyscallNumber, type SyscallName } from "../sandbox/syscall-numbers.ts";

export const PAGE_BYTES = 4096;
/** The address range of the control block, and of each view of a checkpoint file. */
export const SEGMENT_BYTES: number = 2 ** 32;
/** The number of checkpoint files that a process can have attached. */
export const SLOT_COUNT = 16;
export const STEP_BYTES = 512;
export const MAX_REGION_COUNT = 2048;
export const MAX_COPY_STEP_COUNT = 2048;
export const MAX_FINAL_STEP_COUNT = 1024;
export const MAX_IO_VECTOR_COUNT = 1024;
export const MAX_CHECKPOINT_PAGE_COUNT: number = 2 ** 18;
export const MAPS_TEXT_BYTES: number = 2 ** 19;
export const CONTEXT_BYTES = 1024;

export const Protection = { None: 0, Read: 1, Write: 2, Execute: 4 } as const;
export const MAP_SHARED_FIXED = 0x11;
/** `MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE` */
export const MAP_PRIVATE_FIXED = 0x4012;
export const MAP_ANONYMOUS = 0x20;
export const MADV_DONTNEED = 4;

/** Descriptor numbers are stored in checkpoints, so every fork uses the same ones. A run's start at `FirstFree`. */
export const Fd = {
  /** Up to `Pagemap`: the files that Landlock rules name. */
  FirstRuleFile: 26,
  Pagemap: 36,
  Maps: 37,
  Statm: 38,
  TaskDirectory: 39,
  FdDirectory: 40,
  Workspace: 41,
  /** Receives checkpoint files from the fork server. */
  FileSocket: 42,
  /** The file that a new checkpoint is written to. */
  Output: 43,
  /** Copies of stdin, stdout and stderr, which a script cannot close. */
  FirstStdioCopy: 44,
  /** Holds the contents of the planned pages contiguously. */
  PackedPages: 47,
  Io: 49,
  Status: 50,
  ClearRefs: 51,
  FirstSlot: 52,
  FirstFree: 52 + SLOT_COUNT,
} as const;

const WORD = "usize";
export const { symbols: libc } = Deno.dlopen("libc.so.6", {
  syscall: { parameters: [WORD, WORD, WORD, WORD, WORD, WORD, WORD], result: "i32" },
  wideSyscall: { name: "syscall", parameters: [WORD, WORD, WORD, WORD, WORD, WORD, WORD], result: "isize" },
  dlsym: { parameters: [WORD, "buffer"], result: WORD },
  getErrnoAddress: { name: "__errno_location", parameters: [], result: WORD },
  pthread_self: { parameters: [], result: WORD },
  memcpy: { parameters: [WORD, WORD, WORD], result: "void" },
  copyToBuffer: { name: "memcpy", parameters: ["buffer", WORD, WORD], result: "void" },
  copyFromBuffer: { name: "memcpy", parameters: [WORD, "buffer", WORD], result: "void" },
  writeBuffer: { name: "write", parameters: ["i32", "buffer", WORD], result: "i32" },
  memset: { parameters: [WORD, "i32", WORD], result: "void" },
  memcmp: { parameters: [WORD, WORD, WORD], result: "i32" },
  getcontext: { parameters: [WORD], result: "i32" },
  makecontext: { parameters: [WORD, WORD, "i32"], result: "void" },
  swapcontext: { parameters: [WORD, WORD], result: "i32" },
  signal: { parameters: ["i32", WORD], result: "void" },
  mallopt: { parameters: ["i32", "i32"], result: "i32" },
  malloc: { parameters: [WORD], result: WORD },
  free: { parameters: [WORD], result: "void" },
  alarm: { parameters: ["u32"], result: "u32" },
  usleep: { parameters: ["u32"], result: "i32" },
}) as unknown as { symbols: Record<NativeFunction, (...args: (number | Uint8Array)[]) => number> };

type NativeFunction =
  | `${"s" | "wideS"}yscall`
  | `${"get" | "make" | "swap"}context`
  | `${"copyTo" | "copyFrom" | "write"}Buffer`
  | ("dlsym" | "getErrnoAddress" | "pthread_self" | "memcpy" | "memcmp" | "signal" | "mallopt" | "malloc" | "free")
  | ("memset" | "usleep" | "alarm");

const toNumber = Number;
const NativeError = Error;
const { UnsafePointer, UnsafePointerView } = Deno;

export const ERRNO_ADDRESS: number = toNumber(libc.getErrnoAddress());

/** Returns -1 on failure. Arguments are integers or addresses. */
export function callKernel(name: SyscallName, a = 0, b = 0, c = 0, d = 0, e = 0, f = 0): number {
  return libc.syscall(getSyscallNumber(name), a, b, c, d, e, f);
}

/** Like `callKernel`, but throws on failure, and returns all 64 bits. */
export function callKernelOrThrow(name: SyscallName, a = 0, b = 0, c = 0, d = 0, e = 0, f = 0): number {
  const result = toNumber(libc.wideSyscall(getSyscallNumber(name), a, b, c, d, e, f));
  if (result !== -1) return result;
  libc.memcpy(CONTROL_ADDRESS + Offset.Scratch, ERRNO_ADDRESS, 4);
  throw new NativeError(`${name}(${a}, ${b}, ${c}) failed with errno ${controlWords[Offset.Scratch >> 2]}`);
}

export function getFunctionAddress(name: string): number {
  return toNumber(libc.dlsym(0, new TextEncoder().encode(`${name}\0`)));
}

/** Needs the FFI permission, which is revoked before the first checkpoint. */
export function createMemoryView(address: number, byteCount: number): ArrayBuffer {
  return UnsafePointerView.getArrayBuffer(UnsafePointer.create(BigInt(address)) as Deno.PointerObject, byteCount);
}

let reservedBytes = 0;
function reserve(byteCount: number): number {
  reservedBytes += byteCount;
  return (reservedBytes - byteCount) | 0;
}

/** The layout of the control block, in bytes. */
export const Offset = {
  State: reserve(256),
  Slots: reserve(SLOT_COUNT * 64),
  Scratch: reserve(256),
  /** Three samples of `struct rusage`. */
  CurrentUsage: reserve(160),
  UsageBeforeRestore: reserve(160),
  UsageAfterRestore: reserve(192),
  CurrentStatm: reserve(128),
  RestoredStatm: reserve(128),
  /** The delimiter that ends a run, which starts with the worker's marker. */
  Delimiter: reserve(248),
  PostedBytes: reserve(8),
  UsageMeter: reserve(PAGE_BYTES),
  TemplateContext: reserve(CONTEXT_BYTES),
  ReturnContext: reserve(CONTEXT_BYTES),
  ResumeContext: reserve(CONTEXT_BYTES),
  SignalActions: reserve(3072),
  /** The permission paths and the JSON that belong to one Workspace. */
  PermissionPaths: reserve(2 * PAGE_BYTES),
  Identity: reserve(32 * PAGE_BYTES),
  DirectoryEntries: reserve(4 * PAGE_BYTES),
  KernelResetChain: reserve(64 * STEP_BYTES),
  DryRunChain: reserve(4 * STEP_BYTES),
  ResumeChain: reserve(16 * STEP_BYTES),
  Regions: reserve(MAX_REGION_COUNT * 64),
  PageFlags: reserve(MAX_CHECKPOINT_PAGE_COUNT),
  Pagemap: reserve(MAX_CHECKPOINT_PAGE_COUNT * 8),
  EarlierPagemap: reserve(MAX_CHECKPOINT_PAGE_COUNT * 8),
  MapsText: reserve(MAPS_TEXT_BYTES),
  SecondMapsText: reserve(MAPS_TEXT_BYTES),
  Mappings: reserve(4 * MAX_REGION_COUNT * 40),
  TrackedRegions: reserve(MAX_REGION_COUNT * 32),
  ScanChain: reserve(MAX_REGION_COUNT * STEP_BYTES),
  VerificationChain: reserve((MAX_REGION_COUNT + 256) * STEP_BYTES),
  PackChains: reserve(SLOT_COUNT * 2 * STEP_BYTES),
  IoVectors: reserve(SLOT_COUNT * MAX_IO_VECTOR_COUNT * 16),
  RemapChain: reserve(4 * MAX_REGION_COUNT * STEP_BYTES),
  FinalChains: reserve(SLOT_COUNT * MAX_FINAL_STEP_COUNT * STEP_BYTES),
  CopyChains: reserve(SLOT_COUNT * MAX_COPY_STEP_COUNT * STEP_BYTES),
} as const;

/** The arena is the control segment, a segment for each slot, and one for the output file. */
export const ARENA_BYTES: number = (SLOT_COUNT + 2) * SEGMENT_BYTES;
export const CONTROL_ADDRESS: number = reserveArena();
/** Truncation makes V8 store a small integer. Arithmetic on any other number allocates in unoptimized code. */
export const CONTROL_SEGMENT: number = (CONTROL_ADDRESS / SEGMENT_BYTES) | 0;
export const OUTPUT_SEGMENT: number = CONTROL_SEGMENT + 1 + SLOT_COUNT;
/** Holds the channel's unread bytes during a restore. V8 would count it as heap, so it is in no ArrayBuffer. */
export const STASH_ADDRESS: number = CONTROL_ADDRESS + 2 ** 26;
export const STASH_BYTES: number = 2 ** 30;

function reserveArena(): number {
  const flags = (MAP_PRIVATE_FIXED | MAP_ANONYMOUS) & ~0x10;
  const start = callKernelOrThrow("mmap", 0, ARENA_BYTES + SEGMENT_BYTES, Protection.None, flags, -1, 0);
  const address = Math.ceil(start / SEGMENT_BYTES) * SEGMENT_BYTES;
  callKernelOrThrow("mprotect", address, 2 ** 26 + 2 ** 30, Protection.Read | Protection.Write);
  return address;
}

const control = createMemoryView(CONTROL_ADDRESS, reservedBytes);
export const controlBytes: Uint8Array = new Uint8Array(control);
export const controlWords: Int32Array = new Int32Array(control);
export const controlNumbers: Float64Array = new Float64Array(control);

/** Indexes into `controlWords` of the integers that outlive a restore. */
export const State = {
  CurrentSlot: 0,
  /** The ID of the checkpoint whose tables are in the control block, plus one. */
  LoadedTables: 1,
  RegionCount: 2,
  /** Counts changes to the mappings. A copy chain is valid only in the epoch in which it was planned. */
  MappingEpoch: 3,
  ExpectedFaultCount: 4,
  /** The length of the remap chain, if the latest restore was planned, and 0 if it reused a plan. */
  RemapStepCount: 5,
  RetryCount: 6,
  RestoreCount: 7,
  NextDiscardCount: 8,
  PlannedPageCount: 9,
  MaxPlannedPageCount: 10,
  IsResuming: 11,
  IsFork: 12,
  IsVerifying: 13,
  HasCloseRange: 14,
  ProcessId: 15,
  IdentityBytes: 16,
  StashedBytes: 17,
  ClaimedSequence: 18,
  /** The job for which a checkpoint was already chosen, before and after its imports were known. */
  SelectedSequence: 19,
  ReselectedSequence: 20,
  KernelResetStepCount: 21,
  IsAlarmSet: 22,
  /** The last word that a read of packed pages writes, and the value that shows it to be complete. */
  PackCanary: 23,
  ExpectedPackCanary: 24,
  IsDryRun: 25,
  IsWorkspaceLocal: 26,
  ReuseScore: 27,
  TablePageCount: 28,
  /** The ID of the checkpoint whose regions the scan chain reads, plus one. */
  ScannedId: 29,
  HasFinishedRun: 30,
  /** The size of the latest plan, where `PlannedPageCount` is that of the largest. */
  LatestPageCount: 31,
  /** The restore counts until which a spike of dirty pages counts as recurring, and until which such pages are kept. */
  SpikeRecurrenceEnd: 32,
  SpikeRetentionEnd: 33,
  SpikePageCount: 34,
} as const;

export function writeAddress(offset: number, address: number): void {
  controlWords[offset >> 2] = address;
  controlWords[(offset >> 2) + 1] = address < 0 ? -1 : address / SEGMENT_BYTES;
}

export function readAddress(offset: number): number {
  return ((controlWords[offset >> 2] as number) >>> 0) + (controlWords[(offset >> 2) + 1] as number) * SEGMENT_BYTES;
}

/** Ends the process with no further JavaScript, since its memory may be inconsistent. */
export function exitImmediately(exitCode: number): never {
  for (;;) callKernel("exit_group", exitCode);
}
