import { getBOMEncoding } from "@exodus/bytes/encoding-lite.js";

/** Enough for the largest script with its JSON escapes, and an input. */
export const MAX_LINE_LENGTH: number = 64 * 2 ** 20;

const MAX_BOM_BYTES = 3;
const LINE_END = /\r\n?|\n/;

export interface Line {
  /** 1-based. */
  number: number;
  /** Absent if the line was too long to keep. */
  text?: string;
}

/** Yields the non-blank lines of each chunk. Buffers at most one line of `maxLength` characters. */
export async function* readLines(
  source: AsyncIterable<Uint8Array>,
  maxLength: number = MAX_LINE_LENGTH,
): AsyncGenerator<Line[]> {
  let number = 1;
  let text: string | undefined = "";
  let isAfterCarriageReturn = false;
  const endLine = (lines: Line[]): void => {
    if (text === undefined || text.trim() !== "") lines.push({ number, text });
    number++;
    text = "";
  };

  for await (const chunk of decodeStream(source)) {
    if (chunk === "") continue;
    const lines: Line[] = [];
    const parts = (isAfterCarriageReturn && chunk.startsWith("\n") ? chunk.slice(1) : chunk).split(LINE_END);
    isAfterCarriageReturn = chunk.endsWith("\r");
    for (const [index, part] of parts.entries()) {
      if (index > 0) endLine(lines);
      text = text !== undefined && text.length + part.length <= maxLength ? text + part : undefined;
    }
    yield lines;
  }
  const lastLines: Line[] = [];
  endLine(lastLines);
  yield lastLines;
}

/** The streaming equivalent of `decodeText`. */
async function* decodeStream(source: AsyncIterable<Uint8Array>): AsyncGenerator<string> {
  let head: Uint8Array = new Uint8Array();
  let decoder: InstanceType<typeof TextDecoder> | undefined;
  const createDecoder = (start: Uint8Array): typeof decoder & {} => new TextDecoder(getBOMEncoding(start) ?? "utf-8");
  for await (const chunk of source) {
    if (decoder) {
      yield decoder.decode(chunk, { stream: true });
      continue;
    }
    head = Buffer.concat([head, chunk]);
    if (head.length < MAX_BOM_BYTES) continue;
    decoder = createDecoder(head);
    yield decoder.decode(head, { stream: true });
  }
  yield decoder ? decoder.decode() : createDecoder(head).decode(head);
}
