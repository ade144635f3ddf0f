import { findComponents } from "./components.ts";
import { TYPESCRIPT_FILE } from "./load.ts";
import { collectReachable, type FileNode, type ImportedName, listTargets, type Request } from "./model.ts";

/** The file that defines an export, and its name there. Without `name`, the file's namespace object. */
export interface Definition {
  node: FileNode;
  name?: string;
  /** The files that re-export it, from the importer's side. */
  chain: FileNode[];
}

/** An ES module whose imports and re-exports point straight at their definitions. */
export interface LinkedFile {
  dependencies: FileNode[];
  imports: Definition[];
  reexports: Map<string, Definition>;
  /** Set if it cannot be linked. */
  error?: { code: string; message: string };
}

export function listExportNames(node: FileNode): string[] {
  if (node.format === "commonjs") {
    const sources = collectReachable(node, ({ requests, commonJsReexports }) =>
      requests.flatMap(({ specifier, target }) =>
        target?.format === "commonjs" && commonJsReexports?.includes(specifier) ? target : [],
      ),
    );
    return [...new Set([...sources].flatMap(({ exportNames }) => exportNames))];
  }
  if (node.format === "external")
    return Object.keys(process.getBuiltinModule(node.path) ?? { callTool: true, tools: true });
  const sources = collectReachable(node, ({ esm }) => esm?.starExports.flatMap(({ target }) => target ?? []) ?? []);
  const names = [...sources].flatMap((source) => {
    const isLeaf = source.format === "commonjs" || source.format === "external";
    const own = isLeaf ? listExportNames(source) : [...source.exportNames, ...(source.esm?.reexports.keys() ?? [])];
    return source === node ? own : own.filter((name) => name !== "default" && name !== "module.exports");
  });
  return [...new Set(names)];
}

/** Resolves exports as the ECMAScript operation ResolveExport does. */
export class Linker {
  readonly #exportNames = new Map<FileNode, Set<string>>();
  readonly #bypassable = new Map<FileNode, boolean>();
  readonly #linked = new Map<FileNode, LinkedFile>();

  link(node: FileNode): LinkedFile {
    return this.#linked.getOrInsertComputed(node, () => this.#link(node));
  }

  #link(node: FileNode): LinkedFile {
    const linked: LinkedFile = { dependencies: [], imports: [], reexports: new Map() };
    if (!node.esm) return linked;
    const requests = node.requests.filter(({ kind }) => kind === "import-statement");
    const unresolved = requests.find(({ target }) => !target);
    if (unresolved)
      return { ...linked, error: { code: "ERR_MODULE_NOT_FOUND", message: describeUnresolved(unresolved) } };

    const definitions = new Map<Request, Definition[]>();
    const resolveImport = (imported: ImportedName, isRequired: boolean): Definition | undefined => {
      const { request, name } = imported;
      const definition = this.#resolveImport(imported, []);
      if (definition) definitions.getOrInsert(request, []).push(definition);
      else if (isRequired && request.target?.format !== "error") {
        const message = `${formatPosition(request)}"${request.specifier}" does not export "${name}"`;
        linked.error ??= { code: "ERR_MISSING_EXPORT", message };
      }
      return definition;
    };
    // TypeScript may re-export a type without `export type`, and transpiling one file cannot remove that.
    const isTypeScript = TYPESCRIPT_FILE.test(node.path);
    linked.imports = node.esm.imports.map(
      (imported) => resolveImport(imported, !isTypeScript || !isReexported(node, imported)) ?? { node, chain: [] },
    );
    for (const imported of node.esm.reexports.values()) resolveImport(imported, !isTypeScript);
    for (const name of this.#getExportNames(node).difference(new Set(node.exportNames))) {
      const definition = this.#resolveExport(node, name, []);
      if (definition) linked.reexports.set(name, definition);
    }
    const dependencies = requests.flatMap((request) => {
      const used = definitions.get(request);
      const target = request.target as FileNode;
      if (!used || target.package === node.package || !this.#isBypassable(target)) return [target];
      return used.map(({ chain, node: definer }) => chain.find((step) => !this.#isBypassable(step)) ?? definer);
    });
    linked.dependencies = [...new Set(dependencies)];
    return linked;
  }

  /**
   * An importer may skip a barrel file of a package without side effects, and evaluate only the files that it uses.
   * With an import cycle behind the barrel, that could change the order of evaluation.
   */
  #isBypassable(node: FileNode): boolean {
    return this.#bypassable.getOrInsertComputed(node, () => {
      if (!node.isPure || !node.esm?.isBarrel) return false;
      return findComponents(node, listTargets).every((component) => component.length === 1);
    });
  }

  #getExportNames(node: FileNode): Set<string> {
    return this.#exportNames.getOrInsertComputed(node, () => new Set(listExportNames(node)));
  }

  #resolveImport({ request: { target }, name }: ImportedName, steps: [FileNode, string][]): Definition | undefined {
    if (!target) return undefined;
    return name === undefined
      ? { node: target, chain: steps.map(([node]) => node) }
      : this.#resolveExport(target, name, steps);
  }

  #resolveExport(node: FileNode, name: string, steps: [FileNode, string][]): Definition | undefined {
    // Any property of a CommonJS module can be imported by name, even one that Node's lexer misses.
    if (!node.esm || node.exportNames.includes(name)) return { node, name, chain: steps.map(([step]) => step) };
    if (steps.some((step) => step[0] === node && step[1] === name)) return undefined;
    const nextSteps: [FileNode, string][] = [...steps, [node, name]];
    const reexport = node.esm.reexports.get(name);
    if (reexport) return this.#resolveImport(reexport, nextSteps);
    if (name === "default") return undefined;
    const [first, ...others] = node.esm.starExports.flatMap(({ target }) =>
      target && this.#getExportNames(target).has(name) ? (this.#resolveExport(target, name, nextSteps) ?? []) : [],
    );
    const isAmbiguous = others.some((other) => other.node !== first?.node || other.name !== first.name);
    return isAmbiguous ? undefined : first;
  }
}

function isReexported({ esm }: FileNode, imported: ImportedName): boolean {
  return esm?.reexports.values().some((reexport) => reexport === imported) ?? false;
}

export function formatPosition({ getPosition }: Request): string {
  return getPosition ? `${getPosition()}: ` : "";
}

export function describeUnresolved(request: Request): string {
  return `${formatPosition(request)}Could not resolve "${request.specifier}"`;
}
