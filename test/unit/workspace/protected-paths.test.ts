import { readFileSync, realpathSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { getDenoPath } from "../../../src/workers/process/deno-binary.ts";
import { LocalFiles } from "../../../src/workspace/files.ts";
import { getProtectedPaths, registerProtectedFile } from "../../../src/workspace/protected-paths.ts";
import { createTempDirectory } from "../../support/directories.ts";

const PACKAGE_ROOT = realpathSync(join(import.meta.dirname, "../../.."));

test("protects the package's code, its dependencies, Deno and Node.js, and nothing in an unrelated Workspace", () => {
  const paths = getProtectedPaths(PACKAGE_ROOT);
  expect(paths).toEqual(["dist", "node_modules", "package.json", "schema"].map((name) => join(PACKAGE_ROOT, name)));
  expect(paths.filter((path) => getDenoPath().startsWith(`${path}/`))).toHaveLength(1);
  expect(getProtectedPaths(dirname(process.execPath))).toContain(process.execPath);
  expect(getProtectedPaths(createTempDirectory({ "node_modules/other/index.js": "" }))).toEqual([]);
});

test("protects a registered file and every symlink that resolves to it", () => {
  const workspace = createTempDirectory({ "releases/1/config.json": "{}" });
  symlinkSync("releases/1", join(workspace, "current"));
  symlinkSync(join(workspace, "current/config.json"), join(workspace, "config.json"));
  registerProtectedFile(join(workspace, "config.json"));
  const expected = ["config.json", "current", "releases/1/config.json"];
  expect(getProtectedPaths(workspace)).toEqual(expected.map((path) => join(workspace, path)));
});

test("uploadFile rejects a protected file under any path, and accepts its siblings", async () => {
  const workspace = createTempDirectory({ "etc/config.json": "{}" });
  symlinkSync("etc", join(workspace, "alias"));
  registerProtectedFile(join(workspace, "etc/config.json"));
  const files = new LocalFiles(createTempDirectory());
  for (const path of ["etc/config.json", "alias/config.json", "other/../etc/config.json"]) {
    await expect(files.uploadFile({ workspace, path }, Buffer.from("new"))).rejects.toMatchObject({
      code: "WORKSPACE_ACCESS_DENIED",
    });
  }
  expect(readFileSync(join(workspace, "etc/config.json"), "utf8")).toBe("{}");
  expect(await files.uploadFile({ workspace, path: "etc/config.json.bak" }, Buffer.from(""))).toBe(
    "etc/config.json.bak",
  );
});
