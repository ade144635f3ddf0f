import { createHash } from "node:crypto";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { execa } from "execa";
import { describe, expect, test } from "vitest";
import { createTempDirectory } from "../../support/directories.ts";
import { MAIN, pedelec } from "./command.ts";
import { createCliFixture } from "./fixture.ts";

const MIB = 2 ** 20;
const LINE_COUNT = 300_000;
/** Writes 256 MiB to one stream, and records its progress in MiB. */
const createFloodScript = (stream: string) => `
  for (let count = 1; count <= 256; count++) {
    const block = new Uint8Array(${MIB}).fill(count);
    for (let offset = 0; offset < block.length; ) offset += Deno.${stream}.writeSync(block.subarray(offset));
    Deno.writeTextFileSync("progress.tmp", String(count));
    Deno.renameSync("progress.tmp", "progress");
  }`;

/** Resolves to the script's progress once it has begun and stopped advancing. */
async function waitForStall(workspace: string): Promise<number> {
  const path = join(workspace, "progress");
  for (let previous = -1; ; await setTimeout(500)) {
    const current = existsSync(path) ? Number(readFileSync(path, "utf8")) : 0;
    if (current === previous) return current;
    previous = current;
  }
}

describe.each(["embedded", "through a service"])("pedelec run, %s", { timeout: 120_000 }, (mode) => {
  async function createRunner() {
    const { cwd, home, serve } = createCliFixture();
    const urlFlags = mode === "embedded" ? [] : ["--url", (await serve()).url];
    const env = { PEDELEC_HOME: home };
    const run = (input: string, flags: string[] = []) =>
      pedelec(["run", "-", ...urlFlags, ...flags], { cwd, env, input, buffer: false });
    return { cwd, env, urlFlags, run };
  }

  /** Starts a script whose output nobody reads, and resolves when it has begun to arrive. */
  async function startUnread(stream: "stdout" | "stderr", flags: string[] = []) {
    const { cwd, run } = await createRunner();
    const child = run(createFloodScript(stream), flags);
    // A listener keeps execa from draining the stream.
    await once(
      child[stream].on("readable", () => {}),
      "readable",
    );
    return { cwd, run, child };
  }

  test("writes every line to a file", async () => {
    const { cwd, env, urlFlags } = await createRunner();
    const input = `for (let row = 0; row < ${LINE_COUNT}; row++) console.log(row + ",é");`;
    await execa("sh", ["-c", '"$@" > out.csv', "sh", process.execPath, MAIN, "run", "-", ...urlFlags], {
      cwd,
      env,
      input,
    });
    const expected = Array.from({ length: LINE_COUNT }, (_, row) => `${row},é\n`).join("");
    expect(readFileSync(join(cwd, "out.csv"), "utf8") === expected).toBe(true);
  });

  test.each(["stdout", "stderr"] as const)(
    "blocks the script while %s is unread, and loses no byte",
    async (stream) => {
      const { cwd, child } = await startUnread(stream);
      expect(await waitForStall(cwd)).toBeLessThan(16);
      const [actual, expected] = [createHash("sha1"), createHash("sha1")];
      for await (const chunk of child[stream]) actual.update(chunk);
      for (let count = 1; count <= 256; count++) expected.update(new Uint8Array(MIB).fill(count));
      expect([actual.digest("hex"), (await child).exitCode]).toEqual([expected.digest("hex"), 0]);
    },
  );

  test("a blocked script still times out, without waiting for its reader", async () => {
    const { child } = await startUnread("stdout", ["--timeout-ms", "3000"]);
    expect(String(await once(child.stderr, "data"))).toMatch(/^DENO_EXECUTION_TIMEOUT/);
    child.stdout.destroy();
    expect((await child).exitCode).toBe(124);
  });
});

test.runIf(existsSync("/dev/full")).each([
  ["run -", "console.log(1)"],
  ["batch -", '{"script":""}'],
  ["token", ""],
  ["thread create", ""],
  ["thread list --json", ""],
  ["doctor", ""],
  ["--version", ""],
])("pedelec %s fails when stdout is a full device", async (command, input) => {
  const options = { cwd: createTempDirectory(), env: { PEDELEC_HOME: createTempDirectory() }, input, reject: false };
  const result = await execa("sh", ["-c", `"$@" ${command} > /dev/full`, "sh", process.execPath, MAIN], options);
  expect([result.exitCode, result.stderr]).toEqual([125, expect.stringMatching(/^DENO_EXECUTION_CANCELLED: /)]);
});

test("a short write of the last chunk is a failure", async () => {
  const options = { cwd: createTempDirectory(), env: { PEDELEC_HOME: createTempDirectory() }, reject: false };
  const command = 'ulimit -f 1; "$@" run --help > out';
  const { exitCode, stderr } = await execa("sh", ["-c", command, "sh", process.execPath, MAIN], options);
  expect([exitCode, stderr]).toEqual([125, expect.stringContaining("EFBIG")]);
});

test("a limit that the service lowered is reported as such", { timeout: 60_000 }, async () => {
  const { cli, serve } = createCliFixture();
  const { url } = await serve(["--timeout-ms", "3000", "--max-memory-mb", "64", "--max-output-bytes", "10"]);
  const run = async (input: string, ...flags: string[]) =>
    (await cli(["run", "-", "--url", url, ...flags], { input })).stderr;
  const spin = "for (;;);";
  expect(await run(spin, "--timeout-ms", "9000")).toContain("lowered timeoutMs from 9000 to its own limit of 3000");
  expect(await run(spin, "--timeout-ms", "50")).toMatch(/^DENO_EXECUTION_TIMEOUT(?!.*service)/);
  const allocate = "const kept = []; for (;;) kept.push(new Uint8Array(2 ** 20).fill(1));";
  expect(await run(allocate, "--max-memory-mb", "512")).toContain(
    "lowered maxMemoryMb from 512 to its own limit of 64",
  );
  const print = "console.log('x'.repeat(99))";
  expect(await run(print, "--max-output-bytes", "50")).toContain("lowered maxOutputBytes from 50");
  expect(await run(print, "--max-output-bytes", "5")).toMatch(/^pedelec: stdout was truncated(?!.*lowered)/);
});
