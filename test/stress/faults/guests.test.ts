import { mkdirSync, renameSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { DELIMITER_BYTES, FRAME_HEADER_BYTES } from "../../../src/workers/wire.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { createPoolFixture, isAlive, PRINT_PID } from "../../unit/workers/fixture.ts";

const LOST = "RUN_LOST";
const TIMEOUT = "DENO_EXECUTION_TIMEOUT";

/** A mock of Deno that implements the wire protocol, and evaluates each script with these helpers in scope. */
const MOCK_GUEST = `#!${process.execPath}
const fs = require("node:fs");
const write = (fd, data) => { const bytes = Buffer.from(data); for (let offset = 0; offset < bytes.length; ) offset += fs.writeSync(fd, bytes, offset); };
const post = (message) => write(3, JSON.stringify(message) + "\\n");
const hang = () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
const readBytes = (count) => { const bytes = Buffer.alloc(count); for (let offset = 0; offset < count; ) offset += fs.readSync(3, bytes, offset, count - offset) || process.exit(); return bytes; };
const readFrame = () => JSON.parse(readBytes(Number(String(readBytes(${FRAME_HEADER_BYTES})))));
const { marker } = readFrame();
const writeDelimiter = (fd, sequence, flags = 0, retained = 0) => write(fd, Buffer.concat([Buffer.from([...marker, sequence, 0, 0, 0, flags, 0, retained, retained])], ${DELIMITER_BYTES}));
const endRun = (...fields) => [2, 1].forEach((fd) => writeDelimiter(fd, ...fields));
post({ type: "ready", denoVersion: "0", confinement: [] });
for (;;) {
  const { sequence, input } = readFrame();
  const action = input ? JSON.parse(input) : "";
  if (action === "never claim") hang();
  if (!fs.readSync(4, Buffer.alloc(4))) continue;
  try { eval(action); } catch { hang(); }
}`;

/** Without checkpoints only a `reuse` instance serves several runs, so the code to evaluate is the input. */
function createMockFixture(capacity = {}) {
  const denoPath = join(createTempDirectory({ "package.json": "{}" }), "deno");
  writeFileSync(denoPath, MOCK_GUEST, { mode: 0o755 });
  const fixture = createPoolFixture({ denoPath }, capacity);
  const run = (code: string, fields = {}, hooks = {}) =>
    fixture.run({ reuse: true, input: JSON.stringify(code), ...fields }, hooks);
  return { ...fixture, run };
}
const RETURN = `post({ type: "returned", sequence, text: "1" }); endRun(sequence, 1);`;
const HEALTHY = `write(1, "fine"); ${RETURN}`;

test.each([
  ["binary data on the channel", `write(3, "\\xff\\0 what\\n")`, LOST],
  ["invalid JSON", `write(3, "{nope\\n")`, LOST],
  ["an unknown message", `post({ type: "constructor" })`, LOST],
  ["a second ready message", `post({ type: "ready" })`, LOST],
  ["an unterminated line", `for (;;) write(3, Buffer.alloc(2 ** 20, "{"))`, LOST],
  ["a large JSON structure", `write(3, '{"type":"retiring","a":[' + "{},".repeat(2 ** 22) + "0]}\\n")`, LOST],
  ["a reason that is not a string", `post({ type: "retiring", reason: { toString: 1 } })`, LOST],
  ["another run's return value", `post({ type: "returned", sequence: sequence + 9, text: "1" })`, LOST],
  ["a request for an unmounted module", `post({ type: "module", hash: "a" })`, LOST],
  ["a request for a checkpoint", `post({ type: "attach", checkpointId: 1 })`, LOST],
  ["concurrent requests", `for (;;) post({ type: "transpile", source: {}, url: 1 })`, LOST],
  ["another run's stdout delimiter", "writeDelimiter(1, sequence + 9)", LOST],
  ["another run's stderr delimiter", "writeDelimiter(2, sequence + 9)", LOST],
  ["endless messages", `for (;;) post({ type: "retiring", reason: "x" })`, TIMEOUT],
  ["endless output", "for (;;) for (const fd of [1, 2]) write(fd, Buffer.alloc(65536, 255))", TIMEOUT],
  ["a missing return value", "endRun(sequence, 1)", TIMEOUT],
  ["a missing stderr delimiter", "writeDelimiter(1, sequence)", TIMEOUT],
  ["closing its streams", "for (const fd of [1, 2, 3]) fs.closeSync(fd); hang()", TIMEOUT],
  ["never claiming a job", "never claim", TIMEOUT],
])("%s fails only that run", async (_, code, expectedCode) => {
  const { run, pool, scheduler } = createMockFixture();
  const errorCode = run(code, { timeoutMs: expectedCode === TIMEOUT ? 300 : 30_000 }).catch((error) => error.code);
  expect((await run(HEALTHY, { threadId: "other" })).stdout).toBe("fine");
  expect(await errorCode).toBe(expectedCode);
  expect((await run(HEALTHY)).stdout).toBe("fine");
  await scheduler.close(0);
  expect(pool.getStats().total).toBe(0);
});

test.each([
  ["writes to stdout", `${RETURN} for (;;) write(1, "x")`],
  ["announces its exit but hangs", `${RETURN} post({ type: "retiring", reason: "x" }); hang()`],
])("a guest that ends its run and then %s is killed", async (_, code) => {
  const { run, pool } = createMockFixture();
  await run(code);
  await expect.poll(() => pool.getStats().total).toBe(0);
});

test.each(["hang()", "process.exit(1)"])("%s between runs moves the pipelined runs to another worker", async (code) => {
  const { run } = createMockFixture({ maxConcurrentRuns: 1 });
  const results = await Promise.all([run(RETURN + code), run(HEALTHY), run(HEALTHY)]);
  expect(results.map(({ stdout }) => stdout)).toEqual(["", "fine", "fine"]);
});

test("a single run does not wait for its timeout in a guest that hung between runs", async () => {
  const { run, pool } = createMockFixture({ maxConcurrentRuns: 1 });
  await run(`${RETURN} hang()`);
  const controller = new AbortController();
  const hooks = { signal: controller.signal, onStart: () => queueMicrotask(() => controller.abort()) };
  await expect(run(HEALTHY, {}, hooks)).rejects.toMatchObject({ code: "DENO_EXECUTION_CANCELLED" });
  expect((await run(HEALTHY)).stdout).toBe("fine");
  await expect.poll(() => pool.getStats().retired).toEqual({ unresponsive: 1 });
});

test("a false retainedMb evicts no other worker", async () => {
  const { run, pool } = createMockFixture();
  await run(HEALTHY, { threadId: "other" });
  await run(`post({ type: "returned", sequence, text: "1" }); endRun(sequence, 1, 255)`, { maxMemoryMb: 64 });
  expect(pool.getStats().idle).toBe(2);
});

test.each(["SIGSTOP", "SIGKILL"])("%s loses the run that it hits, and none when the worker is idle", async (signal) => {
  const { scheduler, createJob, getPid } = createPoolFixture();
  const idle = await getPid();
  process.kill(idle, signal);
  const next = await getPid();
  expect(next).not.toBe(idle);
  const onOutput = (_: unknown, bytes: Uint8Array) => void process.kill(Number(String(bytes)), signal);
  const targetRun = scheduler
    .execute(createJob({ script: `${PRINT_PID} for (;;);` }), { onOutput })
    .catch((error) => error.code);
  await Promise.all([getPid(), getPid(), getPid()]);
  expect(await targetRun).toBe(LOST);
  expect(isAlive(idle)).toBe(false);
});

test("a Workspace that is moved, replaced, linked or deleted never resolves to the old directory", async () => {
  const { run, workspace } = createPoolFixture();
  const read = () =>
    run({ script: `console.log(Deno.readTextFileSync("name"))` }).then(
      ({ stdout }) => stdout,
      (error) => error.code,
    );
  const create = (name: string) => {
    mkdirSync(workspace, { recursive: true });
    writeFileSync(join(workspace, "name"), name);
  };
  const old = join(createTempDirectory(), "old");
  create("first");
  expect(await read()).toBe("first\n");
  renameSync(workspace, old);
  create("second");
  expect(await read()).toBe("second\n");
  rmSync(workspace, { recursive: true });
  create("third");
  expect(await read()).toBe("third\n");
  rmSync(workspace, { recursive: true });
  expect(await read()).toBe("WORKSPACE_NOT_FOUND");
  symlinkSync(old, workspace);
  expect(await read()).toBe("WORKSPACE_NOT_FOUND");
});
