import { expect, test } from "vitest";
import { OutputDemultiplexer } from "../../../src/workers/io/output-demultiplexer.ts";
import { createDelimiter, DELIMITER_BYTES, MARKER_BYTES, type RunDelimiter } from "../../../src/workers/wire.ts";
import { forSeeds } from "../../support/random.ts";

const MARKER = Buffer.from("ff01ff02030405060708090a0b0c0d0e", "hex");

function encodeDelimiter({ sequence, flags, exitCode, retainedMb, durationMs, ...usage }: RunDelimiter) {
  const bytes = Buffer.concat([MARKER], DELIMITER_BYTES);
  bytes.writeUInt32LE(sequence, MARKER_BYTES);
  bytes.set([flags, exitCode], MARKER_BYTES + 4);
  bytes.writeUInt16LE(retainedMb, MARKER_BYTES + 6);
  bytes.writeFloatLE(durationMs, MARKER_BYTES + 8);
  bytes.writeFloatLE(usage.cpuTimeMs, MARKER_BYTES + 12);
  bytes.writeDoubleLE(usage.totalCpuTimeMs, MARKER_BYTES + 16);
  bytes.writeDoubleLE(usage.totalWrittenBytes, MARKER_BYTES + 24);
  bytes.writeFloatLE(usage.peakMemoryMb, MARKER_BYTES + 32);
  return bytes;
}

/** Returns data as hex and delimiters as JSON, in arrival order. */
function demultiplex(chunks: Buffer[], end: boolean) {
  let actual = "";
  const demultiplexer = new OutputDemultiplexer(MARKER, {
    onData: (bytes) => (actual += bytes.toString("hex")),
    onDelimiter: (delimiter) => (actual += JSON.stringify(delimiter)),
  });
  for (const chunk of chunks) demultiplexer.push(chunk);
  if (end) demultiplexer.end();
  return actual;
}

test("any chunking gives the same data and delimiters", () => {
  forSeeds(1000, (random) => {
    const parts: Buffer[] = [];
    let expected = "";
    for (let remainingCount = random.below(12); remainingCount > 0; remainingCount--) {
      const [sequence, flags, exitCode, retainedMb] = [2 ** 32, 256, 256, 2 ** 16].map((limit) => random.below(limit));
      const delimiter = {
        sequence,
        flags,
        exitCode,
        retainedMb,
        durationMs: random.below(2 ** 20) / 8,
        cpuTimeMs: random.below(2 ** 20) / 8,
        totalCpuTimeMs: random.below(2 ** 32) / 1000,
        totalWrittenBytes: random.below(2 ** 32) * 1000,
        peakMemoryMb: random.below(2 ** 20) / 8,
      } as RunDelimiter;
      const data = random.pick([
        undefined,
        Buffer.from(random.text(random.below(20))),
        MARKER.subarray(0, random.below(MARKER_BYTES)),
      ]);
      parts.push(data ?? encodeDelimiter(delimiter));
      expected += data?.toString("hex") ?? JSON.stringify(delimiter);
    }
    expect(demultiplex(random.chunks(Buffer.concat(parts)), true)).toBe(expected);
  });
});

test("text is never buffered", () => {
  forSeeds(100, (random) => {
    const text = Buffer.from(random.text(20));
    expect(demultiplex(random.chunks(text), false)).toBe(text.toString("hex"));
  });
});

test("a truncated delimiter does not leak the marker as output", () => {
  const delimiter = encodeDelimiter(createDelimiter(1, 0, 0, 0));
  for (let size = MARKER_BYTES; size < DELIMITER_BYTES; size++) {
    expect(demultiplex([Buffer.from("a"), delimiter.subarray(0, size)], true)).toBe("61");
  }
});

test("a counter that is not finite is read as 0", () => {
  const expected = createDelimiter(1, 0, 0, 0);
  const forged = { ...expected, cpuTimeMs: NaN, totalCpuTimeMs: Infinity, totalWrittenBytes: NaN, peakMemoryMb: NaN };
  expect(JSON.parse(demultiplex([encodeDelimiter(forged)], true))).toEqual(expected);
});
