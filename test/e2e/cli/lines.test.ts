import { Readable } from "node:stream";
import { expect, test } from "vitest";
import { parseJob } from "../../../src/cli/batch/job.ts";
import { readLines } from "../../../src/cli/batch/lines.ts";
import { PedelecError } from "../../../src/core/errors.ts";
import { Random } from "../../support/random.ts";

const ENCODINGS = [
  (text: string) => Buffer.from(text),
  (text: string) => Buffer.from(`\uFEFF${text}`),
  (text: string) => Buffer.from(`\uFEFF${text}`, "utf16le"),
  (text: string) => Buffer.from(`\uFEFF${text}`, "utf16le").swap16(),
];

async function collectLines(bytes: Buffer, random: Random, maxLength?: number) {
  const lines = [];
  for await (const group of readLines(Readable.from(random.chunks(bytes)), maxLength)) lines.push(...group);
  return lines;
}

test("lines survive any encoding, line end and chunking, and an overlong line affects no other", async () => {
  for (let seed = 1; seed <= 400; seed++) {
    const random = new Random(seed);
    const texts = Array.from({ length: random.below(8) }, () =>
      Array.from({ length: random.below(14) }, () =>
        random.pick(["a", "{", " ", "é", "\u0a0d", "🚲", "\u2028", "\\n"]),
      ).join(""),
    );
    const end = random.pick(["\n", "\r\n", "\r"]);
    const expected = texts
      .map((text, index) => ({ number: index + 1, text: text.length > 10 ? undefined : text }))
      .filter(({ text }) => text?.trim() !== "");
    const bytes = random.pick(ENCODINGS)(texts.join(end) + random.pick(["", end]));
    expect(await collectLines(bytes, random, 10), `seed ${seed}`).toEqual(expected);
  }
});

test("a corrupted line is a job or a PedelecError, and adjacent lines are unaffected", async () => {
  const validLine = '{"id":"a","script":"1","input":{"n":[1]},"workspace":"w","timeoutMs":5}';
  const seen = new Set();
  for (let seed = 1; seed <= 600; seed++) {
    const random = new Random(seed);
    const corrupted = Buffer.from(validLine);
    for (let remaining = 1 + random.below(3); remaining > 0; remaining--)
      corrupted[random.below(validLine.length)] = random.pick([random.below(256), 0x22, 0x31]);
    const bytes = Buffer.concat([Buffer.from(`${validLine}\n`), corrupted, Buffer.from(`\n${validLine}`)]);
    const jobs = (await collectLines(bytes, random)).map(parseJob);
    for (const job of [jobs.shift(), jobs.pop()]) {
      expect(job, `seed ${seed}`).toEqual({
        label: { id: "a", line: expect.any(Number) },
        source: { script: "1" },
        input: '{"n":[1]}',
        workspace: "w",
        options: { timeoutMs: 5 },
      });
    }
    for (const job of jobs) {
      seen.add("error" in job);
      if ("error" in job) expect(job.error, `seed ${seed}`).toBeInstanceOf(PedelecError);
    }
  }
  expect(seen.size).toBe(2);
});
