// Detects changes to what an artifact was built from: by metadata within a process, and by content between processes.

import { createHash } from "node:crypto";
import { realpathSync, type Stats, statSync } from "node:fs";
import { readdir, readFile, realpath } from "node:fs/promises";
import { dirname, sep } from "node:path";
import { isInstalled } from "./lookups.ts";
import type { Artifact } from "./source.ts";

type Sources = Pick<Artifact, "inputs" | "lookups">;

/** The directory of the innermost installed package in a path. */
export const PACKAGE_DIRECTORY: RegExp = /^.*[\\/]node_modules[\\/](?:@[^\\/]+[\\/])?[^\\/]+(?=[\\/])/;

/** An installer that rewrites a package's files in place changes no parent directory, and is noticed within this time. */
const PACKAGE_CHECK_INTERVAL_MS = 1000;
/** A second change within this time may get the same timestamp. */
const TIMESTAMP_RESOLUTION_MS = 20;

/** `throwIfNoEntry` does not cover a path that goes through a file, or an unreadable directory. */
function tryOrUndefined<Value>(operation: () => Value): Value | undefined {
  try {
    return operation();
  } catch {
    return undefined;
  }
}

function tryStat(path: string): Stats | undefined {
  return tryOrUndefined(() => statSync(path, { throwIfNoEntry: false }));
}

/** An install replaces a package's directory, so that directory stands for all of its files. */
function collapsePackages(paths: string[]): string[] {
  // With `sep`, the path of a scoped or nested package matches as itself, and not as its scope or its dependent.
  return [...new Set(paths.map((path) => PACKAGE_DIRECTORY.exec(path + sep)?.[0] ?? path))];
}

/** Returns a cheap function that tells whether any of the sources has been edited, added, removed or repointed. */
export function createChangeDetector({ inputs, lookups }: Sources): () => boolean {
  const paths = collapsePackages([...inputs, ...lookups]);
  const contentPaths = new Set(collapsePackages([...inputs, ...lookups.filter((path) => path.endsWith(sep))]));
  const getRealPath = (path: string): string | undefined => tryOrUndefined(() => realpathSync.native(path));
  // Hard links make two targets of a symlink equal in all but their paths.
  const symlinked = lookups.filter((path) => (getRealPath(path) ?? path) !== path);
  const computeFingerprint = (checkedPaths: string[]): string =>
    checkedPaths
      .map((path) => {
        const stats = tryStat(path);
        return stats && (contentPaths.has(path) ? formatMetadata(stats) : stats.ino);
      })
      .join();
  const packagePaths = paths.filter(isInstalled);
  const otherPaths = paths.filter((path) => !isInstalled(path));
  const computeOtherFingerprint = (): string => `${computeFingerprint(otherPaths)},${symlinked.map(getRealPath)}`;
  const mayHavePackageChanged = createParentWatcher(packagePaths);
  const initialOther = computeOtherFingerprint();
  const initialPackages = computeFingerprint(packagePaths);
  let hasPackageChanged = false;
  return () => {
    hasPackageChanged ||= mayHavePackageChanged() && computeFingerprint(packagePaths) !== initialPackages;
    return hasPackageChanged || computeOtherFingerprint() !== initialOther;
  };
}

function formatMetadata({ ino, size, ctimeMs }: Stats): string {
  return `${ino}:${size}:${ctimeMs}`;
}

/**
 * Returns a function that tells whether any of `paths` may have been added, removed or replaced since its previous
 * call. Hundreds of packages share a few parent directories, which each such change modifies.
 */
function createParentWatcher(paths: string[]): () => boolean {
  const parents = [...new Set(paths.map((path) => dirname(path)))];
  let previous = { fingerprint: "", expiryTime: 0 };
  return () => {
    const parentStats = parents.map(tryStat);
    const fingerprint = parentStats.map((stats) => stats && formatMetadata(stats)).join();
    const now = performance.now();
    if (fingerprint === previous.fingerprint && now < previous.expiryTime) return false;
    const isSettled = parentStats.every((stats) => !stats || stats.ctimeMs < Date.now() - TIMESTAMP_RESOLUTION_MS);
    previous = { fingerprint, expiryTime: isSettled ? now + PACKAGE_CHECK_INTERVAL_MS : 0 };
    return true;
  };
}

/** Whether an input changed after `timeMs`, which is from `Date.now` and so in whole milliseconds. */
export function hasChangedSince(inputs: string[], timeMs: number): boolean {
  return collapsePackages(inputs).some((path) => Math.floor(tryStat(path)?.ctimeMs ?? Infinity) > timeMs);
}

/** Hashes the content of each input, the real path of each lookup, and the listing of each lookup that ends in `sep`. */
export async function computeContentDigest({ inputs, lookups }: Sources): Promise<string> {
  const hash = createHash("sha256");
  for (const input of inputs) {
    const bytes = await readFile(input);
    hash.update(`${bytes.length}:`).update(bytes);
  }
  for (const path of lookups) {
    const listing = path.endsWith(sep) ? await readdir(path).catch(() => []) : [];
    hash.update(JSON.stringify([await realpath(path).catch(() => null), listing]));
  }
  return hash.digest("hex");
}
