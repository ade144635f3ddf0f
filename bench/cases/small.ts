import type { BenchmarkCase, Task } from "../harness/types.ts";
import { createCachingDenoRun, createDenoRun, RUN_ARGS } from "../implementations/deno-run.ts";
import { createEmbedded, embedded } from "../implementations/embedded.ts";

/** A small TypeScript script that reads a JSON file and prints. */
export const small: BenchmarkCase = {
  name: "small",
  files: { "orders.json": JSON.stringify([{ total: 30 }, { total: 12 }, { total: 8 }]) },
  createTask: (index) => ({
    script: `interface Order { total: number }
const orders: Order[] = JSON.parse(Deno.readTextFileSync("orders.json"));
console.log(orders.reduce((sum, order) => sum + order.total, ${index}));`,
    stdout: `${index + 50}\n`,
    exitCode: 0,
  }),
  inFlight: 64,
  implementations: [embedded],
};

const READ_FILE_COUNT = 20;

/** Reads twenty files asynchronously, and writes one. */
export const asyncReads: BenchmarkCase = {
  ...small,
  name: "async-reads",
  files: Object.fromEntries(Array.from({ length: READ_FILE_COUNT }, (_, index) => [`${index}.json`, '{"total":5}'])),
  createTask: (index) => ({
    script: `const reads = Array.from({ length: ${READ_FILE_COUNT} }, (_, index) => Deno.readTextFile(\`\${index}.json\`));
const total = (await Promise.all(reads)).reduce((sum, text) => sum + JSON.parse(text).total, ${index});
await Deno.writeTextFile("total-${index}.txt", String(total));
console.log(total);`,
    stdout: `${index + 5 * READ_FILE_COUNT}\n`,
    exitCode: 0,
  }),
};

/** The small script, one run at a time. */
export const serial: BenchmarkCase = { ...small, name: "serial", inFlight: 1 };

/** The small script, type-checked and then run by both implementations, so that its output can be verified. */
export const check: BenchmarkCase = {
  ...serial,
  name: "check",
  baseline: createDenoRun("deno --check", ["run", "--check", ...RUN_ARGS.slice(1)]),
  implementations: [createEmbedded(() => ({ check: true }))],
};

/** The small script, rewritten to use `node:` modules. */
export const builtins: BenchmarkCase = {
  ...small,
  name: "builtins",
  createTask: (index) => ({
    ...small.createTask(index),
    script: `import { readFileSync } from "node:fs";
import path from "node:path";
const orders: { total: number }[] = JSON.parse(readFileSync(path.join(".", "orders.json"), "utf8"));
console.log(orders.reduce((sum, order) => sum + order.total, ${index}));`,
  }),
};

/** The small script, rewritten to import a TypeScript file from the Workspace, which imports another. */
export const workspaceFiles: BenchmarkCase = {
  ...small,
  name: "imports",
  files: {
    ...small.files,
    "lib/sum.ts": "export const sum = (values: number[]): number => values.reduce((a, b) => a + b, 0);",
    "lib/orders.ts": `import { sum } from "./sum.ts";
interface Order { total: number }
export function totalOf(path: string): number {
  const orders: Order[] = JSON.parse(Deno.readTextFileSync(path));
  return sum(orders.map((order) => order.total));
}`,
  },
  createTask: (index) => ({
    ...small.createTask(index),
    script: `import { totalOf } from "./lib/orders.ts";\nconsole.log(totalOf("orders.json") + ${index});`,
  }),
  baseline: createCachingDenoRun(),
};

/** Appends the `script` that `createSuffix` returns to the small script. Its other fields override the expected output. */
const extendSmallCase = (name: string, createSuffix: (index: number) => Partial<Task>): BenchmarkCase => ({
  ...small,
  name,
  createTask(index) {
    const [task, suffix] = [small.createTask(index), createSuffix(index)];
    return { ...task, ...suffix, script: `${task.script}\n${suffix.script}` };
  },
});

export const throwing: BenchmarkCase = extendSmallCase("throw", (index) => ({
  script: `throw new Error("order ${index} is missing");`,
  exitCode: 1,
  stderrIncludes: `Error: order ${index} is missing`,
}));

export const exiting: BenchmarkCase = extendSmallCase("exit", () => ({
  script: `Deno.exit(3);\nconsole.log("too late");`,
  exitCode: 3,
}));

/** A global that leaked from one run would make the next run fail. */
export const settingGlobal: BenchmarkCase = extendSmallCase("global", () => ({
  script: `if ("cache" in globalThis) throw new Error("A global leaked from an earlier run.");
(globalThis as any).cache = orders;`,
}));
