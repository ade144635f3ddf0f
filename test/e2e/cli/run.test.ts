import { once } from "node:events";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { buffer, text } from "node:stream/consumers";
import { expect, test } from "vitest";
import { createTempDirectory } from "../../support/directories.ts";
import { pedelec } from "./command.ts";

test("passes arguments in, and output and the exit code out", async () => {
  const input = `console.log(JSON.stringify(Deno.args)); console.error("warning"); Deno.exit(7);`;
  expect(await pedelec(["run", "-", "--", "--help", "--", "a b"], { input })).toMatchObject({
    stdout: '["--help","--","a b"]\n',
    stderr: "warning\n",
    exitCode: 7,
  });
});

test("passes on bytes that are not text", async () => {
  const input = "Deno.stdout.writeSync(Uint8Array.of(255, 0, 226, 130))";
  expect([...(await buffer(pedelec(["run", "-"], { input, buffer: false }).stdout))]).toEqual([255, 0, 226, 130]);
});

test("a file inside the Workspace imports from its own directory, and one outside from the root", async () => {
  const main = `import name from "./name.ts"; console.log(name, Deno.readTextFileSync("data"));`;
  const cwd = createTempDirectory({
    "main.ts": main,
    "ws/data": "data",
    "ws/name.ts": `export default "root"`,
    "ws/sub/main.ts": main,
    "ws/sub/name.ts": `export default "sub"`,
  });
  expect((await pedelec(["run", "ws/sub/main.ts", "--workspace", "ws"], { cwd })).stdout).toBe("sub data\n");
  expect((await pedelec(["run", "main.ts", "--workspace", "ws"], { cwd })).stdout).toBe("root data\n");
});

const SOURCE = '#!/usr/bin/env -S deno run\r\nconst word: string = "é😀";\r\nconsole.log(word);\r\n';

test.each([
  ["UTF-8", Buffer.from(SOURCE)],
  ["UTF-8 with a BOM", Buffer.from(`\uFEFF${SOURCE}`)],
  ["UTF-16LE", Buffer.from(`\uFEFF${SOURCE}`, "utf16le")],
  ["UTF-16BE", Buffer.from(`\uFEFF${SOURCE}`, "utf16le").swap16()],
])("reads %s, by file and on stdin", async (_name, input) => {
  const expected = { stdout: "é😀\n", stderr: "", exitCode: 0 };
  expect(await pedelec(["run", "a.ts"], { cwd: createTempDirectory({ "a.ts": input }) })).toMatchObject(expected);
  expect(await pedelec(["run", "-"], { input })).toMatchObject(expected);
});

test("all of the output reaches a reader that starts after the script has ended", async () => {
  const cwd = createTempDirectory();
  const input = `console.log(JSON.stringify("x".repeat(2e6))); Deno.writeTextFileSync("done", ""); Deno.exit(3);`;
  const child = pedelec(["run", "-", "--max-output-bytes", "4000000"], { cwd, input, buffer: false });
  // Pauses the stream, which execa would otherwise drain.
  child.stdout.on("readable", () => {});
  await expect.poll(() => existsSync(join(cwd, "done"))).toBe(true);
  expect(JSON.parse(await text(child.stdout))).toHaveLength(2e6);
  expect((await child).exitCode).toBe(3);
});

test("truncation exits 125, with a notice and the tail on stderr", async () => {
  const input = `console.log("a".repeat(50_000) + "END")`;
  const { stdout, stderr, exitCode } = await pedelec(["run", "-", "--max-output-bytes", "5"], { input });
  expect({ stdout, exitCode }).toEqual({ stdout: "aaaaa", exitCode: 125 });
  expect(stderr).toMatch(/^pedelec: stdout was truncated; the script wrote 50004 bytes\. It ended with:\na+END\n$/);
});

test("a timeout exits 124, with its message on a line of its own", async () => {
  const input = `Deno.stderr.writeSync(new TextEncoder().encode("partial")); for (;;);`;
  const { stderr, exitCode } = await pedelec(["run", "-", "--timeout-ms", "3000"], { input });
  expect(stderr).toMatch(/^partial\nDENO_EXECUTION_TIMEOUT: /);
  expect(exitCode).toBe(124);
});

test("SIGINT cancels a script whose output has begun to arrive", async () => {
  const child = pedelec(["run", "-"], { input: "console.log(Deno.pid); for (;;);" });
  const [pid] = await once(child.stdout, "data");
  child.kill("SIGINT");
  expect(await child).toMatchObject({ exitCode: 125, stderr: expect.stringMatching(/^DENO_EXECUTION_CANCELLED: /) });
  expect(() => process.kill(Number(String(pid)), 0)).toThrow("ESRCH");
});

test("closing stdout cancels the script", async () => {
  const child = pedelec(["run", "-"], { input: "setInterval(() => console.log(1), 5)" });
  await once(child.stdout, "data");
  child.stdout.destroy();
  expect((await child).stderr).toMatch(/^DENO_EXECUTION_CANCELLED: /);
});

test.each([
  ["run missing.ts", "DENO_ENTRYPOINT_INVALID"],
  ["run .", "DENO_ENTRYPOINT_INVALID"],
  ["run - --workspace missing", "WORKSPACE_NOT_FOUND"],
  ["run - --timeout-ms 0", "INVALID_INPUT"],
  ["run - --timeout-ms soon", "DENO_ARGS_INVALID"],
  ["run - --allow-all", "DENO_ARGS_INVALID"],
  ["run", "DENO_ARGS_INVALID"],
  ["eval", "DENO_ARGS_INVALID"],
])("pedelec %s is %s", async (line, code) => {
  expect(await pedelec(line.split(" "), { input: "" })).toMatchObject({
    stdout: "",
    stderr: expect.stringMatching(new RegExp(`^${code}: `)),
    exitCode: 125,
  });
});

test("--help describes the flags", async () => {
  expect(await pedelec(["run", "--help"])).toMatchObject({
    stdout: expect.stringContaining("--workspace <dir>"),
    exitCode: 0,
  });
});

test("a CommonJS file is the main module of require", async () => {
  const cwd = createTempDirectory({
    "main.cjs": `console.log(require.main === module, require("./other.cjs"));`,
    "other.cjs": "module.exports = require.main === module;",
  });
  expect(await pedelec(["run", "main.cjs"], { cwd })).toMatchObject({ stdout: "true false\n", exitCode: 0 });
});
