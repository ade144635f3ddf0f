/** Machine code for arm64, for what a libc function does on x64. */
import { getSyscallNumber, type SyscallName } from "../sandbox/syscall-numbers.ts";
import { callKernelOrThrow, getFunctionAddress, libc, MAP_ANONYMOUS, PAGE_BYTES, Protection } from "./native.ts";

const MAP_PRIVATE = 2;
/** The addresses that a routine loads follow its instructions, at this byte offset. */
const LITERALS_OFFSET = 32;

/** Returns the address of a function that makes a system call with zero for each argument. */
export function createSyscallRoutine(name: SyscallName): number {
  return loadRoutine([
    0xd280_0000, // mov x0, #0
    0xd280_0001, // mov x1, #0
    0xd280_0002, // mov x2, #0
    0xd280_0003, // mov x3, #0
    0xd280_0008 | (getSyscallNumber(name) << 5), // mov x8, #number
    0xd400_0001, // svc #0
    0xd65f_03c0, // ret
  ]);
}

/** Returns the address to which a chain's step returns. glibc's own routine takes other registers from 2.41 on. */
export function createLinkRoutine(): number {
  const instructions = [
    0x5800_0110, // ldr x16, setcontext
    0xaa13_03e0, // mov x0, x19
    0xd61f_0200, // br x16
  ];
  return loadRoutine(instructions, [getFunctionAddress("setcontext")]);
}

/** Returns the address of a function that stores its return address at `recordAddress`, and continues at `target`. */
export function createCallerRecorder(recordAddress: number, target: number): number {
  const instructions = [
    0x5800_0110, // ldr x16, recordAddress
    0xf900_021e, // str x30, [x16]
    0x5800_0110, // ldr x16, target
    0xd61f_0200, // br x16
  ];
  return loadRoutine(instructions, [recordAddress, target]);
}

/** Returns the address of a function that continues at `target` if called from `caller`, and otherwise at `fallback`. */
export function createCallerFilter(caller: number, target: number, fallback: number): number {
  const instructions = [
    0x5800_0110, // ldr x16, caller
    0xeb1e_021f, // cmp x16, x30
    0x5800_0110, // ldr x16, target
    0x5800_0131, // ldr x17, fallback
    0x9a91_0210, // csel x16, x16, x17, eq
    0xd61f_0200, // br x16
  ];
  return loadRoutine(instructions, [caller, target, fallback]);
}

/** The kernel flushes the instruction cache when a page first becomes executable. */
function loadRoutine(instructions: number[], addresses: number[] = []): number {
  const bytes = new Uint8Array(LITERALS_OFFSET + addresses.length * 8);
  new Uint32Array(bytes.buffer).set(instructions);
  new BigUint64Array(bytes.buffer, LITERALS_OFFSET).set(addresses.map(BigInt));
  const { Read, Write, Execute } = Protection;
  const address = callKernelOrThrow("mmap", 0, PAGE_BYTES, Read | Write, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  libc.copyFromBuffer(address, bytes, bytes.length);
  callKernelOrThrow("mprotect", address, PAGE_BYTES, Read | Execute);
  return address;
}
