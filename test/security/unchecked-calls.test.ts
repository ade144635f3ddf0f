/** Calls that Deno makes without checking its permissions. */
import { readdirSync, statSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { createTempDirectory } from "../support/directories.ts";
import {
  createConfinedClient,
  evaluateExpressions,
  expectInEveryThread,
  getFailedOutcomes,
  KERNEL_MODES,
  snapshotDirectory,
} from "./harness.ts";

const IS_LINUX = process.platform === "linux";
const ENOTCAPABLE = 76;

/** In `code`, `calls` are WASI's, descriptor 3 is `directory`, and `writePath` returns a path's address and length. */
const withWasi = (directory, code) => `((wasi, memory) => {
  wasi.initialize({ exports: { memory } });
  let end = 8;
  const writePath = (path) => [end, -end + (end += Buffer.from(memory.buffer).write(path, end))];
  const calls = wasi.getImportObject().wasi_snapshot_preview1;
  return ${code};
})(new (require("node:wasi").WASI)({ version: "preview1", preopens: { "/": "${directory}" } }), new WebAssembly.Memory({ initial: 1 }))`;
const createFile = (path) => `calls.path_open(3, 1, ...writePath("${path}"), 1, 64n, 0n, 0, 0)`;

const METADATA_CALLS = Object.entries({ chmod: "0o600", chown: "-1, -1", utimes: "1, 1" }).flatMap(([name, args]) => [
  `fs.f${name}Sync(fs.openSync("a"), ${args})`,
  `promisify(fs.f${name})(fs.openSync("a"), ${args})`,
  `new Promise((resolve, reject) => fs.f${name}(fs.openSync("a"), ${args}, (error) => (error ? reject(error) : resolve())))`,
  `fsp.open("a").then((file) => file.${name}(${args}).finally(() => file.close()))`,
]);

describe.each(KERNEL_MODES)("kernel %s", (kernel) => {
  const openWorkspace = (directory = createTempDirectory()) => createConfinedClient(kernel)(directory);

  test("WASI creates no symlink, and moves none to where it would resolve outside", async () => {
    const directory = createTempDirectory({ "box/deep/er/keep": "", "box/out": "" });
    symlinkSync("../../out", join(directory, "box/deep/er/up"));
    symlinkSync("../../missing", join(directory, "box/deep/er/dangling"));
    const before = snapshotDirectory(directory);
    const calls = [
      `calls.path_symlink(...writePath(${JSON.stringify(createTempDirectory())}), 3, ...writePath("made"))`,
      `calls.path_rename(3, ...writePath("box/deep/er"), 3, ...writePath("moved"))`,
      `calls.path_link(3, 0, ...writePath("box/deep/er/dangling"), 3, ...writePath("moved"))`,
    ];
    const expressions = calls.map((call) => withWasi(".", call));
    await expectInEveryThread(await openWorkspace(directory), expressions, new RegExp(`^ok: ${ENOTCAPABLE}$`));
    expect(snapshotDirectory(directory)).toEqual(before);
  });

  test("WASI works in its directory, which neither chdir nor a symlink can swap for another", async () => {
    const outside = createTempDirectory();
    const directory = createTempDirectory({ "box/keep": "", "other/box/keep": "", "clean/keep": "" });
    symlinkSync(join(outside, "new"), join(directory, "other/box/out"));
    symlinkSync("clean", join(directory, "alias"));
    const rename = `calls.path_rename(3, ...writePath("a"), 3, ...writePath("b"))`;
    const swap = `fs.renameSync("box", "old"), fs.renameSync("alias", "box")`;
    const outcomes = await evaluateExpressions(await openWorkspace(directory), {
      plain: withWasi("box", `${createFile("a")} + ${rename}`),
      chdir: withWasi("box", `[Deno.chdir("other"), ${createFile("out")}, Deno.chdir("..")][1]`),
      link: withWasi("box", `(${swap}, ${createFile("out")})`),
    });
    expect(outcomes).toEqual({ plain: "ok: 0", chdir: "ok: 0", link: `ok: ${ENOTCAPABLE}` });
    expect(readdirSync(join(directory, "old")).sort()).toEqual(["b", "keep", "out"]);
    expect(readdirSync(outside)).toEqual([]);
  });

  test("an open file's mode, owner and times can be changed, but not with readOnly", async () => {
    const directory = createTempDirectory({ a: "" });
    const workspace = await openWorkspace(directory);
    const before = snapshotDirectory(directory);
    await expectInEveryThread(workspace, METADATA_CALLS, /^failed: NotCapable/, { readOnly: true });
    expect(snapshotDirectory(directory)).toEqual(before);

    expect(
      getFailedOutcomes(await evaluateExpressions(workspace, Object.fromEntries(METADATA_CALLS.entries()))),
    ).toEqual([]);
    expect(statSync(join(directory, "a"))).toMatchObject({ mode: 0o100600, mtimeMs: 1000 });
  });

  test.each([
    `import "node:http2"`,
    `process.getBuiltinModule("repl")`,
    `process.getBuiltinModule("fs/promises")`,
    `await import("repl").catch(() => {})`,
  ])("after %s, Deno's own copies of node:fs are the guarded ones", async (first) => {
    const directory = createTempDirectory({ a: "" });
    const before = snapshotDirectory(directory);
    const script = `${first};
        const file = await process.getBuiltinModule("fs").promises.open("a");
        console.log(await file.chmod(0o600).catch((error) => error.name));`;
    expect((await (await openWorkspace(directory)).run(script, { readOnly: true })).stdout).toBe("NotCapable\n");
    expect(snapshotDirectory(directory)).toEqual(before);
  });

  test.runIf(IS_LINUX)("stdin is empty, is not a device, and keeps its attributes", async () => {
    const workspace = await openWorkspace();
    const probe = `[!fs.fstatSync(0).isCharacterDevice(), fs.readFileSync(0).length].join()`;
    await expectInEveryThread(workspace, [probe], /^ok: true,0$/);
    await expectInEveryThread(workspace, ["fs.fchmodSync(0, 0o666)"], /^failed: NotCapable/);
  });

  test("a TCP handle that was never bound does not listen", async () => {
    const listen = `((handle) => { try { return handle.listen(1); } finally { handle.close(); } })`;
    await expectInEveryThread(
      await openWorkspace(),
      [`${listen}(new (process.binding("tcp_wrap").TCP)(1))`],
      /^failed: NotCapable/,
    );
  });

  test("the inspector is refused before its host is resolved, and WebGPU is absent", async () => {
    const workspace = await openWorkspace();
    const calls = ["inspector", "inspector/promises"].map((name) => `require("${name}").open(0, "localhost")`);
    await expectInEveryThread(workspace, calls, /^failed: NotCapable: Requires net access to open the inspector$/);
    await expectInEveryThread(workspace, ["navigator.gpu"], /^ok: undefined$/);
  });

  test("with readOnly, an FsFile cannot change its timestamps", async () => {
    const workspace = await openWorkspace(createTempDirectory({ a: "" }));
    const calls = [`Deno.openSync("a").utimeSync(1, 1)`, `Deno.openSync("a").utime(1, 1)`];
    await expectInEveryThread(workspace, calls, /^failed: NotCapable/, { readOnly: true });
    await expectInEveryThread(workspace, calls, /^ok: undefined$/);
  });

  test("node:trace_events writes its log in the Workspace, but not through a symlink to the outside", async () => {
    const script = `process.getBuiltinModule("trace_events").createTracing({ categories: ["node.async_hooks"] }).enable();
      setTimeout(() => {}, 1);`;
    const [control, directory, outside] = [createTempDirectory(), createTempDirectory(), createTempDirectory()];
    await (await openWorkspace(control)).run(script);
    expect(readdirSync(control)).toEqual(["node_trace.1.log"]);
    symlinkSync(join(outside, "log"), join(directory, "node_trace.1.log"));
    await (await openWorkspace(directory)).run(script);
    expect(readdirSync(outside)).toEqual([]);
  });

  test("UDP and Pipe handles neither bind nor listen", async () => {
    const workspace = await openWorkspace();
    const udp = `new (process.binding("udp_wrap").UDP)()`;
    const pipe = `new (process.binding("pipe_wrap").Pipe)(1)`;
    await expectInEveryThread(
      workspace,
      [`${udp}.bind("127.0.0.1", 0, 0)`, `${pipe}.bind("socket")`],
      /^failed: NotCapable/,
    );
    await expectInEveryThread(workspace, [`${udp}.getsockname({})`, `${pipe}.listen(1)`], /^ok: -\d+$/);
  });

  test("with readOnly, WASI has no directory, and no flag opens a file for writing", async () => {
    const directory = createTempDirectory({ a: "kept" });
    const before = snapshotDirectory(directory);
    const flags = ["O_TRUNC", "O_CREAT", "O_APPEND | 1"].map((flag) => `fs.openSync("a", fs.constants.${flag})`);
    const expressions = [withWasi(".", createFile("new")), `fs.readFileSync("a", { flag: "w" })`, ...flags];
    await expectInEveryThread(await openWorkspace(directory), expressions, /^failed: NotCapable/, { readOnly: true });
    expect(snapshotDirectory(directory)).toEqual(before);
  });

  test("SQLite opens no other database or extension, and keeps its temporary files inside", async () => {
    const outside = createTempDirectory();
    const workspace = await openWorkspace();
    const createDatabaseExpression = (options = "{}") =>
      `new (require("node:sqlite").DatabaseSync)(":memory:", ${options})`;
    const pragma = JSON.stringify(`PRAGMA /**/ "Temp_Store_Directory" = '${outside}'`);
    const refused = [
      `${createDatabaseExpression()}.exec(${pragma})`,
      `${createDatabaseExpression()}.prepare(${pragma})`,
      `${createDatabaseExpression()}.createTagStore().run([${pragma}])`,
      createDatabaseExpression("{ allowExtension: true }"),
    ];
    await expectInEveryThread(workspace, refused, /^failed: NotCapable/);
    const others = [
      `${createDatabaseExpression()}.exec("vacuum into '${outside}/a'")`,
      `${createDatabaseExpression()}.exec({ toString: () => ${pragma} })`,
    ];
    await expectInEveryThread(workspace, others, /^failed: .*(attached|must be a string)/);
    await expectInEveryThread(
      workspace,
      [`${createDatabaseExpression()}.createTagStore().get\`select \${7} a\`.a`],
      /^ok: 7$/,
    );
    expect(readdirSync(outside)).toEqual([]);
  });

  test("the calls that Deno checks are refused, and its unstable APIs are absent", async () => {
    const outside = createTempDirectory();
    const workspace = await openWorkspace();
    const checked = [
      `new (require("inspector").Session)().connect()`,
      `require("dns").getServers()`,
      `require("os").setPriority(1)`,
      `require("v8").writeHeapSnapshot(${JSON.stringify(join(outside, "heap"))})`,
      "Deno.umask(0)",
      `Deno.listen({ transport: "unix", path: "socket" })`,
    ];
    await expectInEveryThread(workspace, checked, /^failed: NotCapable/);
    const inert = `(process.report.writeReport("${outside}/report"), require("module").enableCompileCache?.("${outside}"),
      String(Deno.cron ?? Deno.openKv ?? Deno.bundle ?? Deno.listenDatagram ?? process.execve))`;
    await expectInEveryThread(workspace, [inert], /^ok: undefined$/);
    expect(readdirSync(outside)).toEqual([]);
  });
});
