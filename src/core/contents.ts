import { PedelecError } from "./errors.ts";
import { MAX_FILE_BYTES } from "./limits.ts";
import { createInvalidInputError, validateSize } from "./validators.ts";

export const READ_FORMATS = ["text", "json", "file"] as const;

export type ReadFormat = (typeof READ_FORMATS)[number];

/** The contents that `uploadFile` accepts. A string is written as UTF-8. */
export type FileContents = File | Blob | Uint8Array | string;

export async function decodeFileContents(
  bytes: Uint8Array<ArrayBuffer>,
  format: Exclude<ReadFormat, "file">,
  path: string,
): Promise<unknown> {
  const text = await decodeFileText(bytes, path);
  if (format === "text") return text;
  try {
    return JSON.parse(text);
  } catch (cause) {
    const message = `${JSON.stringify(path)} cannot be read as JSON: ${(cause as Error).message}`;
    throw new PedelecError("INVALID_INPUT", message, { details: { path }, cause });
  }
}

async function decodeFileText(bytes: Uint8Array, path: string): Promise<string> {
  // Loaded on first use, to keep the decoder out of every program's startup.
  const { decodeTextStrictly } = await import("./text.ts");
  try {
    return decodeTextStrictly(bytes);
  } catch (cause) {
    const problem = `${JSON.stringify(path)} is not valid UTF-8, or UTF-16 with a BOM.`;
    const advice = 'Read it with the format "file", and decode it with a TextDecoder for its encoding.';
    throw new PedelecError("INVALID_INPUT", `${problem} ${advice}`, { details: { path }, cause });
  }
}

export async function encodeFileContents(contents: FileContents): Promise<Uint8Array> {
  if (typeof contents === "string") return new TextEncoder().encode(contents);
  if (contents instanceof Uint8Array) return contents;
  if (!(contents instanceof Blob))
    throw createInvalidInputError("file", "a File, a Blob, a Uint8Array or a string", contents);
  // A File may be on disk, so its size is validated before it is loaded.
  validateSize(contents.size, MAX_FILE_BYTES, "file");
  return new Uint8Array(await contents.arrayBuffer());
}

/** Returns the JSON text of a `call`'s input, or "" for none. */
export function serializeCallInput(input: unknown): string {
  if (input === undefined) return "";
  let text: string | undefined;
  try {
    text = JSON.stringify(input);
  } catch (cause) {
    const message = `input takes a JSON value, but got one that cannot be written as JSON: ${cause}`;
    throw new PedelecError("INVALID_INPUT", message, { details: { field: "input" }, cause });
  }
  if (text === undefined) throw createInvalidInputError("input", "a JSON value", input);
  return text;
}
