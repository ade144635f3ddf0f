import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { createTempDirectory } from "../../support/directories.ts";
import { formatJsonLines, MAIN, parseResults, pedelec } from "./command.ts";
import { createCliFixture } from "./fixture.ts";

const parseLines = (text: string) => text.match(/.+/g)?.map((line) => JSON.parse(line)) ?? [];

test("an interrupted batch reports only the jobs that started, and --resume runs the rest once", async () => {
  const jobs = Array.from({ length: 300 }, (_, index) => ({
    id: index % 2 ? index : undefined,
    script: `Deno.writeTextFileSync("log/${index}", "x", { append: true });
      if (!Deno.readTextFileSync("resumed")) await new Promise((resolve) => setTimeout(resolve, 50_000));`,
  }));
  const cwd = createTempDirectory({ "jobs.jsonl": formatJsonLines(jobs), resumed: "", "log/.keep": "" });
  const readLog = () => readdirSync(join(cwd, "log")).filter((name) => name !== ".keep");
  const child = pedelec(["batch", "jobs.jsonl", "--max-concurrent-runs", "4"], { cwd });
  await expect.poll(() => readLog().length).toBe(4);
  child.kill("SIGINT");
  const interrupted = await child;
  expect(interrupted.exitCode).toBe(125);
  const results = parseLines(interrupted.stdout);
  expect(results.map(({ line }) => String(line - 1)).sort()).toEqual(readLog().sort());
  for (const result of results) {
    expect(result).toMatchObject({ ok: false, started: true, error: { code: "DENO_EXECUTION_CANCELLED" } });
  }

  writeFileSync(join(cwd, "results.jsonl"), interrupted.stdout);
  writeFileSync(join(cwd, "resumed"), "yes");
  const resumed = await pedelec(["batch", "jobs.jsonl", "--resume", "results.jsonl", "--strict"], { cwd });
  expect(parseLines(resumed.stdout).filter(({ ok }) => ok)).toHaveLength(296);
  expect([resumed.stderr, resumed.exitCode]).toEqual(["pedelec: 4 earlier jobs failed.\n", 1]);
  expect(readLog().map((name) => readFileSync(join(cwd, "log", name), "utf8"))).toEqual(Array(300).fill("x"));
});

const createCompletedResult = (id: unknown, line?: number) => ({ id, line, ok: true, result: { exitCode: 0 } });

test.each<[string, ids: unknown[], results: object[], expectedLines: number[]]>([
  ["a shared id", ["a", "a", "a"], [createCompletedResult("a", 2)], [1, 3]],
  ["moved jobs", ["c", "b", "a"], [createCompletedResult("a", 1), createCompletedResult("c", 3)], [2]],
  ["ids of two types", [1, "1"], [createCompletedResult("1", 2)], [1]],
  ["results without a line", ["a", "b"], [createCompletedResult("b")], [1]],
  [
    "an error before the start",
    ["a", "b"],
    [{ id: "a", line: 1, ok: false, started: false }, createCompletedResult("b", 2)],
    [1],
  ],
  ["no results", ["a"], [], [1]],
])("--resume matches results to jobs, with %s", async (_, ids, results, expectedLines) => {
  const cwd = createTempDirectory({ results: `\uFEFF${formatJsonLines(results).replaceAll("\n", "\r\n\r\n")}` });
  const input = formatJsonLines(ids.map((id) => ({ id, script: "" })));
  const { stdout, exitCode } = await pedelec(["batch", "-", "--resume", "results"], { cwd, input });
  expect([
    parseLines(stdout)
      .map(({ line }) => line)
      .sort(),
    exitCode,
  ]).toEqual([expectedLines, 0]);
});

test.each([
  ["--resume missing", "ENOENT"],
  ["--resume jobs", "line 1 is not a result"],
  ["--resume partial", "line 1 is not JSON"],
  ["--resume partial > partial", "is also stdout"],
])("batch %s runs nothing", async (flags, message) => {
  const jobs = formatJsonLines([{ id: 1, script: 'Deno.writeTextFileSync("ran", "")' }]);
  const cwd = createTempDirectory({ jobs, partial: '{"id":1,"line":1,"ok":tr' });
  const options = { cwd, env: { PEDELEC_HOME: createTempDirectory() }, reject: false };
  const result = await execa("sh", ["-c", `"$@" batch jobs ${flags}`, "sh", process.execPath, MAIN], options);
  expect([result.exitCode, result.stderr]).toEqual([125, expect.stringContaining(message)]);
  expect(readdirSync(cwd)).not.toContain("ran");
});

test("a batch whose service dies exits 125, and tells a lost job from one that never started", async () => {
  const { cwd, cli, serve } = createCliFixture();
  const service = await serve();
  const input = formatJsonLines([
    { id: "lost", script: 'Deno.writeTextFileSync("ran", ""); setInterval(() => {}, 1000);' },
    { id: "unsent", script: "" },
  ]);
  const batch = cli(["batch", "-", "--url", service.url, "--in-flight", "1"], { input });
  await expect.poll(() => readdirSync(cwd)).toContain("ran");
  service.child.kill("SIGKILL");
  const { stdout, exitCode } = await batch;
  expect(parseResults(stdout)).toMatchObject({
    lost: { started: true, error: { code: "RUN_LOST" } },
    unsent: { started: false, error: { code: "CORE_RUNTIME_UNAVAILABLE" } },
  });
  expect(exitCode).toBe(125);
});

test("--strict fails for a job with truncated output", async () => {
  const input = formatJsonLines([{ script: "console.log(12345)", maxOutputBytes: 2 }]);
  expect((await pedelec(["batch", "-", "--strict"], { input })).exitCode).toBe(1);
});
