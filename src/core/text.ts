import { getBOMEncoding, legacyHookDecode } from "@exodus/bytes/encoding-lite.js";

/**
 * Decodes a file as UTF-8, unless its BOM declares another encoding, such as the UTF-16 that PowerShell's `>` writes.
 * It is a separate module so that callers can load the decoder lazily.
 */
export function decodeText(bytes: Uint8Array): string {
  return legacyHookDecode(bytes, "utf-8");
}

/** Like `decodeText`, but throws a `TypeError` for a malformed byte sequence instead of substituting U+FFFD. */
export function decodeTextStrictly(bytes: Uint8Array): string {
  return new TextDecoder(getBOMEncoding(bytes) ?? "utf-8", { fatal: true }).decode(bytes);
}
