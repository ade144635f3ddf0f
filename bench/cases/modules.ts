import assert from "node:assert";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { defineRuntimeModule } from "pedelec-runtime";
import { prepareModule } from "../../src/modules/prepare.ts";
import { prepareHome } from "../../src/workspace/home.ts";
import type { BenchmarkCase, LatencyCase } from "../harness/types.ts";
import { createCachingDenoRun } from "../implementations/deno-run.ts";
import { createEmbedded } from "../implementations/embedded.ts";

const createFunctionSource = (index: number): string =>
  `function step${index}(n) {\n  if (n < 0) throw new Error("step ${index} is negative");\n  return n + ${index};\n}\n`;

/** About 100 bytes per function. It is a single file, so that both implementations load the same code. */
function createBundle(functionCount: number): string {
  const indices = Array.from({ length: functionCount }, (_, index) => index);
  return `${indices.map(createFunctionSource).join("")}export const steps = [${indices.map((index) => `step${index}`).join(", ")}];\n`;
}

/** A short script that imports a Runtime Module. */
const createModuleCase = (name: string, functionCount: number): BenchmarkCase => ({
  name,
  files: {
    "steps.js": createBundle(functionCount),
    "imports.json": JSON.stringify({ imports: { steps: "./steps.js" } }),
  },
  createTask: (index) => ({
    script: `import { steps } from "steps";\nconsole.log(steps[${index % functionCount}](${index}));`,
    stdout: `${index + (index % functionCount)}\n`,
    exitCode: 0,
  }),
  inFlight: 64,
  baseline: createCachingDenoRun("--import-map=imports.json"),
  implementations: [
    createEmbedded((directory) => ({
      runtimeModules: [defineRuntimeModule({ name: "steps", entry: join(directory, "steps.js") })],
    })),
  ],
});

const LARGE_FUNCTION_COUNT = 5000;

/** About 20 KB. */
export const smallModule: BenchmarkCase = createModuleCase("module-small", 200);

/** About 500 KB. */
export const largeModule: BenchmarkCase = createModuleCase("module", LARGE_FUNCTION_COUNT);

/** Compares bundling a new source and generating its declarations with a hit in the module cache. */
export const preparation: LatencyCase = {
  name: "prepare",
  files: {},
  sampleCount: 3,
  createOperations(directory) {
    const stateDirectory = prepareHome(join(directory, "home"));
    const bundle = createBundle(LARGE_FUNCTION_COUNT);
    let version = 0;
    const getEntryPath = (): string => join(directory, `large${version}.js`);
    const prepareCurrentVersion = async (): Promise<void> => {
      const { code, types } = await prepareModule(
        { name: "large", specifier: getEntryPath(), from: directory },
        { types: true, home: stateDirectory },
      );
      assert(
        code.includes(`"version ${version}"`) && types?.includes("steps"),
        `The prepared module lacks version ${version} or its declarations.`,
      );
    };
    const prepareNewVersion = async (): Promise<void> => {
      version++;
      await writeFile(getEntryPath(), `${bundle}export const version = "version ${version}";\n`);
      await prepareCurrentVersion();
    };
    return { first: prepareNewVersion, repeated: prepareCurrentVersion };
  },
};
