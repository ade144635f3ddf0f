import { mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";

/** File contents by relative path. */
export type Files = Record<string, string | Uint8Array>;

export function writeFiles(directory: string, files: Files): void {
  for (const [name, content] of Object.entries(files)) {
    const path = join(directory, name);
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, content);
  }
}

/** Creates a temporary directory that contains `files` and is deleted on disposal. */
export function createTempDirectory(files: Files = {}): Disposable & { path: string } {
  const path = realpathSync(mkdtempSync(join(tmpdir(), "pedelec-bench-")));
  writeFiles(path, files);
  return { path, [Symbol.dispose]: () => rmSync(path, { recursive: true, force: true }) };
}
