import { existsSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { createTestWorkspace } from "../support/client.ts";
import { createTempDirectory } from "../support/directories.ts";
import { warmUp } from "../support/warm.ts";
import { startHost } from "./host.ts";

test("an emoji written a byte at a time arrives whole", async () => {
  const { workspace } = await createTestWorkspace();
  const streamed: string[] = [];
  const result = await workspace.run(
    `for (const byte of new TextEncoder().encode("🚲")) {
      Deno.stdout.writeSync(Uint8Array.of(byte));
      await new Promise((resolve) => setTimeout(resolve, 5));
    }`,
    { onStdout: (text) => streamed.push(text) },
  );
  expect(result.stdout).toBe("🚲");
  expect(streamed).toEqual(["🚲"]);
});

test("maxOutputBytes truncates at a character boundary", async () => {
  const { workspace } = await createTestWorkspace();
  const streamed: string[] = [];
  const result = await workspace.run(`console.log("€".repeat(100))`, {
    maxOutputBytes: 10,
    onStdout: (text) => streamed.push(text),
  });
  expect(result).toMatchObject({ stdout: "€€€", stdoutTruncated: true, stdoutBytes: 301 });
  expect(result.stdoutTail).not.toContain("\uFFFD");
  expect(streamed.join("")).toBe("€€€");
});

test("output past maxOutputBytes neither stops the script nor accumulates in the host", async () => {
  const directory = createTempDirectory();
  const script = `
    const block = new Uint8Array(1e6).fill(120);
    for (let n = 0; n < 200; n++)
      for (const stream of [Deno.stdout, Deno.stderr])
        for (let offset = 0; offset < block.length; ) offset += stream.writeSync(block.subarray(offset));
    Deno.writeTextFileSync("done", "");`;
  const host = await startHost(
    directory,
    `await workspace.run("0");
    const before = process.resourceUsage().maxRSS;
    const result = await workspace.run(${JSON.stringify(script)}, { maxOutputBytes: 65536 });
    console.log(JSON.stringify({ result, grownMb: (process.resourceUsage().maxRSS - before) / 1024 }));`,
  );
  expect(host.stderr).toBe("");
  const { result, grownMb } = JSON.parse(host.stdout);
  expect(result).toMatchObject({
    exitCode: 0,
    stdoutTruncated: true,
    stderrTruncated: true,
    stdoutBytes: 200e6,
    stderrBytes: 200e6,
  });
  expect([result.stdout.length, result.stderr.length]).toEqual([65536, 65536]);
  expect(existsSync(join(directory, "done"))).toBe(true);
  // Chunks that were dropped stay resident until they are collected.
  expect(grownMb).toBeLessThan(128);
});

describe("large output just before Deno.exit is all kept", () => {
  const script = `console.log(JSON.stringify(Array(200_000).fill(123456789))); Deno.exit(3);`;
  const json = `${JSON.stringify(Array(200_000).fill(123456789))}\n`;

  test.each([
    ["while the host reads", 0],
    ["while the host's loop is blocked", 1000],
  ])("%s", async (_, blockMs) => {
    const { workspace } = await createTestWorkspace();
    await warmUp(workspace);
    let blocked = false;
    const result = await workspace.run(script, {
      maxOutputBytes: 4e6,
      onStdout() {
        if (!blocked) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, blockMs);
        blocked = true;
      },
    });
    expect(result).toMatchObject({ exitCode: 3, stdoutTruncated: false, stdoutBytes: json.length });
    expect(result.stdout === json).toBe(true);
  });
});

test("an error after truncated stderr stays visible in the tail", async () => {
  const { workspace } = await createTestWorkspace();
  const result = await workspace.run(
    `for (let n = 0; n < 50_000; n++) console.error("noise"); throw new Error("the real " + "cause");`,
    { maxOutputBytes: 1000 },
  );
  expect(result).toMatchObject({ exitCode: 1, stderrTruncated: true });
  expect(result.stderr).toHaveLength(1000);
  const report = result.stderrTail?.split("noise\n").at(-1) ?? "";
  expect(report).toContain("the real cause");
  expect(result.stderrBytes).toBe(50_000 * "noise\n".length + Buffer.byteLength(report));
});

test.each([
  ["new", false],
  ["warm", true],
])("an uncaught error on a %s worker names the script's line, and no other frame", async (_, warm) => {
  const { workspace } = await createTestWorkspace();
  if (warm) await warmUp(workspace);
  const result = await workspace.run(`interface Order {
    id: number;
    total: number;
  }

  const order: Order = { id: 1, total: -1 };
  throw new RangeError("total " + order.total);`);
  expect(result.exitCode).toBe(1);
  expect(result.stderr).toContain("RangeError: total -1");
  expect(result.stderr.match(/^\s+at .*/gm)).toEqual([expect.stringMatching(/\$deno\$stdin\.m?ts:7:9$/)]);
});

test("time in which the host does not read a script's output is not counted toward its timeout", async () => {
  const { workspace } = await createTestWorkspace();
  await warmUp(workspace);
  const timeoutMs = 3000;
  let isFirstChunk = true;
  const result = await workspace.run(`for (let count = 0; count < 300; count++) console.log("x".repeat(9999));`, {
    timeoutMs,
    onStdout() {
      if (isFirstChunk) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, timeoutMs + 400);
      isFirstChunk = false;
    },
  });
  expect(result).toMatchObject({ exitCode: 0, stdoutBytes: 3_000_000 });
});
