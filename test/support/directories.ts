import { spawnSync } from "node:child_process";
import { mkdirSync, mkdtempSync, realpathSync, writeFileSync } from "node:fs";
import { rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { onTestFinished, type TestContext } from "vitest";

/** File contents by relative path. */
export type Files = Record<string, string | Uint8Array>;

/** Creates a directory that contains `files` and is removed after the test. Returns its real path. */
export function createTempDirectory(files: Files = {}): string {
  const directory = realpathSync(mkdtempSync(join(tmpdir(), "pedelec-test-")));
  onTestFinished(() => rm(directory, { recursive: true, force: true, maxRetries: 3 }));
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(directory, path)), { recursive: true });
    writeFileSync(join(directory, path), content);
  }
  return directory;
}

/** Mounts a 32 MiB tmpfs, whose reserve is 8 MiB, until the test ends. */
export function mountSmallDisk({ skip, task }: TestContext): string {
  const path = createTempDirectory();
  const { status, stderr, error } = spawnSync("mount", ["-t", "tmpfs", "-o", "size=32m", "tmpfs", path]);
  if (status !== 0) {
    const cause = `a tmpfs cannot be mounted: ${error?.message ?? stderr}`.trim();
    process.stderr.write(`SKIPPED "${task.name}": ${cause}\n`);
    skip(cause);
  }
  onTestFinished(() => void spawnSync("umount", ["--lazy", path]));
  return path;
}
