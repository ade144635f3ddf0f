import { PedelecError } from "../../core/errors.ts";
import { createDiskFullError } from "../usage/disk-space.ts";
import { getHeapLimitMb } from "../usage/memory-limit.ts";
import type { Exit } from "./child.ts";

const STDERR_TAIL_BYTES = 4096;

/** Retains the tail of stderr, which contains Deno's fatal error message. */
export function appendStderrTail(tail: Buffer, bytes: Buffer): Buffer {
  return Buffer.concat([tail, bytes.subarray(-STDERR_TAIL_BYTES)]).subarray(-STDERR_TAIL_BYTES);
}

/** `limitMb` is the limit that stopped the run: the heap's may be below `maxMemoryMb` on a small host. */
export function createMemoryLimitError(maxMemoryMb: number, limitMb: number = maxMemoryMb): PedelecError {
  const remedy = limitMb < maxMemoryMb ? "give the host more memory" : "raise maxMemoryMb";
  const message = `The script was stopped for using more than ${limitMb} MiB of memory. Make it hold less, or ${remedy}.`;
  return new PedelecError("DENO_EXECUTION_MEMORY_LIMIT", message, { details: { maxMemoryMb } });
}

export function createRunLostError(cause: string): PedelecError {
  return new PedelecError("RUN_LOST", `The run was lost: ${cause}. It may have had effects, and was not repeated.`);
}

export function createStartupError({ failure, signal, exitCode }: Exit, stderr: string): PedelecError {
  const cause = failure ?? `it ended with ${signal ?? `code ${exitCode}`}${stderr && `: ${stderr.trim()}`}`;
  return new PedelecError("DENO_RUNTIME_UNAVAILABLE", `Deno will not start: ${cause}`);
}

/** Returns the exit code or the error for the run that a process was executing when it exited. */
export function classifyExit({ exitCode, signal }: Exit, stderr: string, maxMemoryMb: number): number | PedelecError {
  if (exitCode !== undefined) return exitCode;
  if (signal === "SIGXFSZ") return createDiskFullError();
  const isOutOfMemory = signal !== "SIGKILL" && /out of memory|memory allocation of \d+ bytes failed/i.test(stderr);
  return isOutOfMemory
    ? createMemoryLimitError(maxMemoryMb, getHeapLimitMb(maxMemoryMb))
    : createRunLostError(`its worker was ended by ${signal}`);
}
