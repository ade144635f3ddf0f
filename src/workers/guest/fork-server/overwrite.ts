/**
 * Truncating a file frees its blocks, and has ext4 flush the new ones at `close`, which can block for milliseconds.
 * Contents that are no shorter cover the old ones, so they are written over them. The file ends up the same.
 */
import { guardBuiltin } from "../builtins.ts";
import { getByteLength } from "../channel.ts";
import { uncurryThis } from "../primordials.ts";
import { getJournalPath } from "../run-context/change-journal.ts";
import { apply, core, getPrototypeOf, type PropertyBag } from "../runtime.ts";
import { guardMethod } from "../sandbox/guard.ts";
import { getSmallFileSize, isWorkspaceLocal, MAX_SMALL_FILE_BYTES } from "./local-files.ts";

/** Returns the bytes that a call would write, if `data` has a type that it takes and is small. */
type Encoder = (data: unknown) => Uint8Array | undefined;

const WRITE_ONLY = { __proto__: null, write: true };
const writeToFile = uncurryThis(Deno.FsFile.prototype.writeSync);
const closeFile = uncurryThis(Deno.FsFile.prototype.close);
const BYTES_PROTOTYPE = Uint8Array.prototype;

const encodeText: Encoder = (data) =>
  typeof data === "string" && data.length <= MAX_SMALL_FILE_BYTES ? core.encode(data) : undefined;
const acceptBytes: Encoder = (data) =>
  core.isTypedArray(data) && getPrototypeOf(data as object) === BYTES_PROTOTYPE ? (data as Uint8Array) : undefined;

/** The file calls must be guarded already. */
export function avoidTruncation(): void {
  const { openSync } = Deno;
  guardWrite(Deno as unknown as PropertyBag, "writeTextFileSync", encodeText, openSync);
  guardWrite(Deno as unknown as PropertyBag, "writeFileSync", acceptBytes, openSync);
  guardBuiltin("fs", (fs) =>
    guardWrite(fs, "writeFileSync", (data) => encodeText(data) ?? acceptBytes(data), openSync),
  );
}

function guardWrite(owner: PropertyBag, name: string, encode: Encoder, open: typeof Deno.openSync): void {
  guardMethod(owner, name, (original, self, args) => {
    // The journal of `trackChanges` takes a write, and not an `open`, as proof of a change.
    const isEligible = args.length === 2 && typeof args[0] === "string" && isWorkspaceLocal() && !getJournalPath();
    const oldByteCount = isEligible ? getSmallFileSize(args[0] as string) : 0;
    const bytes = oldByteCount > 0 ? encode(args[1]) : undefined;
    if (bytes && getByteLength(bytes) >= oldByteCount && overwriteFile(args[0] as string, bytes, open))
      return undefined;
    return apply(original, self, args);
  });
}

/** Returns false on any failure, which the ordinary call then repeats with its own error. */
function overwriteFile(path: string, bytes: Uint8Array, open: typeof Deno.openSync): boolean {
  try {
    const file = open(path, WRITE_ONLY);
    try {
      return writeToFile(file, bytes) === getByteLength(bytes);
    } finally {
      closeFile(file);
    }
  } catch {
    return false;
  }
}
