import type { DeferredFiles, ExportSelection } from "../../../core/export-selection.ts";
import type { GuestReplies, JobMessage } from "../../wire.ts";
import { createDictionary, type Dictionary } from "../primordials.ts";
import type { Module } from "./vm.ts";

/** Packages expect a `file:` URL. It names no Workspace, so that Workspaces can share a checkpoint. No file is read. */
const BASE_URL = "file:///pedelec-runtime/modules/";

/** The Runtime Modules that the current run may import. */
export class Mounts {
  /** Fetches a module's code from the host. */
  readonly loadCode: (hash: string) => string;
  /** Creates `pedelec:tools`, which every run may import. */
  readonly createToolsModule: () => Module;
  #urlsByName: Record<string, string | undefined> = { __proto__: null as never };
  #hashesByUrl: Record<string, string | undefined> = { __proto__: null as never };
  /** The exports that the main module imports, by URL, while it is that Runtime Module's only importer. */
  readonly #selectedNames = createDictionary<string[]>();
  /** The deferred files of each Runtime Module, by its URL. */
  readonly deferredFiles: Dictionary<DeferredFiles> = createDictionary();

  constructor(loadCode: (hash: string) => string, createToolsModule: () => Module) {
    this.loadCode = loadCode;
    this.createToolsModule = createToolsModule;
  }

  mount(modules: JobMessage["modules"] = []): void {
    this.#urlsByName = { __proto__: null as never };
    this.#hashesByUrl = { __proto__: null as never };
    for (let index = 0; index < modules.length; index++) {
      const { name, hash } = modules[index] as { name: string; hash: string };
      const url = `${BASE_URL}${hash}.mjs`;
      this.#urlsByName[name] = url;
      this.#hashesByUrl[url] = hash;
    }
  }

  findUrl(name: string): string | undefined {
    return this.#urlsByName[name];
  }

  findHash(url: string): string | undefined {
    return this.#hashesByUrl[url];
  }

  /** `imports` must be all that the linked modules import from Runtime Modules. */
  selectExports(imports: NonNullable<GuestReplies["listImports"]>): void {
    const hasNamespaceImport = createDictionary<true>();
    for (let index = 0; index < imports.length; index++) {
      const { 0: specifier, 1: name } = imports[index] as (typeof imports)[number];
      const url = this.findUrl(specifier);
      if (url === undefined) continue;
      if (name === null) hasNamespaceImport[url] = true;
      const names = this.#selectedNames[url] ?? [];
      if (name !== null) names[names.length] = name;
      this.#selectedNames[url] = hasNamespaceImport[url] ? undefined : names;
    }
  }

  findExportSelection(url: string): ExportSelection | undefined {
    const names = this.#selectedNames[url];
    const onDeferred = (files: DeferredFiles): void => {
      this.deferredFiles[url] = files;
    };
    return names && { names, onDeferred };
  }

  /** Must precede any other import of `url`, which may need any export. */
  requireAllExports(url: string): void {
    if (!this.#selectedNames[url]) return;
    const files = this.deferredFiles[url];
    this.#selectedNames[url] = this.deferredFiles[url] = undefined;
    files?.evaluate();
  }
}
