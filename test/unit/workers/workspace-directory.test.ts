import { mkdirSync, renameSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { assertDirectory, DirectoryVerifier } from "../../../src/workers/workspace-directory.ts";
import { createTempDirectory } from "../../support/directories.ts";

const NFS_MAGIC = vi.hoisted(() => 0x6969);
vi.mock("node:fs/promises", async (importOriginal) => ({
  ...(await importOriginal<object>()),
  statfs: async () => ({ type: NFS_MAGIC }),
}));

test("on network storage, each job waits for an asynchronous check that began after it was sent", async () => {
  const path = join(createTempDirectory({ "workspace/a": "" }), "workspace");
  const onResult = vi.fn();
  const verifier = new DirectoryVerifier(path, assertDirectory(path), onResult);
  expect([verifier.isUnchanged(1), verifier.isUnchanged(2)]).toEqual([undefined, undefined]);
  await expect.poll(() => onResult).toHaveBeenCalledTimes(1);
  expect(verifier.isUnchanged(1)).toBe(true);

  renameSync(path, `${path}-old`);
  mkdirSync(path);
  expect(verifier.isUnchanged(2)).toBeUndefined();
  await expect.poll(() => onResult).toHaveBeenCalledTimes(2);
  expect(verifier.isUnchanged(2)).toBe(false);
});
