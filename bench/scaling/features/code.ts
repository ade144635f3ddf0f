/** The size of scripts and Runtime Modules. The code differs in every round, so no cache or checkpoint holds it. */
import assert from "node:assert/strict";
import { join } from "node:path";
import { writeFiles } from "../../support/temp-directory.ts";
import type { ScriptRequest } from "../interfaces/driver.ts";
import type { TimedOperation } from "../timing.ts";
import { createList, createRunOperation, type Feature, type FeatureContext } from "./feature.ts";

/** Declares `size` functions, and the constant `total`, which is `size * seed`. */
function createSource({ size, seed }: FeatureContext, annotation: string): string {
  const declarations = createList(
    size,
    (index) => `function add${index}(value${annotation}) { return value + ${seed}; }\n`,
  );
  const functions = `[${createList(size, (index) => `add${index}`)}]`;
  return `${declarations.join("")}const total = ${functions}.reduce((sum, add) => add(sum), 0);\n`;
}

/** Writes `size` modules, and one that imports them all and exports `total`. Returns the relative path of that one. */
function writeModuleGraph({ workspace, size, seed }: FeatureContext): string {
  const imports = createList(size, (index) => `import value${index} from "./${index}.ts";\n`);
  const values = `[${createList(size, (index) => `value${index}`)}]`;
  writeFiles(join(workspace, `${seed}`), {
    ...Object.fromEntries(createList(size, (index) => [`${index}.ts`, `export default ${seed} as number;`])),
    "index.ts": `${imports.join("")}export const total: number = ${values}.reduce((sum, value) => sum + value);`,
  });
  return `./${seed}/index.ts`;
}

/** The request's script must define `total`. */
function createTotalRun(context: FeatureContext, request: ScriptRequest): TimedOperation {
  const script = `${request.script}\nconsole.log(total);`;
  return createRunOperation(context, { ...request, script }, { stdout: `${context.size * context.seed}\n` });
}

function createModuleRun(context: FeatureContext, entryPath: string, check = false): TimedOperation {
  const module = { name: "library", entry: join(context.workspace, entryPath) };
  return createTotalRun(context, { script: 'import { total } from "library";', module, check });
}

export const CODE_FEATURES: Feature[] = [
  {
    name: "script:typescript",
    size: 1000,
    unit: "functions",
    prepare: (context) => createTotalRun(context, { script: createSource(context, ": number") }),
  },
  {
    name: "script:commonjs",
    size: 1000,
    unit: "functions",
    prepare: (context) => createTotalRun(context, { script: createSource(context, ""), format: "commonjs" }),
  },
  {
    name: "script:error",
    size: 1000,
    unit: "functions",
    prepare: (context) => async () => {
      const { stderr } = await context.driver.run({
        script: `${createSource(context, ": number")}throw new Error("last");`,
      });
      return () => assert.match(stderr, new RegExp(`Error: last\\n[^]*:${context.size + 2}:7\\n`));
    },
  },
  {
    name: "script:imports",
    size: 50,
    unit: "files",
    prepare: (context) => createTotalRun(context, { script: `import { total } from "${writeModuleGraph(context)}";` }),
  },
  {
    name: "module:size",
    size: 500,
    unit: "functions",
    prepare(context) {
      const entryPath = `${context.seed}.mjs`;
      writeFiles(context.workspace, { [entryPath]: `${createSource(context, "")}export { total };` });
      return createModuleRun(context, entryPath);
    },
  },
  {
    name: "module:files",
    size: 30,
    unit: "files",
    excludedInterfaces: ["HTTP"],
    prepare: (context) => createModuleRun(context, writeModuleGraph(context)),
  },
  {
    name: "check:script",
    size: 200,
    unit: "functions",
    prepare: (context) => createTotalRun(context, { script: createSource(context, ": number"), check: true }),
  },
  {
    name: "check:module",
    size: 20,
    unit: "files",
    excludedInterfaces: ["HTTP", "CLI"],
    prepare: (context) => createModuleRun(context, writeModuleGraph(context), true),
  },
];
