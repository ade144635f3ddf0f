import fs from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { describe, expect, test } from "vitest";
import { MAX_FILE_BYTES, MAX_PATH_LIST_BYTES } from "../../../src/core/limits.ts";
import { openByPath, selectDirectoryOpener } from "../../../src/workspace/directory.ts";
import { LocalFiles } from "../../../src/workspace/files.ts";
import { createTempDirectory } from "../../support/directories.ts";

const NEW_CONTENTS = Buffer.from("new");
const NOBODY_UID = 65_534;

describe.each([
  ["this platform's directory opener", selectDirectoryOpener()],
  ["the path-based directory opener", openByPath],
])("with %s", (_name, open) => {
  const files = new LocalFiles("/nonexistent", open);
  const readText = async (workspace: string, path: string): Promise<string> =>
    Buffer.from(await files.readFile({ workspace, path })).toString();

  test("follows relative and absolute symlinks that stay inside the Workspace", async () => {
    const workspace = createTempDirectory({ "real/a.txt": "a" });
    const alias = join(createTempDirectory(), "alias");
    fs.symlinkSync(workspace, alias);
    fs.symlinkSync("real", join(workspace, "relative"));
    fs.symlinkSync(join(alias, "real"), join(workspace, "absolute"));
    fs.symlinkSync("real/a.txt", join(workspace, "file"));

    expect(await files.openWorkspace(alias)).toBe(workspace);
    expect(await readText(workspace, "relative/a.txt")).toBe("a");
    expect(await readText(workspace, "absolute/a.txt")).toBe("a");
    expect(await files.list({ workspace, path: "relative" }, "files")).toEqual(["relative/a.txt"]);
    await files.uploadFile({ workspace, path: "file" }, NEW_CONTENTS);
    await files.uploadFile({ workspace, path: "relative/sub/b.txt" }, NEW_CONTENTS);
    expect(await readText(workspace, "real/a.txt")).toBe("new");
    expect(await files.list({ workspace, path: "." }, "files")).toEqual(["real/a.txt", "real/sub/b.txt"]);
    expect(await files.list({ workspace, path: "." }, "folders")).toEqual(["real", "real/sub"]);
  });

  test.each(["out/secret", "out/missing", "out/new/deep", "file", "dangling", "loop"])("refuses %s", async (path) => {
    const outside = createTempDirectory({ secret: "secret" });
    const workspace = createTempDirectory();
    fs.symlinkSync(outside, join(workspace, "out"));
    fs.symlinkSync(join(outside, "secret"), join(workspace, "file"));
    fs.symlinkSync(join(outside, "missing"), join(workspace, "dangling"));
    fs.symlinkSync("loop", join(workspace, "loop"));

    const denied = { code: "WORKSPACE_ACCESS_DENIED" };
    await expect(files.readFile({ workspace, path })).rejects.toMatchObject(denied);
    await expect(files.list({ workspace, path }, "files")).rejects.toMatchObject(denied);
    await expect(files.uploadFile({ workspace, path }, NEW_CONTENTS)).rejects.toMatchObject(denied);
    expect(fs.readdirSync(outside)).toEqual(["secret"]);
    expect(fs.readFileSync(join(outside, "secret"), "utf8")).toBe("secret");
  });

  test("the reserved directory is readable, but not listed or written, even through a symlink", async () => {
    const workspace = createTempDirectory({ ".pedelec-runtime/index.d.ts": "types", "a/.pedelec-runtime/b": "" });
    fs.symlinkSync(".pedelec-runtime", join(workspace, "link"));
    fs.symlinkSync(".", join(workspace, "self"));

    expect(await readText(workspace, ".pedelec-runtime/index.d.ts")).toBe("types");
    expect(await files.list({ workspace, path: "" }, "files")).toEqual(["a/.pedelec-runtime/b"]);
    expect(await files.list({ workspace, path: "self" }, "files")).toEqual(["self/a/.pedelec-runtime/b"]);
    for (const path of [".pedelec-runtime/x", "a/../.Pedelec-Runtime/x", "link/x"]) {
      await expect(files.uploadFile({ workspace, path }, NEW_CONTENTS)).rejects.toMatchObject({
        code: "WORKSPACE_PATH_INVALID",
      });
    }
  });

  test.runIf(process.platform === "linux")("a name that is not UTF-8 fails the listing that needs it", async () => {
    const workspace = createTempDirectory({ "a/ok": "", "b/ok": "", "c/\uFFFD": "" });
    const encodeLatin1Path = (path: string) => Buffer.concat([Buffer.from(workspace), Buffer.from(path, "latin1")]);
    fs.writeFileSync(encodeLatin1Path("/a/café"), "");
    fs.mkdirSync(encodeLatin1Path("/b/café"));
    for (const path of ["a", "b"]) {
      await expect(files.list({ workspace, path }, "files")).rejects.toMatchObject({
        code: "WORKSPACE_PATH_INVALID",
        message: expect.stringMatching(new RegExp(`${path}/caf.*not UTF-8`)),
      });
    }
    expect(await files.list({ workspace, path: "a" }, "folders")).toEqual([]);
    expect(await files.list({ workspace, path: "c" }, "files")).toEqual(["c/\uFFFD"]);
  });

  test.each(["files", "folders"] as const)("an unreadable directory fails a listing of %s", async (kind) => {
    const workspace = createTempDirectory({ "a/locked/b/c": "" });
    fs.chmodSync(workspace, 0o755);
    fs.chmodSync(join(workspace, "a/locked"), 0);
    // Modes do not restrict root.
    const isRoot = process.geteuid() === 0;
    if (isRoot) process.seteuid(NOBODY_UID);
    const error = await files.list({ workspace, path: "." }, kind).catch((reason) => reason);
    if (isRoot) process.seteuid(0);
    fs.chmodSync(join(workspace, "a/locked"), 0o700);
    expect(error).toMatchObject({ code: "WORKSPACE_ACCESS_DENIED", details: { path: "a/locked" } });
    expect(error.message).toContain("EACCES");
  });

  test("a FIFO is refused without blocking", async () => {
    const workspace = createTempDirectory();
    await execa("mkfifo", [join(workspace, "pipe")]);
    await expect(readText(workspace, "pipe")).rejects.toMatchObject({ code: "WORKSPACE_PATH_INVALID" });
    await expect(readText(workspace, "pipe/x")).rejects.toMatchObject({ code: "WORKSPACE_PATH_INVALID" });
    expect(await files.list({ workspace, path: "." }, "files")).toEqual([]);
  });

  test("a file over the limit is refused", async () => {
    const workspace = createTempDirectory({ big: "" });
    fs.truncateSync(join(workspace, "big"), MAX_FILE_BYTES + 1);
    await expect(readText(workspace, "big")).rejects.toMatchObject({ code: "MESSAGE_TOO_LARGE" });
  });

  test("an upload keeps the old file's mode, and is atomic for readers", async () => {
    const size = 1 << 20;
    const workspace = createTempDirectory({ tool: "0".repeat(size) });
    fs.chmodSync(join(workspace, "tool"), 0o750);
    const uploads = [..."12345678"].map((digit) =>
      files.uploadFile({ workspace, path: "tool" }, Buffer.alloc(size, digit)),
    );
    for (let iteration = 0; iteration < 20; iteration++) {
      const text = await readText(workspace, "tool");
      expect(text === text.charAt(0).repeat(size) && text.length).toBe(size);
    }
    await Promise.all(uploads);
    expect(fs.readdirSync(workspace)).toEqual(["tool"]);
    expect(fs.statSync(join(workspace, "tool")).mode & 0o777).toBe(0o750);
  });

  test("a Workspace whose parent became a symlink is not found", async () => {
    const parent = createTempDirectory({ "a/inner/x": "" });
    const outside = createTempDirectory({ "inner/secret": "" });
    const workspace = await files.openWorkspace(join(parent, "a/inner"));
    fs.rmSync(join(parent, "a"), { recursive: true });
    fs.symlinkSync(outside, join(parent, "a"));
    await expect(files.list({ workspace, path: "." }, "files")).rejects.toMatchObject({ code: "WORKSPACE_NOT_FOUND" });
  });

  test("a wide, deep tree is listed completely and in order", async () => {
    const paths = Array.from({ length: 3000 }, (_, n) => `d${n % 30}/e${n % 7}/f${n}`);
    const workspace = createTempDirectory(Object.fromEntries(paths.map((path) => [path, ""])));
    expect(await files.list({ workspace, path: "." }, "files")).toEqual(paths.sort());
  });
});

test("a listing whose paths exceed the limit is refused, and a smaller one in that Workspace is not", async () => {
  const directory = Array(14).fill("d".repeat(250)).join("/");
  const workspace = createTempDirectory({ "small/a": "", [`${directory}/a`]: "" });
  const name = "f".repeat(240);
  // Hard links need no inodes, and the symlink shortens each path lookup.
  const alias = join(workspace, "alias");
  fs.symlinkSync(directory, alias);
  for (let index = 0; index * (directory.length + name.length) <= MAX_PATH_LIST_BYTES; index++)
    fs.linkSync(join(workspace, "small/a"), `${alias}/${name}${index}`);
  const files = new LocalFiles("/nonexistent");
  await expect(files.list({ workspace, path: "." }, "files")).rejects.toMatchObject({ code: "MESSAGE_TOO_LARGE" });
  expect(await files.list({ workspace, path: "small" }, "files")).toEqual(["small/a"]);
  expect(await files.list({ workspace, path: "." }, "folders")).toHaveLength(15);
});
