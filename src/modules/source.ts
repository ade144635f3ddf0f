/** A Runtime Module before it is prepared. It is sent to a pool thread, so it must be structured-cloneable. */
export interface ModuleSource {
  /** The module's name, for error messages. */
  name: string;
  /** The entry as it was declared: a path, an alias or a package specifier. */
  specifier: string;
  /** The absolute directory that `specifier` is resolved from. */
  from: string;
  /** The absolute path that Vite resolved `specifier` to. It is not used for a package that Node can resolve. */
  file?: string;
  /** Vite's aliases, which apply to the entry and to its imports. */
  aliases?: { find: string | RegExp; replacement: string }[];
}

/** A bundle or a declaration file, with the absolute paths that it depends on. */
export interface Artifact {
  text: string;
  /** The files that were read. */
  inputs: string[];
  /** The paths that resolution tried, whether or not they exist, before symlinks are resolved. */
  lookups: string[];
}

export function applyAliases({ aliases }: ModuleSource, specifier: string): string {
  const alias = aliases?.find(({ find }) =>
    typeof find === "string" ? specifier === find || specifier.startsWith(`${find}/`) : specifier.search(find) >= 0,
  );
  return alias ? specifier.replace(alias.find, alias.replacement) : specifier;
}
