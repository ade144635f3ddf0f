import { createHash } from "node:crypto";
import { readdir, readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";

const SOURCE_HASH_PATH = "dist/.stamp";
const SOURCE_DIRECTORIES = ["src", "plugin", "scripts"];
const CONFIG_FILES = ["package.json", "package-lock.json", "tsconfig.json", "tsconfig.tools.json"];

/** Calls `build` only if the sources changed since the last build. Installing, packing and most npm scripts request one. */
export async function buildIfChanged(build: () => Promise<void>): Promise<void> {
  const digest = await hashSources();
  if (digest === (await readFile(SOURCE_HASH_PATH, "utf8").catch(() => undefined))) return;
  await rm(SOURCE_HASH_PATH, { force: true });
  await build();
  await writeFile(SOURCE_HASH_PATH, digest);
}

/** Returns the paths of the files under `directory`, at any depth. */
export async function listFilesRecursively(directory: string): Promise<string[]> {
  const entries = await readdir(directory, { recursive: true, withFileTypes: true });
  return entries.filter((entry) => entry.isFile()).map((entry) => join(entry.parentPath, entry.name));
}

async function hashSources(): Promise<string> {
  const hash = createHash("sha256");
  for (const path of [
    ...CONFIG_FILES,
    ...(await Promise.all(SOURCE_DIRECTORIES.map(listFilesRecursively))).flat(),
  ].sort()) {
    const bytes = await readFile(path);
    hash.update(`${path}:${bytes.length}:`).update(bytes);
  }
  return hash.digest("hex");
}
