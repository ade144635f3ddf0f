import { readFile, rm } from "node:fs/promises";
import { type BuildOptions, build, type Metafile } from "esbuild";
import { createDeferredImportsPlugin } from "./deferred-imports.ts";

const OUTPUT_DIRECTORY = "dist/bundle";
/**
 * Packages that load at startup are inlined: the `devDependencies` that `src` imports, and these, which are in
 * `dependencies` because unbundled code needs them too. All other dependencies are external and imported lazily.
 */
const INLINED_DEPENDENCIES = ["@exodus/bytes", "@opentelemetry/api", "lru-cache"];

/** Bundles the library and the CLI, since Node spends much longer resolving and linking a file than compiling it. */
export async function bundleHost(): Promise<Metafile[]> {
  const { dependencies } = JSON.parse(await readFile("package.json", "utf8")) as { dependencies: object };
  await rm(OUTPUT_DIRECTORY, { recursive: true, force: true });
  const external = Object.keys(dependencies).filter((name) => !INLINED_DEPENDENCIES.includes(name));
  const library: BuildOptions = { entryPoints: ["src/index.ts"], splitting: true, external };
  // Split at each command, the CLI would be some seventy files.
  const program: BuildOptions = {
    entryPoints: ["src/cli/program.ts"],
    plugins: [createDeferredImportsPlugin(external)],
  };
  const metafiles = [library, program].map(async (options) => {
    const { metafile } = await build({
      ...options,
      outdir: OUTPUT_DIRECTORY,
      bundle: true,
      format: "esm",
      platform: "node",
      target: "node26",
      // Its `paths` map `#embedded` and `#socket` to their sources.
      tsconfig: "tsconfig.tools.json",
      // Inlined CommonJS packages need `require`.
      banner: { js: 'import { require } from "../core/package-require.js";' },
      metafile: true,
    });
    return metafile;
  });
  return Promise.all(metafiles);
}
