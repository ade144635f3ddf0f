/** Provides `node:` modules to scripts, after the Sandbox has guarded them. */
import { slice, startsWith } from "./primordials.ts";
import { loadBuiltin, type PropertyBag } from "./runtime.ts";

type Guard = (exports: PropertyBag) => void;

const guardsByModule: Record<string, Guard[] | undefined> = { __proto__: null as never };
const globalObject = globalThis;
let areGuardsInstalled = false;

/** Registers a change to a module. `guard` may run after a script has changed the realm. */
export function guardBuiltin(name: string, guard: Guard): void {
  guardsByModule[name] = [...(guardsByModule[name] ?? []), guard];
}

/** Any built-in may expose any other, so all are guarded before a script gets the first. */
export function guardAllBuiltins(): void {
  if (areGuardsInstalled) return;
  areGuardsInstalled = true;
  // `fs` comes first, since other modules copy its functions as they load.
  installGuards("fs");
  void loadBuiltin("node:fs")?.promises;
  for (const name in guardsByModule) if (name !== "fs") installGuards(name);
}

/** Returns a built-in only if it differs from the namespace that Deno's own loader would give. */
export function getGuardedBuiltin(name: string): PropertyBag | undefined {
  guardAllBuiltins();
  return guardsByModule[name] || name === "fs/promises" || name === "process" ? loadBuiltin(`node:${name}`) : undefined;
}

/** Replaces `process.getBuiltinModule`. */
export function getBuiltinModule(id: string): PropertyBag | undefined {
  guardAllBuiltins();
  const exports = loadBuiltin(id);
  return (startsWith(id, "node:") ? slice(id, 5) : id) === "console"
    ? (globalObject.console as unknown as PropertyBag)
    : exports;
}

function installGuards(name: string): void {
  const exports = loadBuiltin(`node:${name}`) as PropertyBag;
  const guards = guardsByModule[name] as Guard[];
  for (let index = 0; index < guards.length; index++) guards[index]?.(exports);
}
