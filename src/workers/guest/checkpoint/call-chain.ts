/**
 * A call chain is a list of libc calls that runs without JavaScript and without the main stack, so it can replace all
 * memory outside the control block. Each step is a `ucontext_t`, linked to the next as `makecontext` links them.
 */
import { getSyscallNumber, type SyscallName } from "../sandbox/syscall-numbers.ts";
import { createLinkRoutine } from "./arm64-code.ts";
import {
  CONTROL_ADDRESS,
  CONTROL_SEGMENT,
  controlWords,
  ERRNO_ADDRESS,
  getFunctionAddress,
  libc,
  MADV_DONTNEED,
  Offset,
  readAddress,
  STEP_BYTES,
  writeAddress,
} from "./native.ts";
import { IS_X64, PROCESSOR } from "./processor.ts";

const Field = PROCESSOR.context;
/** Byte offsets of `uc_stack` in a `ucontext_t`, and of the fields that only x64 has. */
const StackField = { Base: 0x10, Size: 0x20 } as const;
const X64Field = { Rbx: 0x80, FloatState: 0xe0, Mxcsr: 0x1c0 } as const;

export const SYSCALL_ADDRESS: number = getFunctionAddress("syscall");
const MEMCPY_ADDRESS = getFunctionAddress("memcpy");
const MEMSET_ADDRESS = getFunctionAddress("memset");
const RETURN_CONTEXT_ADDRESS = CONTROL_ADDRESS + Offset.ReturnContext;

// On x64 the template supplies the floating-point state, and the address of glibc's routine that follows a link.
libc.getcontext(CONTROL_ADDRESS + Offset.TemplateContext);
writeAddress(Offset.TemplateContext + StackField.Base, CONTROL_ADDRESS + Offset.Scratch);
writeAddress(Offset.TemplateContext + StackField.Size, 256);
libc.makecontext(CONTROL_ADDRESS + Offset.TemplateContext, SYSCALL_ADDRESS, 0);
const LINK_ROUTINE_ADDRESS = IS_X64
  ? readAddress(readAddress(Offset.TemplateContext + Field.StackPointer) - CONTROL_ADDRESS)
  : createLinkRoutine();
const FLOAT_STATE_OFFSET = readAddress(Offset.TemplateContext + X64Field.FloatState) - CONTROL_ADDRESS;
const MXCSR = controlWords[(Offset.TemplateContext + X64Field.Mxcsr) >> 2] as number;

/** The 32-bit halves of the addresses that `addPageCopy` stores. Unlike a whole address, each needs no allocation. */
const ADDRESS_HALVES = Int32Array.from(
  [
    LINK_ROUTINE_ADDRESS,
    MEMCPY_ADDRESS,
    MEMSET_ADDRESS,
    ...["madvise", "memcmp", "__clear_cache"].map(getFunctionAddress),
  ].flatMap((value) => [value, value / 2 ** 32]),
);
const HalfIndex = { Link: 0, Memcpy: 2, Memset: 4, Madvise: 6, Memcmp: 8, ClearCache: 10 } as const;

export class CallChain {
  readonly offset: number;
  readonly address: number;
  readonly #capacity: number;
  stepCount = 0;

  /** `offset` is the chain's byte offset in the control block, and `capacity` its maximum step count. */
  constructor(offset: number, capacity: number) {
    this.offset = offset;
    this.address = CONTROL_ADDRESS + offset;
    this.#capacity = capacity;
  }

  hasCapacityFor(stepCount: number): boolean {
    return this.stepCount + stepCount <= this.#capacity;
  }

  addSyscall(name: SyscallName, a = 0, b = 0, c = 0, d = 0, e = 0, f = 0): void {
    const step = this.#addCall(SYSCALL_ADDRESS, getSyscallNumber(name), a, b);
    writeAddress(step + Field.Argument3, c);
    writeAddress(step + Field.Argument4, d);
    writeAddress(step + Field.Argument5, e);
    writeAddress(step + Field.Argument6, f);
  }

  addCopy(destination: number, source: number, byteCount: number): void {
    this.#addCall(MEMCPY_ADDRESS, destination, source, byteCount);
  }

  /** Takes each address as its segment (the upper 32 bits) and a page index from there. Allocates nothing. */
  addPageCopy(toSegment: number, toPage: number, fromSegment: number, fromPage: number, pageCount: number): void {
    const step = this.#addPageCall(HalfIndex.Memcpy, toSegment, toPage, pageCount << 12);
    writeHalves(step + Field.Argument1, fromPage << 12, fromSegment + (fromPage >> 20));
  }

  /** Sets the pages to zero. */
  addPageFill(segment: number, page: number, pageCount: number): void {
    writeHalves(this.#addPageCall(HalfIndex.Memset, segment, page, pageCount << 12) + Field.Argument1, 0, 0);
  }

  /** Frees dirty pages, and maps their file's in again by reading them, so that a later read causes no page fault. */
  addPageDiscard(segment: number, page: number, pageCount: number): void {
    writeHalves(
      this.#addPageCall(HalfIndex.Madvise, segment, page, MADV_DONTNEED) + Field.Argument1,
      pageCount << 12,
      0,
    );
    const step = this.#addPageCall(HalfIndex.Memcmp, segment, page, pageCount << 12);
    writeHalves(step + Field.Argument1, page << 12, segment + (page >> 20));
  }

  /** Makes instruction fetches see what earlier steps wrote to the pages. Allocates nothing. */
  addCacheFlush(segment: number, page: number, pageCount: number): void {
    const step = this.#addPageCall(HalfIndex.ClearCache, segment, page, 0);
    const endPage = page + pageCount;
    writeHalves(step + Field.Argument1, endPage << 12, segment + (endPage >> 20));
  }

  /** Sets the bytes to zero. */
  addFill(address: number, byteCount: number): void {
    this.#addCall(MEMSET_ADDRESS, address, 0, byteCount);
  }

  addErrnoReset(): void {
    this.addFill(ERRNO_ADDRESS, 4);
  }

  /** A chain ignores return values, so this records errno for `findErrno`. */
  addErrnoCheck(): void {
    this.addCopy(this.address + this.stepCount * STEP_BYTES + Field.Errno, ERRNO_ADDRESS, 4);
  }

  /** The first errno that the checks among `stepCount` steps recorded, or 0. */
  findErrno(stepCount: number): number {
    for (let index = 0; index < stepCount; index++) {
      const errno = controlWords[(this.offset + index * STEP_BYTES + Field.Errno) >> 2] as number;
      if (errno !== 0) return errno;
    }
    return 0;
  }

  /** Makes the last step continue at a context or chain in the control block. */
  linkTo(offset: number): void {
    writeHalves(this.offset + (this.stepCount - 1) * STEP_BYTES + Field.Link, offset, CONTROL_SEGMENT);
  }

  /** Returns if the chain is linked to `Offset.ReturnContext`. */
  run(): void {
    libc.swapcontext(RETURN_CONTEXT_ADDRESS, this.address);
  }

  #addPageCall(halfIndex: number, segment: number, page: number, argument2: number): number {
    const step = this.#addStep();
    writeHalves(
      step + Field.ProgramCounter,
      ADDRESS_HALVES[halfIndex] as number,
      ADDRESS_HALVES[halfIndex + 1] as number,
    );
    writeHalves(step + Field.Argument0, page << 12, segment + (page >> 20));
    writeHalves(step + Field.Argument2, argument2, 0);
    return step;
  }

  #addCall(functionAddress: number, argument0: number, argument1: number, argument2: number): number {
    const step = this.#addStep();
    writeAddress(step + Field.ProgramCounter, functionAddress);
    writeAddress(step + Field.Argument0, argument0);
    writeAddress(step + Field.Argument1, argument1);
    writeAddress(step + Field.Argument2, argument2);
    return step;
  }

  #addStep(): number {
    if (this.stepCount === this.#capacity) throw new RangeError(`A call chain exceeds ${this.#capacity} steps`);
    const step = this.offset + this.stepCount++ * STEP_BYTES;
    const segment = CONTROL_SEGMENT;
    writeHalves(step + Field.StackPointer, step + Field.StackTop, segment);
    writeHalves(
      step + Field.ReturnAddress,
      ADDRESS_HALVES[HalfIndex.Link] as number,
      ADDRESS_HALVES[HalfIndex.Link + 1] as number,
    );
    writeHalves(step + Field.Link, step + STEP_BYTES, segment);
    // A signal handler would find neither a stack nor consistent memory.
    writeHalves(step + Field.SignalMask, -1, -1);
    if (IS_X64) {
      writeHalves(step + X64Field.Rbx, step + Field.Link, segment);
      writeHalves(step + X64Field.FloatState, FLOAT_STATE_OFFSET | 0, segment);
      controlWords[(step + X64Field.Mxcsr) >> 2] = MXCSR;
    }
    controlWords[(step + Field.Errno) >> 2] = 0;
    return step;
  }
}

export function writeHalves(offset: number, low: number, high: number): void {
  controlWords[offset >> 2] = low;
  controlWords[(offset >> 2) + 1] = high;
}
