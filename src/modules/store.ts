import { hash, randomUUID } from "node:crypto";
import { mkdir, readdir, readFile, rename, rm, stat, writeFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { computeContentDigest, hasChangedSince } from "./fingerprint.ts";
import type { Artifact, ModuleSource } from "./source.ts";

const { version } = createRequire(import.meta.url)("#package") as { version: string };
const CACHE_DIRECTORY = "modules-v1";
/** Part of every key. Entries of another format are cache misses, and are evicted in time. */
const ENTRY_FORMAT = 2;
const MAX_BYTES = 512 * 1024 * 1024;
const MAX_ENTRIES = 512;

interface CacheEntry extends Artifact {
  /** The result of `computeContentDigest` when the entry was written. */
  digest: string;
}

/** Returns the cached artifact if its inputs and lookups are unchanged. Otherwise calls `build` and caches the result. */
export async function getOrBuildArtifact(
  stateDirectory: string,
  task: string,
  source: ModuleSource,
  build: () => Promise<Artifact>,
): Promise<Artifact> {
  const key = JSON.stringify([ENTRY_FORMAT, version, task, source], (_, value) =>
    value instanceof RegExp ? [`${value}`] : value,
  );
  const path = join(stateDirectory, CACHE_DIRECTORY, `${hash("sha256", key)}.json`);
  // The cache is best-effort: a corrupt entry is a miss, and a full disk fails no run.
  const cached = await readEntry(path).catch(() => undefined);
  if (cached) return cached;
  const startedAt = Date.now();
  const artifact = await build();
  await writeEntry(path, artifact, startedAt).catch(() => {});
  return artifact;
}

async function readEntry(path: string): Promise<Artifact | undefined> {
  const { digest, ...artifact } = JSON.parse(await readFile(path, "utf8")) as CacheEntry;
  return typeof artifact.text === "string" && digest === (await computeContentDigest(artifact)) ? artifact : undefined;
}

async function writeEntry(path: string, artifact: Artifact, startedAt: number): Promise<void> {
  const entry: CacheEntry = { ...artifact, digest: await computeContentDigest(artifact) };
  // An edit during the build would store the old text under the digest of the new content.
  if (hasChangedSince(artifact.inputs, startedAt)) return;
  const directory = dirname(path);
  await mkdir(directory, { recursive: true });
  const temporaryPath = join(directory, `${randomUUID()}.tmp`);
  await writeFile(temporaryPath, JSON.stringify(entry));
  await rename(temporaryPath, path);
  await evictOldestEntries(directory);
}

async function evictOldestEntries(directory: string): Promise<void> {
  const paths = (await readdir(directory)).map((name) => join(directory, name));
  const entries = await Promise.all(paths.map(async (path) => ({ path, stats: await stat(path) })));
  entries.sort((a, b) => b.stats.mtimeMs - a.stats.mtimeMs);
  let totalBytes = 0;
  for (const [index, { path, stats }] of entries.entries()) {
    totalBytes += stats.size;
    if (index >= MAX_ENTRIES || totalBytes > MAX_BYTES) await rm(path, { force: true });
  }
}
