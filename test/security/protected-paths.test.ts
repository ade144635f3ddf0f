import { mkdirSync, readlinkSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { registerProtectedFile } from "../../src/workspace/protected-paths.ts";
import { createTempDirectory } from "../support/directories.ts";
import { bindToDirectory, createTargetFiles, FILE_OPERATIONS } from "./file-operations.ts";
import {
  createConfinedClient,
  evaluateExpressions,
  expectInEveryThread,
  getAllowedOutcomes,
  getFailedOutcomes,
  KERNEL_MODES,
  snapshotDirectory,
} from "./harness.ts";

const PROTECTED = "vendor/runtime";
const FILE = `"${PROTECTED}/a.txt"`;
const ENOTCAPABLE = 76;

/** Evaluates `code` with WASI's functions as `calls`, and `directory` as descriptor 3. */
const withWasi = (directory: string, code: string) => `((wasi, memory) => {
  wasi.initialize({ exports: { memory } });
  const writePath = (path, offset = 8) => [offset, Buffer.from(memory.buffer).write(path, offset)];
  const calls = wasi.getImportObject().wasi_snapshot_preview1;
  return ${code};
})(new (require("node:wasi").WASI)({ version: "preview1", preopens: { "/": "${directory}" } }), new WebAssembly.Memory({ initial: 1 }))`;

describe.each(KERNEL_MODES)("protected paths with kernel %s", (kernel) => {
  async function createFixture() {
    const files = {
      ...createTargetFiles(PROTECTED),
      ...createTargetFiles("free"),
      "mine.txt": "",
      "etc/real.json": "{}",
    };
    const directory = createTempDirectory(files);
    mkdirSync(join(directory, "links"));
    symlinkSync(`../${PROTECTED}`, join(directory, "links/runtime"));
    symlinkSync("etc/real.json", join(directory, "config.json"));
    for (const path of [PROTECTED, "config.json"]) registerProtectedFile(join(directory, path));
    const workspace = await createConfinedClient(kernel)(directory);
    const takeSnapshot = () => ["vendor", "etc"].map((name) => snapshotDirectory(join(directory, name)));
    const before = takeSnapshot();
    const expectUnchanged = () => {
      expect(takeSnapshot()).toEqual(before);
      expect(readlinkSync(join(directory, "config.json"))).toBe("etc/real.json");
    };
    return { workspace, expectUnchanged };
  }

  test("every read succeeds and no write does, also through a symlink", async () => {
    const { workspace, expectUnchanged } = await createFixture();
    // Copying from a protected path only reads it.
    const writes = FILE_OPERATIONS.writes.filter((code) => !/copyFile\w*\)?\(\$/.test(code));
    for (const path of [PROTECTED, "links/runtime"]) {
      const evaluate = (operations: string[]) =>
        evaluateExpressions(
          workspace,
          bindToDirectory(operations, () => path),
        );
      // Deno opens no database through a symlink.
      const reads = FILE_OPERATIONS.reads.filter((code) => path === PROTECTED || !code.includes("sqlite"));
      expect(getFailedOutcomes(await evaluate(reads))).toEqual([]);
      const outcomes = Object.entries(await evaluate(writes));
      expect(outcomes.filter(([, outcome]) => !outcome.startsWith("failed: NotCapable"))).toEqual([]);
    }
    expectUnchanged();
  });

  test("the rest of the Workspace stays writable, except by SQLite", async () => {
    const writes = FILE_OPERATIONS.writes.filter((code) => !code.includes("sqlite"));
    const files = Object.assign(
      { "mine.txt": "", "config.json": "" },
      ...writes.map((_, index) => createTargetFiles(index)),
    );
    const directory = createTempDirectory(files);
    registerProtectedFile(join(directory, "config.json"));
    const workspace = await createConfinedClient(kernel)(directory);
    const expressions = { ...bindToDirectory(writes, String), copy: `fs.cpSync("config.json", "copy.json")` };
    expect(getFailedOutcomes(await evaluateExpressions(workspace, expressions))).toEqual([]);
  });

  test("ancestors, symlinks, open flags and descriptors give no way to modify one, in any thread", async () => {
    const { workspace, expectUnchanged } = await createFixture();
    const expressions = [
      `Deno.renameSync("vendor", "old")`,
      `Deno.renameSync("free", "vendor")`,
      `Deno.removeSync("etc", { recursive: true })`,
      `Deno.removeSync("config.json")`,
      `Deno.renameSync("mine.txt", "config.json")`,
      `Deno.writeTextFileSync("config.json", "x")`,
      `Deno.writeTextFileSync("free/../etc/real.json", "x")`,
      `Deno.linkSync("etc/real.json", "hard")`,
      `Deno.renameSync("links/runtime", "links/moved")`,
      `Deno.renameSync("links", "moved")`,
      `fs.cpSync("free", "vendor", { recursive: true })`,
      `fs.cpSync("free", "links", { recursive: true })`,
      `fs.readFileSync(${FILE}, { flag: "w+" })`,
      `fsp.open(${FILE}, "r+")`,
      `fs.openSync(${FILE}, fs.constants.O_TRUNC)`,
      `fs.fchmodSync(fs.openSync(${FILE}), 0)`,
      `Deno.openSync(${FILE}).utimeSync(1, 1)`,
      `require("node:v8").writeHeapSnapshot(${FILE})`,
      `new (require("node:sqlite").DatabaseSync)("new.db")`,
    ];
    await expectInEveryThread(workspace, expressions, /^failed: NotCapable/);
    expectUnchanged();
  });

  test("options cannot change between their validation and their use", async () => {
    const { workspace, expectUnchanged } = await createFixture();
    const withInherited = (name: string, value: string, code: string) =>
      `{ Object.prototype.${name} = ${value}; try { ${code} } finally { delete Object.prototype.${name}; } }`;
    const outcomes = await evaluateExpressions(workspace, {
      getter: `((count) => Deno.openSync(${FILE}, { read: true, get write() { return count++ > 0; } }).writeSync(Uint8Array.of(1)))(0)`,
      deno: `(() => ${withInherited("write", "true", `Deno.openSync(${FILE}).writeSync(Uint8Array.of(1))`)})()`,
      node: `(() => ${withInherited("write", "true", `fs.writeSync(fs.openSync(${FILE}), "x")`)})()`,
      flag: `(() => ${withInherited("flag", '"w+"', `fs.readFileSync(${FILE}, "utf8")`)})()`,
    });
    expect(getAllowedOutcomes(outcomes)).toEqual([]);
    expectUnchanged();
  });

  test("a chdir does not redirect a pending write", async () => {
    const { workspace, expectUnchanged } = await createFixture();
    const script = `const root = Deno.cwd();
      for (let count = 0; count < 50; count++) {
        Deno.chdir(root + "/free");
        const write = Deno.writeTextFile("a.txt", "x");
        Deno.chdir(root + "/${PROTECTED}");
        await write;
      }`;
    expect(await workspace.run(script)).toMatchObject({ exitCode: 0, stderr: "" });
    expectUnchanged();
  });

  test("WASI only reads in a directory from which one is reachable", async () => {
    const { workspace, expectUnchanged } = await createFixture();
    const open = (path: string, flags: string) => `calls.path_open(3, 1, ...writePath("${path}"), ${flags}, 0n, 0, 0)`;
    const writes = [
      withWasi(".", open(`${PROTECTED}/a.txt`, "0, 64n")),
      withWasi(PROTECTED, open("a.txt", "8, 2n")),
      withWasi("links", open("runtime/new", "1, 2n")),
      withWasi(".", `calls.path_unlink_file(3, ...writePath("config.json"))`),
      withWasi(".", `calls.path_rename(3, ...writePath("vendor"), 3, ...writePath("old", 100))`),
    ];
    await expectInEveryThread(workspace, writes, new RegExp(`^ok: ${ENOTCAPABLE}$`));
    const allowed = [withWasi(".", open(`${PROTECTED}/a.txt`, "0, 2n")), withWasi("free", open("new", "1, 64n"))];
    await expectInEveryThread(workspace, allowed, /^ok: 0$/);
    expectUnchanged();
  });
});
