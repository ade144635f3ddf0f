import { lstatSync, readlinkSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, isAbsolute, join, parse, resolve, sep } from "node:path";
import { isWithin } from "../core/paths.ts";

/** Linux's limit on symlinks in one path resolution. */
const MAX_SYMLINKS = 40;
const PACKAGE_ENTRIES = ["package.json", "dist", "schema"];
const PNP_ENTRIES = [".pnp.cjs", ".pnp.loader.mjs", ".pnp.data.json", ".yarn"];

const registeredPaths = new Set<string>();
let installationPaths: string[] | undefined;

/** Protects a file that configures this process, in every Workspace that contains it. */
export function registerProtectedFile(path: string): void {
  for (const entry of traceResolution(resolve(path))) registeredPaths.add(entry);
}

/**
 * Returns the entries of a Workspace that scripts must not modify, because the host executes or trusts them: this
 * package, the `node_modules` that supply its dependencies and Deno, Node.js, and registered files. `workspace` is a
 * real path. Each result is a file, a symlink or a whole directory tree, has no symlink among its ancestors, and is
 * not inside another result.
 */
export function getProtectedPaths(workspace: string): string[] {
  installationPaths ??= findInstallationPaths();
  const paths = [...new Set([...installationPaths, ...registeredPaths])].filter((path) => isWithin(workspace, path));
  return paths.filter((path) => !paths.some((other) => other !== path && isWithin(other, path))).sort();
}

function findInstallationPaths(): string[] {
  const require = createRequire(import.meta.url);
  const packageRoot = dirname(require.resolve("#package"));
  const paths = [process.execPath, ...PACKAGE_ENTRIES.map((name) => join(packageRoot, name))];
  // Whole directories, since a package added to one could shadow a dependency or supply an optional one.
  paths.push(...listModuleDirectories(packageRoot));
  // A linked installation, such as pnpm's or `npm link`'s, is reached through a symlink near the main script.
  for (const directory of process.argv[1] ? listModuleDirectories(dirname(resolve(process.argv[1]))) : []) {
    if (traceResolution(join(directory, "pedelec-runtime")).length > 0) paths.push(directory);
  }
  if (process.versions.pnp) {
    const projectRoot = dirname(require.resolve("pnpapi"));
    paths.push(...PNP_ENTRIES.map((name) => join(projectRoot, name)));
  }
  return paths.flatMap(traceResolution);
}

/** Returns each `node_modules` that Node.js would search from `directory`, whether it exists or not. */
function listModuleDirectories(directory: string): string[] {
  const parent = dirname(directory);
  return [join(directory, "node_modules"), ...(parent === directory ? [] : listModuleDirectories(parent))];
}

/**
 * Returns every symlink that resolving the absolute `path` follows, and then its real path. Replacing any of them
 * would replace the file. Returns nothing if `path` does not resolve.
 */
function traceResolution(path: string): string[] {
  const symlinks: string[] = [];
  let realPath = parse(path).root;
  const segments = path.slice(realPath.length).split(sep);
  try {
    for (let segment = segments.shift(); segment !== undefined; segment = segments.shift()) {
      const entry = join(realPath, segment);
      if (!lstatSync(entry).isSymbolicLink()) {
        realPath = entry;
        continue;
      }
      if (symlinks.push(entry) > MAX_SYMLINKS) return [];
      const target = readlinkSync(entry);
      if (isAbsolute(target)) realPath = parse(target).root;
      segments.unshift(...target.slice(parse(target).root.length).split(sep));
    }
  } catch {
    return [];
  }
  return [...symlinks, realPath];
}
