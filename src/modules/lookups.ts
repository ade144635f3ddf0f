import { existsSync, realpathSync, statSync } from "node:fs";
import { dirname, isAbsolute, join, resolve } from "node:path";

/** The extensions that resolution tries, in order. */
export const EXTENSIONS: string[] = [".tsx", ".ts", ".jsx", ".js", ".json", ".node"];

export function isPathSpecifier(specifier: string): boolean {
  return /^\.\.?([\\/]|$)/.test(specifier) || isAbsolute(specifier);
}

export function getPackageName(specifier: string): string {
  return specifier.split("/", specifier.startsWith("@") ? 2 : 1).join("/");
}

export function isInstalled(path: string): boolean {
  return /[\\/]node_modules[\\/]/.test(path);
}

export function isFile(path: string): boolean {
  return existsSync(path) && statSync(path).isFile();
}

/** Returns `directory` and each of its ancestors, nearest first. */
export function listAncestors(directory: string): string[] {
  const parent = dirname(directory);
  return parent === directory ? [directory] : [directory, ...listAncestors(parent)];
}

/** Returns the prefix of `candidates` that ends at the first one that exists. */
export function takeUntilFound(candidates: string[], exists: (path: string) => boolean = existsSync): string[] {
  const index = candidates.findIndex((path) => exists(path));
  return index < 0 ? candidates : candidates.slice(0, index + 1);
}

/** Returns the file that a relative `specifier` names, if no symlink, directory or order of extensions has a part in it. */
export function findUnambiguousFile(specifier: string, directory: string): string | undefined {
  if (!/^\.\.?\/.*[^./]$/.test(specifier)) return undefined;
  const path = resolve(directory, specifier);
  // TypeScript files import each other by the names of their output.
  const sources = path.endsWith(".js") ? [".ts", ".tsx"].map((extension) => path.slice(0, -3) + extension) : [];
  const [file, otherFile] = isFile(path)
    ? [path]
    : [...EXTENSIONS.map((extension) => path + extension), ...sources].filter(isFile);
  return file !== undefined && otherFile === undefined && realpathSync.native(file) === file ? file : undefined;
}

/** Returns the paths whose creation, removal or symlink target decides what `specifier` resolves to in `directory`. */
export function listLookups(specifier: string, directory: string): string[] {
  if (isPathSpecifier(specifier)) {
    const path = resolve(directory, specifier);
    // An installed package is replaced as a whole.
    if (isInstalled(directory) && isInstalled(path)) return [];
    const stems = [path.replace(/\.[cm]?jsx?$/, ""), join(path, "index")];
    return takeUntilFound([path, ...stems.flatMap((stem) => EXTENSIONS.map((extension) => stem + extension))], isFile);
  }
  const candidates = listAncestors(directory).map((ancestor) => {
    const packages = join(ancestor, "node_modules");
    return existsSync(packages) ? join(packages, getPackageName(specifier)) : packages;
  });
  return takeUntilFound(candidates);
}
