/**
 * Deno's native loader serves `require`, imports from CommonJS, and imports from evaluated code. It reads a static import
 * without a permission check, and its `node:` namespaces export the unguarded functions.
 */

import { exec } from "../primordials.ts";
import { apply, decodeUriComponent, encodeUriComponent, loadBuiltin, type PropertyBag } from "../runtime.ts";
import { guardMethod } from "./guard.ts";
import { createPathValidator, createSecondArgumentValidator, guardCall, throwError } from "./path-guards.ts";
import { validatePath } from "./path-validation.ts";

interface Hooks {
  resolve(specifier: string, context: { conditions: string[] }, next: (specifier: string) => { url: string }): object;
}

const { NotCapable } = Deno.errors;
const { keys } = Object;
const FILE_URL = /^file:\/\/(\/[^\\\s?#]*)(?:[?#]|$)/;
const IN_MEMORY_URL = /^(?:data|blob|node):/;
const BUILTIN_URL = /^node:(.*)/s;

/** `getGuardedBuiltin` returns the exports of a built-in module that the Sandbox has modified, and otherwise `undefined`. */
export function guardNativeLoader(getGuardedBuiltin: (name: string) => PropertyBag | undefined): void {
  const { registerHooks } = loadBuiltin("module") as unknown as { registerHooks(hooks: Hooks): void };
  registerHooks({
    __proto__: null,
    resolve(specifier, context, next) {
      const url = `${next(specifier).url}`;
      validateUrl(url);
      if (context.conditions[1] === "require") return { url, shortCircuit: true };
      const name = exec(BUILTIN_URL, url)?.[1];
      const exports = name === undefined ? undefined : getGuardedBuiltin(name);
      return { url: exports ? createFacadeUrl(url, exports) : url, shortCircuit: true };
    },
  } as Hooks);
}

/** Refuses every URL except in-memory ones and files in the Workspace. */
export function validateUrl(url: string): void {
  if (exec(IN_MEMORY_URL, url)) return;
  const path = exec(FILE_URL, url)?.[1];
  if (path === undefined) throw new NotCapable(`Requires access to "${url}", which is outside the Workspace`);
  validatePath(decodeUriComponent(path));
}

/** Guards the parts of `node:module` that read files directly, or that would run before the resolve hook. */
export function guardModule(Module: PropertyBag): void {
  const toText = (value: unknown): string => `${value}`;
  const validateFirst = createPathValidator(toText, "follow");
  const loaders = Module._extensions as PropertyBag;
  for (const extension in loaders) {
    guardCall(
      loaders,
      extension,
      createSecondArgumentValidator((path) => validatePath(toText(path))),
      throwError,
    );
  }
  guardCall(Module.prototype as object, "load", validateFirst, throwError);
  guardCall(Module, "_stat", validateFirst, () => -1);
  guardMethod(Module, "_findPath", (original, self, args) => {
    const found = apply(original, self, args);
    return typeof found === "string" && validatePath(found);
  });
  const refuseHooks = (): never => throwError(new NotCapable("The Sandbox allows no module hooks"));
  guardMethod(Module, "findSourceMap", () => undefined);
  guardMethod(Module, "findPackageJSON", () => undefined);
  guardMethod(Module, "registerHooks", refuseHooks);
}

function createFacadeUrl(url: string, exports: PropertyBag): string {
  const names = keys(exports).filter((name) => /^[\w$]+$/.test(name) && name !== "default");
  const source = `const all = process.getBuiltinModule("${url}"); export default all; export const { ${names} } = all;`;
  return `data:text/javascript,${encodeUriComponent(source)}`;
}
