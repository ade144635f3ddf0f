/**
 * Measures what each run uses, from the kernel's counters for the process. It runs after a script has had the realm, so
 * it uses typed arrays, plain loops and captured functions alone.
 */
import { COUNTER_WRITE_BYTES, type UsageReport } from "../wire.ts";
import { type CpuTime, getProcessCpuTime } from "./cpu-usage.ts";
import type { UsageDescriptors } from "./sandbox/proc.ts";

export interface UsageMeter {
  /** The process's CPU time at the latest start. */
  readonly startCpuTime: CpuTime;
  /** Makes later measurements count from now. */
  start(): void;
  /** Makes later measurements count from the latest one. */
  startFromLatestMeasurement(): void;
  /** Fills in what was used since the latest start. */
  measure(report: UsageReport): void;
}

const { max } = Math;
const { memoryUsage } = Deno;

export const USAGE_MEMORY_BYTES = 4096;

const RUSAGE_BYTES = 160;
const TEXT_OFFSET = 256;
/** Indexes of 32-bit words in a `struct rusage`. */
const Rusage = { UserSeconds: 0, SystemSeconds: 4, MinorFaults: 16 } as const;
const Start = { UserUs: 0, SystemUs: 1, FaultCount: 2, AnonymousKb: 3, PeakKb: 4 } as const;
const [NEWLINE, COLON, ZERO, NINE] = [0x0a, 0x3a, 0x30, 0x39];
const encodeAscii = (text: string): Uint8Array => Uint8Array.from(text, (character) => character.charCodeAt(0));
/** Written to `clear_refs`, it resets `VmHWM` to the current resident size. */
const RESET_PEAK = encodeAscii("5");
/** The fields of `io` and of `status`. They must be read in this order, which is the kernel's. */
const WRITTEN_BYTES_FIELD = encodeAscii("wchar:");
const WRITE_COUNT_FIELD = encodeAscii("syscw:");
const PEAK_FIELD = encodeAscii("VmHWM:");
const RESIDENT_FIELD = encodeAscii("VmRSS:");
const FILE_FIELD = encodeAscii("RssFile:");
const SHARED_MEMORY_FIELD = encodeAscii("RssShmem:");

type NativeFunction = (...args: (number | Uint8Array | Int32Array)[]) => number;

export class KernelUsageMeter implements UsageMeter {
  readonly #libc = Deno.dlopen("libc.so.6", {
    getrusage: { parameters: ["i32", "buffer"], result: "i32" },
    pread: { parameters: ["i32", "buffer", "usize", "usize"], result: "i32" },
    write: { parameters: ["i32", "buffer", "usize"], result: "i32" },
  }).symbols as unknown as Record<"getrusage" | "pread" | "write", NativeFunction>;
  readonly #fds: UsageDescriptors;
  readonly #rusage: Int32Array;
  readonly #start: Float64Array;
  readonly #text: Uint8Array;
  #textBytes = 0;
  #cursor = 0;

  /** Needs the FFI permission. `memory` has `USAGE_MEMORY_BYTES` bytes, is aligned to 8, and outlives a restore. */
  constructor(fds: UsageDescriptors, { buffer, byteOffset }: Uint8Array) {
    this.#fds = fds;
    this.#rusage = new Int32Array(buffer, byteOffset, RUSAGE_BYTES / 4);
    this.#start = new Float64Array(buffer, byteOffset + RUSAGE_BYTES, (TEXT_OFFSET - RUSAGE_BYTES) / 8);
    this.#text = new Uint8Array(buffer, byteOffset + TEXT_OFFSET, USAGE_MEMORY_BYTES - TEXT_OFFSET);
  }

  get startCpuTime(): CpuTime {
    return { user: this.#start[Start.UserUs] as number, system: this.#start[Start.SystemUs] as number };
  }

  start(): void {
    this.#libc.write(this.#fds.clearRefs, RESET_PEAK, 1);
    this.#readText(this.#fds.status);
    this.#start[Start.PeakKb] = this.#readField(PEAK_FIELD);
    this.#start[Start.AnonymousKb] = this.#readField(RESIDENT_FIELD) - this.#readFileBackedKb();
    this.#libc.getrusage(0, this.#rusage);
    this.startFrom(this.#rusage, 0);
  }

  startFromLatestMeasurement(): void {
    if (this.#rusage[Rusage.MinorFaults] === this.#start[Start.FaultCount]) this.startFrom(this.#rusage, 0);
    else this.start();
  }

  /** As `start`, from the `struct rusage` at `index` in `words`. The resident size must be that of the previous start. */
  startFrom(words: Int32Array, index: number): void {
    this.#start[Start.UserUs] = readMicroseconds(words, index + Rusage.UserSeconds);
    this.#start[Start.SystemUs] = readMicroseconds(words, index + Rusage.SystemSeconds);
    this.#start[Start.FaultCount] = words[index + Rusage.MinorFaults] as number;
  }

  measure(report: UsageReport): void {
    const rusage = this.#rusage;
    const start = this.#start;
    this.#libc.getrusage(0, rusage);
    const totalUs = readMicroseconds(rusage, Rusage.UserSeconds) + readMicroseconds(rusage, Rusage.SystemSeconds);
    report.totalCpuTimeMs = totalUs / 1000;
    report.cpuTimeMs = (totalUs - (start[Start.UserUs] as number) - (start[Start.SystemUs] as number)) / 1000;
    this.#readText(this.#fds.io);
    const writtenBytes = this.#readField(WRITTEN_BYTES_FIELD);
    report.totalWrittenBytes = writtenBytes - COUNTER_WRITE_BYTES * this.#readField(WRITE_COUNT_FIELD);
    // Memory becomes resident only through a page fault.
    report.peakMemoryMb = rusage[Rusage.MinorFaults] === start[Start.FaultCount] ? 0 : this.#readPeakGrowthKb() / 1024;
  }

  #readPeakGrowthKb(): number {
    this.#readText(this.#fds.status);
    const peakKb = this.#readField(PEAK_FIELD);
    const residentKb = this.#readField(RESIDENT_FIELD);
    // A kernel without `clear_refs` keeps an earlier run's peak.
    const runPeakKb = peakKb > (this.#start[Start.PeakKb] as number) ? peakKb : residentKb;
    return max(0, runPeakKb - this.#readFileBackedKb() - (this.#start[Start.AnonymousKb] as number));
  }

  #readFileBackedKb(): number {
    return this.#readField(FILE_FIELD) + this.#readField(SHARED_MEMORY_FIELD);
  }

  #readText(fd: number): void {
    this.#textBytes = this.#libc.pread(fd, this.#text, USAGE_MEMORY_BYTES - TEXT_OFFSET, 0);
    this.#cursor = 0;
  }

  /** Returns the integer on the next line that has this name, or 0 if there is none. */
  #readField(name: Uint8Array): number {
    const text = this.#text;
    const end = this.#textBytes;
    for (let index = this.#cursor; index < end; index++) {
      let length = 0;
      while (text[index + length] === name[length] && name[length] !== COLON) length++;
      if (text[index + length] === COLON && name[length] === COLON) {
        let value = 0;
        for (index += length + 1; index < end && text[index] !== NEWLINE; index++) {
          const byte = text[index] as number;
          if (byte >= ZERO && byte <= NINE) value = value * 10 + byte - ZERO;
        }
        this.#cursor = index + 1;
        return value;
      }
      while (index < end && text[index] !== NEWLINE) index++;
    }
    return 0;
  }
}

function readMicroseconds(words: Int32Array, timevalIndex: number): number {
  return (words[timevalIndex] as number) * 1e6 + (words[timevalIndex + 2] as number);
}

/** For a system without `/proc`. It sees only the memory that is resident at a run's end, and no writes. */
export class PortableUsageMeter implements UsageMeter {
  startCpuTime: CpuTime = { user: 0, system: 0 };
  #startResidentBytes = 0;

  start(): void {
    this.startCpuTime = getProcessCpuTime();
    this.#startResidentBytes = memoryUsage().rss;
  }

  measure(report: UsageReport): void {
    const { user, system } = getProcessCpuTime();
    report.totalCpuTimeMs = (user + system) / 1000;
    report.cpuTimeMs = (user + system - this.startCpuTime.user - this.startCpuTime.system) / 1000;
    report.peakMemoryMb = max(0, memoryUsage().rss - this.#startResidentBytes) / 2 ** 20;
  }

  startFromLatestMeasurement(): void {
    this.start();
  }
}
