import { PedelecError } from "./errors.ts";
import { MAX_SCRIPT_BYTES, MIB } from "./limits.ts";

/** The largest encoded form of a valid script, which is UTF-16 with a BOM. */
export const MAX_SOURCE_BYTES: number = 2 * MAX_SCRIPT_BYTES + 2;

/** Reads a script's undecoded bytes. Rejects with `MESSAGE_TOO_LARGE` as soon as they exceed `MAX_SOURCE_BYTES`. */
export async function readSource(source: AsyncIterable<Buffer> | Iterable<Buffer>): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of source) {
    size += chunk.length;
    if (size > MAX_SOURCE_BYTES) {
      const problem = `script takes at most ${MAX_SCRIPT_BYTES / MIB} MiB, but got more.`;
      throw new PedelecError("MESSAGE_TOO_LARGE", `${problem} Keep data in files, and have the script read them.`);
    }
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}
