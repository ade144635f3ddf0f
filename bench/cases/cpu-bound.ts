import type { BenchmarkCase } from "../harness/types.ts";
import { embedded } from "../implementations/embedded.ts";

/** About a second of computation, one run at a time. `source` must set the variable `result` to `expected`. */
const createCpuBoundCase = (name: string, source: string, expected: number): BenchmarkCase => ({
  name,
  files: {},
  createTask: (index) => ({
    script: `${source}\nconsole.log(result + ${index});`,
    stdout: `${expected + index}\n`,
    exitCode: 0,
  }),
  inFlight: 1,
  intervalCount: 4,
  implementations: [embedded],
});

/** Counts the primes below five million, by trial division. `Math` in the loop exposes any overhead of accessing a global. */
export const arithmetic: BenchmarkCase = createCpuBoundCase(
  "arithmetic",
  `function isPrime(n: number): boolean {
  for (let d = 2; d <= Math.sqrt(n); d++) if (n % d === 0) return false;
  return true;
}
let result = 0;
for (let n = 2; n < 5_000_000; n++) if (isPrime(n)) result++;`,
  348_513,
);

const QUERY_COUNT = 2_100_000;
const ROWS = Array.from({ length: 100 }, (_, id) => ({ id, rank: id % 7 }));

/** A top-level loop over array methods, which is fast only once V8 has optimized the loop itself and inlined its callbacks. */
export const arrayMethods: BenchmarkCase = createCpuBoundCase(
  "array-methods",
  `const rows = ${JSON.stringify(ROWS)};
let result = 0;
for (let i = 0; i < ${QUERY_COUNT}; i++) {
  result += rows.filter(({ rank }) => rank > i % 7).map(({ id }) => id * 2).reduce((sum, value) => sum + value, 0);
}`,
  ROWS.reduce((sum, { id, rank }) => sum + id * 2 * rank, 0) * (QUERY_COUNT / 7),
);

const TREE_DEPTH = 17;
const TREE_COUNT = 100;

/** Builds and traverses trees that are large enough to survive a young-generation collection. */
export const allocation: BenchmarkCase = createCpuBoundCase(
  "allocation",
  `interface Tree { left?: Tree; right?: Tree }
const buildTree = (depth: number): Tree => (depth === 0 ? {} : { left: buildTree(depth - 1), right: buildTree(depth - 1) });
const countNodes = (tree?: Tree): number => (tree ? 1 + countNodes(tree.left) + countNodes(tree.right) : 0);
let result = 0;
for (let i = 0; i < ${TREE_COUNT}; i++) result += countNodes(buildTree(${TREE_DEPTH}));`,
  TREE_COUNT * (2 ** (TREE_DEPTH + 1) - 1),
);
