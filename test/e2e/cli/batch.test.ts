import { EventEmitter, once } from "node:events";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { PassThrough, Readable } from "node:stream";
import { setImmediate } from "node:timers/promises";
import { execa } from "execa";
import { expect, test } from "vitest";
import { InFlightWindow } from "../../../src/cli/batch/in-flight-window.ts";
import { MAX_LINE_LENGTH } from "../../../src/cli/batch/lines.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { formatJsonLines, MAIN, parseResults, pedelec } from "./command.ts";

test("runs scripts, files and calls, each with its own options and Workspace", async () => {
  const workspace = createTempDirectory({
    "lib/main.ts": 'import { n } from "./n.ts"; console.log(n, Deno.args)',
    "lib/n.ts": "export const n = 7",
    "inner/name.txt": "inner",
  });
  const cwd = createTempDirectory({ "one.ts": "export default 1", "two.ts": "export default 2" });
  const imports = 'import n from "n"; console.log(n)';
  const input = formatJsonLines([
    { id: "file", file: "lib/main.ts", args: ["x"] },
    { id: "call", script: "export default ({ a }) => [a + 1]", input: { a: 1 } },
    { id: "inner", script: 'console.log(Deno.readTextFileSync("name.txt"))', workspace: "inner" },
    { id: "exit", script: "Deno.exit(3)" },
    { id: "slow", script: "for (;;);", timeoutMs: 50 },
    { id: "flag", script: imports },
    { id: "own", script: imports, runtimeModules: [{ name: "n", entry: "./two.ts" }] },
    { script: "console.log(8)" },
  ]);
  const args = ["batch", "-", "--workspace", workspace, "--module", "n=./one.ts"];
  const { stdout, stderr, exitCode } = await pedelec(args, { input, cwd });
  expect(parseResults(stdout)).toMatchObject({
    file: { ok: true, result: { stdout: '7 [ "x" ]\n', exitCode: 0 } },
    call: { ok: true, result: { value: [2] } },
    inner: { result: { stdout: "inner\n" } },
    exit: { ok: true, result: { exitCode: 3 } },
    slow: { ok: false, error: { code: "DENO_EXECUTION_TIMEOUT" } },
    flag: { result: { stdout: "1\n" } },
    own: { result: { stdout: "2\n" } },
    "line 8": { id: null, result: { stdout: "8\n" } },
  });
  expect([stderr, exitCode]).toEqual(["pedelec: 2 of 8 jobs failed.\n", 0]);
});

test("--reuse applies only to calls that are not dedicated, and a job's own reuse is validated", async () => {
  const script = "let total = 0; export default (value) => (total += value)";
  const input = formatJsonLines([
    { id: "first", script, input: 1 },
    { id: "second", script, input: 2 },
    { id: "dedicated", script, input: 4, dedicated: true },
    { id: "run", script: "console.log(1)" },
    { id: "invalid", script: "", reuse: true },
  ]);
  const { stdout } = await pedelec(["batch", "-", "--reuse", "--in-flight", "1"], { input });
  expect(parseResults(stdout)).toMatchObject({
    first: { result: { value: 1 } },
    second: { result: { value: 3 } },
    dedicated: { result: { value: 4 } },
    run: { result: { stdout: "1\n" } },
    invalid: { error: { code: "INVALID_INPUT", details: { field: "options.reuse" } } },
  });
});

test("an invalid line gets its own error, and --strict exits 1", async () => {
  const bad = [
    ["{oops", "INVALID_INPUT", "line 1 is not JSON"],
    ["[", "INVALID_INPUT", "line 2 takes an object, but starts an array"],
    ["{}", "INVALID_INPUT", '"script" or a "file"'],
    ['{"script":"","timeout":1}', "INVALID_INPUT", 'no option "timeout"'],
    ['{"script":"","id":12345678901234567891}', "INVALID_INPUT", "id takes"],
    ['{"script":"\xe9"}', "INVALID_INPUT", "not UTF-8"],
    ['{"file":"../outside.ts"}', "DENO_ENTRYPOINT_INVALID", "outside.ts"],
    ['{"script":"","workspace":"missing"}', "WORKSPACE_NOT_FOUND", "missing"],
    ["x".repeat(MAX_LINE_LENGTH + 1), "MESSAGE_TOO_LARGE", "line 9"],
  ];
  const input = Buffer.from(`${bad.map(([line]) => line).join("\n")}\n{"id":0,"script":"console.log(1)"}`, "latin1");
  const { stdout, exitCode } = await pedelec(["batch", "-", "--strict"], { input });
  const results = parseResults(stdout);
  for (const [index, [, code, words]] of bad.entries()) {
    expect(results[`line ${index + 1}`].error).toMatchObject({ code, message: expect.stringContaining(words) });
  }
  expect([results[0].result.stdout, exitCode]).toEqual(["1\n", 1]);
});

test("gives each of many lines one result, regardless of the queue limit", async () => {
  const jobs = Array.from({ length: 1000 }, (_, id) => ({ id, script: `console.log(${id})` }));
  const cwd = createTempDirectory({ "jobs.jsonl": formatJsonLines(jobs), "c.json": '{"maxQueuedRuns":0}' });
  const { stdout, exitCode } = await pedelec(["batch", "jobs.jsonl", "--strict", "--config", "c.json"], { cwd });
  expect(Object.values(parseResults(stdout)).map(({ result }) => result.stdout)).toEqual(
    jobs.map(({ id }) => `${id}\n`),
  );
  expect([stdout.split("\n").length, exitCode]).toEqual([1001, 0]);
});

test("needs only a small heap for a much larger input", { timeout: 120_000 }, async () => {
  const count = 3000;
  const script = `console.log("x".repeat(40_000)) // ${"x".repeat(40_000)}`;
  const env = { PEDELEC_HOME: createTempDirectory(), NODE_OPTIONS: "--max-old-space-size=64" };
  const child = pedelec(["batch", "-", "--strict", "--in-flight", "32"], { env, buffer: false });
  Readable.from(Array(count).fill(formatJsonLines([{ script }]))).pipe(child.stdin);
  let completeCount = 0;
  for await (const line of child) if (JSON.parse(line).result.stdout.length === 40_001) completeCount++;
  expect([completeCount, (await child).exitCode]).toEqual([count, 0]);
});

test("answers while stdin is open, and a signal cancels what is in flight", async () => {
  const cwd = createTempDirectory();
  const child = pedelec(["batch", "-"], { cwd });
  child.stdin.write(formatJsonLines([{ id: "quick", script: "" }]));
  await once(child.stdout, "data");
  child.stdin.write(formatJsonLines([{ id: "endless", script: 'Deno.writeTextFileSync("on", ""); for (;;);' }]));
  await expect.poll(() => readdirSync(cwd)).toContain("on");
  child.kill("SIGINT");
  const { stdout, stderr, exitCode } = await child;
  expect(parseResults(stdout)).toMatchObject({
    quick: { ok: true },
    endless: { error: { code: "DENO_EXECUTION_CANCELLED" } },
  });
  expect([stderr, exitCode]).toEqual([expect.stringContaining("after 2 results, because it was interrupted"), 125]);
});

test("stops when its stdout is closed", async () => {
  const child = pedelec(["batch", "-"], { buffer: false });
  child.stdout.destroy();
  child.stdin.write(formatJsonLines([{ script: "" }]));
  expect((await child).exitCode).toBe(125);
});

test.each([
  ["a full window", 1, 0, 0],
  ["large jobs", 9, MAX_LINE_LENGTH, 0],
  ["a slow reader", 9, 0, 100],
])("reads no further with %s", async (_, size, characters, unread) => {
  const output = new PassThrough({ highWaterMark: 10 });
  const window = new InFlightWindow(size, output, new AbortController().signal);
  const job = new EventEmitter();
  void window.track(characters, once(job, "end"));
  output.write("x".repeat(unread));
  const capacity = window.waitForCapacity().then(() => "available");
  expect(await Promise.race([capacity, setImmediate("waiting")])).toBe("waiting");
  if (unread) output.resume();
  else job.emit("end");
  expect(await capacity).toBe("available");
});

test.each([
  [["missing.jsonl"], /^DENO_ARGS_INVALID: .*missing\.jsonl/],
  [["-", "--workspace", "missing"], /^WORKSPACE_NOT_FOUND/],
  [["-", "--in-flight", "0"], /^INVALID_INPUT: --in-flight/],
])("does not start with %j", async (args, message) => {
  const { stdout, stderr, exitCode } = await pedelec(["batch", ...args], { input: "" });
  expect([stdout, stderr, exitCode]).toEqual(["", expect.stringMatching(message), 125]);
});

test.runIf(process.platform === "linux")("shows a bar on a terminal, separately from the results", async () => {
  const cwd = createTempDirectory();
  writeFileSync(join(cwd, "jobs"), formatJsonLines([{ script: "" }, {}]));
  const env = { PEDELEC_HOME: createTempDirectory(), NODE: process.execPath, MAIN };
  const { stdout } = await execa("script", ["-qec", '"$NODE" "$MAIN" batch jobs > out', "/dev/null"], { cwd, env });
  expect(stdout).toMatch(/\[=+\] 100% {2}2 done, 1 failed/);
  expect(Object.keys(parseResults(readFileSync(join(cwd, "out"), "utf8")))).toHaveLength(2);
});

test.runIf(process.platform === "linux")("keeps the bar below results that share its terminal", async () => {
  const cwd = createTempDirectory({ jobs: formatJsonLines([{ script: "" }, {}]) });
  const env = { PEDELEC_HOME: createTempDirectory(), NODE: process.execPath, MAIN };
  const { stdout } = await execa("script", ["-qec", '"$NODE" "$MAIN" batch jobs', "/dev/null"], { cwd, env });
  const rows = stdout.split("\r\n").map((row) => row.split("\r\x1b[K").at(-1));
  expect(Object.keys(parseResults(rows.slice(0, 2).join("\n")))).toHaveLength(2);
  expect(rows[2]).toMatch(/100% {2}2 done, 1 failed/);
});
