/**
 * Observes whether evaluating code could have another result in another run. A trial process ends at its first
 * access to anything outside its own memory, before that has any effect.
 *
 * | Input                                                       | Observed by                                  |
 * | ----------------------------------------------------------- | -------------------------------------------- |
 * | Files, output, threads, `crypto`, and every other system call | A seccomp filter that kills the process      |
 * | Clocks, which need no system call                           | Deno's table of imported libc functions      |
 * | `Math.random` and SQLite's `random()`                       | The state of their generators                |
 * | Arguments, process ID, permissions and tools                | Accessors                                    |
 * | The bindings of `node:process`, such as `pid`               | The builder, to which the import is a read   |
 * | Stdin and the temporary directory                           | The functions that provide them              |
 *
 * A read of an environment variable does not end a trial. It is recorded, and runs that set it use another checkpoint.
 */
import { getBuiltinModule } from "../builtins.ts";
import { interceptMethod, redefineProperty } from "../intercept.ts";
import { observeRunInputs } from "../run-identity.ts";
import { core, nodeProcess } from "../runtime.ts";
import type { Libc } from "../sandbox/libc.ts";
import { installFilter, type Rule } from "../sandbox/seccomp.ts";
import { createCallerFilter, createCallerRecorder } from "./arm64-code.ts";
import {
  CONTROL_ADDRESS,
  exitImmediately,
  Fd,
  getFunctionAddress,
  libc,
  Offset,
  readAddress,
  writeAddress,
} from "./native.ts";
import {
  type AddressRange,
  findBytes,
  type NativeState,
  SQLITE_SECRET_BYTES,
  V8_GENERATOR_BYTES,
} from "./native-state.ts";
import { IS_X64 } from "./processor.ts";

const FUTEX_WAKE = 1;
const FUTEX_COMMAND_MASK = 0x7f;
const TCGETS = 0x5401;
const SAVED_STATE_ADDRESS = CONTROL_ADDRESS + Offset.DirectoryEntries;
/** The secret is followed by the count of unused output bytes. */
const SQLITE_STATE_BYTES = SQLITE_SECRET_BYTES + 1;
const GARBAGE_ARRAY_LENGTH = 2 ** 15;
const { random } = Math;

export class PurityObserver {
  readonly #state: NativeState;
  readonly #clockSlots: number[];
  readonly #exitAddress = getFunctionAddress("_exit");
  readonly #clockAddress = getFunctionAddress("clock_gettime");
  #referenceRandom: (() => number) | undefined;
  #contextCount = 0;

  /** `dataSegment` holds Deno's global offset table, with every function bound. */
  constructor(dataSegment: AddressRange, state: NativeState) {
    this.#state = state;
    const findSlots = (name: string): number[] =>
      findBytes(dataSegment, new Uint8Array(BigUint64Array.of(BigInt(getFunctionAddress(name))).buffer));
    // Rust reads clocks through the first entry for `clock_gettime`. V8 uses the second for its own statistics, and
    // the other two functions for `Date`. On arm64 there is only the first, which both use.
    const [rustSlot, v8Slot] = findSlots("clock_gettime");
    const wallClockSlots = ["gettimeofday", "time"].map(findSlots);
    if ((IS_X64 ? v8Slot : rustSlot) === undefined || wallClockSlots.some((slots) => slots.length === 0)) {
      throw new Error("Deno's imports of the clock functions were not found");
    }
    this.#clockSlots = [rustSlot as number, ...wallClockSlots.flat()];
  }

  /** `allowedFds` may be read and written. No script can reach them. */
  start(syscalls: Libc, allowedFds: number[], allowsClocks: boolean): void {
    const endTrial = (): never => exitImmediately(0);
    observeRunInputs(endTrial);
    const trap = new Proxy([], new Proxy({}, { get: endTrial }));
    redefineProperty(nodeProcess, "argv", { value: trap });
    for (const name of ["query", "request", "revoke"].flatMap((method) => [method, `${method}Sync`])) {
      interceptMethod(Object.getPrototypeOf(Deno.permissions), name, endTrial);
    }
    const clockTrap = IS_X64 ? this.#exitAddress : this.#createSharedClockTrap();
    this.#startRandomObservation();
    const rules: Rule[] = [
      ...([
        "brk",
        "madvise",
        "mmap",
        "mprotect",
        "mremap",
        "munmap",
        "rt_sigprocmask",
        "exit_group",
        "getpid",
        "gettid",
      ] as const),
      { name: "futex", args: [{ index: 1, value: FUTEX_WAKE, mask: FUTEX_COMMAND_MASK }] },
      // `isatty` makes these calls, and no worker has a terminal.
      ...(["fstat", "getsockname", "getsockopt"] as const).flatMap((name) =>
        [0, 1, 2].map((fd): Rule => ({ name, args: [{ index: 0, value: fd }] })),
      ),
      { name: "ioctl", args: [{ index: 1, value: TCGETS }] },
      ...[Fd.FirstStdioCopy + 1, ...allowedFds].flatMap((fd): Rule[] => [
        { name: "read", args: [{ index: 0, value: fd }] },
        { name: "write", args: [{ index: 0, value: fd }] },
      ]),
    ];
    installFilter(syscalls, rules, "kill-process");
    if (allowsClocks) return;
    for (const [index, slot] of this.#clockSlots.entries())
      writeSlot(slot, index === 0 ? clockTrap : this.#exitAddress);
  }

  /** Whether the code so far has left work pending outside the microtask queue. */
  hasPendingWork(): boolean {
    return !!core.immediateQueue.head || core.eventLoopHasMoreWork();
  }

  /** Whether the code so far has drawn no random number, and left no work pending. */
  isStillPure(): boolean {
    if (this.hasPendingWork()) return false;
    // A new context would have a `Math.random` of its own.
    if (getContextCount() !== this.#contextCount || random() !== this.#referenceRandom?.()) return false;
    return libc.memcmp(SAVED_STATE_ADDRESS, this.#state.sqliteSecretAddress, SQLITE_STATE_BYTES) === 0;
  }

  /** Returns a `clock_gettime` that ends the trial, unless its caller is the function by which V8 times a collection. */
  #createSharedClockTrap(): number {
    const slot = this.#clockSlots[0] as number;
    writeSlot(slot, createCallerRecorder(SAVED_STATE_ADDRESS, this.#clockAddress));
    const findCaller = (action: () => unknown): number => {
      writeAddress(Offset.DirectoryEntries, 0);
      while (readAddress(Offset.DirectoryEntries) === 0) action();
      return readAddress(Offset.DirectoryEntries);
    };
    const garbage: unknown[] = [undefined];
    const v8Caller = findCaller(() => garbage.fill(new Array(GARBAGE_ARRAY_LENGTH)));
    if (v8Caller === findCaller(() => performance.now())) throw new Error("V8 and Rust read the clock in one function");
    writeSlot(slot, this.#clockAddress);
    return createCallerFilter(v8Caller, this.#clockAddress, this.#exitAddress);
  }

  /**
   * Seeds this context's `Math.random` and a second context's identically. Their sequences are equal until other code
   * calls it.
   */
  #startRandomObservation(): void {
    const { v8GeneratorAddress, sqliteSecretAddress } = this.#state;
    const referenceRandom: () => number = (
      getBuiltinModule("node:vm") as unknown as typeof import("node:vm")
    ).runInNewContext("Math.random");
    libc.memcpy(SAVED_STATE_ADDRESS, v8GeneratorAddress, V8_GENERATOR_BYTES);
    for (const draw of [random, referenceRandom]) {
      libc.memcpy(v8GeneratorAddress, SAVED_STATE_ADDRESS, V8_GENERATOR_BYTES);
      draw();
    }
    libc.memcpy(SAVED_STATE_ADDRESS, sqliteSecretAddress, SQLITE_STATE_BYTES);
    this.#referenceRandom = referenceRandom;
    this.#contextCount = getContextCount();
  }
}

function writeSlot(slot: number, functionAddress: number): void {
  writeAddress(Offset.Scratch, functionAddress);
  libc.memcpy(slot, CONTROL_ADDRESS + Offset.Scratch, 8);
}

function getContextCount(): number {
  return (getBuiltinModule("node:v8") as unknown as typeof import("node:v8")).getHeapStatistics()
    .number_of_native_contexts;
}
