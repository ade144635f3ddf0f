import { setImmediate } from "node:timers/promises";

/** The location of a member's value, in bytes from the start of the text. */
export interface JsonSpan {
  start: number;
  end: number;
  /** The number of values in it, itself included. Parsing takes time and memory for each. */
  valueCount: number;
}

export interface ScanOptions {
  /** The members to locate: those with one of `names`, in objects at nesting level `depth`, which counts from 1. */
  depth: number;
  names: readonly string[];
  /** Receives the text outside the spans in order, with `undefined` at the position of each span. */
  onOuterBytes?(bytes: Uint8Array | undefined): void;
}

const MAX_DEPTH = 1_000_000;
/** Enough for any of `names` with every character escaped. */
const MAX_KEY_LENGTH = 64;
/** At most a few milliseconds of scanning. */
export const SCAN_SLICE_BYTES: number = 256 * 1024;

// What the scanner expects next. The states from MINUS on are inside a number.
const VALUE = 0;
const VALUE_OR_CLOSE = 1;
const KEY = 2;
const KEY_OR_CLOSE = 3;
const COLON = 4;
const SEPARATOR = 5;
const STRING = 6;
const ESCAPE = 7;
const HEX_DIGIT = 8;
const LITERAL = 9;
const MINUS = 10;
const ZERO = 11;
const INTEGER = 12;
const POINT = 13;
const FRACTION = 14;
const EXPONENT_MARK = 15;
const EXPONENT_SIGN = 16;
const EXPONENT = 17;

const QUOTE = 0x22;
const BACKSLASH = 0x5c;
const OPEN_BRACKET = 0x5b;
const CLOSE_BRACKET = 0x5d;
const OPEN_BRACE = 0x7b;
const CLOSE_BRACE = 0x7d;
const IS_ESCAPE_LETTER = Array.from({ length: 256 }, (_, byte) => '"\\/bfnrtu'.includes(String.fromCharCode(byte)));
const LITERALS = new Map(["true", "false", "null"].map((literal) => [literal.charCodeAt(0), literal]));

/**
 * Validates JSON incrementally without building its values, and locates selected members. It does not validate UTF-8.
 * Its methods throw a `SyntaxError`.
 */
export class JsonScanner {
  readonly spans: JsonSpan[] = [];
  /** The number of values outside the spans. */
  outerValueCount = 0;
  readonly #options: ScanOptions | undefined;
  /** The closing byte of each open array and object. */
  readonly #closers: number[] = [];
  #state = VALUE;
  #chunkOffset = 0;
  #isInKey = false;
  /** The key at the selected depth, still escaped. */
  #key: string | undefined;
  #openSpan: JsonSpan | undefined;
  #literal = "";
  /** The remaining bytes of a literal, or of a `\u` escape. */
  #remainingCount = 0;

  constructor(options?: ScanOptions) {
    this.#options = options;
  }

  push(chunk: Uint8Array): void {
    const onOuterBytes = this.#options?.onOuterBytes;
    let outerStart = 0;
    for (let index = 0; index < chunk.length;) {
      if (this.#state === STRING && this.#key === undefined) index = skipUnescapedBytes(chunk, index);
      if (index === chunk.length) break;
      const span = this.#openSpan;
      const nextIndex = this.#consumeByte(chunk[index] as number, index) ? index + 1 : index;
      if (span !== this.#openSpan) {
        if (span) outerStart = span.end - this.#chunkOffset;
        else {
          onOuterBytes?.(chunk.subarray(outerStart, index));
          onOuterBytes?.(undefined);
        }
      }
      index = nextIndex;
    }
    if (!this.#openSpan) onOuterBytes?.(chunk.subarray(outerStart));
    this.#chunkOffset += chunk.length;
  }

  end(): void {
    const isComplete = this.#state === SEPARATOR || canEndNumber(this.#state);
    if (!isComplete || this.#closers.length > 0) throw new SyntaxError("unexpected end of JSON");
  }

  /** Returns false if `byte` ended a number, and must be consumed again. */
  #consumeByte(byte: number, index: number): boolean {
    const state = this.#state;
    if (state >= MINUS) {
      const nextState = getNextNumberState(state, byte);
      if (nextState !== undefined) this.#state = nextState;
      else if (canEndNumber(state)) this.#endValue(index);
      else this.#fail(index);
      return nextState !== undefined;
    }
    if (state === LITERAL) {
      if (byte !== this.#literal.charCodeAt(this.#literal.length - this.#remainingCount)) this.#fail(index);
      if (--this.#remainingCount === 0) this.#endValue(index + 1);
    } else if (state >= STRING) this.#consumeStringByte(byte, index);
    else if (byte !== 0x20 && byte !== 0x0a && byte !== 0x0d && byte !== 0x09) this.#consumeToken(byte, index);
    return true;
  }

  #consumeToken(byte: number, index: number): void {
    const state = this.#state;
    const closer = this.#closers[this.#closers.length - 1];
    if (byte === closer && (state === SEPARATOR || state === VALUE_OR_CLOSE || state === KEY_OR_CLOSE)) {
      this.#closers.pop();
      this.#endValue(index + 1);
    } else if (state === VALUE || state === VALUE_OR_CLOSE) this.#startValue(byte, index);
    else if (state === COLON && byte === 0x3a) this.#state = VALUE;
    else if (state === SEPARATOR && byte === 0x2c && closer) this.#state = closer === CLOSE_BRACE ? KEY : VALUE;
    else if ((state === KEY || state === KEY_OR_CLOSE) && byte === QUOTE) {
      this.#state = STRING;
      this.#isInKey = true;
      if (this.#closers.length === this.#options?.depth) this.#key = "";
    } else this.#fail(index);
  }

  #consumeStringByte(byte: number, index: number): void {
    if (this.#state === ESCAPE) {
      if (!IS_ESCAPE_LETTER[byte]) this.#fail(index);
      this.#state = byte === 0x75 ? HEX_DIGIT : STRING;
      this.#remainingCount = 4;
    } else if (this.#state === HEX_DIGIT) {
      if (!isDigit(byte) && ((byte | 0x20) < 0x61 || (byte | 0x20) > 0x66)) this.#fail(index);
      if (--this.#remainingCount === 0) this.#state = STRING;
    } else if (byte === QUOTE) {
      if (this.#isInKey) this.#state = COLON;
      else this.#endValue(index + 1);
      this.#isInKey = false;
      return;
    } else if (byte === BACKSLASH) this.#state = ESCAPE;
    else if (byte < 0x20) this.#fail(index);
    if (this.#key !== undefined)
      this.#key = this.#key.length < MAX_KEY_LENGTH ? this.#key + String.fromCharCode(byte) : undefined;
  }

  #startValue(byte: number, index: number): void {
    const key = this.#key;
    this.#key = undefined;
    if (key !== undefined && this.#options?.names.includes(key.includes("\\") ? JSON.parse(`"${key}"`) : key)) {
      this.#openSpan = { start: this.#chunkOffset + index, end: 0, valueCount: 0 };
      this.spans.push(this.#openSpan);
      this.outerValueCount++;
    }
    if (this.#openSpan) this.#openSpan.valueCount++;
    else this.outerValueCount++;
    if (byte === QUOTE) this.#state = STRING;
    else if (byte === OPEN_BRACE || byte === OPEN_BRACKET) {
      if (this.#closers.push(byte === OPEN_BRACE ? CLOSE_BRACE : CLOSE_BRACKET) > MAX_DEPTH)
        throw new SyntaxError(`it is nested more than ${MAX_DEPTH} levels deep`);
      this.#state = byte === OPEN_BRACE ? KEY_OR_CLOSE : VALUE_OR_CLOSE;
    } else if (byte === 0x2d) this.#state = MINUS;
    else if (isDigit(byte)) this.#state = byte === 0x30 ? ZERO : INTEGER;
    else {
      this.#literal = LITERALS.get(byte) ?? this.#fail(index);
      this.#remainingCount = this.#literal.length - 1;
      this.#state = LITERAL;
    }
  }

  #endValue(endIndex: number): void {
    this.#state = SEPARATOR;
    if (!this.#openSpan || this.#closers.length !== this.#options?.depth) return;
    this.#openSpan.end = this.#chunkOffset + endIndex;
    this.#openSpan = undefined;
  }

  #fail(index: number): never {
    throw new SyntaxError(`unexpected character at byte ${this.#chunkOffset + index}`);
  }
}

/** Rejects with a `SyntaxError` unless `text` is JSON. It yields to the event loop between slices. */
export async function assertValidJson(text: string): Promise<void> {
  const scanner = new JsonScanner();
  for (let offset = 0; offset < text.length; offset += SCAN_SLICE_BYTES) {
    if (offset > 0) await setImmediate();
    // A split surrogate pair is encoded as U+FFFD, which is equally valid in a string.
    scanner.push(Buffer.from(text.slice(offset, offset + SCAN_SLICE_BYTES)));
  }
  scanner.end();
}

function skipUnescapedBytes(chunk: Uint8Array, start: number): number {
  for (let index = start; index < chunk.length; index++) {
    const byte = chunk[index] as number;
    if (byte === QUOTE || byte === BACKSLASH || byte < 0x20) return index;
  }
  return chunk.length;
}

function getNextNumberState(state: number, byte: number): number | undefined {
  if (isDigit(byte)) {
    if (state === ZERO) return undefined;
    if (state === MINUS && byte === 0x30) return ZERO;
    return state <= INTEGER ? INTEGER : state <= FRACTION ? FRACTION : EXPONENT;
  }
  if (byte === 0x2e) return state === ZERO || state === INTEGER ? POINT : undefined;
  if ((byte | 0x20) === 0x65) return state !== EXPONENT && canEndNumber(state) ? EXPONENT_MARK : undefined;
  return state === EXPONENT_MARK && (byte === 0x2b || byte === 0x2d) ? EXPONENT_SIGN : undefined;
}

function canEndNumber(state: number): boolean {
  return state === ZERO || state === INTEGER || state === FRACTION || state === EXPONENT;
}

function isDigit(byte: number): boolean {
  return byte >= 0x30 && byte <= 0x39;
}
