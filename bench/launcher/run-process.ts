import { spawn } from "node:child_process";
import type { Output } from "../harness/types.ts";

/** The environment of timed processes. Inherited variables bias results: `NODE_EXTRA_CA_CERTS` slows Node's startup. */
export const CLEAN_ENV: NodeJS.ProcessEnv = { PATH: process.env.PATH, NO_COLOR: "1" };

export interface ProcessOptions {
  binary: string;
  args: string[];
  cwd: string;
  /** Added to `CLEAN_ENV`. */
  env?: NodeJS.ProcessEnv;
  stdin: string;
}

// Uses `spawn` directly, so that the baseline includes no wrapper's overhead.
export function runProcess({ binary, args, cwd, env, stdin }: ProcessOptions): Promise<Output> {
  return new Promise((resolve, reject) => {
    const child = spawn(binary, args, { cwd, env: { ...CLEAN_ENV, ...env } });
    const output = { stdout: "", stderr: "" };
    for (const name of ["stdout", "stderr"] as const) {
      child[name].setEncoding("utf8").on("data", (text: string) => {
        output[name] += text;
      });
    }
    child.on("error", reject);
    child.on("close", (exitCode, signal) => {
      if (exitCode === null) reject(new Error(`${binary} was terminated by ${signal}`));
      else resolve({ ...output, exitCode });
    });
    child.stdin.on("error", reject).end(stdin);
  });
}
