import { writeFile } from "node:fs/promises";
import { relative, sep } from "node:path";
import { build } from "esbuild";
import { execa } from "execa";

/** The entry points into tsc's unbundled output: for browser bundlers, adapters, Vite, worker threads and child processes. */
const CODE_ENTRY_POINTS = [
  "dist/index.js",
  "dist/adapters/ai-sdk.js",
  "dist/adapters/mcp.js",
  "dist/plugin/index.js",
  "dist/agents/schema-main.js",
  "dist/modules/check/main.js",
  "dist/modules/thread.js",
  "dist/modules/loader/loader.js",
  "dist/runs/database/thread.js",
];
const TYPE_ENTRY_POINTS = [
  "dist/index.d.ts",
  "dist/adapters/ai-sdk.d.ts",
  "dist/adapters/mcp.d.ts",
  "dist/plugin/index.d.ts",
];
const BUNDLED_PATTERNS = [
  "dist/bundle/*",
  "dist/core/package-require.js",
  "dist/guest/*",
  "dist/lua/*",
  "dist/page/*",
  "dist/LICENSES.txt",
];

/** Limits the tarball to the files reachable from its entry points. The rest of `dist` is only for tests. */
export async function writeNpmIgnore(binPaths: string[]): Promise<void> {
  const reachablePaths = await Promise.all([listReachableCode(), listReachableTypes()]);
  const paths = [...BUNDLED_PATTERNS, ...binPaths, ...reachablePaths.flat()].map((path) =>
    relative("dist", path).replaceAll(sep, "/"),
  );
  const includePatterns = new Set(paths.filter((path) => !path.startsWith("..")).map((path) => `!/${path}`));
  await writeFile("dist/.npmignore", ["*", "!*/", ...[...includePatterns].sort(), ""].join("\n"));
}

async function listReachableCode(): Promise<string[]> {
  const { metafile } = await build({
    entryPoints: CODE_ENTRY_POINTS,
    outdir: "dist",
    write: false,
    bundle: true,
    format: "esm",
    platform: "node",
    conditions: ["browser"],
    packages: "external",
    metafile: true,
  });
  return Object.keys(metafile.inputs);
}

async function listReachableTypes(): Promise<string[]> {
  const flags = ["--ignoreConfig", "--listFilesOnly", "--module", "nodenext"];
  return (await execa("tsc", [...flags, ...TYPE_ENTRY_POINTS], { preferLocal: true, lines: true })).stdout;
}
