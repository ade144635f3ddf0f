import { getSyscallNumber, type SyscallName } from "./syscall-numbers.ts";

/** A string is passed as a pointer to a C string, and a view as a pointer to its first byte. */
export type SyscallArgument = number | bigint | string | ArrayBufferView;

export const AT_FDCWD = -100;
export const O_WRONLY = 1;
export const O_CLOEXEC = 0o2000000;
export const O_PATH = 0o10000000;
export const PR_SET_NO_NEW_PRIVS = 38;
const { dlopen, UnsafePointerView } = Deno;
const encoder = new TextEncoder();
/** Keeps buffers from being garbage collected while the kernel has their addresses. */
const pinnedBuffers: ArrayBufferView[] = [];
let getBufferAddress: (buffer: ArrayBuffer) => bigint;

/** Makes Linux system calls through FFI. */
export class Libc {
  readonly #library = dlopen("libc.so.6", {
    syscall: { parameters: ["i64", "u64", "u64", "u64", "u64", "u64", "u64"], result: "i64" },
    __errno_location: { parameters: [], result: "pointer" },
    __xpg_strerror_r: { parameters: ["i32", "buffer", "usize"], result: "i32" },
    memset: { parameters: ["buffer", "i32", "usize"], result: "u64" },
    fork: { parameters: [], result: "i32" },
    getpid: { parameters: [], result: "i32" },
    pause: { parameters: [], result: "i32", nonblocking: true },
  });
  /** Functions that must go through glibc's wrapper, or run on another thread. */
  readonly functions: { fork(): number; getpid(): number; pause(): Promise<number> } = this.#library.symbols;
  readonly #errno = new Int32Array(
    UnsafePointerView.getArrayBuffer(this.#library.symbols.__errno_location() as Deno.PointerObject, 4),
  );
  /** The errno of the last call that failed. */
  lastErrno = 0;

  constructor() {
    // `memset` returns its first argument. Unlike `UnsafePointer`, it works after the FFI permission is revoked.
    getBufferAddress = (buffer) => this.#library.symbols.memset(buffer, 0, 0n);
  }

  /** Returns -1 on failure, and sets `lastErrno`. */
  call(name: SyscallName, ...args: SyscallArgument[]): number {
    const [a = 0n, b = 0n, c = 0n, d = 0n, e = 0n, f = 0n] = args.map(toWord);
    const result = this.#library.symbols.syscall(BigInt(getSyscallNumber(name)), a, b, c, d, e, f);
    if (result === -1n) this.lastErrno = this.#errno[0] as number;
    pinnedBuffers.length = 0;
    return Number(result);
  }

  callOrThrow(name: SyscallName, ...args: SyscallArgument[]): number {
    const result = this.call(name, ...args);
    if (result >= 0) return result;
    const paths = args.filter((argument) => typeof argument === "string").map((path) => JSON.stringify(path));
    throw new Error(`${name}(${paths.join(", ")}) failed: ${this.describeLastError()}`);
  }

  describeLastError(): string {
    const bytes = new Uint8Array(256);
    this.#library.symbols.__xpg_strerror_r(this.lastErrno, bytes, 256n);
    const message = new TextDecoder().decode(bytes.subarray(0, bytes.indexOf(0)));
    return `${message} (errno ${this.lastErrno})`;
  }

  /** Returns a file descriptor, or -1. */
  open(path: string, flags: number): number {
    return this.call("openat", AT_FDCWD, path, flags);
  }

  /** Unloads the library. */
  close(): void {
    this.#library.close();
  }
}

/** Returns a null-terminated `char *[]` that is valid until the end of the next call. */
export function createCStringArray(strings: string[]): BigUint64Array {
  return new BigUint64Array([...strings.map(toWord), 0n]);
}

/** Converts `value` to a 64-bit register value. An address is valid until the end of the next call. */
export function toWord(value: SyscallArgument): bigint {
  if (typeof value === "number" || typeof value === "bigint") return BigInt.asUintN(64, BigInt(value));
  const view = typeof value === "string" ? encoder.encode(`${value}\0`) : value;
  pinnedBuffers.push(view);
  // Reading `buffer` moves a small typed array off V8's heap, where the garbage collector could relocate it.
  return getBufferAddress(view.buffer as ArrayBuffer) + BigInt(view.byteOffset);
}
