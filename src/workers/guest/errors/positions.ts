/** Positions in the original source of a module, and the excerpts that Deno prints for them. */
import { getByteLength } from "../channel.ts";
import { decodePercentEscapes } from "../linker/urls.ts";
import { indexOf, slice, startsWith } from "../primordials.ts";
import { core } from "../runtime.ts";

/** `line` and `column` start at 1. */
export interface SourcePosition {
  url: string;
  line: number;
  column: number;
}

export interface SourceRegistry {
  /** Maps a position in the JavaScript that V8 compiled to the module's original source. */
  mapPosition(position: SourcePosition): SourcePosition;
  getSourceText(url: string): string | undefined;
}

/** Deno prints no excerpt of a longer line. */
const MAX_EXCERPT_BYTES = 150;
/** Of a longer `data:` URL, Deno prints only `DATA_URL_AFFIX_LENGTH` characters from each end of the data. */
const MAX_DATA_URL_LENGTH = 150;
const DATA_URL_AFFIX_LENGTH = 20;

let registry: SourceRegistry | undefined;

export function setSourceRegistry(sourceRegistry: SourceRegistry): void {
  registry = sourceRegistry;
}

export function mapPosition(position: SourcePosition): SourcePosition {
  return registry?.mapPosition(position) ?? position;
}

/** Returns the position of the character at `offset` in `text`. */
export function getPositionAt(url: string, text: string, offset: number): SourcePosition {
  let line = 1;
  let lineStart = 0;
  for (let end = indexOf(text, "\n"); end >= 0 && end < offset; end = indexOf(text, "\n", lineStart)) {
    line++;
    lineStart = end + 1;
  }
  return { url, line, column: offset - lineStart + 1 };
}

export function formatPosition({ url, line, column }: SourcePosition): string {
  if (!startsWith(url, "data:") || url.length <= MAX_DATA_URL_LENGTH)
    return `${decodePercentEscapes(url)}:${line}:${column}`;
  const head = slice(url, 0, indexOf(url, ",") + 1 + DATA_URL_AFFIX_LENGTH);
  return `${head}......${slice(url, -DATA_URL_AFFIX_LENGTH)}:${line}:${column}`;
}

/** Returns the source line and a caret below the column, each after a newline, or "" if Deno would print none. */
export function formatSourceExcerpt({ url, line, column }: SourcePosition): string {
  const text = getLine(registry?.getSourceText(url) ?? "", line);
  if (text === "" || column > text.length + 1 || getByteLength(core.encode(text)) > MAX_EXCERPT_BYTES) return "";
  let padding = "";
  for (let index = 0; index < column - 1; index++) padding += text[index] === "\t" ? "\t" : " ";
  return `\n${text}\n${padding}^`;
}

/** Returns the excerpt and the only frame of an error that has a position but no call stack. */
export function formatModuleFrame(position: SourcePosition | undefined): string {
  return position ? `${formatSourceExcerpt(position)}\n    at <anonymous> (${formatPosition(position)})` : "";
}

function getLine(text: string, line: number): string {
  let start = 0;
  for (let current = 1; current < line; current++) {
    start = indexOf(text, "\n", start) + 1;
    if (start === 0) return "";
  }
  const newline = indexOf(text, "\n", start);
  return slice(text, start, newline < 0 ? text.length : newline);
}
