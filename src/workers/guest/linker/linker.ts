import { EAGER_COMPILE_HINT } from "../../../core/script-table.ts";
import type { GuestReplies, JobMessage, Transpiled } from "../../wire.ts";
import type { SourcePosition, SourceRegistry } from "../errors/positions.ts";
import {
  assign,
  createDictionary,
  type Dictionary,
  enqueueMicrotask,
  NativePromise,
  NativeTypeError,
  promiseThen,
  startsWith,
} from "../primordials.ts";
import { core, loadBuiltin, type PropertyBag, scheduleImmediate } from "../runtime.ts";
import { TOOLS_URL } from "../tools/module.ts";
import { loadBuiltinModule } from "./builtin-modules.ts";
import { createCommonJsModule } from "./commonjs.ts";
import { CompiledSource, type Transpile } from "./compile.ts";
import { createPhaseAdapterCode, createValueModule, hasValueImport, validateAttributes } from "./import-forms.ts";
import { LoadFailure } from "./load-failure.ts";
import type { Mounts } from "./mounts.ts";
import {
  captureSyntaxFailure,
  compileModule,
  findImportPosition,
  rejectImportAssertions,
  rewritePhasedImportCalls,
  rewriteUnsupportedImports,
  untagRequest,
} from "./source-text.ts";
import {
  decodeSource,
  getFileLanguage,
  type Language,
  RUNTIME_MODULE_HINT,
  readBlobUrl,
  readSource,
  type Source,
} from "./sources.ts";
import { transpileGraph } from "./transpile-graph.ts";
import { resolveUrl, toFilePath, toFileUrl } from "./urls.ts";
import {
  type ImportAttributes,
  type Module,
  type ModuleRequest,
  SourceTextModule,
  type SourceTextOptions,
} from "./vm.ts";
import { compileWasm, createWasmWrapper } from "./wasm.ts";

/** A module that V8 has compiled from JavaScript. */
interface ModuleRecord {
  compiled: CompiledSource;
  module: SourceTextModule;
  imports: Module[];
}

interface MainModule {
  url: string;
  path: string;
  compiled: CompiledSource;
  /** `format` made it CommonJS, so `require` cannot load it from `path`. */
  isInMemory: boolean;
  /** Set once it is linked. */
  module: Module | undefined;
  evaluation: Promise<void> | undefined;
}

const { isBuiltin } = loadBuiltin("module") as unknown as typeof import("node:module");
const { dirname } = loadBuiltin("path") as unknown as typeof import("node:path");
const STDIN_NAMES = { module: "$deno$stdin.mts", commonjs: "$deno$stdin.cts" };
const PENDING_STATE = 0;

/**
 * Resolves, reads and links a run's imports, and throws a `LoadFailure` if it cannot. Each step on the main module is
 * done once, so a checkpoint can hold it.
 */
export class Linker implements SourceRegistry {
  /** Set while a checkpoint is built: a function that is compiled lazily would be compiled again in every run. */
  compilesEagerly = false;
  readonly #transpile: Transpile;
  readonly #mounts: Mounts | undefined;
  /** By URL, which is preceded by the import's type or phase if it has one. */
  #modules = createDictionary<Module>();
  #records = createDictionary<ModuleRecord>();
  #unlinked: ModuleRecord[] = [];
  #main: MainModule | undefined;
  #mainUrl = "";
  #workspacePath = "/";
  #workspaceUrl = "file:///";

  constructor(transpile: Transpile, mounts?: Mounts) {
    this.#mounts = mounts;
    this.#transpile = transpile;
  }

  /** `path` and `url` both end in a slash. */
  setWorkspace(path: string, url: string): void {
    this.#workspacePath = path;
    this.#workspaceUrl = url;
  }

  /** Discards a warm-up run's modules. */
  reset(): void {
    this.#modules = { __proto__: null as never };
    this.#records = { __proto__: null as never };
    this.#main = undefined;
  }

  /** Compiles the job's script, and reads no file. */
  compileMain({ script, file, format = "module", modules }: JobMessage): { url: string; path: string } {
    if (this.#main) return this.#main;
    this.#mounts?.mount(modules);
    const path = file ?? this.#workspacePath + STDIN_NAMES[format];
    const url = file === undefined ? this.#workspaceUrl + STDIN_NAMES[format] : toFileUrl(path);
    const language = format === "commonjs" ? "cts" : file === undefined ? "ts" : getFileLanguage(path);
    const compiled = new CompiledSource(url, script, language === "unknown" ? "ts" : language, this.#transpile);
    this.#mainUrl = url;
    this.#unlinked = [];
    this.#main = { url, path, compiled, isInMemory: format === "commonjs", module: undefined, evaluation: undefined };
    // The exports of a CommonJS module may depend on other files, so `linkMain` creates it.
    if (!isCommonJsLanguage(language)) this.#modules[url] = this.#createEsModule(compiled);
    return this.#main;
  }

  /** Returns the Runtime Modules that the main module evaluates before any other code, in order. */
  getLeadingModuleNames(): string[] {
    const requests = this.#records[this.#mainUrl]?.module.moduleRequests ?? [];
    const names: string[] = [];
    for (let index = 0, count = this.#countLeadingRequests(); index < count; index++) {
      const { specifier } = requests[index] as ModuleRequest;
      if (this.#mounts?.findUrl(specifier)) names[names.length] = specifier;
    }
    return names;
  }

  /**
   * Returns the linked main module's code if it imports only `getLeadingModuleNames` and modules of the runtime, and no
   * other module imports a Runtime Module.
   */
  findSelfContainedMainCode(): string | undefined {
    const record = this.#records[this.#mainUrl];
    const isSelfContained = record && this.#countLeadingRequests() === record.module.moduleRequests.length;
    if (!isSelfContained) return undefined;
    for (const url in this.#records) {
      const { imports } = this.#records[url] as ModuleRecord;
      for (let index = 0; url !== this.#mainUrl && index < imports.length; index++) {
        if (this.#mounts?.findHash((imports[index] as Module).identifier) !== undefined) return undefined;
      }
    }
    return record.compiled.code;
  }

  #countLeadingRequests(): number {
    const requests = this.#records[this.#mainUrl]?.module.moduleRequests ?? [];
    let count = 0;
    for (; count < requests.length; count++) {
      const { specifier, attributes, phase } = requests[count] as ModuleRequest;
      if (attributes.type !== undefined || phase !== "evaluation") break;
      if (!this.#mounts?.findUrl(specifier) && specifier !== TOOLS_URL && !startsWith(specifier, "node:")) break;
    }
    return count;
  }

  /** Whether the linked module `root` statically imports the built-in module `url`, directly or through others. */
  importsBuiltin(root: Module, url: string): boolean {
    const visited = createDictionary<true>();
    const visitModule = ({ identifier }: Module): boolean => {
      const record = this.#records[identifier];
      if (!record || visited[identifier]) return false;
      visited[identifier] = true;
      const requests = record.module.moduleRequests;
      for (let index = 0; index < requests.length; index++) {
        const { specifier } = untagRequest(requests[index] as ModuleRequest);
        if (resolveUrl(specifier, identifier) === url || visitModule(record.imports[index] as Module)) return true;
      }
      return false;
    };
    return visitModule(root);
  }

  linkMain(): Module {
    const main = this.#main as MainModule;
    main.module ??= this.#linkGraph(() => {
      this.#modules[main.url] ??= this.#createJavaScriptModule(main.compiled);
      return this.#modules[main.url] as Module;
    }, this.#unlinked);
    return main.module;
  }

  evaluateMain(): Promise<void> {
    const main = this.#main as MainModule;
    main.evaluation ??= (main.module as Module).evaluate();
    return main.evaluation;
  }

  /** Compiles and links one of `modules`, with no main module. */
  linkRuntimeModule(modules: JobMessage["modules"], name: string): Module {
    this.#mounts?.mount(modules);
    return this.#linkGraph(() => this.#loadModule(this.#mounts?.findUrl(name) as string), []);
  }

  /** Links the main module of a Web Worker or a worker thread. */
  linkThreadMain(url: string, source: Source | undefined): Module {
    this.#mainUrl = url;
    return this.#linkGraph(() => this.#loadModule(url, undefined, source), []);
  }

  transpileGraph(rootUrl: string): Dictionary<Transpiled> {
    return transpileGraph(rootUrl, this.#transpile);
  }

  mapPosition(position: SourcePosition): SourcePosition {
    const main = this.#main;
    const compiled =
      main?.isInMemory && position.url === main.url ? main.compiled : this.#records[position.url]?.compiled;
    return compiled?.mapPosition(position) ?? position;
  }

  getSourceText(url: string): string | undefined {
    if (url === this.#main?.url) return this.#main.compiled.source;
    try {
      return this.#records[url]?.compiled.source ?? decodeSource(readSource(url));
    } catch {
      return undefined;
    }
  }

  /** V8 reports a module's suspended position only to Deno's loader, so the `await` is known if the module has just one. */
  findStalledAwait(findAwaits: (code: string) => GuestReplies["findAwaits"]): SourcePosition | undefined {
    for (const url in this.#records) {
      const { compiled, module, imports } = this.#records[url] as ModuleRecord;
      let isStalled = isEvaluationPending(module);
      for (let index = 0; index < imports.length; index++) isStalled &&= !isEvaluationPending(imports[index] as Module);
      if (!isStalled) continue;
      const awaits = findAwaits(compiled.code);
      return awaits.length === 1 ? compiled.mapPosition({ url, ...(awaits[0] as (typeof awaits)[number]) }) : undefined;
    }
    return undefined;
  }

  #linkGraph(loadRoot: () => Module, unlinked: ModuleRecord[]): Module {
    this.#unlinked = unlinked;
    try {
      const root = loadRoot();
      for (let index = 0; index < unlinked.length; index++) this.#linkImports(unlinked[index] as ModuleRecord);
      if (unlinked.length > 0) instantiateModule((unlinked[0] as ModuleRecord).module);
      return root;
    } catch (error) {
      for (let index = 0; index < unlinked.length; index++) {
        this.#modules[(unlinked[index] as ModuleRecord).compiled.url] = undefined;
      }
      throw error;
    }
  }

  #linkImports({ compiled, module, imports }: ModuleRecord): void {
    const requests = module.moduleRequests;
    for (let index = 0; index < requests.length; index++) {
      const { specifier, attributes, phase } = untagRequest(requests[index] as ModuleRequest);
      try {
        const url = this.#resolveSpecifier(specifier, compiled.url);
        if (requests[index]?.phase === "source") {
          throw new LoadFailure("graph", "A source phase import must contain no comment or escape sequence.");
        }
        validateAttributes(attributes, url, false);
        if (phase === "source" && attributes.type !== undefined) {
          throw new LoadFailure("graph", `A source phase import takes no type attribute.\n  Specifier: ${url}`);
        }
        imports[index] = this.#loadModule(url, phase === "source" ? phase : attributes.type);
      } catch (error) {
        if (LoadFailure.isInstance(error) && error.isAtImportSite) {
          error.position = findImportPosition(compiled, specifier);
        }
        throw error;
      }
    }
    module.linkRequests(imports);
  }

  #resolveSpecifier(specifier: string, baseUrl: string): string {
    const url = this.#mounts?.findUrl(specifier) ?? resolveUrl(specifier, baseUrl);
    if (url !== undefined) return url;
    if (startsWith(specifier, ".") || startsWith(specifier, "/")) {
      throw new LoadFailure("graph", `invalid URL: "${specifier}" cannot be resolved from "${baseUrl}"`);
    }
    const hint = isBuiltin(specifier)
      ? `hint: If you want to use a built-in Node module, add a "node:" prefix (ex. "node:${specifier}").`
      : RUNTIME_MODULE_HINT;
    throw new LoadFailure("graph", `Import "${specifier}" not a dependency\n  ${hint}`);
  }

  /** `form` is the import's `type` attribute, or "source" for its source phase. */
  #loadModule(url: string, form?: string, source?: Source): Module {
    if (form === undefined && startsWith(url, "node:")) return loadBuiltinModule(url);
    this.#mounts?.requireAllExports(url);
    const key = form === undefined ? url : `${form} ${url}`;
    this.#modules[key] ??=
      form === undefined
        ? (this.#createMountedModule(url) ?? this.#createExecutableModule(url, source ?? readSource(url)))
        : createValueModule(url, form, source ?? readSource(url));
    return this.#modules[key];
  }

  #createMountedModule(url: string): Module | undefined {
    if (url === TOOLS_URL) return this.#mounts?.createToolsModule();
    const hash = this.#mounts?.findHash(url);
    if (hash === undefined) return undefined;
    return this.#createEsModule(new CompiledSource(url, this.#mounts?.loadCode(hash) as string, "js", this.#transpile));
  }

  #createExecutableModule(url: string, source: Source): Module {
    const { language } = source;
    if (language === "json") {
      const message = `Attempted to load JSON module without specifying "type": "json" attribute in the import statement.`;
      throw new LoadFailure("graph", message);
    }
    if (language === "unknown") {
      const reason = "identified a Unknown module. Importing these types of modules is currently not supported.";
      throw new LoadFailure("graph", `Expected a JavaScript or TypeScript module, but ${reason}\n  Specifier: ${url}`);
    }
    if (language !== "wasm") {
      return this.#createJavaScriptModule(new CompiledSource(url, decodeSource(source), language, this.#transpile));
    }
    const { code, instantiate } = createWasmWrapper(url, compileWasm(url, source.bytes));
    return this.#createEsModule(new CompiledSource(url, code, "js", this.#transpile), { instantiate });
  }

  #createJavaScriptModule(compiled: CompiledSource): Module {
    const { url, code, language } = compiled;
    if (!isCommonJsLanguage(language)) return this.#createEsModule(compiled);
    if (url !== this.#mainUrl) return createCommonJsModule(url, code, undefined);
    const requireMounted = this.#main?.isInMemory ? (specifier: string) => this.#requireMounted(specifier) : undefined;
    return createCommonJsModule(url, code, { requireMounted });
  }

  #requireMounted(specifier: string): PropertyBag | undefined {
    const url = specifier === TOOLS_URL ? specifier : this.#mounts?.findUrl(specifier);
    if (url === undefined) return undefined;
    const module = this.#linkGraph(() => this.#loadModule(url), []);
    const evaluation = module.evaluate();
    promiseThen(evaluation, undefined, () => {});
    if (module.status === "errored") throw module.error;
    if (core.getPromiseDetails(evaluation)[0] === PENDING_STATE) {
      throw new NativeTypeError(`require() cannot load "${specifier}", because it has a top-level await.`);
    }
    return module.namespace as PropertyBag;
  }

  #createEsModule(compiled: CompiledSource, additionalMeta?: object): Module {
    const { url } = compiled;
    // Only the first line can be a hashbang.
    const prefix = this.compilesEagerly && !startsWith(compiled.code, "#") ? EAGER_COMPILE_HINT : "";
    const options = {
      __proto__: null,
      identifier: url,
      lineOffset: prefix ? -1 : 0,
      initializeImportMeta: (meta: object) =>
        assign(meta, this.#createImportMeta(url), additionalMeta, phasedCallsCode && this.#createPhasedImports(url)),
      importModuleDynamically: (specifier: string, _referrer: unknown, attributes: ImportAttributes) =>
        this.#importDynamically(specifier, url, createDictionary(attributes)),
    } as SourceTextOptions;
    const createModule = (code: string): SourceTextModule => new SourceTextModule(prefix + code, options);
    let module = compileModule(compiled, this.#transpile, createModule);
    const phasedCallsCode = rewritePhasedImportCalls(compiled.code);
    let rewrittenCode = phasedCallsCode;
    if (hasValueImport(module.moduleRequests)) {
      if (compiled.isStripped) rejectImportAssertions(compiled);
      rewrittenCode =
        rewriteUnsupportedImports(phasedCallsCode ?? compiled.code, module.moduleRequests) ?? phasedCallsCode;
    }
    if (rewrittenCode !== undefined) module = createModule(rewrittenCode);
    const record: ModuleRecord = { compiled, module, imports: [] };
    this.#records[url] = record;
    this.#unlinked[this.#unlinked.length] = record;
    return module;
  }

  #createImportMeta(url: string): object {
    const meta = {
      url,
      main: url === this.#mainUrl,
      resolve: (specifier: string): string => {
        const resolved = this.#mounts?.findUrl(`${specifier}`) ?? resolveUrl(`${specifier}`, url);
        if (resolved === undefined) throw new NativeTypeError(`Import "${specifier}" not a dependency`);
        return resolved;
      },
    };
    const exportSelection = this.#mounts?.findExportSelection(url);
    if (exportSelection) return { ...meta, exportSelection };
    if (!startsWith(url, "file:")) return meta;
    const filename = toFilePath(url);
    return { ...meta, filename, dirname: dirname(filename) };
  }

  #createPhasedImports(baseUrl: string): object {
    const importPhase = (phase: string) => async (specifier: unknown) => {
      const adapter = await this.#importDynamically(`${specifier}`, baseUrl, createDictionary(), phase);
      return (adapter.namespace as { value: unknown }).value;
    };
    return { source: importPhase("source"), defer: importPhase("defer") };
  }

  async #importDynamically(
    specifier: string,
    baseUrl: string,
    attributes: ImportAttributes,
    phase?: string,
  ): Promise<Module> {
    let module: Module;
    try {
      validateAttributes(attributes, specifier, true);
      const blob = startsWith(specifier, "blob:") ? await readBlobUrl(specifier) : undefined;
      // In Deno an import takes at least one iteration of the event loop.
      await new NativePromise<void>((resolve) => scheduleImmediate(resolve));
      const url = this.#resolveSpecifier(specifier, baseUrl);
      module = this.#linkGraph(() => {
        if (phase === undefined) return this.#loadModule(url, attributes.type, blob);
        const code = createPhaseAdapterCode(url, phase);
        return this.#createEsModule(new CompiledSource(`pedelec:import.${phase}`, code, "js", this.#transpile));
      }, []);
    } catch (error) {
      throw LoadFailure.isInstance(error) ? error.toImportError() : error;
    }
    // In a microtask of its own, the importer is not part of the module's stack traces.
    await new NativePromise((resolve, reject) =>
      enqueueMicrotask(() => promiseThen(module.evaluate(), resolve, reject)),
    );
    return module;
  }
}

function isCommonJsLanguage(language: Language): boolean {
  return language === "cjs" || language === "cts";
}

function instantiateModule(module: SourceTextModule): void {
  try {
    module.instantiate();
  } catch {
    throw captureSyntaxFailure(() => module.instantiate());
  }
}

function isEvaluationPending(module: Module): boolean {
  // That status includes modules that are suspended, for which `evaluate` only returns the promise.
  return module.status === "evaluated" && core.getPromiseDetails(module.evaluate())[0] === PENDING_STATE;
}
