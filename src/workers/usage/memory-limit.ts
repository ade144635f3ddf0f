/**
 * `maxMemoryMb` limits live data, but the host can measure only resident memory, which includes garbage. So V8 is made
 * to collect before its heap passes the limit, and the host allows for the garbage that V8 may still hold then.
 */
import { getHostMemoryBytes } from "../../core/host-memory.ts";
import { MIB } from "../../core/limits.ts";

/** The guest's own objects, which every heap starts with. */
const GUEST_HEAP_MB = 16;
/** V8 aborts when collections leave its heap more than 95% full. */
const HEAP_HEADROOM_FACTOR = 1.05;
const MAX_HEAP_SHARE = 0.5;
const MAX_SEMI_SPACE_MB = 32;
/** Covers the heap's headroom, the young generation and fragmentation. */
const RESIDENT_FACTOR = 1.2;
const MIN_GARBAGE_MB = 8;
/** Whatever its limits, V8 lets about this much of dead buffers accumulate while a script is allocating them. */
const BUFFER_GARBAGE_MB = 96;

/** With a limit that the machine cannot back, V8 would let garbage grow until the run is stopped for memory pressure. */
export function getHeapLimitMb(maxMemoryMb: number): number {
  return Math.min(maxMemoryMb, Math.floor((getHostMemoryBytes() / MIB) * MAX_HEAP_SHARE));
}

export function getHeapFlag(maxMemoryMb: number): string {
  const flags = [
    `--max-old-space-size=${Math.ceil(getHeapLimitMb(maxMemoryMb) * HEAP_HEADROOM_FACTOR) + GUEST_HEAP_MB}`,
    `--max-semi-space-size=${Math.min(MAX_SEMI_SPACE_MB, Math.ceil(maxMemoryMb / 32))}`,
    // Buffers then count toward the size at which V8 collects.
    "--maximum-global-heap-limit-factor=1",
  ];
  return `--v8-flags=${flags.join()}`;
}

/** The resident memory beyond which a run's live data is taken to exceed `maxMemoryMb`. */
export function getMaxResidentMb(maxMemoryMb: number, isComputing: boolean): number {
  return maxMemoryMb * RESIDENT_FACTOR + (isComputing ? BUFFER_GARBAGE_MB : MIN_GARBAGE_MB);
}
