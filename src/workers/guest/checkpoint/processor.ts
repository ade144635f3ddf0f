/**
 * The processor-specific constants of checkpoints. System call numbers are in `sandbox/syscall-numbers.ts`.
 *
 * On arm64, pointer authentication needs nothing, since a fork keeps its server's keys and a checkpoint never leaves its
 * server's forks. Nor do branch targets and SVE: a chain jumps only to functions, at which no SVE register is live.
 */

const X86_64 = {
  addressSpaceEnd: 2 ** 47 - 4096,
  /** Whether instruction fetches see every write. Otherwise restored code is flushed from the instruction cache. */
  hasCoherentInstructionCache: true,
  /** Byte offsets in glibc's `ucontext_t`. A step has its stack and errno in parts that `setcontext` skips. */
  context: {
    Argument0: 0x68,
    Argument1: 0x70,
    Argument2: 0x88,
    Argument3: 0x98,
    Argument4: 0x28,
    Argument5: 0x30,
    Argument6: 0x1f0,
    ProgramCounter: 0xa8,
    StackPointer: 0xa0,
    SignalMask: 0x128,
    ReturnAddress: 0x1e8,
    Link: 0x180,
    StackTop: 0x1e8,
    Errno: 0x140,
  },
  /** Byte offsets in `struct stat`. */
  stat: { Mode: 24, LinkCount: 16, Size: 48 },
  /** The byte offset of `data` in `struct epoll_event`. */
  epollDataOffset: 4,
};

const AARCH64: typeof X86_64 = {
  addressSpaceEnd: 2 ** 48,
  hasCoherentInstructionCache: false,
  // The arguments are x0 to x6, the return address x30 and the link x19. A step has no record of floating-point registers.
  context: {
    Argument0: 0xb8,
    Argument1: 0xc0,
    Argument2: 0xc8,
    Argument3: 0xd0,
    Argument4: 0xd8,
    Argument5: 0xe0,
    Argument6: 0xe8,
    ProgramCounter: 0x1b8,
    StackPointer: 0x1b0,
    SignalMask: 0x28,
    ReturnAddress: 0x1a8,
    Link: 0x150,
    StackTop: 0xb0,
    Errno: 0x100,
  },
  stat: { Mode: 16, LinkCount: 20, Size: 48 },
  epollDataOffset: 8,
};

export const IS_X64: boolean = Deno.build.arch === "x86_64";
export const PROCESSOR: typeof X86_64 = IS_X64 ? X86_64 : AARCH64;
