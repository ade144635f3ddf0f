/** Reads `/proc/self` through libc, since Deno's own calls require every permission for it. */
import { AT_FDCWD, type Libc, O_CLOEXEC, O_WRONLY } from "./libc.ts";

const decoder = new TextDecoder();
const buffer = new Uint8Array(65_536);

/** The files that a usage meter needs. A descriptor is -1 where the kernel lacks the file. */
export type UsageDescriptors = Record<"io" | "status" | "clearRefs", number>;

export function openUsageFiles(libc: Libc): UsageDescriptors {
  return {
    io: libc.open("/proc/self/io", O_CLOEXEC),
    status: libc.open("/proc/self/status", O_CLOEXEC),
    clearRefs: libc.open("/proc/self/clear_refs", O_CLOEXEC | O_WRONLY),
  };
}

export function readProcFile(libc: Libc, path: string): string {
  let text = "";
  readChunks(libc, path, "read", (size) => {
    text += decoder.decode(buffer.subarray(0, size));
  });
  return text;
}

/** Returns the numeric entries of the directory `/proc/self/<path>`. */
export function listProcEntries(libc: Libc, path: string): number[] {
  const entries: number[] = [];
  readChunks(libc, path, "getdents64", (size) => {
    // A `linux_dirent64` has its length at offset 16, and its name at offset 19.
    for (let offset = 0; offset < size; offset += new DataView(buffer.buffer).getUint16(offset + 16, true)) {
      entries.push(Number.parseInt(decoder.decode(buffer.subarray(offset + 19, buffer.indexOf(0, offset + 19))), 10));
    }
  });
  return entries.filter((entry) => entry >= 0);
}

/** Returns the path or description of the file that `fd` refers to, or "" if it is closed. */
export function readDescriptorTarget(libc: Libc, fd: number): string {
  const size = libc.call("readlinkat", AT_FDCWD, `/proc/self/fd/${fd}`, buffer, buffer.length);
  return decoder.decode(buffer.subarray(0, Math.max(0, size)));
}

function readChunks(libc: Libc, path: string, call: "read" | "getdents64", onChunk: (size: number) => void): void {
  const fd = libc.callOrThrow("openat", AT_FDCWD, `/proc/self/${path}`, 0);
  for (let size = 1; size > 0; onChunk(size)) size = libc.callOrThrow(call, fd, buffer, buffer.length);
  libc.call("close", fd);
}
