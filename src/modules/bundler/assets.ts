import { globSync, realpathSync, statSync } from "node:fs";
import { basename, dirname, join, parse, relative, resolve, sep } from "node:path";
import { getPackageName, isFile, isInstalled, listLookups } from "../lookups.ts";
import { type InputTracker, listDependencyNames } from "./inputs.ts";
import type { FileNode, Request } from "./model.ts";
import type { References } from "./references.ts";

const CODE_FILE = /\.[cm]?js$|\.json$/;
const NATIVE_FILE = /\.(node|dylib|dll|so(\.\d+)*)$/;
const NON_DATA_FILE = /\.([cm]?[jt]sx?|map|md|flow)$/;
const DEVELOPMENT_FILE = /^(node_modules|tests?|__tests__|docs?|examples?|licen[cs]e.*|package(-lock)?\.json)$/i;
const MAX_UNTRACED_BYTES = 16 * 1024 * 1024;
const FILE_NAME = /^[\w@./-]+\.\w+$/;
const DEPENDENCY_FIELDS = ["dependencies", "optionalDependencies", "peerDependencies"];

/** Adds to `node` the files that it may read at run time, and the modules that its computed specifiers may name. */
export async function traceFile(
  node: FileNode,
  text: string,
  references: References,
  tracker: InputTracker,
): Promise<void> {
  const { usesLocation, computedKinds, literals, prefixes } = references;
  if (!usesLocation && computedKinds.size === 0) return;
  const directory = dirname(node.path);
  const traced = await traceWithNft(node.path, text, tracker);
  const paths = new Set(traced.paths);
  if (usesLocation) {
    // Emscripten, for one, joins its directory and a literal file name in ways that nft cannot evaluate.
    for (const literal of literals) {
      const path = join(directory, literal);
      if (FILE_NAME.test(literal) && !NON_DATA_FILE.test(literal) && isFile(path)) paths.add(path);
    }
    // The location is exported, or joined with a computed name, so it may lead to any of the package's data files.
    if (paths.size === 0 && isInstalled(node.path)) for (const path of listDataFiles(node)) paths.add(path);
  }
  const files = [...paths].filter((path) => isFile(path) && mayEmbed(node, path)).sort();
  node.assets = files.filter((path) => !NATIVE_FILE.test(path));
  node.addons = [
    ...files.filter((path) => path.endsWith(".node")),
    ...(computedKinds.has("require-call") ? findAddons(node) : []),
  ];

  if (computedKinds.size === 0) return;
  const dependencies = new Set(listDependencyNames(node.package, DEPENDENCY_FIELDS));
  const named = [...literals].filter(
    (literal) => /^(\.\.?\/|#)\w/.test(literal) || dependencies.has(getPackageName(literal)),
  );
  const matched = [...prefixes].flatMap((prefix) => listByPrefix(resolve(directory, `${prefix}*`), tracker));
  const modules = [...traced.specifiers, ...matched, ...node.assets].filter(
    (specifier) => !isFile(specifier) || (CODE_FILE.test(specifier) && mayEmbed(node, specifier)),
  );
  for (const kind of computedKinds) {
    const known = new Set(node.requests.map((request) => request.specifier));
    const guesses = [...new Set([...named, ...modules])].filter((specifier) => !known.has(specifier)).sort();
    node.requests.push(...guesses.map((specifier): Request => ({ specifier, kind, isOptional: true, isGuess: true })));
  }
}

async function traceWithNft(
  path: string,
  text: string,
  tracker: InputTracker,
): Promise<{ paths: string[]; specifiers: string[] }> {
  const { nodeFileTrace } = await import("@vercel/nft");
  const base = parse(path).root;
  const specifiers: string[] = [];
  const addLookup = (lookup: string): void => tracker.addLookups(isInstalled(path) ? [] : [lookup]);
  const { fileList, reasons } = await nodeFileTrace([path], {
    base,
    // A path relative to the working directory means the Workspace, so it must match nothing here.
    processCwd: join(path, "workspace"),
    depth: 1,
    mixedModules: true,
    // At depth 1 it reads no other source, but its resolver reads manifests.
    readFile: async (file) => (file === path ? text : isFile(file) ? tracker.read(file) : null),
    // An asset keeps the name that the code uses, even if that is a symlink.
    readlink: async () => null,
    resolve: async (specifier) => {
      specifiers.push(specifier);
      return [];
    },
    stat: async (file) => {
      const stats = statSync(file, { throwIfNoEntry: false }) ?? null;
      // A directory is listed, so a new file in it changes the bundle.
      if (basename(file) !== "package.json") addLookup(stats?.isDirectory() ? file + sep : file);
      return stats;
    },
  });
  const isAsset = (file: string): boolean =>
    reasons.get(file)?.type.some((type) => type === "asset" || (type === "dependency" && base + file !== path)) ??
    false;
  return { paths: [...fileList].filter(isAsset).map((file) => base + file), specifiers };
}

/** Lists the data files of the package of `node`. If they are too large, lists only those beside `node`. */
function listDataFiles({ path, package: info }: FileNode): string[] {
  const cwd = info?.directory ?? dirname(path);
  const files = globSync("**/*", { cwd, exclude: (name: string) => DEVELOPMENT_FILE.test(basename(name)) })
    .map((name) => join(cwd, name))
    .filter((file) => !NON_DATA_FILE.test(file) && !NATIVE_FILE.test(file) && isFile(file));
  const totalBytes = files.reduce((sum, file) => sum + statSync(file).size, 0);
  return totalBytes <= MAX_UNTRACED_BYTES ? files : files.filter((file) => dirname(file) === dirname(path));
}

/** `pattern` is an absolute path that ends in `*`. */
function listByPrefix(pattern: string, tracker: InputTracker): string[] {
  const directory = dirname(pattern);
  tracker.addLookups([directory + sep]);
  return globSync([basename(pattern), `${basename(pattern)}/index.js`], { cwd: directory })
    .map((name) => join(directory, name))
    .filter(isFile);
}

/**
 * A bundle is readable by scripts, and under Vite by browsers. So an installed package may embed only installed files,
 * and other code also the files of its own project, except hidden ones such as `.env`.
 */
export function mayEmbed(node: FileNode, path: string): boolean {
  const realPath = realpathSync(path);
  if (isInstalled(realPath)) return true;
  if (isInstalled(node.path)) return false;
  const directory = dirname(node.path);
  const parent = dirname(directory);
  const root = node.package?.directory ?? (parent === parse(parent).root ? directory : parent);
  return !relative(root, realPath)
    .split(sep)
    .some((segment) => segment.startsWith("."));
}

/** Finds the addons in an installed package and in its optional dependencies, where per-platform binaries are kept. */
function findAddons({ path, package: info }: FileNode): string[] {
  if (!info || !isInstalled(path)) return [];
  const optional = listDependencyNames(info, ["optionalDependencies"]).map(
    (name) => listLookups(name, info.directory).at(-1) as string,
  );
  return [info.directory, ...optional].flatMap((cwd) =>
    globSync("**/*.node", { cwd, exclude: ["node_modules"] }).map((name) => join(cwd, name)),
  );
}
