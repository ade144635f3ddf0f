import { once } from "node:events";
import { readdirSync, symlinkSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { execa } from "execa";
import { expect, test } from "vitest";
import { defineRuntimeModule, defineTool } from "../../../src/index.ts";
import { deferTimeouts } from "../../support/deadlines.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { createTestThread, getBinPath, spawnAgentCli } from "./command.ts";

const FOREVER = `console.log("started"); setInterval(() => {}, 1000);`;
const createExpectedFailure = (code, exitCode = 125) => ({
  exitCode,
  stderr: expect.stringMatching(new RegExp(`^${code}: \\S`, "m")),
});

test.each(["pedelec-ts-runtime", "pedelec-deno"])("%s runs a file and stdin from a shell", async (name) => {
  const { home, session } = await createTestThread({
    "scripts/task.ts": `import { n } from "./n.ts"; console.log(n, Deno.readTextFileSync("data.txt"));`,
    "scripts/n.ts": "export const n: number = 7;",
    "data.txt": "data",
  });
  const binDirectory = createTempDirectory();
  symlinkSync(getBinPath(name), join(binDirectory, name));
  const env = { PEDELEC_HOME: home, PATH: binDirectory + delimiter + process.env.PATH };
  const runShell = async (line) => (await execa(line, { shell: true, env, cwd: binDirectory })).stdout;
  const cli = `${name} --thread-id ${session.sessionId}`;
  expect(await runShell(`${cli} run scripts/task.ts`)).toBe("7 data");
  expect(await runShell(`printf 'console.log("stdin-ok");' | ${cli} run -`)).toBe("stdin-ok");
  expect(await runShell(`${cli} run - <<'EOF'\nconsole.log("$HOME");\nEOF`)).toBe("$HOME");
  expect(await runShell(`${cli} run - < /dev/null`)).toBe("");
});

test("bytes, arguments and the exit code pass through", async () => {
  const { cli, pedelec } = await createTestThread();
  const input = `Deno.stdout.writeSync(new Uint8Array([255, 0, 13, 10, 226])); console.error(JSON.stringify(Deno.args)); Deno.exit(9);`;
  const args = ["-A", "--json", "", "a b; $c", "--"];
  const records = [];
  pedelec.onRun((record) => records.push(record));
  const result = await cli(["run", "-", "--", ...args], { input, encoding: "hex" });
  expect(result).toMatchObject({ stdout: "ff000d0ae2", exitCode: 9 });
  expect(JSON.parse(Buffer.from(result.stderr, "hex").toString())).toEqual(args);
  expect(records).toMatchObject([{ kind: "agent", exitCode: 9 }]);
});

test("a script is the same in every encoding, by file and on stdin", async () => {
  const source = '#!/usr/bin/env -S deno run\r\nconst s: string = `é€😀\r\n`;\r\nconsole.log(s + "end");\r\n';
  const files = {
    "plain.ts": Buffer.from(source),
    "bom.ts": Buffer.from(`\ufeff${source}`),
    "le.ts": Buffer.from(`\ufeff${source}`, "utf16le"),
    "be.ts": Buffer.from(`\ufeff${source}`, "utf16le").swap16(),
  };
  const { cli, run } = await createTestThread(files);
  const results = await Promise.all(Object.entries(files).flatMap(([path, bytes]) => [cli(["run", path]), run(bytes)]));
  expect(results.map(({ stdout, stderr }) => stdout + stderr)).toEqual(Array(8).fill("é€😀\nend\n"));
});

test.each(["blocking", "non-blocking"])("2 MB and the exit code reach a slow reader on %s pipes", async (mode) => {
  const { cli, session } = await createTestThread({}, { limits: { maxOutputBytes: 4_000_000 } });
  // Node makes a pipe non-blocking when it sets up a stream on it.
  const preload = join(createTempDirectory({ "streams.cjs": "process.stdin; process.stdout;" }), "streams.cjs");
  const env = mode === "blocking" ? {} : { NODE_OPTIONS: `--require "${preload}"` };
  const ended = new Promise((resolve) => session.onRun(resolve));
  const child = cli(["run", "-"], { buffer: false, env });
  const chunks = child.stdout.on("readable", () => {});
  child.stdin.write("console.log(JSON.stringify(Array(200_000).fill('1234567')));");
  await sleep(150);
  child.stdin.end("Deno.exit(3);");
  await ended;
  await sleep(100);
  expect(JSON.parse(await text(chunks))).toEqual(Array(200_000).fill("1234567"));
  expect((await child).exitCode).toBe(3);
});

test("2 MB and the exit code arrive after the host's loop was blocked for a second", async () => {
  const { run } = await createTestThread({}, { limits: { maxOutputBytes: 4_000_000 } });
  const child = run(`console.log("x".repeat(2_000_000)); Deno.exit(3);`);
  await once(child.stdout, "data");
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1000);
  const { stdout, exitCode } = await child;
  expect([stdout === `${"x".repeat(2_000_000)}\n`, exitCode]).toEqual([true, 3]);
});

test("truncation exits 125, with a notice and the tail", async () => {
  const { run } = await createTestThread({}, { limits: { maxOutputBytes: 10 } });
  const { stdout, stderr, exitCode } = await run(`console.log("x".repeat(100) + "END")`);
  expect([stdout, exitCode]).toEqual(["x".repeat(10), 125]);
  expect(stderr).toMatch(/^pedelec: stdout was truncated; the script wrote 104 bytes.*\nx+END\n$/);
});

test("a timeout exits 124 after the output so far, which --json carries", async () => {
  const timeoutMs = 700;
  const { run, cli, directory } = await createTestThread({}, { limits: { timeoutMs } });
  const input = `${FOREVER} Deno.writeTextFileSync("printed-" + Deno.pid, "");`;
  deferTimeouts(timeoutMs, () => readdirSync(directory).filter((name) => name.startsWith("printed-")).length === 2);
  const [plain, json] = await Promise.all([run(input), cli(["--json", "run", "-"], { input })]);
  expect(plain).toMatchObject({ stdout: "started\n", ...createExpectedFailure("DENO_EXECUTION_TIMEOUT", 124) });
  expect(json).toMatchObject({ exitCode: 0, stderr: "" });
  expect(JSON.parse(json.stdout).error).toMatchObject({
    code: "DENO_EXECUTION_TIMEOUT",
    details: { stdout: "started\n" },
  });
});

test("--json prints one line and exits 0", async () => {
  const { cli } = await createTestThread({ "a.ts": `console.log("a\\nb"); console.error("c"); Deno.exit(4);` });
  const results = await Promise.all([cli(["--json", "run", "a.ts"]), cli(["--json", "eval", "1"])]);
  for (const result of results) {
    expect(result).toMatchObject({ exitCode: 0, stderr: "", stdout: expect.stringMatching(/^.+\n$/) });
  }
  expect(results.map(({ stdout }) => JSON.parse(stdout))).toMatchObject([
    { ok: true, result: { exitCode: 4, stdout: "a\nb\n", stderr: "c\n", stdoutTruncated: false } },
    { ok: false, error: { code: "DENO_ARGS_INVALID", details: {} } },
  ]);
});

test("its own failures name their code and exit 125", async () => {
  const { cli, run, home, directory, session } = await createTestThread({ "dir/a.ts": "" });
  const outside = join(createTempDirectory(), "outside.ts");
  writeFileSync(outside, "console.log('ran')");
  symlinkSync(outside, join(directory, "link.ts"));
  for (const path of ["missing.ts", "dir", outside, "link.ts", "../outside.ts"]) {
    expect(await cli(["run", path]), path).toMatchObject({
      stdout: "",
      ...createExpectedFailure("DENO_ENTRYPOINT_INVALID"),
    });
  }
  expect(await cli(["run", "-A", "dir/a.ts"])).toMatchObject(createExpectedFailure("DENO_ARGS_INVALID"));
  for (const mib of [17, 33])
    expect(await run(Buffer.alloc(mib << 20, " "))).toMatchObject(createExpectedFailure("MESSAGE_TOO_LARGE"));
  const createArguments = (id) => ["--thread-id", id, "run", "dir/a.ts"];
  expect(await spawnAgentCli(home, createArguments("mistyped"))).toMatchObject(
    createExpectedFailure("THREAD_NOT_FOUND"),
  );
  expect(await spawnAgentCli(createTempDirectory(), createArguments(session.sessionId))).toMatchObject(
    createExpectedFailure("CORE_RUNTIME_UNAVAILABLE"),
  );
});

test("ending the Thread cancels its run and refuses more, until it is resumed", async () => {
  const { run, session } = await createTestThread();
  const child = run(FOREVER);
  await once(child.stdout, "data");
  await session.end();
  expect(await child).toMatchObject(createExpectedFailure("DENO_EXECUTION_CANCELLED"));
  expect(await run("")).toMatchObject(createExpectedFailure("THREAD_ENDED"));
  await session.resume();
  expect(await run("console.log(1)")).toMatchObject({ stdout: "1\n", exitCode: 0 });
});

test.each([
  ["SIGKILL", (child) => child.kill("SIGKILL")],
  ["SIGINT", (child) => child.kill("SIGINT")],
  ["a reader that leaves", (child) => child.stdout.destroy()],
])("%s cancels the run", async (_name, stop) => {
  const { run, session } = await createTestThread();
  const records = [];
  session.onRun((record) => records.push(record));
  const child = run(`setInterval(() => console.log("more"), 10)`);
  await once(child.stdout, "data");
  stop(child);
  await expect.poll(() => records).toMatchObject([{ errorCode: "DENO_EXECUTION_CANCELLED" }]);
});

test("types prints a module's declarations, and tool a tool's result", async () => {
  const entry = join(createTempDirectory({ "m.ts": "export const twice = (n: number): number => 2 * n;" }), "m.ts");
  const add = defineTool({
    name: "add",
    description: "Adds one",
    argsSchema: { type: "object", properties: { n: { type: "number" } }, required: ["n"] },
    handler: ({ n }) => ({ sum: n + 1 }),
  });
  const runtimeModules = [defineRuntimeModule({ name: "maths", entry, description: "Maths", usage: "twice(2)" })];
  const { cli } = await createTestThread({}, { skills: { guidance: "", tools: [add], runtimeModules } });
  expect((await cli(["types", "maths"])).stdout).toMatch(/twice.*\(n: number\)/);
  expect(await cli(["types", "other"])).toMatchObject({ exitCode: 125, stderr: expect.stringContaining("maths") });
  expect(await cli(["tool", "add", '{"n":2}'])).toMatchObject({ stdout: '{"sum":3}\n', exitCode: 0 });
  expect((await cli(["--json", "tool", "add", '{"n":2}'])).stdout).toBe('{"ok":true,"result":{"sum":3}}\n');
  expect(await cli(["tool", "add"])).toMatchObject(createExpectedFailure("TOOL_ARGS_INVALID"));
  expect(await cli(["tool", "add", "{n:2}"])).toMatchObject(createExpectedFailure("TOOL_ARGS_INVALID"));
  expect(await cli(["tool", "other"])).toMatchObject(createExpectedFailure("TOOL_NOT_FOUND"));
});
