// The module loader that every bundle embeds. It runs in the guest, and makes no system call while a bundle loads.

import type { ExportSelection } from "../../core/export-selection.ts";
import type { Assets, Binding, FileDefinition, Setter } from "./format.ts";
import { createDenoOverride, createFetch, createFsOverrides, createOverlay } from "./overlays.ts";
import { createError, normalizePath, toFileUrl, toVirtualPath, VirtualFiles } from "./virtual-files.ts";

/** What the bundles of one run share. Change the version in `REGISTRY` when this or `Instance` changes. */
interface Registry {
  instances: Map<string, Instance>;
  assets: Assets[];
  requireCache: Record<string, CommonJsModule>;
}

interface CommonJsModule {
  exports: unknown;
  loaded: boolean;
  children: CommonJsModule[];
  [property: string]: unknown;
}

type Namespace = Record<string, unknown>;

const REGISTRY = Symbol.for("pedelec.modules.v1");
const REQUIRE_SUFFIXES = ["", ".js", ".json", ".node", "/index.js", "/index.json"];
const RELATIVE_SPECIFIER = /^\.\.?(\/|$)/;

function getRegistry(): Registry {
  if (!(REGISTRY in globalThis)) {
    const value: Registry = { instances: new Map(), assets: [], requireCache: Object.create(null) };
    Object.defineProperty(globalThis, REGISTRY, { value, configurable: true });
  }
  return Reflect.get(globalThis, REGISTRY);
}

function getDirectory(path: string): string {
  return path.slice(0, path.lastIndexOf("/"));
}

/** Returns a namespace for `node:process` whose exports read `process` on demand, so that a trial observes `pid`. */
export function createProcessNamespace(): Namespace {
  const exports = process.getBuiltinModule("node:process") as unknown as Namespace;
  const names = new Set(["default", ...Object.getOwnPropertyNames(exports)]);
  // These include the inherited methods of `EventEmitter`, some of which Deno exports.
  for (const name in exports) names.add(name);
  const namespace = Object.create(null, { [Symbol.toStringTag]: { value: "Module" } });
  for (const name of [...names].sort()) {
    const get = (): unknown => (name === "default" ? exports : exports[name]);
    Object.defineProperty(namespace, name, { enumerable: true, get });
  }
  return Object.seal(namespace);
}

export class Bundle {
  readonly registry: Registry = getRegistry();
  readonly files: VirtualFiles;
  readonly importNatively: (specifier: string, options?: unknown) => Promise<unknown>;
  readonly #definitions: FileDefinition[];
  readonly #instances: (Instance | undefined)[];
  readonly #overlays = new Map<string, unknown>();
  #fsOverrides: ReturnType<typeof createFsOverrides> | undefined;
  #indexByPath: Map<string, number> | undefined;

  constructor(definitions: FileDefinition[], assets: Assets, importNatively: Bundle["importNatively"]) {
    this.#definitions = definitions;
    this.#instances = new Array(definitions.length);
    this.importNatively = importNatively;
    this.registry.assets.push(assets);
    // A shared package, such as fs-extra, may be asked to read the assets of another bundle.
    this.files = new VirtualFiles(() => [assets, ...this.registry.assets]);
  }

  /** Evaluates the entry, which is file 0, and keeps the bundle's exported variables equal to its exports. */
  start(
    names: string[],
    bindings: Binding[],
    setters: Setter[],
    isAsync: boolean,
    selection: ExportSelection | undefined,
  ): Promise<void> | undefined {
    const entry = this.getInstance(0);
    const evaluate = (): Promise<void> | undefined => {
      entry.instantiate();
      this.subscribe(bindings, setters);
      return isAsync ? entry.evaluateAsync() : entry.evaluate();
    };
    if (!selection || isAsync) return evaluate();
    const isSelected = (_: unknown, index: number): boolean => selection.names.includes(names[index] as string);
    const selected = bindings.filter(isSelected);
    const required = this.#listRequiredInstances(selected);
    if (required.includes(entry)) return evaluate();
    for (const instance of required) instance.instantiate();
    this.subscribe(selected, setters.filter(isSelected));
    for (const instance of required) instance.evaluate();
    selection.onDeferred({ evaluate, observeState: () => this.#observeState(), registry: this.registry });
    return undefined;
  }

  #observeState(): () => unknown[] {
    const instances = [...this.#instances, ...this.registry.instances.values()];
    const evaluated = instances.filter((instance) => instance?.isStarted || instance?.module) as Instance[];
    return () => [
      ...this.#definitions.map(({ external }) => external?.default),
      ...evaluated.flatMap(({ values, module, readVariables }) => [
        values,
        module?.exports,
        ...(readVariables?.() ?? []),
      ]),
    ];
  }

  /** Returns the files that `bindings` need and those with side effects, in the order in which the entry reaches them. */
  #listRequiredInstances(bindings: Binding[]): Instance[] {
    const collect = (index: number, indexes: Set<number>): Set<number> => {
      if (indexes.has(index)) return indexes;
      indexes.add(index);
      for (const dependency of this.#definitions[index]?.dependencies ?? []) collect(dependency, indexes);
      return indexes;
    };
    const reachable = [...collect(0, new Set())];
    const required = new Set<number>();
    for (const [index] of bindings) collect(index, required);
    for (const index of reachable) if (!this.#definitions[index]?.isDeferrable) collect(index, required);
    return reachable.filter((index) => required.has(index)).map((index) => this.getInstance(index));
  }

  getInstance(index: number): Instance {
    let instance = this.#instances[index];
    if (instance) return instance;
    const definition = this.#definitions[index] as FileDefinition;
    const { key } = definition;
    instance = key === undefined ? undefined : this.registry.instances.get(key);
    if (!instance) {
      instance = new Instance(this, definition);
      if (key !== undefined) this.registry.instances.set(key, instance);
    }
    this.#instances[index] = instance;
    return instance;
  }

  findInstance(path: string): Instance | undefined {
    this.#indexByPath ??= new Map(this.#definitions.map((definition, index) => [definition.path, index]));
    const index = this.#indexByPath.get(path);
    return index === undefined ? undefined : this.getInstance(index);
  }

  subscribe(bindings: Binding[], setters: Setter[]): void {
    for (let index = 0; index < bindings.length; index++) {
      const binding = bindings[index] as Binding;
      this.getInstance(binding[0]).subscribe(binding[1], setters[index] as Setter);
    }
  }

  /** Returns the view of a built-in module in which virtual paths work, or `exports` itself if it needs none. */
  applyOverlay(specifier: string, exports: unknown): unknown {
    const name = specifier.replace(/^node:/, "");
    if (name !== "fs" && name !== "fs/promises" && name !== "module") return exports;
    this.#fsOverrides ??= createFsOverrides(this.files);
    const overrides = {
      fs: this.#fsOverrides.fs,
      "fs/promises": this.#fsOverrides.promises,
      module: this.#overrideModule,
    };
    if (!this.#overlays.has(name)) this.#overlays.set(name, createOverlay(exports as object, overrides[name]));
    return this.#overlays.get(name);
  }

  readonly #overrideModule = (name: string, createRequire: (location: unknown) => unknown): unknown => {
    if (name !== "createRequire") return undefined;
    return (location: unknown) => {
      const path = toVirtualPath(location);
      if (path === undefined) return createRequire(location);
      const filename = `${location}`.endsWith("/") ? `${path}/index.js` : path;
      return (this.findInstance(filename) ?? new Instance(this, { path: filename })).require;
    };
  };
}

/** The state of one file. Its code reaches it through the variable `$pedelec`. */
class Instance {
  readonly bundle: Bundle;
  readonly definition: FileDefinition;
  /** The current value of each export of an ES module. */
  readonly values = new Map<string, unknown>();
  /** The setters of the live bindings that import each export. */
  setters: Map<string, Setter[]> | undefined;
  isInstantiated = false;
  isStarted = false;
  generator: Generator | AsyncGenerator | undefined;
  /** Pending while this file or one of its dependencies is in a top-level `await`. */
  evaluation: Promise<void> | undefined;
  failure: { error: unknown } | undefined;
  module: CommonJsModule | undefined;
  memoized: Record<string, unknown> | undefined;
  /** Set by an ES module with top-level state, so that a probe can check that the deferred files leave it unchanged. */
  readVariables: (() => unknown[]) | undefined;

  constructor(bundle: Bundle, definition: FileDefinition) {
    this.bundle = bundle;
    this.definition = definition;
  }

  memoize<Value>(name: string, create: () => Value): Value {
    this.memoized ??= {};
    this.memoized[name] ??= create();
    return this.memoized[name] as Value;
  }

  link(setters: Setter[]): void {
    this.bundle.subscribe(this.definition.imports as Binding[], setters);
  }

  publish(name: string, value: unknown): void {
    this.values.set(name, value);
    const setters = this.setters?.get(name);
    if (setters) for (const setter of setters) setter(value);
  }

  /** Returns the current value of the export `name`, or the namespace object if `name` is `undefined`. */
  getExport(name: string | undefined): unknown {
    if (name === undefined) return this.namespace;
    const { esm, external, path } = this.definition;
    if (esm) return this.values.get(name);
    if (!external) return this.readCommonJsExport(name);
    const exports = this.bundle.applyOverlay(path, external.default) as Namespace;
    if (exports === external.default) return external[name];
    return name === "default" ? exports : exports[name];
  }

  /** Calls `setter` with the value of the export `name`, now and whenever it is published. */
  subscribe(name: string | undefined, setter: Setter): void {
    setter(this.getExport(name));
    if (name === undefined) return;
    this.setters ??= new Map();
    if (!this.setters.get(name)?.push(setter)) this.setters.set(name, [setter]);
  }

  get namespace(): Namespace {
    const { external, path, exportNames = [], reexports = [] } = this.definition;
    if (external && this.bundle.applyOverlay(path, external.default) === external.default) return external;
    if (this.memoized?.namespace) return this.memoized.namespace as Namespace;
    // Stored before it is filled, because a file may re-export its own namespace.
    const namespace: Namespace = this.memoize("namespace", () => Object.create(null));
    const ownNames = external ? Object.keys(external) : exportNames;
    for (const name of [...ownNames, ...reexports.map(([name]) => name)].sort()) namespace[name] = undefined;
    const createSetter = (name: string) => (value: unknown) => {
      namespace[name] = value;
    };
    for (const name of ownNames) this.subscribe(name, createSetter(name));
    for (const [name, index, source] of reexports) this.bundle.getInstance(index).subscribe(source, createSetter(name));
    return Object.seal(Object.defineProperty(namespace, Symbol.toStringTag, { value: "Module" }));
  }

  /** Links the whole static graph before any of it runs, so that hoisted functions work in import cycles. */
  instantiate(): void {
    if (this.isInstantiated) return;
    this.isInstantiated = true;
    const { esm, dependencies = [] } = this.definition;
    if (!esm) return;
    for (let index = 0; index < dependencies.length; index++)
      this.bundle.getInstance(dependencies[index] as number).instantiate();
    if (!this.definition.isGenerator) return;
    this.generator = esm(this) as Generator;
    this.generator.next();
  }

  /** Evaluates this file as an import. Returns a promise only if that needs a top-level `await`. */
  evaluate(): Promise<void> | undefined {
    if (this.failure) throw this.failure.error;
    if (this.isStarted || this.definition.external) return this.evaluation;
    this.isStarted = true;
    try {
      if (this.definition.esm) this.evaluateEsm();
      else {
        this.load();
        for (const name of this.setters?.keys() ?? []) this.publish(name, this.readCommonJsExport(name));
      }
    } catch (error) {
      this.failure = { error };
      throw error;
    }
    return this.evaluation;
  }

  /** An async generator, for top-level `await`, can be resumed only one microtask after `instantiate`. */
  async evaluateAsync(): Promise<void> {
    await undefined;
    return this.evaluate();
  }

  evaluateEsm(): void {
    let pending: Promise<void>[] | undefined;
    const { dependencies = [] } = this.definition;
    for (let index = 0; index < dependencies.length; index++) {
      const evaluation = this.bundle.getInstance(dependencies[index] as number).evaluate();
      if (evaluation) pending = [...(pending ?? []), evaluation];
    }
    const result = pending ? Promise.all(pending).then(() => this.runBody()) : this.runBody();
    if (!(result instanceof Promise)) return;
    this.evaluation = result.then(() => {
      this.evaluation = undefined;
    });
  }

  runBody(): unknown {
    if (this.generator) return this.generator.next();
    const { esm, imports = [] } = this.definition;
    const parameters: unknown[] = [this];
    for (let index = 0; index < imports.length; index++) {
      const binding = imports[index] as Binding;
      parameters.push(this.bundle.getInstance(binding[0]).getExport(binding[1]));
    }
    return esm?.(...parameters);
  }

  readCommonJsExport(name: string): unknown {
    const exports = this.module?.exports as Namespace | undefined;
    if (name === "default" || name === "module.exports") return exports;
    try {
      return exports?.[name];
    } catch {
      // Node also ignores a getter that throws.
      return undefined;
    }
  }

  /** Returns what `require` returns for this file. */
  load(parent?: CommonJsModule): unknown {
    const { path, esm, commonjs, external, error } = this.definition;
    if (external) return this.bundle.applyOverlay(path, external.default ?? external);
    if (esm) return this.loadEsm();
    if (!commonjs) throw createError(error?.code ?? "MODULE_NOT_FOUND", error?.message ?? `Cannot load '${path}'`);
    const cache = this.bundle.registry.requireCache;
    if (this.module && path in cache) return this.module.exports;
    const { require } = this;
    const directory = getDirectory(path);
    const module: CommonJsModule = {
      id: path,
      path: directory,
      exports: {},
      filename: path,
      loaded: false,
      children: [],
      paths: [],
    };
    Object.defineProperty(module, "parent", { value: parent, writable: true });
    Object.defineProperty(module, "require", { value: require, writable: true });
    parent?.children.push(module);
    this.module = cache[path] = module;
    try {
      commonjs.call(module.exports, module.exports, require, module, path, directory, this);
    } catch (error) {
      delete cache[path];
      throw error;
    }
    module.loaded = true;
    return module.exports;
  }

  loadEsm(): unknown {
    this.instantiate();
    if (this.evaluate()) {
      throw createError(
        "ERR_REQUIRE_ASYNC_MODULE",
        `require() cannot load '${this.definition.path}', which uses top-level await`,
      );
    }
    const { namespace } = this;
    if ("module.exports" in namespace) return namespace["module.exports"];
    if (!("default" in namespace) || "__esModule" in namespace) return namespace;
    return this.memoize("markedNamespace", () => {
      const marked = Object.create(null, { [Symbol.toStringTag]: { value: "Module" } });
      for (const name of [...Object.keys(namespace), "__esModule"].sort()) {
        Object.defineProperty(marked, name, { enumerable: true, get: () => name === "__esModule" || namespace[name] });
      }
      return marked;
    });
  }

  /** Looks `specifier` up in what the bundler resolved, and then as a path among the bundled files. */
  resolve(specifier: string, resolved: Record<string, number> | undefined): Instance | undefined {
    if (resolved && Object.hasOwn(resolved, specifier)) return this.bundle.getInstance(resolved[specifier] as number);
    const path = this.toPath(specifier);
    if (path === undefined) return undefined;
    return REQUIRE_SUFFIXES.values()
      .map((suffix) => this.bundle.findInstance(path + suffix))
      .find((instance) => instance);
  }

  toPath(specifier: string): string | undefined {
    if (!RELATIVE_SPECIFIER.test(specifier)) return toVirtualPath(specifier);
    return normalizePath(`${getDirectory(this.definition.path)}/${specifier}`);
  }

  createNotFoundError(code: string, specifier: string): Error {
    return createError(code, `Cannot find module '${specifier}' in the Runtime Module, from '${this.definition.path}'`);
  }

  get require(): (specifier: string) => unknown {
    return this.memoize("require", () => {
      const { requires, path } = this.definition;
      const isOnDisk = (specifier: string): boolean => specifier.startsWith("/") && !toVirtualPath(specifier);
      const getNativeRequire = (): NodeJS.Require => process.getBuiltinModule("node:module").createRequire(path);
      const require = (specifier: string): unknown => {
        const instance = this.resolve(specifier, requires);
        if (instance) return instance.load(this.module);
        if (isOnDisk(specifier)) return getNativeRequire()(specifier);
        const builtin = this.getBuiltinModule(specifier);
        if (builtin) return builtin;
        throw this.createNotFoundError("MODULE_NOT_FOUND", specifier);
      };
      const resolve = (specifier: string): string => {
        const definition = this.resolve(specifier, requires)?.definition;
        if (definition && !definition.external) return definition.path;
        if (isOnDisk(specifier)) return getNativeRequire().resolve(specifier);
        if (process.getBuiltinModule(specifier)) return specifier;
        throw this.createNotFoundError("MODULE_NOT_FOUND", specifier);
      };
      return Object.assign(require, {
        resolve,
        main: undefined,
        extensions: {},
        cache: this.bundle.registry.requireCache,
      });
    });
  }

  async import(specifier: unknown, options?: unknown): Promise<unknown> {
    const text = `${specifier}`;
    const instance = this.resolve(text, this.definition.dynamicImports);
    if (!instance) {
      const isBundled = this.toPath(text) !== undefined || !/^(\/|\w+:)/.test(text);
      if (isBundled && !process.getBuiltinModule(text)) throw this.createNotFoundError("ERR_MODULE_NOT_FOUND", text);
      return this.bundle.importNatively(isBundled ? `node:${text}` : text, options);
    }
    instance.instantiate();
    await instance.evaluateAsync();
    return instance.namespace;
  }

  get meta(): object {
    const { path, dynamicImports } = this.definition;
    const resolve = (specifier: string): string => {
      const target = this.resolve(specifier, dynamicImports)?.definition.path ?? this.toPath(specifier);
      if (target?.startsWith("/")) return toFileUrl(target) + (specifier.endsWith("/") ? "/" : "");
      if (target !== undefined || URL.canParse(specifier)) return target ?? specifier;
      throw this.createNotFoundError("ERR_MODULE_NOT_FOUND", specifier);
    };
    return this.memoize("meta", () => ({
      __proto__: null,
      dirname: getDirectory(path),
      filename: path,
      main: false,
      resolve,
      url: toFileUrl(path),
    }));
  }

  get getBuiltinModule(): (specifier: string) => unknown {
    return (specifier) => this.bundle.applyOverlay(specifier, process.getBuiltinModule(specifier));
  }

  get fetch(): unknown {
    return createFetch(this.bundle.files);
  }

  get Deno(): unknown {
    return this.memoize("Deno", () =>
      createOverlay(Reflect.get(globalThis, "Deno"), createDenoOverride(this.bundle.files)),
    );
  }

  /** Returns an object whose `__proto__` reads and writes as that of `target` does under Node. */
  wrapPrototype(target: Namespace): object {
    const key = "__proto__";
    let owner: object | null = target;
    while (owner !== null && owner !== Object.prototype && !Object.hasOwn(owner, key))
      owner = Object.getPrototypeOf(owner);
    if (owner !== Object.prototype) return target;
    return Object.defineProperty({}, key, {
      get: () => Object.getPrototypeOf(target),
      set(prototype) {
        if (typeof prototype === "object" || typeof prototype === "function") Object.setPrototypeOf(target, prototype);
      },
    });
  }

  /** Compiles a function expression in sloppy mode, which the text of an ES module cannot contain. */
  compile(): unknown {
    // biome-ignore lint/security/noGlobalEval: only an indirect eval finds the code that a checkpoint has compiled
    return globalThis.eval(this.definition.script as string);
  }
}
