import { expect, test } from "vitest";
import { assertValidJson, JsonScanner, SCAN_SLICE_BYTES } from "../../../src/core/json-scanner.ts";
import { forSeeds, type Random } from "../../support/random.ts";

const SCALARS = ["0", "-0", "12", "-1.50", "1e5", "0.1E-2", "2e+10", "true", "false", "null", '"\\u00e9\\/\\b"', '""'];
const KEYS = ['"input"', '"\\u0069nput"', '"inputs"', '"a"', '""', `"${"k".repeat(70)}"`];

function generateJson(random: Random, depth: number, kind = depth === 0 ? random.below(2) : random.below(4)): string {
  const pad = (text: string) => random.pick(["", "", " ", "\r\n\t"]) + text + random.pick(["", "", " "]);
  if (kind === 0) return pad(random.pick(SCALARS));
  if (kind === 1) return pad(JSON.stringify(random.text(random.below(8))));
  const values = Array.from({ length: random.below(4) }, () => generateJson(random, depth - 1));
  return pad(kind === 2 ? `[${values}]` : `{${values.map((value) => `${pad(random.pick(KEYS))}:${value}`)}}`);
}

function isAccepted(parse: () => unknown): boolean {
  try {
    parse();
    return true;
  } catch (error) {
    if (error instanceof SyntaxError) return false;
    throw error;
  }
}

function scanChunks(random: Random, bytes: Buffer, scanner = new JsonScanner()): JsonScanner {
  for (const chunk of random.chunks(bytes)) scanner.push(chunk);
  scanner.end();
  return scanner;
}

test("it accepts exactly what JSON.parse accepts, in any chunking", () => {
  const verdicts = new Set<boolean>();
  forSeeds(20_000, (random) => {
    const characters = [...generateJson(random, 3)];
    for (let editCount = random.below(3); editCount > 0; editCount--) {
      const insertion = random.pick([...'01-+.eE"\\u[]{},: \n\0tx', ""]);
      characters.splice(random.below(characters.length + 1), random.below(2), insertion);
    }
    const text = characters.join("");
    const isValid = isAccepted(() => JSON.parse(text));
    verdicts.add(isValid);
    if (isAccepted(() => scanChunks(random, Buffer.from(text))) !== isValid)
      expect.fail(`${text} is valid: ${isValid}`);
  });
  expect(verdicts.size).toBe(2);
});

test("the spans are the selected members, and the outer bytes are the rest", () => {
  let spanCount = 0;
  forSeeds(3000, (random) => {
    const bytes = Buffer.from(generateJson(random, 3, 3));
    const outer: Uint8Array[] = [];
    const onOuterBytes = (piece?: Uint8Array) => outer.push(piece ?? Buffer.from('"span"'));
    const { spans } = scanChunks(random, bytes, new JsonScanner({ depth: 1, names: ["input"], onOuterBytes }));
    const expected = JSON.parse(bytes.toString());
    const span = spans.at(-1);
    expect(span && JSON.parse(bytes.toString("utf8", span.start, span.end))).toEqual(expected.input);
    expect(JSON.parse(Buffer.concat(outer).toString())).toEqual(span ? { ...expected, input: "span" } : expected);
    spanCount += spans.length;
  });
  expect(spanCount).toBeGreaterThan(500);
});

test("values are counted inside and outside the spans", () => {
  const scanner = new JsonScanner({ depth: 1, names: ["input"] });
  scanner.push(Buffer.from('{"a":[1,{}],"input":[[],"b",null]}'));
  expect(scanner).toMatchObject({ outerValueCount: 5, spans: [{ valueCount: 4 }] });
});

test("a text is validated across slices, and its depth is limited", async () => {
  const text = JSON.stringify("😀".repeat(SCAN_SLICE_BYTES));
  await expect(assertValidJson(text)).resolves.toBeUndefined();
  await expect(assertValidJson(`${text},"injected":1`)).rejects.toThrow("unexpected character");
  await expect(assertValidJson("[".repeat(1_000_001))).rejects.toThrow("nested more than 1000000 levels");
});
