/**
 * A checkpoint gives this to a Runtime Module's bundle as `import.meta.exportSelection`. The bundle may then defer the
 * files that `names` do not need, if their packages declare `sideEffects: false`.
 */
export interface ExportSelection {
  readonly names: readonly string[];
  onDeferred(files: DeferredFiles): void;
}

export interface DeferredFiles {
  /** Evaluates them, after which every export has its value. */
  evaluate(): void;
  /**
   * Returns a function that lists the bundle's built-in modules, and the exports and top-level variables of the files,
   * of any bundle, evaluated so far.
   */
  observeState(): () => unknown[];
  /** The loader's own state, which `evaluate` changes. */
  readonly registry: object;
}
