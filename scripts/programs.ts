import { mkdir, readFile, writeFile } from "node:fs/promises";
import { type BuildOptions, build, type Metafile } from "esbuild";

/** Bundles the code that runs outside the host process: in Deno, in an Agent's shell, and in the dashboard. */
export async function bundlePrograms(): Promise<Metafile[]> {
  const programs: BuildOptions[] = [
    { entryPoints: ["src/workers/guest/init.ts", "src/workers/guest/reaper.ts"], outdir: "dist/guest", format: "esm" },
    {
      entryPoints: {
        tools: "src/workers/guest/tools/standalone.ts",
        preload: "src/workers/guest/full-access-preload.ts",
      },
      outdir: "dist/guest",
      bundle: true,
      format: "esm",
      platform: "node",
    },
    // An Agent spawns this for every run. A single CommonJS file avoids Node's resolver and ESM loader at startup.
    {
      entryPoints: ["src/cli/agent/main.ts"],
      outfile: "dist/agent-cli/main.cjs",
      bundle: true,
      format: "cjs",
      platform: "node",
      supported: { "dynamic-import": false },
      minifyWhitespace: true,
    },
    {
      entryPoints: ["page.ts", "page.css", "index.html", "icon.svg"].map(
        (name) => `src/server/dashboard/browser/${name}`,
      ),
      outdir: "dist/page",
      bundle: true,
      format: "esm",
      target: "es2022",
      loader: { ".html": "copy", ".svg": "copy" },
      minify: true,
      // Browsers receive this copy of uPlot without LICENSES.txt.
      banner: { js: `/*! Includes uPlot.\n${await readFile("node_modules/uplot/LICENSE", "utf8")}*/` },
    },
  ];
  const metafiles = programs.map(async (options) => (await build({ ...options, metafile: true })).metafile);
  return (await Promise.all([bundleGuest(), ...metafiles])).flat();
}

/**
 * The guest is one file, so that a worker reads nothing else before it confines itself. Its code is in a string, since
 * Deno parses a module for its imports before V8 does, and a worker has no cache of that.
 */
async function bundleGuest(): Promise<Metafile[]> {
  // The guest evaluates this in a context of its own. Under `require`, the lexer is plain JavaScript and not Wasm.
  const lexer = await build({
    stdin: { contents: 'module.exports = require("cjs-module-lexer");', resolveDir: "." },
    bundle: true,
    globalName: "lexer",
    footer: { js: "lexer" },
    platform: "node",
    format: "iife",
    minify: true,
    metafile: true,
    write: false,
  });
  const lexerSource = lexer.outputFiles[0]?.text as string;
  return [await writeGuest("main", lexerSource), await writeGuest("spawned", lexerSource), lexer.metafile];
}

/** A spawned worker parses its guest for each run, so that one omits the fork server. */
async function writeGuest(name: "main" | "spawned", lexerSource: string): Promise<Metafile> {
  const { outputFiles, metafile } = await build({
    entryPoints: ["src/workers/guest/main.ts"],
    bundle: true,
    format: "iife",
    globalName: "entry",
    define: { commonJsLexerSource: JSON.stringify(lexerSource), includesForkServer: `${name === "main"}` },
    banner: { js: '(function guest(guestUrl, guestThread) { "use strict";' },
    footer: { js: "return entry.started })" },
    platform: "node",
    minifyWhitespace: true,
    metafile: true,
    write: false,
  });
  const code = JSON.stringify(`//# allFunctionsCalledOnLoad\n${outputFiles[0]?.text}//# sourceURL=`);
  await mkdir("dist/guest", { recursive: true });
  await writeFile(`dist/guest/${name}.js`, `(0, eval)(${code} + import.meta.url)(import.meta.url);\n`);
  return metafile;
}
