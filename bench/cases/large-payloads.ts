import { writeFileSync } from "node:fs";
import { join } from "node:path";
import type { BenchmarkCase, Implementation, Output } from "../harness/types.ts";
import { denoRun } from "../implementations/deno-run.ts";
import { createClientImplementation, embedded } from "../implementations/embedded.ts";

const LINE_COUNT = 20_000;
const EXPECTED_LINES = Array.from({ length: LINE_COUNT }, (_, index) => `line ${index} of the report\n`).join("");

/** A `console.log` for each line, one run at a time. */
export const longOutput: BenchmarkCase = {
  name: "output",
  files: {},
  createTask: (index) => ({
    script: `for (let i = 0; i < ${LINE_COUNT}; i++) console.log(\`line \${i} of the report\`);\nconsole.log(${index});`,
    stdout: `${EXPECTED_LINES}${index}\n`,
    exitCode: 0,
  }),
  inFlight: 1,
  implementations: [embedded],
};

/** About 1 MB as JSON. */
const RECORDS = Array.from({ length: 10_000 }, (_, id) => ({
  id,
  customer: `customer ${id}`,
  address: `${id} Long Street, Some Town`,
  total: id / 4,
}));
const REVERSED_JSON = JSON.stringify(RECORDS.toReversed());

/** Both implementations produce a value, and both timings include serializing it for the comparison. */
const toOutput = (value: unknown): Output => ({ stdout: JSON.stringify(value), exitCode: 0 });

/** Stdin carries the script, so the input is passed in a file and the result on stdout. */
const denoCall: Implementation = {
  name: denoRun.name,
  async open(workspace) {
    const deno = await denoRun.open(workspace);
    const callStatement = `console.log(JSON.stringify(main(JSON.parse(Deno.readTextFileSync("input.json")))));`;
    return {
      ...deno,
      async run(script) {
        writeFileSync(join(workspace, "input.json"), JSON.stringify(RECORDS));
        const output = await deno.run(`${script}\n${callStatement}`);
        return output.exitCode === 0 ? toOutput(JSON.parse(output.stdout)) : output;
      },
    };
  },
};

const embeddedCall: Implementation = createClientImplementation("workspace.call", async (pedelec, path) => {
  const workspace = await pedelec.openWorkspace(path);
  return async (script) => toOutput(await workspace.call(script, RECORDS));
});

/** Passes 1 MB of records and returns them reversed, one call at a time. */
export const largeCall: BenchmarkCase = {
  name: "call",
  files: {},
  createTask: (index) => ({
    script: `export default function main(records: object[]) { return [${index}, records.toReversed()]; }`,
    stdout: `[${index},${REVERSED_JSON}]`,
    exitCode: 0,
  }),
  inFlight: 1,
  baseline: denoCall,
  implementations: [embeddedCall],
};
