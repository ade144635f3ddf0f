import { createRequire } from "node:module";
import { isAbsolute } from "node:path";
import { build } from "esbuild";
import { EAGER_COMPILE_HINT, formatScriptTable, SCRIPT_TABLE_NAME } from "../../core/script-table.ts";
import type { Binding, FileDefinition } from "../loader/format.ts";
import { toFileUrl } from "../loader/virtual-files.ts";
import { findComponents } from "./components.ts";
import { computeIdentities } from "./identity.ts";
import type { InputTracker } from "./inputs.ts";
import { type Definition, type Linker, listExportNames } from "./link.ts";
import { collectReachable, type FileNode, type Request } from "./model.ts";
import { CONTEXT } from "./syntax.ts";

let loaderCode: Promise<string> | undefined;

async function bundleLoader(): Promise<string> {
  const { outputFiles } = await build({
    entryPoints: [createRequire(import.meta.url).resolve("#modules/loader/loader.js")],
    bundle: true,
    write: false,
    minify: true,
    // The output must not depend on a tsconfig.json above this package.
    tsconfigRaw: {},
    format: "iife",
    globalName: `${CONTEXT}_loader`,
  });
  return outputFiles[0]?.text ?? "";
}

/** Returns the files that the bundle contains, with `entry` first. */
export function listBundledFiles(entry: FileNode, linker: Linker): FileNode[] {
  return [
    ...collectReachable(entry, (node) => {
      const { dependencies, error } = linker.link(node);
      const lazy = node.requests.flatMap(({ kind, target }) => (kind === "import-statement" ? [] : (target ?? [])));
      return error ? [] : [...dependencies, ...lazy];
    }),
  ];
}

/** Writes the ES module: its built-in imports, the loader, a table of files and assets, and the entry's exports. */
export async function emitBundle(files: FileNode[], linker: Linker, tracker: InputTracker): Promise<string> {
  const entry = files[0] as FileNode;
  const { getVirtualPath, keys } = computeIdentities(entry, tracker);
  const indexes = new Map(files.map((node, index) => [node, index]));
  const getIndex = (node: FileNode): number => indexes.get(node) as number;
  const toBinding = ({ node, name }: Omit<Definition, "chain">): Binding =>
    name === undefined ? [getIndex(node)] : [getIndex(node), name];
  const imports: string[] = [];
  const scripts: string[] = [];
  const getDependencies = (node: FileNode | undefined): FileNode[] => (node ? linker.link(node).dependencies : files);
  // `undefined` is a root from which every file is reachable.
  const cyclicFiles = new Set(
    findComponents<FileNode | undefined>(undefined, getDependencies).flatMap((component) =>
      component.length > 1 || getDependencies(component[0]).includes(component[0] as FileNode) ? component : [],
    ),
  );

  /** Most ES modules take their imports as arguments. Only an import cycle or a mutable import needs live bindings. */
  function emitFunction(node: FileNode): string {
    const { esm, code } = node;
    if (node.sloppyCode !== undefined) {
      const url = toFileUrl(getVirtualPath(node.path));
      const index = scripts.push(`${EAGER_COMPILE_HINT}(${node.sloppyCode})\n//# sourceURL=${url}`) - 1;
      return `script:${SCRIPT_TABLE_NAME}[${index}],commonjs:${code}`;
    }
    if (!esm) return `commonjs:${code}`;
    const hasState = esm.capturedNames.length > 0;
    const body = hasState ? `${code}\n;${CONTEXT}.readVariables=()=>[${esm.capturedNames}]` : code;
    const keyword = node.hasTopLevelAwait ? "async function" : "function";
    const names = esm.imports.map(({ localName }) => localName);
    const isMutable = ({ node: definer, name }: Definition): boolean =>
      name !== undefined && !!definer.esm?.mutableNames.has(name);
    if (!cyclicFiles.has(node) && !linker.link(node).imports.some(isMutable)) {
      return `esm:${keyword}(${[CONTEXT, ...names]}){${esm.prologue}\n${body}\n}`;
    }
    const link =
      names.length > 0 ? `${CONTEXT}.link([${names.map((name) => `${CONTEXT}=>{${name}=${CONTEXT}}`)}]);` : "";
    return `isGenerator:true,esm:${keyword}*(${[CONTEXT, ...names]}){${link}${esm.prologue}yield;\n${body}\n}`;
  }

  function mapSpecifiers(node: FileNode, kind: Request["kind"]): Record<string, number> {
    // The loader finds a guessed absolute path by its virtual path.
    const requests = node.requests.filter(
      (request) => request.kind === kind && !(request.isGuess && isAbsolute(request.specifier)),
    );
    return Object.fromEntries(
      requests.flatMap(({ specifier, target }) => (target ? [[specifier, getIndex(target)]] : [])),
    );
  }

  function emitFile(node: FileNode, index: number): string {
    // A checkpoint cannot hold the evaluation of a bundle that imports this module natively.
    if (node.path === "node:process")
      return `{path:"node:process",external:${CONTEXT}_loader.createProcessNamespace()}`;
    if (node.format === "external") {
      imports.push(`import*as ${CONTEXT}_${index} from${JSON.stringify(node.path)};`);
      return `{path:${JSON.stringify(node.path)},external:${CONTEXT}_${index}}`;
    }
    const path = getVirtualPath(node.path);
    const linked = linker.link(node);
    const error = node.error ?? linked.error;
    if (error || node.format === "error")
      return JSON.stringify({ path, error: error && { ...error, message: `${path}: ${error.message}` } });
    const definition: FileDefinition = {
      path,
      key: keys.get(node),
      requires: mapSpecifiers(node, "require-call"),
      dynamicImports: mapSpecifiers(node, "dynamic-import"),
      dependencies: linked.dependencies.map(getIndex),
      imports: linked.imports.map(toBinding),
      exportNames: node.esm ? node.exportNames : listExportNames(node),
      reexports: [...linked.reexports].map(([name, source]) => [name, ...toBinding(source)]),
    };
    const fields = Object.entries(definition).filter(([, value]) => Object.keys(value ?? {}).length > 0);
    if (node.esm && (node.isPure || node.esm.isBarrel)) fields.push(["isDeferrable", true]);
    return `{${fields.map(([name, value]) => `${name}:${JSON.stringify(value)}`)},${emitFunction(node)}}`;
  }

  const definitions = files.map(emitFile);
  const assetPaths = [...new Set(files.flatMap(({ assets }) => assets))];
  const assets = assetPaths
    .map((path) => `${JSON.stringify(getVirtualPath(path))}:"${tracker.read(path).toString("base64")}"`)
    .sort();
  const { reexports } = linker.link(entry);
  const exportNames = entry.esm ? [...entry.exportNames, ...reexports.keys()] : listExportNames(entry);
  const bindings = exportNames.map((name) => toBinding(reexports.get(name) ?? { node: entry, name }));
  const variables = exportNames.map((_, index) => `${CONTEXT}_export${index}`);
  const isAsync = [...collectReachable(entry, (node) => linker.link(node).dependencies)].some(
    (node) => node.hasTopLevelAwait,
  );
  loaderCode ??= bundleLoader();
  return [
    formatScriptTable(scripts),
    imports.join(""),
    await loaderCode,
    variables.length > 0 ? `var ${variables};` : "",
    `${isAsync ? "await " : ""}new ${CONTEXT}_loader.Bundle([\n${definitions.join(",\n")}\n],`,
    `{__proto__:null,${assets.join(",\n")}},(specifier,options)=>import(specifier,options))`,
    `.start(${JSON.stringify(exportNames)},${JSON.stringify(bindings)},`,
    `[${variables.map((variable) => `value=>{${variable}=value}`)}],${isAsync},import.meta.exportSelection);`,
    `export{${exportNames.map((name, index) => `${variables[index]} as ${JSON.stringify(name)}`)}};\n`,
  ].join("\n");
}
