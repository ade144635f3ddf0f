import { readSync, writeSync } from "node:fs";
import { PedelecError } from "../../core/errors.ts";
import type { OutputStream } from "../../core/run.ts";

/*
 * Plain system calls, because setting up process.stdin and process.stdout costs more than a warm run. This program has
 * nothing else to do meanwhile, so it may block.
 */

const DESCRIPTORS = { stdout: 1, stderr: 2 };
const CHUNK_BYTES = 64 * 1024;
const MAX_BACKOFF_MS = 16;

export function* readStdin(): Generator<Buffer> {
  const buffer = Buffer.allocUnsafe(CHUNK_BYTES);
  for (let size = readChunk(buffer); size > 0; size = readChunk(buffer)) yield Buffer.from(buffer.subarray(0, size));
}

function readChunk(buffer: Buffer): number {
  try {
    return retryOnEagain(() => readSync(0, buffer));
  } catch (cause) {
    // How Windows reports the end of a pipe.
    if ((cause as NodeJS.ErrnoException).code === "EOF") return 0;
    const problem = `stdin cannot be read (${(cause as Error).message}).`;
    throw new PedelecError("DENO_ENTRYPOINT_INVALID", `${problem} Pipe the script in, or give a file's path.`);
  }
}

/** Returns false if the bytes cannot be delivered, as when a reader such as `head` has exited. */
export function writeAll(stream: OutputStream, data: Uint8Array | string): boolean {
  const bytes = typeof data === "string" ? Buffer.from(data) : data;
  try {
    for (let offset = 0; offset < bytes.length;)
      offset += retryOnEagain(() => writeSync(DESCRIPTORS[stream], bytes, offset));
    return true;
  } catch {
    return false;
  }
}

/** Another process that shares a pipe may have made it non-blocking. */
function retryOnEagain(call: () => number): number {
  for (let backoffMs = 0.25; ; backoffMs = Math.min(2 * backoffMs, MAX_BACKOFF_MS)) {
    try {
      return call();
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== "EAGAIN") throw error;
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, backoffMs);
    }
  }
}
