import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { createTempDirectory } from "../../support/directories.ts";
import { CHECKPOINT_MODES, createPoolFixture } from "./fixture.ts";

const PRINT_ENV = "console.log(JSON.stringify([Deno.env.toObject(), { ...process.env }]))";
const PRINT_FORMATS = "console.log(new Date(0).getHours(), (1234.5).toLocaleString())";
const STDIN_TEXT = "première ligne\r\n\nlast";
const READ_WITH_BUFFER =
  "const buffer = new Uint8Array(99); const decode = (n) => new TextDecoder().decode(buffer.subarray(0, n));";
const STDIN_READERS = [
  "await new Response(Deno.stdin.readable).text()",
  "decode(await Deno.stdin.read(buffer))",
  "decode(Deno.stdin.readSync(buffer))",
  "await text(process.stdin)",
  'fs.readFileSync(0, "utf8")',
  "decode(fs.readSync(process.stdin.fd, buffer))",
  'await text(fs.createReadStream("", { fd: 0 }))',
  'fs.readFileSync("/dev/stdin", "utf8")',
  'await fs.promises.readFile("/dev/stdin", "utf8")',
  'await new Promise((resolve) => fs.readFile("/dev/stdin", "utf8", (_, data) => resolve(data)))',
  'await text(fs.createReadStream("/dev/stdin"))',
  'await Deno.readTextFile("/dev/stdin")',
  'new TextDecoder().decode(Deno.readFileSync("/dev/stdin"))',
  evaluateInWebWorker("await new Response(Deno.stdin.readable).text()"),
];

function evaluateInWebWorker(expression: string): string {
  const url = `data:text/javascript,${encodeURIComponent(`postMessage(${expression}); close();`)}`;
  return `await new Promise((resolve) => { new Worker("${url}", { type: "module" }).onmessage = ({ data }) => resolve(data); })`;
}

describe.each(CHECKPOINT_MODES)("with checkpoints %s", (checkpoint) => {
  const createFixture = (home = createTempDirectory()) => {
    const fixture = createPoolFixture({ checkpoint, home }, { maxConcurrentRuns: 2 });
    const getStdout = async (...args: Parameters<typeof fixture.run>) => {
      const { stdout, stderr } = await fixture.run(...args);
      expect(stderr).toBe("");
      return stdout.trimEnd();
    };
    return { ...fixture, getStdout };
  };

  test("env is all that a run sees, and no later run sees it or its assignments", async () => {
    const { getStdout } = createFixture();
    const env = JSON.parse('{ "A": "é=1", "EMPTY": "", "__proto__": "x" }');
    expect(JSON.parse(await getStdout({ script: PRINT_ENV, env }))).toEqual([env, env]);
    const script = `process.env.B = "2"; Deno.env.delete("A"); console.log(JSON.stringify(${evaluateInWebWorker("[process.env.A, Deno.env.get('B'), process.env.C]")}))`;
    expect(await getStdout({ script, env: { A: "1", C: "3" } })).toBe('[null,"2","3"]');
    expect(await getStdout({ script: PRINT_ENV })).toBe("[{},{}]");
  });

  test("TZ and LANG take effect for their run alone", async () => {
    const { getStdout } = createFixture();
    const hostFormats = await getStdout({ script: PRINT_FORMATS });
    expect(await getStdout({ script: PRINT_FORMATS, env: { TZ: "Asia/Tokyo", LANG: "de_DE.UTF-8" } })).toBe(
      "9 1.234,5",
    );
    const script = `console.log(${evaluateInWebWorker("new Date(0).getHours()")}); process.env.TZ = "Asia/Dubai"; console.log(new Date(0).getHours())`;
    expect(await getStdout({ script, env: { TZ: "Asia/Tokyo" } })).toBe("9\n4");
    expect(await getStdout({ script: PRINT_FORMATS })).toBe(hostFormats);
  });

  test("no variable configures Deno", async () => {
    const { run } = createFixture();
    const env = { NODE_OPTIONS: "--no-warnings", DENO_V8_FLAGS: "--expose-gc", TMPDIR: "/", FORCE_COLOR: "1" };
    const script = `import os from "node:os"; process.emitWarning("shown"); console.log(typeof gc, os.tmpdir() === "/", Deno.noColor)`;
    expect(await run({ script, env })).toMatchObject({
      stdout: "undefined false true\n",
      stderr: expect.stringContaining("shown"),
    });
  });

  test("process.loadEnvFile adds to the run's variables", async () => {
    const { getStdout } = createFixture();
    const script = `Deno.writeTextFileSync(".env", "\\uFEFFB=2\\r\\n\\r\\nA=file\\r\\n"); process.loadEnvFile(); ${PRINT_ENV}`;
    expect(JSON.parse(await getStdout({ script, env: { A: "1" } }))[0]).toEqual({ A: "1", B: "2" });
  });

  test("every API reads stdin, whether it is given or streamed", async () => {
    const { getStdout } = createFixture();
    for (const [index, reader] of STDIN_READERS.entries()) {
      const script = `import fs from "node:fs"; import { text } from "node:stream/consumers"; ${READ_WITH_BUFFER} console.log(${reader})`;
      const chunks = [Buffer.from(STDIN_TEXT)];
      const readStdin = async () => chunks.shift() ?? new Uint8Array();
      expect(await getStdout({ script }, { readStdin }), reader).toBe(STDIN_TEXT);
      if (index % 4 === 0) expect(await getStdout({ script, stdin: STDIN_TEXT }), reader).toBe(STDIN_TEXT);
    }
  });

  test("stdin holds any bytes, and what a run leaves unread reaches no other", async () => {
    const { getStdout } = createFixture();
    const stdin = { base64: Buffer.alloc(3_000_000, 0xff).toString("base64") };
    const script =
      "const bytes = await new Response(Deno.stdin.readable).bytes(); console.log(bytes.length, bytes.at(-1))";
    expect(await getStdout({ script, stdin })).toBe("3000000 255");
    expect(await getStdout({ script: "console.log(Deno.stdin.readSync(new Uint8Array(1)))", stdin })).toBe("1");
    expect(await getStdout({ script })).toBe("0 undefined");
    let readCount = 0;
    await getStdout({}, { readStdin: async () => new Uint8Array(++readCount) });
    expect(readCount).toBe(0);
  });

  test("format commonjs runs the text as a .cts file", async () => {
    const { getStdout, run, workspace } = createFixture();
    const script = `const n: number = 1; require("fs").writeFileSync("a.cjs", "module.exports = 41");
      undeclared = require("./a.cjs") + n; console.log(undeclared, require.main === module, __dirname);`;
    expect(await getStdout({ script, format: "commonjs" })).toBe(`42 true ${workspace}`);
    expect((await run({ script: "module.exports = (n) => n + 1", format: "commonjs", input: "1" })).value).toBe("2");
    const failure = await run({ script: "type A = 1;\n\n\nthrow new Error('thrown')", format: "commonjs" });
    expect(failure).toMatchObject({ exitCode: 1, stderr: expect.stringContaining("$deno$stdin.cts:4:7") });
  });

  test.each([false, true])("temporary files are removed with their run (readOnly: %s)", async (readOnly) => {
    const { getStdout, workspace } = createFixture();
    const script = `import fs from "node:fs"; import os from "node:os";
      const paths = [await Deno.makeTempFile(), Deno.makeTempDirSync(), fs.mkdtempSync(os.tmpdir() + "/a"), ${evaluateInWebWorker("Deno.makeTempFileSync()")}];
      await Deno.writeTextFile(paths[0], "text"); fs.writeFileSync(paths[1] + "/b", fs.readFileSync(paths[0]));
      console.log(fs.readdirSync(os.tmpdir()).length, os.tmpdir());`;
    const [entryCount, directory] = (await getStdout({ script, readOnly })).split(" ");
    expect([entryCount, existsSync(directory), readdirSync(workspace)]).toEqual(["4", false, []]);
  });

  test("a temporary directory is private, and is removed when its run is stopped", async () => {
    const home = createTempDirectory();
    const { getStdout, startRun, scheduler } = createFixture(home);
    const controller = new AbortController();
    const script = "console.log(Deno.makeTempFileSync()); setInterval(() => {}, 1000)";
    const { firstOutput, outcome } = await startRun({ script }, { signal: controller.signal });
    const path = firstOutput.trimEnd();
    const reader = `Deno.makeTempFileSync(); for (const call of [Deno.readFile, Deno.stat]) await call(Deno.args[0]).catch((error) => console.log(error.name))`;
    expect(await getStdout({ script: reader, args: [path] })).toBe("NotCapable\nNotCapable");
    expect(existsSync(path)).toBe(true);
    controller.abort();
    expect([(await outcome).code, existsSync(path)]).toEqual(["DENO_EXECUTION_CANCELLED", false]);
    await scheduler.close(0);
    expect(readdirSync(join(home, "tmp"))).toEqual([]);
  });

  test("a Workspace that contains the state directory has temporary files too", async () => {
    const workspace = createTempDirectory({ "state/secret": "" });
    const { getStdout } = createFixture(join(workspace, "state"));
    const script = `const path = Deno.makeTempFileSync(); Deno.writeTextFileSync(path, "text"); console.log(Deno.readTextFileSync(path))`;
    expect(await getStdout({ script, workspace })).toBe("text");
  });

  test.skipIf(checkpoint === "off")("runs with these options share a process", async () => {
    const { getPid } = createFixture();
    const script = `Deno.makeTempFileSync(); Deno.stdin.readSync(new Uint8Array(1)); Deno.writeTextFileSync("a", ""); console.log(Deno.pid)`;
    const options = {
      script,
      env: { TZ: "Asia/Tokyo" },
      stdin: "unread",
      trackChanges: true,
      format: "commonjs",
    } as const;
    const pids = [await getPid(), await getPid(options), await getPid(options), await getPid()];
    expect(new Set(pids).size).toBe(1);
  });
});
