import { closeSync, constants, openSync, readlinkSync } from "node:fs";
import { Socket } from "node:net";
import type { Writable } from "node:stream";
import { pipeline } from "node:stream/promises";
import type { WorkerTask } from "../../core/workers.ts";
import type { JobMessage } from "../wire.ts";

const O_PATH = 0o10000000;

export function getStdinMode({ job, hooks }: WorkerTask): JobMessage["stdin"] {
  if (job.stdin !== undefined) return "eager";
  // A `reuse` instance has one stdin for all of its calls.
  return hooks.readStdin && !job.reuse ? "lazy" : undefined;
}

/** Writes a run's input to `destination` as fast as the script reads it. The caller destroys that when the run ends. */
export function writeStdin({ job: { stdin }, hooks: { readStdin } }: WorkerTask, destination: Writable): void {
  const readChunk = (): Promise<Uint8Array> | undefined => (destination.destroyed ? undefined : readStdin?.());
  async function* readChunks(): AsyncGenerator<Uint8Array | string> {
    if (stdin !== undefined) yield typeof stdin === "string" ? stdin : Buffer.from(stdin.base64, "base64");
    else for (let chunk = await readChunk(); chunk?.length; chunk = await readChunk()) yield chunk;
  }
  // EPIPE only means that the run ended before it had read everything.
  pipeline(readChunks, destination).catch(() => {});
}

/** Opens a pipe that a fork has created. Throws if `fd`, which comes from the guest, is anything else. */
export function openGuestPipe(pid: number, fd: number): Socket {
  if (!Number.isInteger(fd)) throw new TypeError("fd is not an integer");
  // `O_PATH` has no effect on the file, and pins it between the check and the real open.
  const pathFd = openSync(`/proc/${pid}/fd/${fd}`, O_PATH);
  try {
    const path = `/proc/self/fd/${pathFd}`;
    if (!readlinkSync(path).startsWith("pipe:")) throw new TypeError(`Descriptor ${fd} is not a pipe`);
    return new Socket({ fd: openSync(path, constants.O_WRONLY | constants.O_NONBLOCK), readable: false }).unref();
  } finally {
    closeSync(pathFd);
  }
}
