/** Carries the bytes of file methods. */
import { MIB } from "../core/limits.ts";
import type { Connection } from "./connection.ts";
import { createUnavailableError } from "./protocol.ts";
import { getKey } from "./redis.ts";

/** Up to this size, base64 costs less than additional round trips. */
const MAX_INLINE_BYTES = MIB / 16;
/** Other commands are served between chunks, so a large file delays neither Redis nor runs. */
const CHUNK_BYTES = MIB;
const TRANSFER_TTL_MS = 600_000;

/** Base64, or the key of a hash that maps offsets to chunks. */
export type Transfer = string | { key: string; byteCount: number };

export async function writeTransfer(connection: Connection, bytes: Uint8Array): Promise<Transfer> {
  if (bytes.length <= MAX_INLINE_BYTES) return bytes.toBase64();
  const transfer = { key: getKey(`transfer:${crypto.randomUUID()}`), byteCount: bytes.length };
  const { redis } = connection;
  try {
    for (let offset = 0; offset < bytes.length; offset += CHUNK_BYTES) {
      const chunk = Buffer.from(bytes.buffer, bytes.byteOffset + offset, Math.min(CHUNK_BYTES, bytes.length - offset));
      await connection.execute(() =>
        Promise.all([redis.hset(transfer.key, offset, chunk), redis.pexpire(transfer.key, TRANSFER_TTL_MS)]),
      );
    }
  } catch (error) {
    deleteTransfer(connection, transfer);
    throw error;
  }
  return transfer;
}

export async function readTransfer(connection: Connection, transfer: Transfer): Promise<Uint8Array<ArrayBuffer>> {
  if (typeof transfer === "string") return Uint8Array.fromBase64(transfer);
  const bytes = new Uint8Array(transfer.byteCount);
  for (let offset = 0; offset < bytes.length; offset += CHUNK_BYTES) {
    const chunk = await connection.execute(() => connection.redis.hgetBuffer(transfer.key, String(offset)));
    if (!chunk) throw createUnavailableError("Redis lost a file during its transfer. Try again.");
    bytes.set(chunk, offset);
  }
  return bytes;
}

export function deleteTransfer(connection: Connection, transfer: Transfer): void {
  if (typeof transfer !== "string") connection.execute(() => connection.redis.unlink(transfer.key)).catch(() => {});
}
