import type { IncomingMessage } from "node:http";
import type { ByteLease } from "../../core/byte-budget.ts";
import { PedelecError } from "../../core/errors.ts";
import { validateSize } from "../../core/validators.ts";
import { MAX_REQUEST_BYTES } from "../json-request.ts";

/**
 * Reads the body into one buffer, which it reserves in `lease`. Data after a rejection is read and discarded, so that
 * a client that is still writing receives the error.
 */
export function readBody(request: IncomingMessage, lease: ByteLease): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const declaredBytes = Number(request.headers["content-length"] ?? 0);
    validateSize(declaredBytes, MAX_REQUEST_BYTES, "The request");
    lease.reserve(declaredBytes);
    let buffer = Buffer.allocUnsafe(declaredBytes);
    let byteCount = 0;
    /** For a chunked body. Chunks are copied, not listed, because each object costs more than a short chunk's bytes. */
    const growBuffer = (requiredBytes: number): void => {
      validateSize(requiredBytes, MAX_REQUEST_BYTES, "The request");
      const capacity = Math.min(MAX_REQUEST_BYTES, Math.max(requiredBytes, 2 * buffer.length));
      lease.reserve(capacity - buffer.length);
      const previous = buffer;
      buffer = Buffer.allocUnsafe(capacity);
      previous.copy(buffer, 0, 0, byteCount);
    };
    // The request outlives the run, and its listeners would retain the buffer.
    const finish = (error?: unknown): void => {
      if (error) reject(error);
      else resolve(buffer.subarray(0, byteCount));
      request.removeAllListeners("data").removeAllListeners("end").removeAllListeners("error");
    };
    request.on("data", (chunk: Buffer) => {
      try {
        if (byteCount + chunk.length > buffer.length) growBuffer(byteCount + chunk.length);
        byteCount += chunk.copy(buffer, byteCount);
      } catch (error) {
        finish(error);
      }
    });
    request.on("end", finish);
    request.on("error", () =>
      finish(new PedelecError("INVALID_INPUT", "The connection closed before the end of the request's body.")),
    );
  });
}
