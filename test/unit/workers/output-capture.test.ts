import { expect, test } from "vitest";
import { collectOutput, OutputCapture } from "../../../src/workers/io/output-capture.ts";
import { forSeeds } from "../../support/random.ts";

function captureChunks(stream: "stdout" | "stderr", maxBytes: number, chunks: Buffer[]) {
  const streamedChunks: Uint8Array[] = [];
  const captured = new OutputCapture(
    stream,
    maxBytes,
    (name, bytes) => void (name === stream && streamedChunks.push(bytes)),
  );
  for (const chunk of chunks) captured.push(chunk);
  const output = stream === "stdout" ? collectOutput(captured, undefined) : collectOutput(undefined, captured);
  return {
    text: output[stream],
    streamed: Buffer.concat(streamedChunks).toString(),
    bytes: output[`${stream}Bytes`],
    truncated: output[`${stream}Truncated`],
    tail: output[`${stream}Tail`],
  };
}

function takeWithinBytes(characters: string[], bytes: number) {
  let size = 0;
  return characters.filter((character) => {
    size += Buffer.byteLength(character);
    return size <= bytes;
  });
}

test("text keeps the whole characters that fit the limit and the tail, in any chunking", () => {
  forSeeds(1000, (random) => {
    const characters = [...random.text(random.below(random.below(10) === 0 ? 9000 : 20))];
    const bytes = Buffer.from(characters.join(""));
    const maxBytes = random.pick([random.below(bytes.length + 1), Math.max(0, bytes.length - 4 + random.below(9))]);
    const text = takeWithinBytes(characters, maxBytes).join("");
    const truncated = bytes.length > maxBytes;
    const tail = truncated ? takeWithinBytes(characters.reverse(), 8192).reverse().join("") : undefined;
    const actual = captureChunks(random.pick(["stdout", "stderr"] as const), maxBytes, random.chunks(bytes));
    expect(actual).toEqual({ text, streamed: text, bytes: bytes.length, truncated, tail });
  });
});

test("bytes that are not text are counted, streamed as kept, and all kept when they fit", () => {
  forSeeds(1000, (random) => {
    const bytes = Buffer.from(
      Array.from({ length: random.below(16) }, () => random.pick([65, 128, 195, 226, 240, 255])),
    );
    const maxBytes = random.below(20);
    const actual = captureChunks("stdout", maxBytes, random.chunks(bytes));
    expect(actual).toMatchObject({ streamed: actual.text, bytes: bytes.length, truncated: bytes.length > maxBytes });
    if (bytes.length <= maxBytes) expect(actual.text).toBe(bytes.toString());
    else expect(actual.text.length).toBeLessThanOrEqual(maxBytes);
  });
});
