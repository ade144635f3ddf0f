import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeEach, expect, test, vi } from "vitest";
import { createTempDirectory } from "../../support/directories.ts";

vi.mock("node:os", async (original) => ({ ...(await original()), availableParallelism: () => 1 }));
beforeEach(() => void vi.resetModules());

function createSource() {
  const from = createTempDirectory();
  writeFileSync(join(from, "a.js"), "export const a = 'bundled';");
  return { name: "a", specifier: "./a.js", from };
}

test("a task queued behind one whose thread dies still runs", async () => {
  const file = join(createTempDirectory(), "thread.mjs");
  writeFileSync(file, "export default ({ task }) => task === 'declare' ? process.exit(1) : { value: task };");
  vi.doMock("node:module", () => ({ createRequire: () => ({ resolve: () => file }) }));
  const { runOnPool } = await import("../../../src/modules/pool.ts");
  vi.doUnmock("node:module");
  const [failed, queued] = [runOnPool("declare", createSource()), runOnPool("bundle", createSource())];
  await expect(failed).rejects.toMatchObject({ code: "MODULE_PREPARATION_FAILED" });
  expect(await queued).toBe("bundle");
});

test("a thread that cannot start fails its task, and not the host or later tasks", async () => {
  const file = join(createTempDirectory(), "thread.mjs");
  writeFileSync(file, "throw new Error('broken');");
  vi.doMock("node:module", () => ({ createRequire: () => ({ resolve: () => file }) }));
  const { runOnPool } = await import("../../../src/modules/pool.ts");
  vi.doUnmock("node:module");
  await expect(runOnPool("bundle", createSource())).rejects.toMatchObject({ code: "MODULE_PREPARATION_FAILED" });
  writeFileSync(file, "export default () => ({ value: 'fixed' });");
  expect(await runOnPool("bundle", createSource())).toBe("fixed");
});
