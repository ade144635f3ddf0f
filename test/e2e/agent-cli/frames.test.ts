import { expect, test } from "vitest";
import { PedelecError } from "../../../src/core/errors.ts";
import { encodeFrame, FRAME_KINDS, FrameReader } from "../../../src/server/agent-socket/frames.ts";
import { forSeeds } from "../../support/random.ts";

const LIMITS = Object.fromEntries(FRAME_KINDS.map((kind) => [kind, 2000]));

function readFrames(chunks, limits = LIMITS, frames = []) {
  const reader = new FrameReader(limits, (kind, payload) => frames.push([kind, payload.toString("hex")]));
  for (const chunk of chunks) reader.push(chunk);
  return frames;
}

test("any chunking and truncation of a stream yields exactly its complete frames", () => {
  forSeeds(400, (random) => {
    const sent = Array.from({ length: random.below(8) }, () => [
      random.pick(FRAME_KINDS),
      Buffer.from(random.text(random.pick([0, 1, 5, 300]))),
    ]);
    const encoded = sent.map(([kind, payload]) => encodeFrame(kind, payload));
    const stream = Buffer.concat(encoded);
    const stop = random.pick([stream.length, random.below(stream.length)]);
    let end = 0;
    const completeFrames = sent.filter((_, index) => {
      end += encoded[index].length;
      return end <= stop;
    });
    expect(readFrames(random.chunks(stream.subarray(0, stop)))).toEqual(
      completeFrames.map(([kind, payload]) => [kind, payload.toString("hex")]),
    );
  });
});

test("random bytes yield the same frames and error for any chunking", () => {
  const getOutcome = (chunks) => {
    const frames = [];
    try {
      return [readFrames(chunks, LIMITS, frames)];
    } catch (error) {
      expect(error).toBeInstanceOf(PedelecError);
      return [frames, error.message];
    }
  };
  forSeeds(400, (random) => {
    const randomBytes = Buffer.from(Array.from({ length: 60 }, () => random.pick([0, 0, 0, 0, 0, 0, 0, 1, 3, 9])));
    expect(getOutcome(random.chunks(randomBytes))).toEqual(getOutcome([randomBytes]));
  });
});

test("a frame is rejected by its header alone", () => {
  expect(readFrames([encodeFrame("script", "abcd")], { script: 4 })).toHaveLength(1);
  const header = encodeFrame("script", "abcde").subarray(0, 5);
  expect(() => readFrames([header], { script: 4 })).toThrow(expect.objectContaining({ code: "MESSAGE_TOO_LARGE" }));
  expect(() => readFrames([header], { result: 9 })).toThrow(expect.objectContaining({ code: "INVALID_INPUT" }));
});
