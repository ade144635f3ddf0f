import { PassThrough } from "node:stream";
import { expect, test } from "vitest";
import { readMessages } from "../../../src/workers/io/channel.ts";
import { forSeeds } from "../../support/random.ts";

function parseChunks(chunks: Buffer[]) {
  const channel = new PassThrough();
  const events: unknown[] = [];
  readMessages(
    channel,
    (message) => events.push(message),
    () => events.push("protocol error"),
  );
  for (const chunk of chunks) channel.emit("data", chunk);
  return events;
}

test("any chunking yields the messages before the first invalid line, and none after it", () => {
  forSeeds(500, (random) => {
    const messages = Array.from({ length: random.below(6) }, (_, sequence) => ({
      sequence,
      text: random.text(random.below(30)),
    }));
    const lines = messages.map((message) => `${JSON.stringify(message)}\n`).join("");
    const invalidLine = random.pick(["", "null", "[]", "7", "{", '{"a":1}x', "text"]);
    expect(parseChunks(random.chunks(Buffer.from(`${lines}{"unfinished":`)))).toEqual(messages);
    expect(parseChunks(random.chunks(Buffer.from(`${lines}${invalidLine}\n${lines}`)))).toEqual([
      ...messages,
      "protocol error",
    ]);
  });
});

test("a line longer than 128 MiB is a protocol error", () => {
  const chunks = Array(128).fill(Buffer.alloc(2 ** 20, "{"));
  expect(parseChunks(chunks)).toEqual([]);
  expect(parseChunks([...chunks, Buffer.from("{")])).toEqual(["protocol error"]);
});

test("a trailer of the declared length becomes its message's text, in any chunking", () => {
  forSeeds(200, (random) => {
    const text = Buffer.from(`${random.text(random.below(40))}\n`);
    const head = { type: "returned", sequence: 1, trailerBytes: text.length };
    const chunks = random.chunks(Buffer.from(`${JSON.stringify(head)}\n${text}{"next":1}\n`));
    expect(parseChunks(chunks)).toEqual([{ ...head, text }, { next: 1 }]);
  });
});

test.each([0, -1, 0.5, 2 ** 30, '"1"'])("a trailer of %s bytes is a protocol error", (trailerBytes) => {
  const line = Buffer.from(`{"type":"returned","trailerBytes":${trailerBytes}}\n`);
  expect(parseChunks([line])).toEqual(parseChunks([Buffer.from("not JSON\n")]));
});
