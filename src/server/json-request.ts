import { isUtf8 } from "node:buffer";
import { setImmediate } from "node:timers/promises";
import { getBOMEncoding } from "@exodus/bytes/encoding-lite.js";
import { PedelecError } from "../core/errors.ts";
import { JsonScanner, type JsonSpan, SCAN_SLICE_BYTES } from "../core/json-scanner.ts";
import { MAX_FILE_BYTES, MAX_SCRIPT_BYTES, MIB } from "../core/limits.ts";
import { validateObject, validateSize } from "../core/validators.ts";

/** The maximum script size plus the maximum input size. */
export const MAX_REQUEST_BYTES: number = MAX_SCRIPT_BYTES + MAX_FILE_BYTES;
/** Limits on the part of a request that the host parses: everything except an input, a file or a tool's JSON. */
const MAX_PARSED_BYTES = 48 * MIB;
const MAX_PARSED_VALUES = 250_000;

export interface JsonRequest {
  /** Without the unparsed member. */
  fields: Record<string, unknown>;
  /** The unparsed member's value, which is valid JSON. */
  unparsed?: { bytes: Buffer; valueCount: number };
}

/** Throws `MESSAGE_TOO_LARGE` if parsing would block the event loop for long, or exhaust the heap. */
export function assertParsable(byteCount: number, valueCount: number): void {
  const field = "The request, apart from its input,";
  validateSize(byteCount, MAX_PARSED_BYTES, field);
  if (valueCount <= MAX_PARSED_VALUES) return;
  throw new PedelecError("MESSAGE_TOO_LARGE", `${field} takes at most ${MAX_PARSED_VALUES} JSON values.`, {
    details: { limit: MAX_PARSED_VALUES },
  });
}

/** Parses a JSON object, except for its member `unparsedName`. It yields to the event loop while it scans. */
export async function parseJsonRequest(body: Buffer, unparsedName?: string): Promise<JsonRequest> {
  const scanner = new JsonScanner({ depth: 1, names: unparsedName === undefined ? [] : [unparsedName] });
  let json = body;
  try {
    const encoding = getBOMEncoding(body);
    if (encoding) json = encoding === "utf-8" ? body.subarray(3) : await convertToUtf8(body, encoding);
    // A script sent as Latin-1 would otherwise run with replacement characters.
    if (!isUtf8(json)) throw new SyntaxError("it has a malformed byte sequence");
    for (let offset = 0; offset < json.length; offset += SCAN_SLICE_BYTES) {
      if (offset > 0) await setImmediate();
      scanner.push(json.subarray(offset, offset + SCAN_SLICE_BYTES));
      assertParsable(0, scanner.outerValueCount);
    }
    scanner.end();
  } catch (cause) {
    if (cause instanceof PedelecError) throw cause;
    throw new PedelecError("INVALID_INPUT", `The request is not JSON in UTF-8 (${(cause as Error).message}).`);
  }
  const fields = validateObject(JSON.parse(omitSpans(json, scanner.spans)), "request");
  // As in `JSON.parse`, the last of duplicate members wins.
  const span = scanner.spans.at(-1);
  if (!span || unparsedName === undefined) return { fields };
  fields[unparsedName] = undefined;
  return { fields, unparsed: { bytes: json.subarray(span.start, span.end), valueCount: span.valueCount } };
}

function omitSpans(json: Buffer, spans: JsonSpan[]): string {
  assertParsable(json.length - spans.reduce((sum, { start, end }) => sum + end - start, 0), 0);
  let text = "";
  let offset = 0;
  for (const { start, end } of spans) {
    text += `${json.toString("utf8", offset, start)}0`;
    offset = end;
  }
  return text + json.toString("utf8", offset);
}

async function convertToUtf8(body: Buffer, encoding: string): Promise<Buffer> {
  // The converted copy is not in the byte budget.
  validateSize(body.length, MAX_PARSED_BYTES, "A request in UTF-16");
  const decoder = new TextDecoder(encoding, { fatal: true });
  const chunks: Buffer[] = [];
  for (let offset = 0; offset < body.length; offset += SCAN_SLICE_BYTES) {
    const end = offset + SCAN_SLICE_BYTES;
    chunks.push(Buffer.from(decoder.decode(body.subarray(offset, end), { stream: end < body.length })));
    await setImmediate();
  }
  return Buffer.concat(chunks);
}
