/** Brings a Deno process into a state from which it can be forked and saved. */

import { ADDRESS_SPACE_END } from "../checkpoint/mappings.ts";
import {
  createMemoryView,
  MAP_ANONYMOUS,
  MAP_PRIVATE_FIXED,
  libc as native,
  Protection,
} from "../checkpoint/native.ts";
import { type AddressRange, findGenerator, V8_GENERATOR_BYTES } from "../checkpoint/native-state.ts";
import { interceptMethod } from "../intercept.ts";
import { apply, core, loadBuiltin } from "../runtime.ts";
import type { Libc } from "../sandbox/libc.ts";
import { listProcEntries, readProcFile } from "../sandbox/proc.ts";
import { installFilter } from "../sandbox/seccomp.ts";

const THREAD_PARK_TIMEOUT_MS = 5000;
const MADV_DONTFORK = 10;
const MADV_DOFORK = 11;
const MAIN_STACK_BYTES = 8 * 2 ** 20;
const MALLOC_OPTIONS = { M_TRIM_THRESHOLD: [-1, 2 ** 30], M_TOP_PAD: [-2, 2 ** 22], M_MMAP_THRESHOLD: [-3, 2 ** 21] };
const INSPECTOR_TIMER_MS = 500;
const TIMER_TOLERANCE_MS = 200;
/** The timer wheel reaches 2^36 ms ahead. */
const POSTPONED_TICK_HIGH_WORD = 2 ** 3;
const CLOCK_MONOTONIC = 1;
const LARGE_ARRAY_LENGTH = 2 ** 15;

const { setImmediate } = loadBuiltin("timers") as unknown as typeof globalThis;

/** The main thread's `malloc` heap, as far as it reaches now. */
export function findNativeHeap(libc: Libc): AddressRange {
  return findMapping(libc, /^(\w+)-(\w+) .*\[heap\]$/m);
}

/** Deno's writable data, from its first page to the end of the zeroed pages that follow. */
export function findProgramVariables(libc: Libc): AddressRange {
  const range = findMapping(
    libc,
    /^(\w+)-\w+ rw-p .*\/deno\n(?:.*\/deno\n|\S+ r--p 0+ 00:00 .*\n)*\w+-(\w+) rw-p 0+ 00:00 /m,
  );
  // On arm64 the segments are aligned to 64 KiB. The gaps between them are mapped, so that the whole range is readable.
  for (const [, previousEnd, nextStart] of readProcFile(libc, "maps").matchAll(/-(\w+) rw-p .*\/deno\n(?=(\w+))/g)) {
    const [start, end] = [Number(`0x${previousEnd}`), Number(`0x${nextStart}`)];
    if (start === end || start < range.start || end > range.end) continue;
    libc.callOrThrow("mmap", start, end - start, Protection.Read, MAP_PRIVATE_FIXED | MAP_ANONYMOUS, -1, 0);
  }
  return range;
}

function findMapping(libc: Libc, pattern: RegExp): AddressRange {
  const match = pattern.exec(readProcFile(libc, "maps"));
  if (!match) throw new Error(`/proc/self/maps has no line that matches ${pattern}`);
  return { start: Number(`0x${match[1]}`), end: Number(`0x${match[2]}`) };
}

/**
 * V8 maps each heap page at a random address, so each has a mapping and page tables of its own, which every fork and
 * every plan pays for. A generator whose state is zero draws only zeros, and the kernel then places pages side by side.
 */
export function disableAddressHints(libc: Libc): void {
  // An object of this size gets a mapping of its own, and V8 takes a step for each byte of the address.
  const arrays: unknown[] = [];
  const address = findGenerator(findProgramVariables(libc), () => arrays.push(new Array(LARGE_ARRAY_LENGTH)), 8);
  new Uint8Array(createMemoryView(address, V8_GENERATOR_BYTES)).fill(0);
}

/**
 * Half a second after its start, Deno starts a thread to listen for SIGUSR1. That time would have passed in every
 * checkpoint, so every run would start one. Tokio keeps a timer's due tick twice, near its deadline, and lets the
 * second copy be raised at any time. The timer may be created before the guest starts or after, so this is called twice.
 * After a slow start another of Deno's timers can be due as soon, and is postponed with it.
 */
export function postponeInspectorTimer(libc: Libc): void {
  const { start, end } = findNativeHeap(libc);
  const words = new Int32Array(createMemoryView(start, end - start));
  const uptimeMs = performance.now();
  const now = new BigInt64Array(2);
  libc.callOrThrow("clock_gettime", CLOCK_MONOTONIC, now);
  const nowMs = Number(now[0]) * 1e3 + Number(now[1]) / 1e6;
  const originMs = nowMs - uptimeMs;
  for (let index = 2; index < words.length - 16; index += 2) {
    const tick = words[index] as number;
    if (tick < INSPECTOR_TIMER_MS || words[index + 2] !== tick || words[index + 1] || words[index + 3]) continue;
    if (words[index + 13] || (words[index + 14] as number) >>> 0 >= 1e9) continue;
    const deadlineMs = (words[index + 12] as number) * 1e3 + (words[index + 14] as number) / 1e6;
    const startMs = deadlineMs - INSPECTOR_TIMER_MS;
    // Ticks count from the start of Tokio, which was shortly before that of `performance`.
    const tokioAgeMs = originMs - (deadlineMs - tick);
    const isPlausible = startMs > originMs - TIMER_TOLERANCE_MS && startMs < nowMs && tokioAgeMs > -TIMER_TOLERANCE_MS;
    // The two pointers are the waker of the task that awaits the timer.
    if (isPlausible && words[index + 5] !== 0 && words[index + 7] !== 0) words[index + 3] = POSTPONED_TICK_HIGH_WORD;
  }
}

/** Deno creates that timer when its event loop first yields, which it need not do before the checkpoint. */
export function yieldEventLoop(): void {
  setImmediate(() => setImmediate(() => {}));
}

/** Without helper threads V8 compiles Wasm at once. In Deno that takes at least a turn of the event loop. */
export function deferWasmCompilation(): void {
  for (const name of ["compile", "instantiate"]) {
    interceptMethod(WebAssembly, name, (original, self, args) =>
      (apply(original, self, args) as Promise<unknown>).finally(() => new Promise((resolve) => setImmediate(resolve))),
    );
  }
}

/**
 * A fork has none of the other threads. So they must hold no lock, and each of Deno's must be busy forever: a fork
 * would hand its work to one that seemed idle, where it now starts one of its own.
 */
export function parkThreads(libc: Libc): void {
  const deadline = Date.now() + THREAD_PARK_TIMEOUT_MS;
  for (let parkedCount = 0; Date.now() < deadline; native.usleep(300)) {
    const threadIds = listProcEntries(libc, "task").filter((id) => id !== libc.functions.getpid());
    const statuses = threadIds.map((id) => readProcFile(libc, `task/${id}/stat`));
    if (!statuses.every((status) => status.includes(") S "))) continue;
    const unknown = statuses.find((status) => !/\((?:tokio|V8 )/.test(status));
    if (unknown) throw new Error(`Deno has started the thread ${/\(.*\)/.exec(unknown)}, which a fork would lack`);
    const poolSize = statuses.filter((status) => status.includes("(tokio")).length;
    if (parkedCount === poolSize) {
      return detachHelperThreads(
        libc,
        threadIds.filter((_, index) => statuses[index]?.includes("(V8 ")),
      );
    }
    for (; parkedCount < poolSize; parkedCount++) core.unrefOpPromise(libc.functions.pause());
  }
  throw new Error(`Timed out after ${THREAD_PARK_TIMEOUT_MS} ms waiting for Deno's threads to sleep`);
}

/**
 * V8 is told to do without its helper threads, but still offers them work that it can do itself. Waking one reads its
 * stack, which a fork gives to another thread. So each is removed from its condition variable, and sleeps forever.
 */
function detachHelperThreads(libc: Libc, threadIds: number[]): void {
  const { start, end } = findNativeHeap(libc);
  const heap = new BigUint64Array(createMemoryView(start, end - start));
  for (const id of threadIds) {
    // The variable is one word: the address of the waiter's record, which is aligned and holds the futex that it waits on.
    const futex = Number(readProcFile(libc, `task/${id}/syscall`).split(" ")[1]);
    const waiter = BigInt(futex - (futex % 256));
    const index = heap.indexOf(waiter);
    if (index < 0 || index !== heap.lastIndexOf(waiter)) throw new Error(`V8's helper thread ${id} is in no wait list`);
    heap[index] = 0n;
  }
}

/**
 * V8 marks each page that it maps as not to be inherited, and may map one at any moment, even between the call that
 * clears the marks and the fork. So a filter first makes the marking a no-op.
 */
export function clearDontForkFlags(libc: Libc): void {
  installFilter(libc, [{ name: "madvise", args: [{ index: 2, value: MADV_DONTFORK }], action: 0 }], "allow");
  // The call stops at the kernel's own pages. It reports gaps as an error, and still applies.
  const kernelPages = [...readProcFile(libc, "maps").matchAll(/^(\w+)-(\w+) .*\[v(?:var|dso)/gm)];
  const edges = kernelPages.flatMap(([, start, end]) => [Number(`0x${start}`), Number(`0x${end}`)]);
  const upperEdge = Math.max(0, ...edges);
  libc.call("madvise", 0, Math.min(ADDRESS_SPACE_END, ...edges), MADV_DOFORK);
  libc.call("madvise", upperEdge, ADDRESS_SPACE_END - upperEdge, MADV_DOFORK);
}

/** The kernel keeps the program break and the stack's extent outside memory, so neither may change after a checkpoint. */
export function fixHeapAndStack(libc: Libc): void {
  for (const [option, value] of Object.values(MALLOC_OPTIONS)) native.mallopt(option as number, value as number);
  // Gives the heap a reserve, so that most runs map no memory.
  for (const block of [1, 2, 3].map(() => native.malloc(2 ** 20))) native.free(block);
  const mapAt = (start: number, byteCount: number, protection: number): void => {
    libc.callOrThrow("mmap", start, byteCount, protection, MAP_PRIVATE_FIXED | MAP_ANONYMOUS, -1, 0);
  };
  // glibc takes a break of 0 for a failure. `malloc` then uses `mmap`, and `malloc_trim`, which Deno calls when a Web
  // Worker ends, leaves the heap's end alone.
  installFilter(libc, [{ name: "brk", action: 0 }], "allow");
  const stack = findMapping(libc, /^(\w+)-(\w+) .*\[stack\]$/m);
  mapAt(stack.end - MAIN_STACK_BYTES, MAIN_STACK_BYTES - (stack.end - stack.start), 3);
}
