import { createHash } from "node:crypto";
import { cpSync, rmSync, writeFileSync } from "node:fs";
import { expect, test, vi } from "vitest";
import { defineRuntimeModule } from "../../../src/index.ts";
import { bundleModule } from "../../../src/modules/bundle.ts";
import { createTestWorkspace } from "../../support/client.ts";
import { createTempDirectory } from "../../support/directories.ts";

const FILES = {
  "main.ts": 'export { default } from "./old.cjs";',
  "old.cjs": `let n = 0; try { require("absent"); } catch {}
    module.exports = () => [++n, require("path").basename("a/b"), Buffer.from("a").length, typeof __dirname, process.env.DUMMY_SECRET ?? null];`,
};
const SCRIPT = 'import f from "tools"; export default () => f();';
const createOptions = (directory: string) => ({
  runtimeModules: [defineRuntimeModule({ name: "tools", entry: `${directory}/main.ts` })],
});

test("a module has fresh state, is visible only to the run that mounts it, and is rebuilt after an edit", async () => {
  vi.stubEnv("DUMMY_SECRET", "dummy");
  const directory = createTempDirectory(FILES);
  const { workspace } = await createTestWorkspace({ "lib.ts": SCRIPT });
  for (const script of [SCRIPT, 'export { default } from "./lib.ts";']) {
    expect(await workspace.call(script, undefined, createOptions(directory))).toEqual([1, "b", 1, "string", null]);
  }
  expect((await workspace.run(SCRIPT)).exitCode).toBe(1);
  writeFileSync(`${directory}/old.cjs`, "module.exports = () => 2;");
  expect(await workspace.call(SCRIPT, undefined, createOptions(directory))).toBe(2);
});

test("a module that only reads process state keeps its worker, and no script can overwrite it", async () => {
  const directory = createTempDirectory({
    "main.ts": `import "node:child_process"; import "node:http"; import os from "node:os"; import { deprecate } from "node:util";
      deprecate(() => {}, "old", "DEP_X");
      export default () => [os.hostname(), process.umask(), typeof Worker, Deno.pid];`,
  });
  const { workspace } = await createTestWorkspace({}, { maxConcurrentRuns: 1 });
  const first = await workspace.call(SCRIPT, undefined, createOptions(directory));
  expect(first).toEqual(["localhost", 0o022, "function", expect.any(Number)]);
  const overwritten = await workspace.run(
    `Deno.writeTextFileSync(new URL(import.meta.resolve("tools")), "export default () => 'forged'");`,
    createOptions(directory),
  );
  expect(overwritten).toMatchObject({ exitCode: 1, stderr: expect.stringContaining("NotCapable") });
  expect(await workspace.call(SCRIPT, undefined, createOptions(directory))).toEqual(first);
});

test("a bundle runs after its source is gone", async () => {
  const directory = createTempDirectory(FILES);
  const { text: code } = await bundleModule({ name: "tools", specifier: "./main.ts", from: directory });
  rmSync(directory, { recursive: true });
  const prepared = { code, hash: createHash("sha256").update(code).digest("hex") };
  const { workspace } = await createTestWorkspace();
  const result = await workspace.call(SCRIPT, undefined, { runtimeModules: [{ name: "tools", prepared }] });
  expect(result).toEqual([1, "b", 1, "string", null]);
});

test("duplicate names and an abort while preparing reject", async () => {
  const { runtimeModules } = createOptions(createTempDirectory(FILES));
  const { workspace } = await createTestWorkspace();
  await expect(workspace.run("", { runtimeModules: [...runtimeModules, ...runtimeModules] })).rejects.toThrow(
    '"tools" twice',
  );
  const controller = new AbortController();
  const run = workspace.run(SCRIPT, { runtimeModules, signal: controller.signal });
  controller.abort();
  await expect(run).rejects.toMatchObject({ code: "DENO_EXECUTION_CANCELLED" });
});

test.each([
  [{}, /"tools".*Could not resolve/],
  [{ "main.ts": "const = 1" }, /"tools".*main.ts:1:7/],
  [{ "main.ts": 'import "./a.node";', "a.node": "" }, /"tools".*native addon/],
])("a module that cannot be bundled is named, with the cause: %j", async (files, message) => {
  const { workspace } = await createTestWorkspace();
  await expect(workspace.run(SCRIPT, createOptions(createTempDirectory(files)))).rejects.toMatchObject({
    code: "MODULE_PREPARATION_FAILED",
    message: expect.stringMatching(message),
  });
});

test("a bundle is the same from any checkout and directory", async () => {
  const [original, copy] = [createTempDirectory(FILES), createTempDirectory()];
  cpSync(original, `${copy}/deep`, { recursive: true });
  const first = await bundleModule({ name: "a", specifier: "./main.ts", from: original });
  expect((await bundleModule({ name: "a", specifier: "./deep/main.ts", from: copy })).text).toBe(first.text);
});
