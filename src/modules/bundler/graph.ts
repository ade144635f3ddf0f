import { isBuiltin } from "node:module";
import { dirname } from "node:path";
import { context, type PluginBuild } from "esbuild";
import { EXTENSIONS, findUnambiguousFile, isInstalled, isPathSpecifier, listLookups } from "../lookups.ts";
import { applyAliases, type ModuleSource } from "../source.ts";
import { mayEmbed } from "./assets.ts";
import type { InputTracker } from "./inputs.ts";
import { createAddonNode, loadFile } from "./load.ts";
import { createNode, type FileNode, type Request, SourceError } from "./model.ts";

/** Packages that locate an addon at run time. Its `.node` file need not have been built. */
const ADDON_LOADERS = ["bindings", "node-gyp-build", "node-gyp-build-optional-packages", "@mapbox/node-pre-gyp"];
const LOADABLE_FILE = /\.([cm]?[jt]sx?|json|node)$/;

type Resolution = { path: string; isPure: boolean } | undefined;

/** Loads the entry of `source` and every file that it may load. Returns the entry. */
export async function loadGraph(source: ModuleSource, tracker: InputTracker): Promise<FileNode> {
  const { promise, resolve } = Promise.withResolvers<PluginBuild>();
  // esbuild exposes its resolver only to plugins. These options make it choose the files that Node does.
  const resolver = await context({
    absWorkingDir: source.from,
    bundle: true,
    platform: "node",
    mainFields: ["main"],
    conditions: ["module-sync"],
    resolveExtensions: EXTENSIONS,
    logLevel: "silent",
    plugins: [{ name: "resolver", setup: resolve }],
  });
  try {
    return await new GraphLoader(source, tracker, await promise).load();
  } finally {
    await resolver.dispose();
  }
}

class GraphLoader {
  readonly #source: ModuleSource;
  readonly #tracker: InputTracker;
  readonly #resolver: PluginBuild;
  readonly #resolutions = new Map<string, Promise<Resolution>>();
  readonly #nodes = new Map<string, Promise<FileNode>>();

  constructor(source: ModuleSource, tracker: InputTracker, resolver: PluginBuild) {
    this.#source = source;
    this.#tracker = tracker;
    this.#resolver = resolver;
  }

  async load(): Promise<FileNode> {
    const entry = await this.#loadEntry();
    const visited = new Set([entry]);
    // One level at a time, so that resolutions are batched and import cycles cannot deadlock.
    for (let level = [entry]; level.length > 0;) {
      const targets = await Promise.all(
        level.flatMap((node) => node.requests.map((request) => this.#loadTarget(node, request))),
      );
      level = [...new Set(targets.flatMap((target) => target ?? [])).difference(visited)];
      for (const node of level) visited.add(node);
    }
    return entry;
  }

  async #loadEntry(): Promise<FileNode> {
    const { specifier, from, file } = this.#source;
    const aliased = applyAliases(this.#source, specifier);
    if (isBuiltin(aliased))
      throw new SourceError(`"${specifier}" is a built-in module, which scripts import directly`, []);
    // Vite resolves a package to its browser build, so its result is only the fallback for a bare specifier.
    const candidates = file === undefined ? [aliased] : isPathSpecifier(aliased) ? [file] : [aliased, file];
    // A file name without "./" is also accepted.
    for (const candidate of isPathSpecifier(aliased) ? candidates : [...candidates, `./${aliased}`]) {
      const resolution = await this.#resolve(candidate, from, "import-statement");
      if (resolution) return this.#getNode(resolution, undefined);
    }
    throw new SourceError(`Could not resolve "${specifier}" from ${from}`, []);
  }

  async #loadTarget(node: FileNode, request: Request): Promise<FileNode | undefined> {
    const specifier = applyAliases(this.#source, request.specifier);
    if (isBuiltin(specifier) || /^(node|pedelec):/.test(specifier)) {
      // Deno may lack an optional built-in, so the loader looks that one up when it is used.
      if (request.kind !== "import-statement" && request.isOptional) return undefined;
      const path = specifier.includes(":") ? specifier : `node:${specifier}`;
      request.target = await this.#nodes.getOrInsertComputed(path, async () => createNode(path, "external"));
    } else if (ADDON_LOADERS.includes(specifier)) {
      request.target = createAddonNode(node.path);
    } else {
      const resolution = await this.#resolve(specifier, dirname(node.path), request.kind);
      if (!resolution) return undefined;
      const { path } = resolution;
      if (request.isGuess && !(LOADABLE_FILE.test(path) && mayEmbed(node, path))) return undefined;
      if (request.isPathOnly && !path.endsWith(".node") && mayEmbed(node, path)) node.assets.push(path);
      const isData = request.isPathOnly && !LOADABLE_FILE.test(path);
      request.target = isData ? createNode(path, "error") : await this.#getNode(resolution, request.type);
    }
    return request.target;
  }

  #getNode({ path, isPure }: NonNullable<Resolution>, type: string | undefined): Promise<FileNode> {
    const representation = type === "json" ? undefined : type;
    return this.#nodes.getOrInsertComputed(`${path}\0${representation}`, async () => ({
      ...(await loadFile(path, representation, this.#tracker)),
      isPure,
    }));
  }

  #resolve(specifier: string, directory: string, kind: Request["kind"]): Promise<Resolution> {
    return this.#resolutions.getOrInsertComputed(JSON.stringify([specifier, directory, kind]), async () => {
      this.#tracker.addLookups(listLookups(specifier, directory));
      // Its `paths` take part in resolution.
      if (!isInstalled(directory)) this.#tracker.findNearest("tsconfig.json", directory);
      const resolution =
        this.#resolveFile(specifier, directory) ?? (await this.#resolveAny(specifier, directory, kind));
      // Its `exports` took part too.
      if (resolution) this.#tracker.getPackage(resolution.path);
      return resolution;
    });
  }

  /** Handles most specifiers. esbuild lists the directory for each one, which takes quadratic time in a large package. */
  #resolveFile(specifier: string, directory: string): Resolution {
    const path = findUnambiguousFile(specifier, directory);
    if (path === undefined) return undefined;
    const sideEffects = this.#tracker.getScope(path)?.manifest.sideEffects;
    // An array holds patterns, which esbuild interprets.
    return Array.isArray(sideEffects) ? undefined : { path, isPure: sideEffects === false };
  }

  async #resolveAny(specifier: string, resolveDir: string, kind: Request["kind"]): Promise<Resolution> {
    const { path, namespace, external, sideEffects } = await this.#resolver.resolve(specifier, { kind, resolveDir });
    return namespace !== "file" || external ? undefined : { path, isPure: !sideEffects };
  }
}
