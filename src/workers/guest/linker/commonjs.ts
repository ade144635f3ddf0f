/** CommonJS modules, which Deno's own `require` evaluates. */
import { getBuiltinModule, guardBuiltin } from "../builtins.ts";
import { interceptMethod } from "../intercept.ts";
import { createDictionary, type Dictionary, includes, keys } from "../primordials.ts";
import { apply, loadBuiltin, type PropertyBag } from "../runtime.ts";
import { stripTypes } from "./compile.ts";
import { decodeSource, getExtension, hasPackageScope, readSource } from "./sources.ts";
import { toFilePath, toFileUrl } from "./urls.ts";
import { createSyntheticModule, type Module, runInNewContext } from "./vm.ts";

type Lexer = typeof import("cjs-module-lexer");

interface CommonJsModule {
  filename?: string;
  paths?: string[];
  loaded?: boolean;
  require?(this: CommonJsModule, specifier: string): unknown;
  _compile(content: string, filename: string, format?: string): void;
}

/** Describes the main module. With `requireMounted`, its `code` is evaluated instead of its file. */
export interface CommonJsMain {
  /** Evaluates a Runtime Module, and returns its namespace. Returns `undefined` for any other specifier. */
  requireMounted?: (specifier: string) => PropertyBag | undefined;
}

interface CommonJsLoader {
  prototype: { load(this: CommonJsModule, filename: string): void };
  _load(path: string, parent: null, isMain: true): PropertyBag;
  _nodeModulePaths(directory: string): string[];
  _resolveFilename(request: string): string;
}

const { dirname } = loadBuiltin("path") as unknown as typeof import("node:path");
const { createRequire, isBuiltin } = loadBuiltin("module") as unknown as typeof import("node:module");
let lexer: Lexer | undefined;

export function createCommonJsModule(url: string, code: string, main: CommonJsMain | undefined): Module {
  const loader = getBuiltinModule("module") as unknown as CommonJsLoader;
  const exportNames = createDictionary({ default: true, "module.exports": true });
  collectExportNames(url, code, exportNames, [url]);
  const names = keys(exportNames);
  return createSyntheticModule(names, () => {
    const path = toFilePath(url);
    if (main?.requireMounted) substituteNextModule(loader, path, code, main.requireMounted);
    const exports: PropertyBag | undefined = main ? loader._load(path, null, true) : createRequire(url)(path);
    const values = createDictionary<unknown>();
    for (let index = 0; index < names.length; index++) {
      const name = names[index] as string;
      values[name] = name === "default" || name === "module.exports" ? exports : exports?.[name];
    }
    return values;
  });
}

/** Makes the next `_load` evaluate `code` instead of reading `path`, which need not exist. */
function substituteNextModule(
  loader: CommonJsLoader,
  path: string,
  code: string,
  requireMounted: NonNullable<CommonJsMain["requireMounted"]>,
): void {
  const { _resolveFilename, prototype } = loader;
  const { load } = prototype;
  loader._resolveFilename = () => path;
  prototype.load = function () {
    loader._resolveFilename = _resolveFilename;
    prototype.load = load;
    this.filename = path;
    this.paths = loader._nodeModulePaths(dirname(path));
    const { require } = this as Required<CommonJsModule>;
    this.require = (specifier) => {
      const namespace = requireMounted(specifier);
      if (!namespace) return apply(require, this, [specifier]);
      return "module.exports" in namespace ? namespace["module.exports"] : namespace;
    };
    this._compile(code, path, "commonjs");
    this.loaded = true;
  };
}

/**
 * Deno's `require` looks for the closest `package.json` up to the root directory. This stops the search at the
 * Workspace.
 */
export function confinePackageScopes(): void {
  guardBuiltin("module", (Module) => {
    const loaders = Module._extensions as PropertyBag;
    const loadCommonJs = loaders[".cjs"] as (module: CommonJsModule, filename: string) => void;
    interceptMethod(loaders, ".js", (original, self, args) => {
      const module = args[0] as CommonJsModule;
      const filename = args[1] as string;
      const extension = getExtension(filename);
      if (extension === "mts" || extension === "cts" || hasPackageScope(filename)) return apply(original, self, args);
      // Without a format, `_compile` detects the module system from the syntax.
      return loadCommonJs({ _compile: (content) => module._compile(content, filename) }, filename);
    });
    interceptMethod(Module, "_resolveFilename", (original, self, args) => {
      const request = args[0];
      const parent = args[1] as CommonJsModule | null | undefined;
      const isBare = typeof request === "string" && request[0] !== "." && request[0] !== "/" && !isBuiltin(request);
      // A parent without a file name has no package whose `name` or `imports` could match.
      if (isBare && typeof parent?.filename === "string" && !hasPackageScope(parent.filename)) {
        args[1] = { __proto__: parent, id: parent.filename, filename: undefined };
      }
      return apply(original, self, args);
    });
  });
}

/** Adds the names that `code` exports, and those of the files that it re-exports. */
function collectExportNames(url: string, code: string, names: Dictionary<boolean>, visitedUrls: string[]): void {
  // The lexer calls built-ins, so it runs in a context whose built-ins no script can have changed.
  lexer ??= runInNewContext(commonJsLexerSource, createDictionary()) as Lexer;
  let result: ReturnType<Lexer["parse"]>;
  try {
    result = lexer.parse(code);
  } catch {
    // `require` reports the syntax error.
    return;
  }
  for (let index = 0; index < result.exports.length; index++) names[result.exports[index] as string] = true;
  for (let index = 0; index < result.reexports.length; index++) {
    try {
      const targetUrl = toFileUrl(createRequire(url).resolve(result.reexports[index] as string));
      if (includes(visitedUrls, targetUrl)) continue;
      visitedUrls[visitedUrls.length] = targetUrl;
      const source = readSource(targetUrl);
      const text = decodeSource(source);
      const isTypeScript = source.language === "ts" || source.language === "cts";
      collectExportNames(targetUrl, isTypeScript ? stripTypes(text, targetUrl) : text, names, visitedUrls);
    } catch {
      // `require` reports the missing module, if that call is ever evaluated.
    }
  }
}
