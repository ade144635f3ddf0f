import { PedelecError } from "../core/errors.ts";
import { MAX_FILE_BYTES } from "../core/limits.ts";
import { emitBundle, listBundledFiles } from "./bundler/emit.ts";
import { loadGraph } from "./bundler/graph.ts";
import { InputTracker } from "./bundler/inputs.ts";
import { Linker } from "./bundler/link.ts";
import { SourceError } from "./bundler/model.ts";
import { assertLoadable, assertLoadsInDeno } from "./bundler/validate.ts";
import type { Artifact, ModuleSource } from "./source.ts";

/**
 * Bundles `source` into one ES module that imports only built-ins and is the same from any checkout.
 *
 * Each file stays a function of its own, run by the loader in `loader/`. esbuild resolves and transpiles but does not
 * link, because a scope-hoisted bundle renames functions, makes sloppy code strict, and cannot share an instance of a
 * package with a bundle that was built separately.
 */
export async function bundleModule(source: ModuleSource): Promise<Artifact> {
  try {
    const tracker = new InputTracker();
    const linker = new Linker();
    const entry = await loadGraph(source, tracker);
    assertLoadable(entry, linker, source.from);
    const files = listBundledFiles(entry, linker);
    const text = await emitBundle(files, linker, tracker);
    assertLoadsInDeno(files, text, source.from);
    const byteCount = Buffer.byteLength(text);
    if (byteCount > MAX_FILE_BYTES) {
      throw new SourceError(`its code and assets take ${byteCount} bytes, and the limit is ${MAX_FILE_BYTES}`, []);
    }
    return { text, inputs: [...tracker.inputs].sort(), lookups: [...tracker.lookups].sort() };
  } catch (cause) {
    const reason = cause instanceof SourceError ? cause.message : String(cause);
    throw new PedelecError("MODULE_PREPARATION_FAILED", `The module "${source.name}" cannot be bundled: ${reason}`, {
      cause,
      details: { module: source.name, entry: source.specifier, files: cause instanceof SourceError ? cause.files : [] },
    });
  }
}
