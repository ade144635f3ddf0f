import { readdirSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { createTempDirectory } from "../../support/directories.ts";
import { type ClientFactory, openWorkspaceWith } from "./harness.ts";

export function describeFilesSuite(createClient: ClientFactory): void {
  describe("files", () => {
    test("are listed recursively, sorted, from the root", async () => {
      const files = { "b.txt": "", "a/z/é.txt": "", "a/b.txt": "", "a.txt": "", ".pedelec-runtime/x/y": "" };
      const { workspace } = await openWorkspaceWith(createClient, files);
      expect(await workspace.listFiles()).toEqual(["a.txt", "a/b.txt", "a/z/é.txt", "b.txt"]);
      expect(await workspace.listFiles("./a/z/")).toEqual(["a/z/é.txt"]);
      expect(await workspace.listFolders()).toEqual(["a", "a/z"]);
      expect(await workspace.listFolders("a")).toEqual(["a/z"]);
    });

    test("are deleted, and a symlink is deleted instead of its target", async () => {
      const { workspace } = await openWorkspaceWith(createClient, {
        "a/b.txt": "",
        "c.txt": "",
        ".pedelec-runtime/x": "",
      });
      const outsideDirectory = createTempDirectory({ "kept.txt": "" });
      symlinkSync("c.txt", join(workspace.path, "link"));
      symlinkSync(outsideDirectory, join(workspace.path, "outside"));
      for (const [path, code] of [
        ["missing.txt", "WORKSPACE_FILE_NOT_FOUND"],
        ["a", "WORKSPACE_PATH_INVALID"],
        [".", "WORKSPACE_PATH_INVALID"],
        ["c.txt/", "WORKSPACE_PATH_INVALID"],
        ["../c.txt", "WORKSPACE_PATH_INVALID"],
        [".pedelec-runtime/x", "WORKSPACE_PATH_INVALID"],
        ["outside/kept.txt", "WORKSPACE_ACCESS_DENIED"],
      ]) {
        await expect(workspace.deleteFile(path), path).rejects.toMatchObject({ code });
      }
      for (const path of ["./a/b.txt", "link", "outside"]) expect(await workspace.deleteFile(path)).toBeUndefined();
      expect(readdirSync(workspace.path).sort()).toEqual([".pedelec-runtime", "a", "c.txt"]);
      expect(await workspace.listFiles()).toEqual(["c.txt"]);
      expect(readdirSync(outsideDirectory)).toEqual(["kept.txt"]);
    });

    test("are read as text, JSON or a File", async () => {
      const bytes = Uint8Array.of(0, 255, 128);
      const { workspace } = await openWorkspaceWith(createClient, { "a.json": '\uFEFF{"a":"é"}', "in/raw.bin": bytes });
      expect(await workspace.readFile("a.json", "text")).toBe('{"a":"é"}');
      expect(await workspace.readFile("a.json", "json")).toEqual({ a: "é" });
      const file = await workspace.readFile("in/raw.bin", "file");
      expect(file.name).toBe("raw.bin");
      expect(new Uint8Array(await file.arrayBuffer())).toEqual(bytes);
      await expect(workspace.readFile("in/raw.bin", "json")).rejects.toMatchObject({ code: "INVALID_INPUT" });
    });

    test("are read as UTF-16 when a BOM says so", async () => {
      const text = '{"a":"é€"}\r\n';
      const littleEndian = Buffer.from(`\uFEFF${text}`, "utf16le");
      const { workspace } = await openWorkspaceWith(createClient, {
        "le.json": littleEndian,
        "be.json": Buffer.from(littleEndian).swap16(),
      });
      for (const path of ["le.json", "be.json"]) {
        expect(await workspace.readFile(path, "text")).toBe(text);
        expect(await workspace.readFile(path, "json")).toEqual({ a: "é€" });
      }
    });

    test.each([
      ["Latin-1", Buffer.from('"café"', "latin1")],
      ["UTF-8 that ends inside a character", Buffer.from('"€').subarray(0, -1)],
      ["UTF-16 with a lone surrogate", Buffer.from('\uFEFF"\uD800"', "utf16le")],
      ["UTF-16 of odd length", Buffer.from('\uFEFF"a"', "utf16le").subarray(0, -1)],
    ])("in %s are rejected as text, and intact as a File", async (_, bytes) => {
      const { workspace } = await openWorkspaceWith(createClient, { "a.txt": bytes, "valid.txt": "\uFFFD" });
      const expected = { code: "INVALID_INPUT", message: expect.stringContaining('"a.txt" is not valid UTF-8') };
      await expect(workspace.readFile("a.txt")).rejects.toMatchObject(expected);
      await expect(workspace.readFile("a.txt", "json")).rejects.toMatchObject(expected);
      expect(Buffer.from(await (await workspace.readFile("a.txt", "file")).arrayBuffer())).toEqual(bytes);
      expect(await workspace.readFile("valid.txt")).toBe("\uFFFD");
    });

    test("are uploaded under their own name or a target, for scripts to read", async () => {
      const { workspace } = await openWorkspaceWith(createClient, { "a.txt": "old" });
      expect(await workspace.uploadFile(new File(["1"], "a.txt"))).toBe("a.txt");
      expect(await workspace.uploadFile(new Blob(["2"]), "./new/deep/b.txt")).toBe("new/deep/b.txt");
      await workspace.uploadFile("3", "c.txt");
      const join = "export default (paths: string[]) => paths.map((path) => Deno.readTextFileSync(path)).join()";
      expect(await workspace.call(join, await workspace.listFiles())).toBe("1,3,2");
      await expect(workspace.uploadFile("nameless")).rejects.toMatchObject({ code: "INVALID_INPUT" });
    });

    test.each([
      ["missing", "WORKSPACE_FILE_NOT_FOUND"],
      ["../a", "WORKSPACE_PATH_INVALID"],
      ["in/../../a", "WORKSPACE_PATH_INVALID"],
      ["/in/a", "WORKSPACE_PATH_INVALID"],
      ["in", "WORKSPACE_PATH_INVALID"],
      ["", "WORKSPACE_PATH_INVALID"],
      ["in\0", "INVALID_INPUT"],
    ])("reading %j is %s", async (path, code) => {
      const { workspace } = await openWorkspaceWith(createClient, { "in/a": "" });
      await expect(workspace.readFile(path, "text")).rejects.toMatchObject({ code });
    });

    test("an upload over 100 MiB is rejected", async () => {
      const { workspace } = await openWorkspaceWith(createClient);
      await expect(workspace.uploadFile(new Uint8Array(100 * 2 ** 20 + 1), "big")).rejects.toMatchObject({
        code: "MESSAGE_TOO_LARGE",
      });
    });

    test("an upload does not recreate a deleted Workspace", async () => {
      const { workspace } = await openWorkspaceWith(createClient);
      rmSync(workspace.path, { recursive: true });
      await expect(workspace.uploadFile("", "a/b")).rejects.toMatchObject({ code: "WORKSPACE_NOT_FOUND" });
    });
  });
}
