import type * as vm from "node:vm";
import type { Dictionary } from "../primordials.ts";
import { loadBuiltin } from "../runtime.ts";

export type ImportAttributes = Dictionary<string>;
export type Module = vm.Module;
export type SourceTextModule = vm.SourceTextModule;
export type SourceTextOptions = vm.SourceTextModuleOptions;
export type SyntheticModule = vm.SyntheticModule;

export interface ModuleRequest {
  specifier: string;
  attributes: ImportAttributes;
  phase: string;
}

const nodeVm = loadBuiltin("vm") as unknown as typeof vm;

export const { runInNewContext } = nodeVm;
export const SourceTextModule: typeof vm.SourceTextModule = isolateClass(class extends nodeVm.SourceTextModule {});
export const SyntheticModule: typeof vm.SyntheticModule = isolateClass(class extends nodeVm.SyntheticModule {});

/** Returns a module whose exports are computed when it is evaluated. */
export function createSyntheticModule(names: string[], getExports: () => Dictionary<unknown>): SyntheticModule {
  const module = new SyntheticModule(names, () => {
    const values = getExports();
    for (let index = 0; index < names.length; index++) {
      module.setExport(names[index] as string, values[names[index] as string]);
    }
  });
  return module;
}

/** Copies the inherited members and ends the prototype chain, since scripts can modify the classes of `node:vm`. */
function isolateClass<Class extends { prototype: object }>(subclass: Class): Class {
  const { prototype } = subclass;
  Object.defineProperties(prototype, {
    ...Object.getOwnPropertyDescriptors(nodeVm.Module.prototype),
    ...Object.getOwnPropertyDescriptors(Object.getPrototypeOf(prototype)),
  });
  Object.setPrototypeOf(prototype, null);
  return subclass;
}
