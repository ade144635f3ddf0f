import { fileURLToPath } from "node:url";
import { LRUCache } from "lru-cache";
import type { MountedModule } from "../core/modules.ts";
import { createChangeDetector, hasChangedSince } from "./fingerprint.ts";
import { prepareModule } from "./prepare.ts";

/** Prepares the module that `entry` resolves to, from the current state of its sources. */
export type Mounter = (name: string, entry: string, types: boolean) => Promise<MountedModule>;

interface CacheEntry {
  module: MountedModule;
  isStale(): boolean;
}

const MAX_CACHED_MODULES = 64;

/** Caches recent modules in memory. Runs that are submitted together share one staleness check. */
export function createMounter(getStateDirectory: () => string): Mounter {
  const cache = new LRUCache<string, Promise<CacheEntry | undefined>>({ max: MAX_CACHED_MODULES });
  /** Requests whose staleness check has not started yet. */
  const pending = new Map<string, Promise<MountedModule>>();

  return (name, entry, types) => {
    const from = process.cwd();
    const key = JSON.stringify([name, entry, types, from]);
    return pending.getOrInsertComputed(key, async () => {
      const current = Promise.resolve(cache.get(key)).then(async (cached): Promise<CacheEntry> => {
        // A later caller may have edited a source after this check, so it needs its own.
        pending.delete(key);
        if (cached && !cached.isStale()) return cached;
        const startedAt = Date.now();
        const specifier = entry.startsWith("file:") ? fileURLToPath(entry) : entry;
        const { inputs, lookups, ...prepared } = await prepareModule(
          { name, specifier, from },
          { types, home: getStateDirectory() },
        );
        const hasChanged = createChangeDetector({ inputs, lookups });
        return { module: { name, ...prepared }, isStale: hasChangedSince(inputs, startedAt) ? () => true : hasChanged };
      });
      cache.set(
        key,
        current.catch(() => undefined),
      );
      return (await current).module;
    });
  };
}
