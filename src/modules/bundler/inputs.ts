import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { PACKAGE_DIRECTORY } from "../fingerprint.ts";
import { isFile, listAncestors, takeUntilFound } from "../lookups.ts";
import type { PackageInfo } from "./model.ts";

/** Records every path that a bundle depends on, and reads package manifests once each. */
export class InputTracker {
  readonly inputs: Set<string> = new Set();
  readonly lookups: Set<string> = new Set();
  readonly #nearestFiles = new Map<string, string | undefined>();
  readonly #packages = new Map<string, PackageInfo>();

  read(path: string): Buffer {
    this.inputs.add(path);
    return readFileSync(path);
  }

  addLookups(paths: string[]): void {
    for (const path of paths) this.lookups.add(path);
  }

  /** Finds the nearest file called `name` in `directory` or above it, without leaving an installed package. */
  findNearest(name: string, directory: string): string | undefined {
    return this.#nearestFiles.getOrInsertComputed(join(directory, name), (path) => {
      const boundary = PACKAGE_DIRECTORY.exec(path)?.[0] ?? "";
      const ancestors = listAncestors(directory).filter((ancestor) => ancestor.length >= boundary.length);
      const candidates = takeUntilFound(ancestors.map((ancestor) => join(ancestor, name)));
      if (!boundary) this.addLookups(candidates);
      const found = candidates.find(isFile);
      if (found) this.inputs.add(found);
      return found;
    });
  }

  /** Returns the package whose package.json decides the module format of `path`. */
  getScope(path: string): PackageInfo | undefined {
    const manifest = this.findNearest("package.json", dirname(path));
    return manifest === undefined ? undefined : this.#readPackage(dirname(manifest));
  }

  /** Returns the package that contains `path`. Unlike `getScope`, it skips a package.json in an installed `dist`. */
  getPackage(path: string): PackageInfo | undefined {
    const directory = PACKAGE_DIRECTORY.exec(path)?.[0];
    return directory === undefined ? this.getScope(path) : this.#readPackage(directory);
  }

  #readPackage(directory: string): PackageInfo {
    return this.#packages.getOrInsertComputed(directory, () => {
      const path = join(directory, "package.json");
      const manifestText = isFile(path) ? new TextDecoder().decode(this.read(path)) : "";
      return { directory, manifestText, manifest: JSON.parse(manifestText || "{}") };
    });
  }
}

export function listDependencyNames(info: PackageInfo | undefined, fields: string[]): string[] {
  return fields.flatMap((field) => Object.keys(info?.manifest[field] ?? {}));
}
