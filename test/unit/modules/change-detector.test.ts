import { renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, expect, test, vi } from "vitest";
import { createChangeDetector } from "../../../src/modules/fingerprint.ts";
import { createTempDirectory } from "../../support/directories.ts";

const PACKAGES = ["node_modules/a", "node_modules/@scope/b", "node_modules/a/node_modules/c"];
/** Resolution looked for these and found none. The parent directory of each exists. */
const MISSING_PACKAGES = ["node_modules/d", "node_modules/@scope/d", "node_modules/a/node_modules/d"];

afterEach(() => void vi.useRealTimers());

/** Returns a detector that relies on the packages' parent directories, since their timestamps are no longer recent. */
async function createSettledDetector() {
  const files = [...PACKAGES, "staged"].map((directory) => [`${directory}/index.js`, ""]);
  const root = createTempDirectory({ ...Object.fromEntries(files), "entry.js": "" });
  await expect.poll(() => Date.now() - statSync(join(root, "entry.js")).ctimeMs).toBeGreaterThan(50);
  vi.useFakeTimers({ toFake: ["performance"] });
  const inputs = [...PACKAGES.map((directory) => join(root, directory, "index.js")), join(root, "entry.js")];
  const lookups = MISSING_PACKAGES.map((directory) => join(root, directory));
  const hasChanged = createChangeDetector({ inputs, lookups });
  expect([hasChanged(), hasChanged()]).toEqual([false, false]);
  return { root, hasChanged };
}

test.each([...PACKAGES, ...MISSING_PACKAGES])("installing %s is detected by the next check", async (directory) => {
  const { root, hasChanged } = await createSettledDetector();
  rmSync(join(root, directory), { recursive: true, force: true });
  renameSync(join(root, "staged"), join(root, directory));
  expect([hasChanged(), hasChanged()]).toEqual([true, true]);
});

test("an edit outside the packages is detected by the next check", async () => {
  const { root, hasChanged } = await createSettledDetector();
  writeFileSync(join(root, "entry.js"), "edited");
  expect(hasChanged()).toBe(true);
});

test("installing an unrelated package is no change", async () => {
  const { root, hasChanged } = await createSettledDetector();
  renameSync(join(root, "staged"), join(root, "node_modules/unrelated"));
  expect(hasChanged()).toBe(false);
});

test("replacing a file inside a package is detected within a second", async () => {
  const { root, hasChanged } = await createSettledDetector();
  renameSync(join(root, "staged/index.js"), join(root, "node_modules/@scope/b/index.js"));
  vi.advanceTimersByTime(1000);
  expect(hasChanged()).toBe(true);
});
