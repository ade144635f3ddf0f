import { getBuiltinModule } from "../builtins.ts";
import { libc } from "../checkpoint/native.ts";
import { createDictionary, NativeRegExp, uncurryThis } from "../primordials.ts";
import { core, getPrototypeOf, ownKeys } from "../runtime.ts";

/** Just under the size from which `malloc` maps memory for one chunk. */
const TOP_CHUNK_BYTES = 2 ** 21 - 4096;
const LARGEST_CACHED_CHUNK_BYTES = 1024;
/** Two such arrays fill one of V8's pages. */
const GARBAGE_ARRAY_LENGTH = 16_000;
const BATCH_SIZE = 128;
/** Just under the size from which V8 maps memory for one object. Only one such string fits in a page. */
const HALF_PAGE_STRING_LENGTH = 2 ** 17 - 24;
const RESERVE_PAGE_COUNT = 6;
/** Keeps the optimizer from removing the allocations. */
const latestSymbol: symbol[] = [];
const fill = uncurryThis(Array.prototype.fill);
const repeat = uncurryThis(String.prototype.repeat);
const toNumber = Number;
const { Array: NativeArray, Symbol: createSymbol } = globalThis;
const OBJECT_PROTOTYPE = Object.prototype;
let getHeapSpaceStatistics: typeof import("node:v8").getHeapSpaceStatistics;
let fillerCount = 0;

/** Must precede `prepareHeapsForImage`, and any code of a tenant's, which could replace the function that it captures. */
export function loadHeapStatistics(): void {
  getHeapSpaceStatistics ??= getBuiltinModule("node:v8")?.getHeapSpaceStatistics as typeof getHeapSpaceStatistics;
}

/** Arranges V8's heap and `malloc`'s so that the runs of an image dirty few pages, and map none. */
export function prepareHeapsForImage(): void {
  // A write to an array's hole would call an inherited setter, which is a tenant's code that no trial has observed.
  if (mayArraysInheritElements()) return;
  fillTrustedSpace();
  emptyYoungGeneration();
  prepareOldSpace();
  fillFreeChunks();
}

/** The part that is quick enough for the base checkpoint, which a first run waits for. */
export function prepareOldSpace(): void {
  fillOldSpace();
  reserveOldSpace();
}

function mayArraysInheritElements(): boolean {
  const { prototype } = NativeArray;
  if (prototype.length > 0 || getPrototypeOf(prototype) !== OBJECT_PROTOTYPE) return true;
  // Indexes precede the other keys, and ":" follows the digits.
  const firstKey = ownKeys(OBJECT_PROTOTYPE)[0];
  return typeof firstKey === "string" && firstKey >= "0" && firstKey < ":";
}

/**
 * `malloc` prefers free chunks, which are scattered, so a run would dirty a page for almost every allocation. With
 * none left, its allocations are consecutive.
 */
function fillFreeChunks(): void {
  const top = libc.malloc(TOP_CHUNK_BYTES);
  libc.free(top);
  const start = toNumber(top);
  for (let size = 2 ** 16; size > 0; size -= size > LARGEST_CACHED_CHUNK_BYTES ? size >> 1 : 16) {
    for (let address = 0; address < start || address >= start + TOP_CHUNK_BYTES;) {
      address = toNumber(libc.malloc(size - 8));
    }
  }
}

/**
 * Allocates symbols, which V8 puts in the old space, until it maps a new page. Otherwise the last page might be nearly
 * full, and every run would map one and need a new plan.
 */
function fillOldSpace(): void {
  for (const { heapTotal } = core.memoryUsage(); core.memoryUsage().heapTotal === heapTotal;) {
    for (let count = 0; count < BATCH_SIZE; count++) latestSymbol[0] = createSymbol();
  }
}

/**
 * Gives the old space free memory beyond its last page. V8 copies a property's name there, and puts the rest of each
 * such name's page on a free list. The names are zeros, which an image need not store.
 */
function reserveOldSpace(): void {
  const names = createDictionary<true>();
  for (let count = 0; count < RESERVE_PAGE_COUNT; count++) {
    names[`${repeat("\0", HALF_PAGE_STRING_LENGTH)}${fillerCount++}`] = true;
  }
}

/** As `fillOldSpace`, for the space that holds bytecode and the data of each distinct regular expression. */
function fillTrustedSpace(): void {
  for (const byteCount = getTrustedSpaceBytes(); getTrustedSpaceBytes() === byteCount;) {
    for (let count = 0; count < BATCH_SIZE; count++) new NativeRegExp(`^${fillerCount++}`);
  }
}

function getTrustedSpaceBytes(): number {
  const spaces = getHeapSpaceStatistics();
  for (let index = 0; index < spaces.length; index++) {
    if (spaces[index]?.space_name === "trusted_space") return spaces[index]?.space_size as number;
  }
  throw new Error("V8's heap statistics have no trusted_space");
}

/**
 * Two scavenges promote what is alive. Otherwise every run that fills the young generation would copy it again. The
 * garbage that causes them is zeros, which an image need not store, and a third has it overwrite both semi-spaces.
 */
function emptyYoungGeneration(): void {
  const garbage: unknown[] = [undefined];
  for (let scavengeCount = 0, previousBytes = 0; scavengeCount < 3;) {
    garbage[0] = fill(new NativeArray(GARBAGE_ARRAY_LENGTH), 0);
    const { heapUsed } = core.memoryUsage();
    if (heapUsed < previousBytes) scavengeCount++;
    previousBytes = heapUsed;
  }
}
