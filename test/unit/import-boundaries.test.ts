import { globSync, readFileSync } from "node:fs";
import { join, posix } from "node:path";
import { build } from "esbuild";
import { ts } from "ts-morph";
import { expect, test } from "vitest";

/**
 * The layers, lowest first, each with the layers that it may import besides `core`. A layer is a path below `src`,
 * and a file belongs to the longest one that contains it.
 */
const ALLOWED_IMPORTS: Record<string, string[]> = {
  core: [],
  workspace: [],
  scheduler: [],
  subprocess: [],
  workers: ["workspace"],
  modules: ["subprocess", "workers", "workspace"],
  agents: ["subprocess", "workers", "workspace"],
  runs: ["scheduler"],
  cluster: ["scheduler"],
  service: ["agents", "scheduler", "workspace"],
  // The Agent's CLI loads this on every command, so it must not depend on the Service.
  "server/agent-socket": ["workspace"],
  server: ["agents", "server/agent-socket", "service", "workspace"],
  // The composition root of a process that owns its Service.
  "service/embedded": [
    "agents",
    "cluster",
    "modules",
    "runs",
    "scheduler",
    "server",
    "server/agent-socket",
    "service",
    "workers",
    "workspace",
  ],
  // It imports `service/embedded` only as `#embedded`, which a browser build replaces.
  sdk: ["modules"],
  adapters: ["sdk"],
  "cli/terminal": [],
  "cli/agent": ["cli/terminal", "server/agent-socket"],
  cli: [
    "adapters",
    "agents",
    "cli/terminal",
    "modules",
    "sdk",
    "server",
    "server/agent-socket",
    "service",
    "service/embedded",
    "workers",
    "workspace",
  ],
  "index.ts": ["sdk"],
};

/** Maps each file to the files that it imports. */
type ImportGraph = Map<string, string[]>;

const LAYERS = Object.keys(ALLOWED_IMPORTS);
const SOURCE_DIRECTORY = join(import.meta.dirname, "../../src");
const sourceGraph: ImportGraph = new Map(
  globSync("**/*.ts", { cwd: SOURCE_DIRECTORY }).map((file) => [
    file,
    parseImports(file, readFileSync(join(SOURCE_DIRECTORY, file), "utf8")),
  ]),
);

/** Returns the relative imports of `source`, including type-only imports, dynamic imports and re-exports. */
function parseImports(file: string, source: string): string[] {
  return ts
    .preProcessFile(source)
    .importedFiles.filter(({ fileName }) => fileName.startsWith("."))
    .map(({ fileName }) => posix.join(posix.dirname(file), fileName));
}

function getLayer(file: string): string {
  const [layer] = LAYERS.filter((path) => `${file}/`.startsWith(`${path}/`)).sort((a, b) => b.length - a.length);
  if (layer === undefined) throw new Error(`src/${file} belongs to no layer of ALLOWED_IMPORTS`);
  return layer;
}

function findForbiddenImports(graph: ImportGraph): string[] {
  return [...graph].flatMap(([file, imports]) => {
    const layer = getLayer(file);
    const allowedLayers = ["core", layer, ...ALLOWED_IMPORTS[layer]];
    return imports.filter((target) => !allowedLayers.includes(getLayer(target))).map((target) => `${file} → ${target}`);
  });
}

/** Returns one cycle for each back edge of a depth-first search. */
function findCycles(graph: ImportGraph): string[] {
  const cycles: string[] = [];
  const visited = new Set<string>();
  const visit = (file: string, ancestors: string[]): void => {
    if (ancestors.includes(file)) cycles.push([...ancestors.slice(ancestors.indexOf(file)), file].join(" → "));
    if (visited.has(file)) return;
    visited.add(file);
    for (const target of graph.get(file) ?? []) visit(target, [...ancestors, file]);
  };
  for (const file of graph.keys()) visit(file, []);
  return cycles;
}

test("each file imports only the layers allowed for its own", () => {
  expect(sourceGraph.get("index.ts")).toContain("sdk/pedelec.ts");
  expect(findForbiddenImports(sourceGraph)).toEqual([]);
});

test("a layer may import only lower layers", () => {
  const upwardImports = Object.entries(ALLOWED_IMPORTS).flatMap(([layer, targets]) =>
    targets.filter((target) => !LAYERS.slice(0, LAYERS.indexOf(layer)).includes(target)).map((t) => `${layer} → ${t}`),
  );
  expect(upwardImports).toEqual([]);
});

// Biome's `noImportCycles` ignores type-only imports.
test("files have no import cycle, type-only imports included", () => {
  expect(findCycles(sourceGraph)).toEqual([]);
});

test("a type-only cycle and an upward dynamic import are both detected", () => {
  const sources = {
    "core/a.ts": 'import type { B } from "../sdk/b.ts";',
    "sdk/b.ts": 'export type { A } from "../core/a.ts"; await import("../cli/c.ts");',
  };
  const graph = new Map(Object.entries(sources).map(([file, source]) => [file, parseImports(file, source)]));
  expect(findCycles(graph)).toEqual(["core/a.ts → sdk/b.ts → core/a.ts"]);
  expect(findForbiddenImports(graph)).toEqual(["core/a.ts → sdk/b.ts", "sdk/b.ts → cli/c.ts"]);
});

// `runtime.ts` makes Deno load `node:process`, which takes longer than Deno's own startup.
test("the guest's sandbox setup, which may re-exec the process, does not import runtime.ts", async () => {
  const entryPoints = [join(SOURCE_DIRECTORY, "workers/guest/sandbox/bootstrap.ts")];
  const { metafile } = await build({ entryPoints, bundle: true, write: false, metafile: true });
  expect(Object.keys(metafile.inputs).filter((path) => path.endsWith("/runtime.ts"))).toEqual([]);
});
