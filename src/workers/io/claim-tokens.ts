import { randomUUID } from "node:crypto";
import { closeSync, constants, mkdirSync, openSync, readSync, unlinkSync, writeSync } from "node:fs";
import { join } from "node:path";
import { CLAIM_TOKEN_BYTES } from "../wire.ts";

interface Descriptors {
  reader: number;
  writer: number;
}

/**
 * Determines whether a job has started, without a reply from the guest, which may be busy.
 *
 * Each job has a token in an unlinked file or a pipe. Host and guest read through one file offset, which the kernel
 * advances atomically, so exactly one of them reads each token: the guest to claim the job, or the host to revoke it.
 */
export class ClaimTokens {
  readonly #open: () => Descriptors;
  #descriptors: Descriptors | undefined;
  #lastIssued = 0;
  #lastRevoked = 0;
  #lastClaimed = 0;

  private constructor(open: () => Descriptors) {
    this.#open = open;
  }

  /** For a guest that will inherit `reader`. */
  static createInFile(directory: string): ClaimTokens {
    return new ClaimTokens(() => {
      mkdirSync(directory, { recursive: true, mode: 0o700 });
      const path = join(directory, `claim-tokens-${randomUUID()}`);
      const writer = openSync(path, "wx", 0o600);
      try {
        return { writer, reader: openSync(path, "r") };
      } catch (error) {
        closeSync(writer);
        throw error;
      } finally {
        unlinkSync(path);
      }
    });
  }

  /** For a guest that creates the pipe itself. The path is opened when the first token is issued. */
  static createInPipe(getPath: () => string): ClaimTokens {
    return new ClaimTokens(() => {
      const fd = openSync(getPath(), constants.O_RDWR | constants.O_NONBLOCK);
      return { reader: fd, writer: fd };
    });
  }

  get reader(): number {
    return this.#getDescriptors().reader;
  }

  /** Issues a token for each sequence number up to `lastSequence`. */
  issue(lastSequence: number): void {
    const first = this.#lastIssued + 1;
    const tokens = Buffer.allocUnsafe((lastSequence - this.#lastIssued) * CLAIM_TOKEN_BYTES);
    for (let sequence = first; sequence <= lastSequence; sequence++)
      tokens.writeUInt32LE(sequence, (sequence - first) * CLAIM_TOKEN_BYTES);
    this.#lastIssued += Math.floor(writeSync(this.#getDescriptors().writer, tokens) / CLAIM_TOKEN_BYTES);
    if (this.#lastIssued < lastSequence)
      throw new Error(`Wrote claim tokens up to ${this.#lastIssued} of ${lastSequence}, since the disk is full`);
  }

  /** Revokes every unclaimed sequence number up to `lastSequence`, issued or not. Returns the last claimed one. */
  revoke(lastSequence: number): number {
    const buffer = Buffer.allocUnsafe((this.#lastIssued - this.#lastRevoked) * CLAIM_TOKEN_BYTES);
    const byteCount = buffer.length === 0 ? 0 : this.#readTokens(buffer);
    if (byteCount < buffer.length) this.#lastClaimed = this.#lastIssued - Math.floor(byteCount / CLAIM_TOKEN_BYTES);
    this.#lastIssued = this.#lastRevoked = lastSequence;
    return this.#lastClaimed;
  }

  close(): void {
    for (const fd of new Set(Object.values(this.#descriptors ?? {}))) closeSync(fd);
  }

  #getDescriptors(): Descriptors {
    this.#descriptors ??= this.#open();
    return this.#descriptors;
  }

  #readTokens(buffer: Buffer): number {
    try {
      return readSync(this.reader, buffer, 0, buffer.length, null);
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code === "EAGAIN") return 0;
      throw error;
    }
  }
}
