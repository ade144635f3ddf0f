import { basename, dirname, isAbsolute, resolve } from "node:path";
import MagicString from "magic-string";
import type { Plugin, ResolvedConfig, ResolveFn } from "vite";
import { prepareModule } from "#modules/prepare.js";

type PreparationError = Error & { details?: { files?: string[] } };

const SCRIPT_FILE = /\.[cm]?[jt]sx?$/;

/**
 * Replaces the `entry` of each `defineRuntimeModule` call by its bundle and declarations. The build fails if an `entry`
 * is not a string literal, or cannot be bundled.
 *
 * @example
 * ```ts
 * export default defineConfig({ plugins: [pedelecVitePlugin()] });
 * ```
 */
export function pedelecVitePlugin(): Plugin[] {
  // Scripts are transformed first, so that errors have source line numbers. Other files must be compiled before.
  return [createTransformPlugin("pre"), createTransformPlugin("post")];
}

function removeQuery(id: string): string {
  return id.replace(/\?.*$/, "");
}

function createTransformPlugin(enforce: "pre" | "post"): Plugin {
  let config: ResolvedConfig;
  let resolveFile: ResolveFn;
  /** Files that made bundling fail. A failed transform does not add them to Vite's module graph. */
  const failedFiles = new Set<string>();
  return {
    name: `pedelec:${enforce}`,
    enforce,
    configResolved(resolved) {
      config = resolved;
      // Unlike `this.resolve`, it returns a package's own file, never a pre-bundled copy or an external.
      resolveFile = resolved.createResolver();
    },
    handleHotUpdate({ file, server }) {
      if (failedFiles.delete(resolve(file))) server.ws.send({ type: "full-reload" });
    },
    async transform(code, id) {
      if (!code.includes("defineRuntimeModule") || !code.includes("pedelec")) return;
      const importer = removeQuery(id);
      if (enforce === "pre" && !SCRIPT_FILE.test(importer)) return;
      const { findDefinitions } = await import("./find-definitions.ts");
      const output = new MagicString(code);
      for (const definition of findDefinitions(code, enforce === "pre" ? basename(importer) : "compiled.jsx")) {
        const { entry, name = entry ?? "unnamed", start, end, line } = definition;
        const fail = (cause: string): never => this.error(`${importer}:${line}: Runtime Module "${name}": ${cause}`);
        if (entry === undefined) return fail("entry must be a string literal, in an object written in the call.");
        // The bundler resolves a package as Node does, so Vite may fail here: the package need have no browser build.
        const resolved = await resolveFile(entry, importer)
          .then(async (path) => path ?? (await this.resolve(entry, id))?.id)
          .catch(() => undefined);
        const file = resolved && isAbsolute(resolved) ? removeQuery(resolved) : undefined;
        // Before preparing, so that fixing an invalid entry triggers a rebuild.
        if (file) this.addWatchFile(file);
        const aliases = config.resolve.alias.map(({ find, replacement }) => ({ find, replacement }));
        const source = { name, specifier: entry, from: dirname(importer), file, aliases };
        const module = await prepareModule(source, { types: true }).catch((error: PreparationError) => {
          for (const failedFile of error.details?.files ?? []) {
            failedFiles.add(failedFile);
            this.addWatchFile(failedFile);
          }
          return fail(error.message);
        });
        for (const input of module.inputs) this.addWatchFile(input);
        const prepared = JSON.stringify({ hash: module.hash, code: module.code, types: module.types });
        output.overwrite(start, end, `prepared: ${prepared}`);
      }
      if (!output.hasChanged()) return;
      return { code: output.toString(), map: output.generateMap({ hires: "boundary" }).toString() };
    },
  };
}
