import { isBuiltin } from "node:module";
import type { Plugin } from "esbuild";

const NAMESPACE = "deferred";

/**
 * Loads each built-in module and each of `packageNames` only when a module that imports it is evaluated. In a bundle of
 * one file, esbuild would hoist their imports, and every command would load every other command's dependencies.
 */
export function createDeferredImportsPlugin(packageNames: string[]): Plugin {
  return {
    name: "deferred-imports",
    setup(build) {
      build.onResolve({ filter: /^[^.#]/ }, ({ path, kind }) => {
        const isExternal = isBuiltin(path) || packageNames.some((name) => `${path}/`.startsWith(`${name}/`));
        if (!isExternal) return undefined;
        return kind === "import-statement" ? { path, namespace: NAMESPACE } : { path, external: true };
      });
      build.onLoad({ filter: /^/, namespace: NAMESPACE }, async ({ path }) => ({ contents: await createFacade(path) }));
    },
  };
}

/** Tree shaking removes the unused exports. An `import` of a built-in would read them all, and so load the lazy ones. */
async function createFacade(specifier: string): Promise<string> {
  const specifierLiteral = JSON.stringify(specifier);
  const loadExpression = isBuiltin(specifier)
    ? `process.getBuiltinModule(${specifierLiteral})`
    : `await import(${specifierLiteral})`;
  const declarations = Object.keys(await import(specifier)).map((name, index) => {
    const nameLiteral = JSON.stringify(name);
    const value = name === "default" && isBuiltin(specifier) ? "loaded" : `Reflect.get(loaded, ${nameLiteral})`;
    return `const export${index} = /* @__PURE__ */ ${value}; export { export${index} as ${nameLiteral} };`;
  });
  return [`const loaded = ${loadExpression};`, ...declarations].join("\n");
}
