import assert from "node:assert/strict";
import { symlinkSync } from "node:fs";
import { builtinModules } from "node:module";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { type BuildOptions, build } from "esbuild";
import { memoize } from "lodash-es";
import { defineRuntimeModule, type RuntimeModule } from "pedelec-runtime";
import { getDenoPath } from "../../src/workers/process/deno-binary.ts";
import { withMemoryMeter } from "../harness/memory-meter.ts";
import type { BenchmarkCase, Implementation, Task } from "../harness/types.ts";
import type { RunnerFactory } from "../implementations/cluster.ts";
import { RUN_ARGS } from "../implementations/deno-run.ts";
import { createClientImplementation } from "../implementations/embedded.ts";
import { withLauncher } from "../launcher/launcher.ts";
import { createTempDirectory } from "../support/temp-directory.ts";
import type { Workload } from "./workloads.ts";

const IN_FLIGHT = 64;
/** Distinct inputs, used in rotation. Their expected results are computed before anything is timed. */
const INPUT_COUNT = 128;
/** Checkpoints are built in the background after repeated calls, so the warm-up needs both time and calls. */
export const WARM_UP_MS = 10_000;
export const WARM_UP_RUNS = 200;
const WORKSPACE_COUNT = 200;
const ROTATION_WARM_UP_RUNS = 16 * WORKSPACE_COUNT;
const NODE_MODULES = join(import.meta.dirname, "../../node_modules");
const BUNDLE_ENTRY = `import handler from "./script.mts";
console.log(JSON.stringify(await handler(JSON.parse(Deno.args[0]))));`;

/** Compares `deno run` with `workspace.call`, first with default options and then with `reuse: true`. */
export async function createWorkloadCase(workload: Workload): Promise<BenchmarkCase> {
  using project = createProject(workload);
  const tasks = await createTasks(workload, project.path);
  return {
    name: workload.name,
    files: workload.files ?? {},
    createTask: (index) => tasks[index % tasks.length] as Task,
    inFlight: IN_FLIGHT,
    warmUpMs: WARM_UP_MS,
    warmUpRuns: WARM_UP_RUNS,
    baseline: createBaseline(await bundleScript(project.path), workload.createInput(0)),
    implementations: [createCaller(workload, false), createCaller(workload, true)],
  };
}

/** The same calls in turn over `WORKSPACE_COUNT` Workspaces, each of which has its own worker and script checkpoint. */
export async function createRotationCase(workload: Workload): Promise<BenchmarkCase> {
  const base = await createWorkloadCase(workload);
  const directories = Array.from({ length: WORKSPACE_COUNT }, (_, index) => `${index}`);
  const files = Object.entries({ ".keep": "", ...base.files });
  const caller = createClientImplementation("default", async (pedelec, path) => {
    const workspaces = await Promise.all(directories.map((name) => pedelec.openWorkspace(join(path, name))));
    const runtimeModules = defineModules(workload);
    return async (script, directory, input) => ({
      stdout: JSON.stringify(await workspaces[Number(directory)]?.call(script, input, { runtimeModules })),
      exitCode: 0,
    });
  });
  return {
    ...base,
    // The baseline runs in the root.
    files: Object.fromEntries(
      [".", ...directories].flatMap((directory) => files.map(([name, text]) => [`${directory}/${name}`, text])),
    ),
    createTask: (index) => ({ ...base.createTask(index), directory: directories[index % WORKSPACE_COUNT] }),
    warmUpRuns: ROTATION_WARM_UP_RUNS,
    implementations: [withMemoryMeter(caller)],
  };
}

/** Creates a directory in which the workload's script, `script.mts`, can import its packages. */
export function createProject({ script }: Workload): Disposable & { path: string } {
  const project = createTempDirectory({ "script.mts": script });
  symlinkSync(NODE_MODULES, join(project.path, "node_modules"));
  return project;
}

function defineModules({ packages }: Pick<Workload, "packages">): RuntimeModule[] {
  return packages.map((name) => defineRuntimeModule({ name, entry: name }));
}

/** Node computes the expected results from the unbundled packages, so they depend on neither bundler nor Deno. */
export async function createTasks(workload: Workload, directory: string): Promise<Task[]> {
  const { script, createInput, getExpected, extractContent } = workload;
  const { default: handler } = await import(pathToFileURL(join(directory, "script.mts")).href);
  const normalizeStdout =
    extractContent && memoize(async (json: string) => JSON.stringify(await extractContent(JSON.parse(json))));
  const tasks: Task[] = [];
  for (let seed = 0; seed < INPUT_COUNT; seed++) {
    const json = JSON.stringify(getExpected ? getExpected(seed) : await handler(createInput(seed)));
    const stdout = normalizeStdout ? await normalizeStdout(json) : json;
    tasks.push({ script, input: createInput(seed), stdout, exitCode: 0, normalizeStdout });
  }
  return tasks;
}

export async function bundleScript(directory: string, overrides: BuildOptions = {}): Promise<string> {
  const { outputFiles } = await build({
    stdin: { contents: BUNDLE_ENTRY, resolveDir: directory },
    bundle: true,
    minify: true,
    platform: "node",
    format: "esm",
    logLevel: "error",
    // Deno requires the `node:` prefix.
    alias: Object.fromEntries(builtinModules.filter((id) => !id.startsWith("node:")).map((id) => [id, `node:${id}`])),
    // ES modules first, since CommonJS cannot be tree-shaken.
    mainFields: ["module", "main"],
    // Unlike an import of `createRequire`, this costs nothing in a bundle that requires no built-in module.
    banner: { js: "const require = (id) => process.getBuiltinModule(id);" },
    ...overrides,
    write: false,
  });
  return outputFiles.map(({ text }) => text).join("");
}

export function createBaseline(bundle: string, sampleInput: unknown): Implementation {
  // exceljs reads the umask as it loads.
  const flags = ["--allow-sys", ...RUN_ARGS.slice(1, -1).filter((flag) => flag !== "--no-code-cache")];
  return withLauncher((launch) => ({
    name: "deno run",
    async open(cwd) {
      const binary = getDenoPath();
      const directory = createTempDirectory({ "bundle.js": bundle });
      const bundlePath = join(directory.path, "bundle.js");
      const env = { DENO_DIR: join(directory.path, "cache"), DENO_NO_UPDATE_CHECK: "1" };
      const runBundle = (input: unknown, ...extraFlags: string[]): ReturnType<typeof launch> => {
        const args = ["run", ...extraFlags, ...flags, bundlePath, JSON.stringify(input)];
        return launch({ binary, args, cwd, env, stdin: "" });
      };

      const { exitCode, stderr } = await runBundle(sampleInput);
      assert.equal(exitCode, 0, `deno run of the bundle failed: ${stderr?.slice(-2000)}`);
      const debugLog = (await runBundle(sampleInput, "--log-level=debug")).stderr;
      const cacheHit = `V8 code cache hit for ES module: ${pathToFileURL(bundlePath)}`;
      assert(debugLog?.includes(cacheHit), `The debug log of a second deno run does not contain "${cacheHit}".`);

      return {
        async run(_script, _directory, input) {
          const output = await runBundle(input);
          return { ...output, stdout: output.stdout.trimEnd() };
        },
        [Symbol.asyncDispose]: async () => directory[Symbol.dispose](),
      };
    },
  }));
}

export function createCaller(workload: Pick<Workload, "packages">, reuse: boolean): Implementation {
  return createClientImplementation(reuse ? "reuse" : "default", createCallRunner(workload, reuse));
}

export function createCallRunner(workload: Pick<Workload, "packages">, reuse: boolean): RunnerFactory {
  return async (pedelec, path) => {
    const workspace = await pedelec.openWorkspace(path);
    const runtimeModules = defineModules(workload);
    const options = reuse ? { runtimeModules, reuse } : { runtimeModules };
    return async (script, _directory, input) => ({
      stdout: JSON.stringify(await workspace.call(script, input, options)),
      exitCode: 0,
    });
  };
}
