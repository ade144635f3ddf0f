import { statfs } from "node:fs/promises";
import { PedelecError } from "../../core/errors.ts";
import { computeHeadroomBytes, LOW_HEADROOM_BYTES } from "../disk-reserve.ts";

const instancesByDevice = new Map<string, DiskSpace>();

/** The free space of one file system. */
export class DiskSpace {
  /** As last measured. Until then it is taken to be low. */
  #headroomBytes = 1;
  #pendingRefresh: Promise<void> | undefined;

  /** `directoryId` starts with the device's number. */
  static get(directoryId: string): DiskSpace {
    return instancesByDevice.getOrInsertComputed(directoryId.split(":")[0] as string, () => new DiskSpace());
  }

  get isExhausted(): boolean {
    return this.#headroomBytes <= 0;
  }

  get isLow(): boolean {
    return this.#headroomBytes < LOW_HEADROOM_BYTES;
  }

  /** `path` is any directory in the file system. Never rejects. */
  refresh(path: string): Promise<void> {
    this.#pendingRefresh ??= statfs(path)
      .then(({ bsize, blocks, bavail }) => {
        this.#headroomBytes = computeHeadroomBytes(blocks * bsize, bavail * bsize);
      })
      .catch(() => {})
      .finally(() => {
        this.#pendingRefresh = undefined;
      });
    return this.#pendingRefresh;
  }
}

export function createDiskFullError(): PedelecError {
  const message =
    "The script was stopped for writing to a file system that is nearly full. Delete files, or add disk space.";
  return new PedelecError("DENO_EXECUTION_WRITE_LIMIT", message, { details: { diskFull: true } });
}
