// The bundler's view of a module graph.

/** One use of a specifier in a file. */
export interface Request {
  specifier: string;
  kind: "import-statement" | "require-call" | "dynamic-import";
  /** The `type` import attribute. */
  type?: string;
  /** Returns `line:column` in the file's code. It scans the code, so it is only for errors. */
  getPosition?: () => string;
  /** It is loaded whenever its file is. */
  isEager?: boolean;
  /** It is inside a `try` block, or is a guess. */
  isOptional?: boolean;
  /** It is what a computed specifier may evaluate to. */
  isGuess?: boolean;
  /** The code asks for the path, through `require.resolve` or `import.meta.resolve`. */
  isPathOnly?: boolean;
  target?: FileNode;
}

/** An export of the target of `request`, or its namespace object if `name` is absent. */
export interface ImportedName {
  request: Request;
  name?: string;
}

/** The static interface of an ES module. */
export interface EsmInterface {
  imports: (ImportedName & { localName: string })[];
  /** The exports that are assigned after their declaration. */
  mutableNames: Set<string>;
  /** The top-level variables, other than imports, that a function refers to. They are the state of the module. */
  capturedNames: string[];
  /** Statements that publish hoisted functions. They run before `code`. */
  prologue: string;
  reexports: Map<string, ImportedName>;
  starExports: Request[];
  /** It contains only import declarations with bindings, and re-exports. */
  isBarrel: boolean;
}

export interface PackageInfo {
  directory: string;
  /** The text of its package.json, which is empty if it has none. */
  manifestText: string;
  manifest: Record<string, unknown>;
}

export interface FileNode {
  /** A real path, or the specifier of an external module. */
  path: string;
  format: "esm" | "commonjs" | "external" | "error";
  /** For CommonJS, a function expression that evaluates the file. For an ES module, that function's body. */
  code: string;
  /** A function expression that `code` compiles in sloppy mode. */
  sloppyCode?: string;
  requests: Request[];
  /** The exports that it defines itself. */
  exportNames: string[];
  /** The absolute paths of the files that it may read at run time. */
  assets: string[];
  /** The native addons that it may try to load. */
  addons: string[];
  package?: PackageInfo;
  esm?: EsmInterface;
  hasTopLevelAwait?: boolean;
  /** The specifiers in `module.exports = require(...)` and its equivalents. */
  commonJsReexports?: string[];
  /** Its package declares `sideEffects: false`. */
  isPure?: boolean;
  error?: { code: string; message: string };
}

export const ADDON_ERROR_CODE = "ERR_DLOPEN_DISABLED";

export function createNode(path: string, format: FileNode["format"], fields: Partial<FileNode> = {}): FileNode {
  return { path, format, code: "", requests: [], exportNames: [], assets: [], addons: [], ...fields };
}

export function listTargets(node: FileNode): FileNode[] {
  return node.requests.flatMap(({ target }) => target ?? []);
}

/** Returns `root` and everything reachable from it, in breadth-first order. */
export function collectReachable<Node>(root: Node, getSuccessors: (node: Node) => Node[]): Set<Node> {
  const nodes = new Set([root]);
  for (const node of nodes) for (const successor of getSuccessors(node)) nodes.add(successor);
  return nodes;
}

/** An error in the module's sources. `files` are the ones whose edit may fix it. */
export class SourceError extends Error {
  readonly files: string[];

  constructor(message: string, files: string[]) {
    super(message);
    this.files = files;
  }
}
