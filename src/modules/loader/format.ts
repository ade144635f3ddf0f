// The data that the bundler writes into a bundle and the loader reads. Every bundle embeds its own loader.

/** Bundled files have paths under this directory, which does not exist on disk and is outside every Workspace. */
export const VIRTUAL_ROOT = "/pedelec-runtime/packages";

/** An export of the file at `fileIndex`, or its namespace object if `exportName` is absent. */
export type Binding = [fileIndex: number, exportName?: string];

export type Setter = (value: unknown) => void;

export interface FileDefinition {
  /** A path under `VIRTUAL_ROOT`, or the specifier of an external module. */
  path: string;
  /** Files with the same key are one instance, whichever bundles contain them. */
  key?: string;
  /** The text of a function expression that needs sloppy mode. */
  script?: string;
  /** File indexes by the specifier given to `require` or `require.resolve`. */
  requires?: Record<string, number>;
  /** File indexes by the specifier given to `import()` or `import.meta.resolve`. */
  dynamicImports?: Record<string, number>;
  /** The files to evaluate before this one, in order. */
  dependencies?: number[];
  /** The source of each imported variable. */
  imports?: Binding[];
  /** The names that this file defines and exports. */
  exportNames?: string[];
  reexports?: [name: string, ...source: Binding][];
  /** Evaluates an ES module, given its `Instance` and the values of `imports`. */
  esm?: (...parameters: unknown[]) => unknown;
  /** `esm` is a generator that passes setters to `link`, publishes its hoisted functions, and yields before its body. */
  isGenerator?: boolean;
  /** It only re-exports, or its package declares `sideEffects: false`. */
  isDeferrable?: boolean;
  commonjs?: (...parameters: unknown[]) => void;
  /** The namespace of a `node:` module or of `pedelec:tools`. */
  external?: Record<string, unknown>;
  /** What loading this file throws. */
  error?: { code: string; message: string };
}

/** File contents in base64, by path. */
export type Assets = Record<string, string>;
