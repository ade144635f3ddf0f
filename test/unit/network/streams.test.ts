import { expect, test } from "vitest";
import { FETCH_FRAME_HEADER_BYTES } from "../../../src/workers/fetch-wire.ts";
import { FrameParser } from "../../../src/workers/guest/network/frame-parser.ts";
import { Redactor } from "../../../src/workers/network/redactor.ts";
import { HostnameResolver } from "../../../src/workers/network/resolver.ts";
import { forSeeds, type Random } from "../../support/random.ts";

const createText = (random: Random, alphabet: string, length: number): string =>
  Array.from({ length }, () => random.pick([...alphabet])).join("");

test("redacts every match in a stream, however it is split", () => {
  forSeeds(2000, (random) => {
    const searches = [1, 2, 3].map(() => createText(random, "ab", 1 + random.below(6)));
    const text = createText(random, "aabbc", random.below(60));
    const redactor = new Redactor(
      searches.map((search) => ({
        search: Buffer.from(search),
        replacement: Buffer.from(`<${search.toUpperCase()}>`),
      })),
    );
    const output = [...random.chunks(Buffer.from(text)).map((chunk) => redactor.push(chunk)), redactor.flush()];
    let expected = "";
    for (let index = 0, coveredUntil = 0; index < text.length; index++) {
      const [match] = searches.filter((search) => text.startsWith(search, index)).sort((a, b) => b.length - a.length);
      if (index >= coveredUntil) expected += match ? `<${match.toUpperCase()}>` : text[index];
      coveredUntil = Math.max(coveredUntil, index + (match?.length ?? 0));
    }
    expect(output.join("")).toBe(expected);
  });
});

test("holds back only what may start a secret", () => {
  const redactor = new Redactor([{ search: Buffer.from("secret"), replacement: Buffer.from("*") }]);
  expect(["data: 1\n\n", "a sec", "ond"].map((text) => `${redactor.push(Buffer.from(text))}`)).toEqual([
    "data: 1\n\n",
    "a ",
    "second",
  ]);
});

test("parses a run's frames after any remainder of an earlier run", () => {
  forSeeds(500, (random) => {
    const expected = Array.from({ length: random.below(6) }, () => ({
      id: random.below(2 ** 30) * 2 ** 20,
      kind: random.below(5),
      text: createText(random, "#abc", random.below(3) * random.below(20)),
    }));
    const frames = expected.flatMap(({ id, kind, text }) => {
      const header = Buffer.alloc(FETCH_FRAME_HEADER_BYTES);
      header.writeUInt8(kind, header.writeUInt32LE(text.length, header.writeDoubleLE(id)));
      return [header, Buffer.from(text)];
    });
    const input = Buffer.concat([Buffer.from(`${createText(random, "#ab\0", random.below(30))}#abc`), ...frames]);
    const actual: unknown[] = [];
    const parser = new FrameParser(Buffer.from("#abc"), ({ id, kind, payload }) =>
      actual.push({ id, kind, text: `${Buffer.from(payload)}` }),
    );
    for (const chunk of random.chunks(input)) parser.push(chunk);
    expect(actual).toEqual(expected);
  });
});

test("a stalled lookup delays only its own Workspace, and a cancelled one never starts", async () => {
  const startedNames: string[] = [];
  const stalled = Promise.withResolvers<[]>();
  const resolver = new HostnameResolver(async (hostname) => {
    startedNames.push(hostname);
    return hostname === "slow.test" ? stalled.promise : [];
  });
  const { signal } = new AbortController();
  const controller = new AbortController();
  const pending = ["slow.test", "slow.test", "next.test"].map((name) => resolver.resolve("/a", name, signal));
  void resolver.resolve("/a", "cancelled.test", controller.signal);
  controller.abort();
  await resolver.resolve("/b", "other.test", signal);
  expect(startedNames).toEqual(["slow.test", "other.test"]);
  stalled.resolve([]);
  await Promise.all([...pending, resolver.resolve("/a", "last.test", signal)]);
  expect(startedNames.slice(2)).toEqual(["next.test", "last.test"]);
});
