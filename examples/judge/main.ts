// A programming judge: runs each submission on every test case, and gives it the verdict of the first that fails.
import { mkdtempDisposable } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Pedelec, PedelecError } from "pedelec-runtime";

/** The problem: print the sum of the integers on stdin. */
const TEST_CASES = [
  { stdin: "1 2\n", expected: "3" },
  { stdin: "10 -4 5\n", expected: "11" },
];

const READ_NUMBERS = 'const numbers = require("fs").readFileSync(0, "utf8").trim().split(/\\s+/).map(Number);';
const SUBMISSIONS: Record<string, string> = {
  correct: `${READ_NUMBERS} console.log(numbers.reduce((sum, number) => sum + number));`,
  "two-only": `${READ_NUMBERS} console.log(numbers[0] + numbers[1]);`,
  crashes: `${READ_NUMBERS} console.log(numbers.sum());`,
  spins: "for (;;);",
  allocates: "const buffers = []; for (;;) buffers.push(Buffer.alloc(2 ** 26, 1));",
};

const VERDICTS_BY_ERROR_CODE: Record<string, string> = {
  DENO_EXECUTION_CPU_LIMIT: "time limit exceeded",
  DENO_EXECUTION_TIMEOUT: "idle limit exceeded",
  DENO_EXECUTION_MEMORY_LIMIT: "memory limit exceeded",
};

await using directory = await mkdtempDisposable(join(tmpdir(), "judge-"));
// CPU time does not depend on the machine's load. `timeoutMs` stops only a submission that sleeps.
await using pedelec = new Pedelec({ limits: { cpuTimeoutMs: 2000, timeoutMs: 60_000, maxMemoryMb: 128 } });
const workspace = await pedelec.openWorkspace(directory.path);

async function judgeSubmission(name: string, source: string): Promise<string> {
  for (const [index, { stdin, expected }] of TEST_CASES.entries()) {
    const testName = `test ${index + 1}`;
    try {
      const options = { stdin, format: "commonjs", readOnly: true, labels: { submission: name } } as const;
      const { exitCode, stdout } = await workspace.run(source, options);
      if (exitCode !== 0) return `runtime error on ${testName}`;
      if (stdout.trim() !== expected) return `wrong answer on ${testName}`;
    } catch (error) {
      const verdict = error instanceof PedelecError ? VERDICTS_BY_ERROR_CODE[error.code] : undefined;
      if (verdict === undefined) throw error;
      return `${verdict} on ${testName}`;
    }
  }
  return "accepted";
}

const verdicts = await Promise.all(
  Object.entries(SUBMISSIONS).map(async ([name, source]) => `${name}: ${await judgeSubmission(name, source)}`),
);
console.log(verdicts.join("\n"));
