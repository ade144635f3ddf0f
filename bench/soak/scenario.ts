import type { RunOptions } from "pedelec-runtime";
import type { Output } from "../harness/types.ts";
import type { Tenant } from "./tenants.ts";

/** `prelude` is that of `createPrelude`. A rejection with an unexpected `code`, such as an assertion's, fails the soak. */
export type Submit = (tenant: Tenant, prelude: string, runIndex: number) => Promise<Output>;

export interface Scenario {
  name: string;
  /** The relative probability of selecting this scenario. */
  weight: number;
  submit: Submit;
  /** The accepted exit codes and error codes. Default: exit code 0. */
  expectedOutcomes?: (number | string)[];
}

export const PRINT = "console.log(expectedLine);";

/** Returns code that appends to the log, and sets `expectedLine` to the text that the run must print. */
export function createPrelude(runIndexExpression: string): string {
  return `Deno.writeTextFileSync("log", \`\${${runIndexExpression}} \${Deno.pid} \${Deno.ppid}\\n\`, { append: true });
    const expectedLine: string = Deno.readTextFileSync("name") + " " + ${runIndexExpression};`;
}

export const createSubmit =
  (body: string, options?: RunOptions): Submit =>
  ({ workspace }, prelude) =>
    workspace.run(`${prelude} ${body}`, options);
