import { createHash } from "node:crypto";
import { LRUCache } from "lru-cache";
import { MIB } from "../../core/limits.ts";
import { createInvalidInputError } from "../../core/validators.ts";

const MAX_MODULES = 1000;
const MAX_CHARACTERS = 64 * MIB;

/** An LRU cache of the module code that clients have sent. They share its capacity, but never an entry. */
export class ModuleCache {
  readonly #codeByKey = new LRUCache<string, string>({
    max: MAX_MODULES,
    maxSize: MAX_CHARACTERS,
    sizeCalculation: (code) => code.length || 1,
  });

  /**
   * Fills in the missing `code` of `request.modules`, and returns false on a cache miss. Malformed modules are left for
   * validation to reject.
   */
  fillModuleCode(connectionId: number, request: unknown): boolean {
    const modules = (request as { modules?: unknown } | null | undefined)?.modules;
    if (!Array.isArray(modules)) return true;
    let isComplete = true;
    for (const module of modules) {
      if (typeof module?.hash !== "string") continue;
      const key = `${connectionId}:${module.hash}`;
      if (module.code === undefined) module.code = this.#codeByKey.get(key);
      else if (typeof module.code === "string") verifyModuleHash(module.hash, module.code);
      else continue;
      if (module.code === undefined) isComplete = false;
      else this.#codeByKey.set(key, module.code);
    }
    return isComplete;
  }

  deleteConnection(connectionId: number): void {
    for (const key of [...this.#codeByKey.keys()]) if (key.startsWith(`${connectionId}:`)) this.#codeByKey.delete(key);
  }
}

/** Workers cache modules by hash, so a forged hash would inject `code` into another client's run. */
function verifyModuleHash(hash: string, code: string): void {
  if (createHash("sha256").update(code).digest("hex") === hash) return;
  throw createInvalidInputError("A module's hash", "the SHA-256 of its code", hash);
}
