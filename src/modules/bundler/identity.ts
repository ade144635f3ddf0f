// Virtual paths and instance keys. Neither depends on where the project is checked out.

import { hash } from "node:crypto";
import { dirname, relative, sep } from "node:path";
import { VIRTUAL_ROOT } from "../loader/format.ts";
import { isInstalled, listAncestors } from "../lookups.ts";
import { findComponents } from "./components.ts";
import type { InputTracker } from "./inputs.ts";
import { collectReachable, type FileNode, type ImportedName, listTargets } from "./model.ts";

export interface Identities {
  getVirtualPath(path: string): string;
  /** Equal for a file of a package in every bundle in which the file and all that it may load are the same. */
  keys: Map<FileNode, string>;
}

function computeDigest(value: unknown): string {
  return hash("sha256", JSON.stringify(value), "base64url").slice(0, 16);
}

/** The import and export declarations, which the `code` of an ES module does not contain. */
function describeInterface({ esm, requests }: FileNode): unknown {
  const describe = ({ request, name }: ImportedName): unknown => [requests.indexOf(request), name];
  return [
    esm?.prologue,
    esm?.imports.map((imported) => [imported.localName, describe(imported)]),
    [...(esm?.reexports ?? [])].map(([name, imported]) => [name, describe(imported)]),
    esm?.starExports.map((request) => requests.indexOf(request)),
  ];
}

function toPosixPath(path: string): string {
  return path.replaceAll(sep, "/");
}

export function computeIdentities(entry: FileNode, tracker: InputTracker): Identities {
  const nodes = [...collectReachable(entry, listTargets)].filter(({ format }) => format !== "external");
  const paths = nodes.flatMap(({ path, assets }) => [path, ...assets]);
  const loosePaths = paths.filter((path) => !tracker.getPackage(path));
  const looseRoot = listAncestors(dirname(loosePaths[0] ?? sep)).find((directory) =>
    loosePaths.every((path) => !relative(directory, path).startsWith(`..${sep}`)),
  );
  const roots = new Map<string, string>();
  const takenRoots = new Set<string>();

  function getVirtualPath(path: string): string {
    const info = tracker.getPackage(path);
    if (!info) return `${VIRTUAL_ROOT}/local/${toPosixPath(relative(looseRoot as string, path))}`;
    const root = roots.getOrInsertComputed(info.directory, (directory) => {
      const installPath = isInstalled(directory) ? toPosixPath(directory).replace(/^.*?(?=\/node_modules\/)/, "") : "";
      const suffix = installPath.slice(installPath.lastIndexOf("/node_modules/"));
      let digest = computeDigest([info.manifestText, installPath]);
      // Two directories may have identical manifests.
      while (takenRoots.has(digest)) digest = computeDigest(digest);
      takenRoots.add(digest);
      return `${VIRTUAL_ROOT}/${digest}${suffix}`;
    });
    return `${root}/${toPosixPath(relative(info.directory, path))}`;
  }

  // A Merkle hash over the graph's strongly connected components.
  const digests = new Map<FileNode, string>();
  const getPath = ({ path, format }: FileNode): string => (format === "external" ? path : getVirtualPath(path));
  for (const component of findComponents(entry, listTargets)) {
    const members = component.map((node) => {
      const assets = node.assets.map((asset) => hash("sha256", tracker.read(asset))).sort();
      const targets = listTargets(node).map((target) => digests.get(target) ?? getPath(target));
      return computeDigest([getPath(node), node.code, node.esm && describeInterface(node), assets, targets]);
    });
    const componentDigest = computeDigest(members.toSorted());
    for (const [index, node] of component.entries())
      digests.set(node, computeDigest([componentDigest, members[index]]));
  }
  // Without a package.json, nothing tells a file apart from an identical copy in another directory.
  const shared = nodes.filter(({ path }) => tracker.getPackage(path));
  return { getVirtualPath, keys: new Map(shared.map((node) => [node, digests.get(node) as string])) };
}
