import { expect, test } from "vitest";
import { PedelecError } from "../../../src/core/errors.ts";
import { FrameReader, FrameWriter, MAX_FRAME_BYTES, MAX_MESSAGE_BYTES } from "../../../src/core/websocket/frames.ts";
import { forSeeds, type Random } from "../../support/random.ts";
import { createRawBatch, encodeFrames } from "./raw-client.ts";

function generateMessages(random: Random, sizes: number[]) {
  return Array.from({ length: 1 + random.below(6) }, (_, id) => {
    const message = { type: random.text(3), id, value: `${random.text(random.below(30))}\ud800\0` };
    if (random.below(2)) return message;
    return { ...message, bytes: Buffer.alloc(random.pick(sizes), `${random.text(7)}${id}`) };
  });
}

function decodeFrames(frames: Uint8Array[]) {
  const reader = new FrameReader();
  // As ws gives them: a view into a larger buffer.
  return frames.flatMap((frame) => reader.read(Buffer.concat([Buffer.alloc(3), frame]).subarray(3)));
}

/** Deep equality is slow on long arrays. */
const toComparable = (messages) =>
  messages.map(({ bytes, ...rest }) => ({ ...rest, bytes: bytes && Buffer.from(bytes).toString("latin1") }));

test("messages round-trip in frames of at most MAX_FRAME_BYTES", () => {
  forSeeds(60, (random) => {
    const messages = generateMessages(random, [0, 1, 100, MAX_FRAME_BYTES - random.below(200), 2 * MAX_FRAME_BYTES]);
    const frames = encodeFrames(...messages);
    expect(Math.max(...frames.map(({ length }) => length))).toBeLessThanOrEqual(MAX_FRAME_BYTES);
    expect(toComparable(decodeFrames(frames))).toEqual(toComparable(messages));
  });
});

test.each([-1, 0, 1])("a batch may end %i bytes from the end of a frame", (offset) => {
  const [empty] = encodeFrames({ type: "" });
  const messages = [{ type: "x".repeat(MAX_FRAME_BYTES - empty.length + offset) }, { type: "next" }];
  expect(decodeFrames(messages.flatMap((message) => encodeFrames(message)))).toEqual(messages);
});

test("a corrupted frame decodes to well-formed messages, or throws one of two errors", () => {
  const outcomes = new Set();
  forSeeds(2000, (random) => {
    let frame = Buffer.from(encodeFrames(...generateMessages(random, [0, 1, 20]))[0]);
    for (let edits = 1 + random.below(3); edits > 0; edits--) {
      const offset = random.below(frame.length);
      const edit = random.below(8);
      if (edit === 0) frame = frame.subarray(0, offset);
      else if (edit === 1) frame = Buffer.concat([frame, frame.subarray(offset)]);
      else frame[offset] = edit === 2 ? random.below(256) : random.pick([...Buffer.from('019-.e"[]{},:')]);
    }
    let messages = [];
    try {
      messages = decodeFrames([frame]);
      outcomes.add("read");
    } catch (error) {
      expect(error).toBeInstanceOf(PedelecError);
      outcomes.add(error.code);
    }
    for (const { type, bytes } of messages) {
      expect(type).toBeTypeOf("string");
      if (bytes !== undefined) expect(frame.includes(bytes)).toBe(true);
    }
  });
  expect(outcomes).toEqual(new Set(["read", "INVALID_INPUT", "MESSAGE_TOO_LARGE"]));
});

test.each(["-1", "0.5", "1", "1e99", "null", '"0"', "[]"])(
  "a payload length of %s cannot read beyond its batch",
  (count) => {
    const batch = createRawBatch(`[{"type":"call","bytes":${count}}]`);
    expect(() => decodeFrames([batch])).toThrow("bytes are missing");
  },
);

test("the messages of one tick share a frame, excluding rejected ones", () => {
  const frames = [];
  const flushes = [];
  const writer = new FrameWriter<{ type: string; value?: unknown; bytes?: Uint8Array }>(
    (frame) => frames.push(frame),
    (flush) => flushes.push(flush),
  );
  writer.send({ type: "a" });
  expect(() => writer.send({ type: "big", bytes: new Uint8Array(MAX_MESSAGE_BYTES) })).toThrow(
    expect.objectContaining({ code: "MESSAGE_TOO_LARGE" }),
  );
  expect(() => writer.send({ type: "odd", value: 1n })).toThrow(expect.objectContaining({ code: "INVALID_INPUT" }));
  writer.send({ type: "b" });
  for (const flush of flushes) flush();
  expect(frames).toHaveLength(1);
  expect(decodeFrames(frames)).toEqual([{ type: "a" }, { type: "b" }]);
});
